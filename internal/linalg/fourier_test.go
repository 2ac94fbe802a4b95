package linalg

import (
	"fmt"
	"math"
	"math/cmplx"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/reef-ml/reef/internal/kernel"
)

func TestRealFFT(t *testing.T) {
	lengths := []int{768, 1001, 1009, 2 * 2053, 4097, 8192, 3 * 3 * 5 * 7 * 13 * 3, 44100, 2 * 13 * 13 * 13 * 11, 1 << 17, 50021}
	for n := 1; n <= 70; n++ {
		lengths = append(lengths, n)
	}
	rng := rand.New(rand.NewPCG(1, 1))
	for _, n := range lengths {
		rows, bins := 1+(n+5)%6, n/2+1+n%3
		x := normal(rng, rows*n)
		spectra := compute(t, &RealFFT{N: n, Bins: bins}, 2*rows*bins, x)
		re, im := spectra[:rows*bins], spectra[rows*bins:]
		for trial := range 12 {
			i, k := rng.IntN(rows), []int{0, n / 2, bins - 1, rng.IntN(bins)}[min(trial, 3)]
			var terms [2][]float64
			for j := 0; j < n && 2*k <= n; j++ {
				sin, cos := math.Sincos(-2 * math.Pi * float64(int64(j)*int64(k)%int64(n)) / float64(n))
				terms[0], terms[1] = append(terms[0], cos*x[i*n+j]), append(terms[1], sin*x[i*n+j])
			}
			got, want := complex(re[i*bins+k], im[i*bins+k]), complex(floats.SumCompensated(terms[0]), floats.SumCompensated(terms[1]))
			if !(cmplx.Abs(got-want) < 3e-15*math.Sqrt(float64(n))) || 2*k%n == 0 && imag(got) != 0 {
				t.Errorf("%d samples: coefficient %d of row %d is %v, not %v", n, k, i, got, want)
			}
		}
		for i := range rows * bins {
			if k := i % bins; 2*k > n {
				re[i], im[i] = math.NaN(), math.NaN()
			} else if 2*k%n == 0 {
				im[i] = math.NaN()
			}
		}
		back := compute(t, &RealFFT{N: n, Bins: bins, Weighted: true, Transposed: true}, rows*n, re, im)
		if !floats.EqualApprox(back, x, 1e-14) {
			t.Errorf("%d samples: the inverse is off by %g", n, floats.Distance(back, x, math.Inf(1)))
		}
		for _, weighted := range []bool{false, true} {
			y := normal(rng, 2*rows*bins)
			there := compute(t, &RealFFT{N: n, Bins: bins, Weighted: weighted}, len(y), x)
			back := compute(t, &RealFFT{N: n, Bins: bins, Weighted: weighted, Transposed: true}, len(x), y[:len(y)/2], y[len(y)/2:])
			if a, b := floats.Dot(there, y), floats.Dot(x, back); !(math.Abs(a-b) < 1e-14*floats.Norm(there, 2)*floats.Norm(y, 2)) {
				t.Errorf("%d samples: the transpose gives %v for %v", n, b, a)
			}
		}
	}
}

func TestARowsSpectrumIsItsOwn(t *testing.T) {
	defer kernel.SetThreads(1)()
	for _, n := range []int{12, 37, 30000, 10007} {
		f, x := &RealFFT{N: n, Bins: n/2 + 1}, normal(rand.New(rand.NewPCG(1, 1)), n)
		kernel.SetThreads(1)
		want := compute(t, f, 2*f.Bins, x)
		kernel.SetThreads(3)
		among := compute(t, f, 4*f.Bins, append(slices.Repeat([]float64{math.NaN()}, n), x...))
		if !slices.Equal(compute(t, f, 2*f.Bins, x), want) || !slices.Equal(slices.Concat(item(among, 1, f.Bins), item(among, 3, f.Bins)), want) {
			t.Errorf("%d samples: the threads or another row change the bits", n)
		}
	}
}

func TestAStoppedTransformSpoilsNoLaterOne(t *testing.T) {
	const n, bins = 10007, 5004
	stop := make(chan struct{})
	close(stop)
	f, x := &RealFFT{N: n, Bins: bins}, normal(rand.New(rand.NewPCG(1, 1)), n)
	_ = f.Compute(make([]float64, 2*bins), [][]float64{x}, &kernel.Scratch{Stop: stop})
	if !slices.Equal(compute(t, f, 2*bins, x), compute(t, &RealFFT{N: n, Bins: bins}, 2*bins, x)) {
		t.Error("the result is wrong")
	}
}

func BenchmarkRealFFT(b *testing.B) {
	for _, size := range [][2]int{{20000, 16}, {2048, 768}, {256, 1024}, {256, 1009}, {16, 44100}, {1, 1 << 20}, {1, 1000003}} {
		rows, n := size[0], size[1]
		bins := n/2 + 1
		b.Run(fmt.Sprintf("forward/%dx%d", rows, n), sample{&RealFFT{N: n, Bins: bins}, 2 * rows * bins, []int{rows * n}}.time)
		b.Run(fmt.Sprintf("inverse/%dx%d", rows, n), sample{&RealFFT{N: n, Bins: bins, Weighted: true, Transposed: true}, rows * n, []int{rows * bins, rows * bins}}.time)
	}
}
