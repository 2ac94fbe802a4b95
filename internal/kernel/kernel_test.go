package kernel

import (
	"math"
	"math/big"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

func TestHalvesRoundTripAndRoundToEven(t *testing.T) {
	for _, half := range []struct {
		decode func(uint16) float64
		encode func(float64) uint16
	}{{F16Value, F16Bits}, {BF16Value, BF16Bits}} {
		for h := uint16(0); !math.IsInf(half.decode(h+1), 0); h++ {
			v, next := half.decode(h), half.decode(h+1)
			mid := (v + next) / 2
			if half.encode(-v) != h|0x8000 || half.encode(mid) != h+h&1 ||
				half.encode(math.Nextafter(mid, 0)) != h || half.encode(math.Nextafter(mid, next)) != h+1 {
				t.Fatalf("wrong rounding between %g and %g", v, next)
			}
		}
	}
}

func TestPowIsAccurateForLargeExponents(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		x, n := 0.5+1.5*rng.Float64(), 1+rng.IntN(900)
		exact := new(big.Float).SetPrec(300).SetInt64(1)
		for range n {
			exact.Mul(exact, big.NewFloat(x))
		}
		if want, _ := exact.Float64(); math.Abs(pow(x, float64(n))/want-1) > 4e-15 {
			t.Fatalf("%v^%d = %v, want %v", x, n, pow(x, float64(n)), want)
		}
	}
}

func TestWideSumsLeaveTheRangeOfFloat64(t *testing.T) {
	for _, scale := range []float64{1e-300, 1, 1e308} {
		x := make([]float64, 100)
		Fill(x, scale)
		acc := make([]Wide, 2)
		Sum64.Rows(acc[:1], Pointer(x), len(x))
		SumSquares64.Rows(acc[1:], Pointer(x), len(x))
		if mean, rms := acc[0].Div(100), acc[1].SqrtDiv(100); math.Abs(mean/scale-1) > 1e-15 || math.Abs(rms/scale-1) > 1e-15 {
			t.Errorf("copies of %g have mean %g and root mean square %g", scale, mean, rms)
		}
	}
}

func TestCopierFollowsStrides(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	for range 40 {
		shape := []int{1 + rng.IntN(4), 1 + rng.IntN(400), 1 + rng.IntN(300)}
		src := make([]float32, layout.Count(shape))
		for i := range src {
			src[i] = float32(i)
		}
		from := layout.Contiguous(shape).Permute(rng.Perm(3))
		if rng.IntN(2) == 0 {
			from = from.Slice(1, from.Shape[1]-1, from.Shape[1], -1)
		}
		same, wide := make([]float32, len(src)), make([]int64, len(src))
		c := NewCopier(layout.Contiguous(from.Shape), dtype.Float32, from, dtype.Float32)
		c.Dst, c.Src, c.stream = Pointer(same), Pointer(src), rng.IntN(2) == 0
		Run(&c, c.Parts(), new(Scratch))
		c = NewCopier(from, dtype.Int64, layout.Contiguous(from.Shape), dtype.Float32)
		c.Dst, c.Src = Pointer(wide), Pointer(same)
		Run(&c, c.Parts(), new(Scratch))
		for i := range src {
			if int(same[i]) != from.At(i) || wide[i] != int64(i) {
				t.Fatalf("%+v: element %d went astray", from, i)
			}
		}
	}
}

type countingJob []atomic.Int32

func (j countingJob) Do(part int, _ *Scratch) { j[part].Add(1) }

func TestConcurrentJobsDoEachPartOnce(t *testing.T) {
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for parts := range 200 {
				job := make(countingJob, parts)
				Run(job, parts, new(Scratch))
				for i := range job {
					if job[i].Load() != 1 {
						t.Errorf("part %d of %d ran %d times", i, parts, job[i].Load())
					}
				}
			}
		})
	}
	wg.Wait()
}

func TestRowMovesAndStreamsStayInBounds(t *testing.T) {
	src := make([]uint32, 400)
	for i := range src {
		src[i] = uint32(i + 1)
	}
	for cols := 1; cols < 100; cols++ {
		for srcCol := range 3 {
			dst, skew := make([]uint32, 400), 1+cols%16
			rows, step := 3, min(srcCol, 1)
			if srcCol == 2 {
				rows = 1
				Stream(Pointer(dst[skew:]), Pointer(src), 4*cols)
			} else {
				move(4, Pointer(dst[skew:]), cols+1, 1, Pointer(src), 100, srcCol, rows, cols)
			}
			for i, got := range dst {
				want := uint32(0)
				if r, c := (i-skew)/(cols+1), (i-skew)%(cols+1); i >= skew && r < rows && c < cols {
					want = src[100*r+step*c]
				}
				if got != want {
					t.Fatalf("%d columns, kind %d: element %d is %d, want %d", cols, srcCol, i, got, want)
				}
			}
		}
	}
}
