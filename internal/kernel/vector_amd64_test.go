//go:build !noasm

package kernel

import (
	"bytes"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"testing"
)

// extension is the variable by which some maps pick one of two ways.
var extension = &hasAVX512

// A tile's last group takes the AVX2 path, so the two must agree for results not to depend on the tiling.
func TestAVX512MapsGiveTheSameBits(t *testing.T) {
	if !hasAVX512 {
		t.Skip("this processor lacks AVX-512")
	}
	defer func() { hasAVX512 = true }()
	rng := rand.New(rand.NewPCG(6, 6))
	x, y := operands(rng)
	wide := wideOperands(rng, x)
	hi, lo := slices.Repeat([]float32{2.5}, Lanes), make([]float32, Lanes)
	for name, m := range vectorMaps {
		if m.f64 != nil && name != "where" {
			var results [2][]float64
			for k := range results {
				hasAVX512 = k == 0
				results[k] = callMap[float64](m.f64, len(wide), Pointer(wide), Pointer(wide))
			}
			if !slices.EqualFunc(results[0], results[1], func(a, b float64) bool { return ulps(a, b) == 0 }) {
				t.Errorf("float64 %s differs", name)
			}
		}
		if m.f32 == nil {
			continue
		}
		for _, n := range []int{1, 16, 17, 32, 33, 49, len(x)} {
			var results [2][]float32
			for k := range results {
				hasAVX512, results[k] = k == 0, slices.Repeat([]float32{7}, 2*n+4*Lanes)
				a := Args{Dst: Pointer(results[k]), N: n, Src: [3]Operand{{Pointer(x), Varying}, {Pointer(y), Varying}, {Pointer(lo), 0}}}
				if name == "powTerms" || n == 49 {
					a.Src[1] = Operand{Ptr: Pointer(hi)}
				}
				m.f32(&a)
			}
			if !slices.EqualFunc(results[0], results[1], func(a, b float32) bool { return ulps(a, b) == 0 }) {
				t.Errorf("%s of %d elements differs", name, n)
			}
		}
	}
}

// When it runs short, avo hands out the upper registers, which only AVX-512 has.
func TestAVX2CodeKeepsToSixteenRegisters(t *testing.T) {
	text, err := os.ReadFile("vector_amd64.s")
	if err != nil {
		t.Fatal(err)
	}
	upper, wide := regexp.MustCompile(`\b[XY](1[6-9]|[23]\d)\b`), regexp.MustCompile(`\bZ\d`)
	for line := range bytes.Lines(text) {
		if upper.Match(line) && !wide.Match(line) {
			t.Errorf("%s", line)
		}
	}
}
