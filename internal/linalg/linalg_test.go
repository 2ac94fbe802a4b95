package linalg

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/reef-ml/reef/internal/kernel"
)

type computer interface {
	Compute(out []float64, in [][]float64, s *kernel.Scratch) error
}

// compute also checks that all of the result is set without being read, and that the arguments are left alone.
func compute(t *testing.T, c computer, size int, in ...[]float64) []float64 {
	t.Helper()
	out, before := slices.Repeat([]float64{math.NaN()}, size), slices.Concat(in...)
	if err := c.Compute(out, in, new(kernel.Scratch)); err != nil {
		t.Fatal(err)
	}
	if !floats.Same(before, slices.Concat(in...)) {
		t.Error("an argument has changed")
	}
	return out
}

func normal(rng *rand.Rand, n int) []float64 {
	x := make([]float64, n)
	for i := range x {
		x[i] = rng.NormFloat64()
	}
	return x
}

func product(factors ...mat.Matrix) *mat.Dense {
	var p mat.Dense
	p.Product(factors...)
	return &p
}

func orthonormal(rng *rand.Rand, m, n int) mat.Matrix {
	var qr mat.QR
	var q mat.Dense
	qr.Factorize(mat.NewDense(m, n, normal(rng, m*n)))
	qr.QTo(&q)
	return q.Slice(0, m, 0, n)
}

// awkward returns matrices of m ≥ n that are known to trouble factorisations. Their lower triangles do too, if they are square.
func awkward(m, n int) map[string]*mat.Dense {
	rng := rand.New(rand.NewPCG(uint64(m), uint64(n)))
	u, all := orthonormal(rng, m, n), map[string]*mat.Dense{}
	v := u
	if m > n {
		v = orthonormal(rng, n, n)
	}
	for name, value := range map[string]func(i float64) float64{
		"repeated":  func(i float64) float64 { return math.Mod(i, 3) - 1 },
		"clustered": func(i float64) float64 { return 1 + i*1e-15 },
		"paired":    func(i float64) float64 { return math.Floor(i/2) + i*1e-12 },
		"rank 2":    func(i float64) float64 { return max(2-i, 0) },
		"geometric": func(i float64) float64 { return math.Pow(-0.3, i) },
	} {
		values := mat.NewDiagDense(n, nil)
		for i := range n {
			values.SetDiag(i, value(float64(i)))
		}
		all[name] = product(u, values, v.T())
	}
	when := func(condition bool, x float64) float64 {
		if condition {
			return x
		}
		return 0
	}
	side, draw := float64(n), rng.NormFloat64
	elements := map[string]func(i, j float64) float64{
		"normal":         func(_, _ float64) float64 { return draw() },
		"zero":           func(_, _ float64) float64 { return 0 },
		"ones":           func(_, _ float64) float64 { return 1 },
		"diagonal":       func(i, j float64) float64 { return when(i == j, draw()) },
		"huge":           func(_, _ float64) float64 { return 1e304 * draw() },
		"tiny":           func(_, _ float64) float64 { return 1e-290 * draw() },
		"sparse":         func(_, _ float64) float64 { return when(rng.IntN(n) == 0, 1) },
		"Hilbert":        func(i, j float64) float64 { return 1 / (1 + i + j) },
		"Wilkinson":      func(i, j float64) float64 { return when(i == j, math.Abs(i-(side-1)/2)) + when(math.Abs(i-j) == 1, 1) },
		"path":           func(i, j float64) float64 { return when(math.Abs(i-j) == 1, 1) },
		"shift":          func(i, j float64) float64 { return when(j == i+1, 1) },
		"graded down":    func(i, j float64) float64 { return draw() * math.Pow(1e-150, (i+j)/side) },
		"graded up":      func(i, j float64) float64 { return draw() * math.Pow(1e50, (i+j)/(side+float64(m))) },
		"any magnitude":  func(_, _ float64) float64 { return math.Ldexp(draw(), rng.IntN(2000)-1000) },
		"wild diagonals": func(i, j float64) float64 { return when(math.Abs(i-j) <= 1, math.Ldexp(draw(), -rng.IntN(1070))) },
		"wild path":      func(i, j float64) float64 { return when(math.Abs(i-j) == 1, math.Ldexp(draw(), -rng.IntN(600))) },
	}
	for name, element := range elements {
		*rng = *rand.New(rand.NewPCG(uint64(m), uint64(len(name))))
		all[name] = mat.NewDense(m, n, nil)
		all[name].Apply(func(i, j int, _ float64) float64 { return element(float64(i), float64(j)) }, all[name])
	}
	return all
}

func forAwkward(t *testing.T, sizes [][2]int, check func(t *testing.T, m, n int, a *mat.Dense)) {
	for _, size := range sizes {
		for name, a := range awkward(size[0], size[1]) {
			t.Run(fmt.Sprint(name, size), func(t *testing.T) { check(t, size[0], size[1], a) })
		}
	}
}

// near requires an error of a few roundings of the largest element for each row or column.
func near(t *testing.T, what string, got, want mat.Matrix) {
	t.Helper()
	var difference mat.Dense
	difference.Sub(got, want)
	rows, cols := want.Dims()
	bound := 0x1p-49 * float64(max(rows, cols)+8) * max(mat.Max(want), -mat.Min(want))
	if i := slices.IndexFunc(difference.RawMatrix().Data, func(v float64) bool { return !(math.Abs(v) <= bound) }); i >= 0 {
		t.Errorf("%s: element %d is off by %g, more than %g", what, i, difference.RawMatrix().Data[i], bound)
	}
}

func hasOrthonormalColumns(t *testing.T, q mat.Matrix) {
	t.Helper()
	_, n := q.Dims()
	near(t, "orthogonality", product(q.T(), q), mat.NewDiagDense(n, slices.Repeat([]float64{1}, n)))
}

var (
	squares    = [][2]int{{1, 1}, {3, 3}, {8, 8}, {24, 24}, {27, 27}, {33, 33}, {70, 70}}
	rectangles = append([][2]int{{5, 1}, {26, 25}, {60, 13}, {47, 34}, {90, 35}}, squares...)
)

func TestEigh(t *testing.T) {
	forAwkward(t, squares, func(t *testing.T, _, n int, a *mat.Dense) {
		symmetric := mat.NewSymDense(n, mat.DenseCopyOf(a.T()).RawMatrix().Data)
		for i := range n {
			kernel.Fill(a.RawRowView(i)[i+1:], math.NaN())
		}
		out := compute(t, Eigh{n, true}, n+n*n, a.RawMatrix().Data)
		values, vectors := mat.NewDiagDense(n, out[:n]), mat.NewDense(n, n, out[n:])
		near(t, "the product", product(vectors, values, vectors.T()), symmetric)
		near(t, "the values alone", mat.NewDiagDense(n, compute(t, Eigh{n, false}, n, a.RawMatrix().Data)), values)
		if hasOrthonormalColumns(t, vectors); !slices.IsSorted(out[:n]) {
			t.Errorf("the values are %v", out[:n])
		}
	})
}

func TestEigenvaluesSurviveElementsWhoseSquaresUnderflow(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, n := range []int{5, 12, 30} {
		for range 9000 / n {
			a := make([]float64, n*n)
			for i := 1; i < n; i++ {
				a[i*n+i-1] = math.Ldexp(rng.NormFloat64(), -rng.IntN(600))
			}
			want := compute(t, Eigh{n, true}, n+n*n, a)[:n]
			near(t, fmt.Sprint("side ", n), mat.NewVecDense(n, compute(t, Eigh{n, false}, n, a)), mat.NewVecDense(n, want))
		}
	}
}

func TestSVD(t *testing.T) {
	forAwkward(t, rectangles, func(t *testing.T, m, n int, a *mat.Dense) {
		out := compute(t, SVD{m, n, true}, n+(m+n)*n, a.RawMatrix().Data)
		values, u, vt := mat.NewDiagDense(n, out[:n]), mat.NewDense(m, n, out[n:][:m*n]), mat.NewDense(n, n, out[n+m*n:])
		near(t, "the product", product(u, values, vt), a)
		near(t, "the values alone", mat.NewDiagDense(n, compute(t, SVD{m, n, false}, n, a.RawMatrix().Data)), values)
		hasOrthonormalColumns(t, u)
		hasOrthonormalColumns(t, vt)
		if slices.Reverse(out[:n]); !slices.IsSorted(out[:n]) || math.Signbit(out[0]) {
			t.Errorf("the values are, in reverse, %v", out[:n])
		}
	})
}

func TestQR(t *testing.T) {
	forAwkward(t, rectangles, func(t *testing.T, m, n int, a *mat.Dense) {
		out := compute(t, QR{m, n}, (m+n)*n, a.RawMatrix().Data)
		q := mat.NewDense(m, n, out[:m*n])
		near(t, "the product", product(q, mat.NewTriDense(n, mat.Upper, out[m*n:])), a)
		hasOrthonormalColumns(t, q)
	})
}

func TestQRHasLAPACKsSigns(t *testing.T) {
	for _, size := range rectangles {
		m, n := size[0], size[1]
		a := normal(rand.New(rand.NewPCG(1, 1)), m*n)
		var qr mat.QR
		var r mat.Dense
		qr.Factorize(mat.NewDense(m, n, a))
		qr.RTo(&r)
		near(t, fmt.Sprint(size), mat.NewDense(n, n, compute(t, QR{m, n}, (m+n)*n, a)[m*n:]), r.Slice(0, n, 0, n))
	}
}

func TestLU(t *testing.T) {
	forAwkward(t, squares, func(t *testing.T, _, n int, a *mat.Dense) {
		f := LU{n}
		_, swaps, factors := f.unpack(compute(t, f, f.Size(), a.RawMatrix().Data), 0)
		l := mat.NewTriDense(n, mat.Lower, slices.Clone(factors.data))
		for k, other := range swaps {
			l.SetTri(k, k, 1)
			swap(a.RawRowView(k), a.RawRowView(int(other)))
		}
		if near(t, "the product", product(l, mat.NewTriDense(n, mat.Upper, factors.data)), a); max(mat.Max(l), -mat.Min(l)) > 1 {
			t.Error("a pivot was not the largest")
		}
	})
}

func TestDeterminantsAndSingularity(t *testing.T) {
	for _, n := range []int{4, 9, 70} {
		for _, scale := range []float64{1, 1e-200, 1e200} {
			a, f := normal(rand.New(rand.NewPCG(1, 1)), n*n), LU{n}
			floats.Scale(scale, a)
			logAbs, sign := mat.LogDet(mat.NewDense(n, n, a))
			if got := compute(t, f, f.Size(), a)[:luHeader]; !floats.EqualApprox(got, []float64{logAbs, sign, 0}, 1e-13) {
				t.Errorf("side %d at %g: got %v, want %v and %v", n, scale, got, logAbs, sign)
			}
			if clear(a[n : 2*n]); !slices.Equal(compute(t, f, f.Size(), a)[:luHeader], []float64{math.Inf(-1), 0, 1}) {
				t.Errorf("side %d at %g: a row of zeros is not singular", n, scale)
			}
			if a[n+2] = math.NaN(); !math.IsNaN(compute(t, f, f.Size(), a)[LogAbsDet]) {
				t.Errorf("side %d at %g: a NaN is lost", n, scale)
			}
		}
	}
}

func TestAPivotOfNoiseIsSingular(t *testing.T) {
	for _, n := range []int{5, 70} {
		a, f := mat.NewDense(n, n, nil), LU{n}
		for i := range n {
			a.Set(i, i, 1)
			a.Set(n-1, i, 1)
			a.Set(i, n-1, 1-2*float64(i%2))
		}
		for pivot, want := range map[float64]float64{0x1p-52: 1, 0x1p-40: 0} {
			if a.Set(n-1, n-1, float64(1-n%2)+pivot); compute(t, f, f.Size(), a.RawMatrix().Data)[isSingular] != want {
				t.Errorf("side %d: a pivot of %g does not give %v", n, pivot, want)
			}
		}
	}
}

func TestTwinRowsOrColumnsAreSingular(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, n := range []int{3, 20, 33, 70, 130} {
		for _, factor := range []float64{1, -2, 3} {
			for round := range 12 {
				a, f, twins := mat.NewDense(n, n, nil), LU{n}, rng.Perm(n)
				a.Apply(func(_, _ int, _ float64) float64 { return float64(float32(rng.NormFloat64())) }, a)
				floats.ScaleTo(a.RawRowView(twins[0]), factor, a.RawRowView(twins[1]))
				if round%2 == 1 {
					a = mat.DenseCopyOf(a.T())
				}
				if got := compute(t, f, f.Size(), a.RawMatrix().Data)[:luHeader]; !slices.Equal(got, []float64{math.Inf(-1), 0, 1}) {
					t.Errorf("side %d, round %d, with the factor %v: got %v", n, round, factor, got)
				}
			}
		}
	}
}

func TestSmallPivotsAloneAreNotSingular(t *testing.T) {
	const n = 40
	f, rng := LU{n}, rand.New(rand.NewPCG(1, 1))
	nearTwins, scaled := normal(rng, n*n), normal(rng, n*n)
	copy(nearTwins, nearTwins[n:2*n])
	nearTwins[n-1] += 1e-10
	for i := range scaled {
		scaled[i] *= []float64{1e200, 1e-200}[min(i%n, 1)]
	}
	for i, a := range [][]float64{nearTwins, scaled} {
		if compute(t, f, f.Size(), a)[isSingular] != 0 {
			t.Errorf("matrix %d is singular", i)
		}
	}
}

// Each value of these is determined to nearly all its digits, however small it is.
func TestSmallValuesKeepTheirDigits(t *testing.T) {
	const n = 30
	rng := rand.New(rand.NewPCG(1, 1))
	same := func(what string, got, want []float64) {
		for i := range want {
			if !(math.Abs(got[i]/want[i]-1) < 1e-12) {
				t.Errorf("%s: value %d is %g, not %g", what, i, got[i], want[i])
			}
		}
	}
	for _, ratio := range []float64{1e-4, 1e4} {
		a := make([]float64, n*n)
		for i := range n {
			kernel.Fill(a[i*n+i:][:min(2, n-i)], math.Pow(ratio, float64(i))*(1+rng.Float64()))
		}
		var want mat.SVD
		want.Factorize(mat.NewDense(n, n, a), mat.SVDNone)
		same("a graded bidiagonal", compute(t, SVD{n, n, true}, n+2*n*n, a), want.Values(nil))
	}
	const h, scale = n / 2, 0x1p-700
	a := mat.NewDense(n, n, nil)
	large, small := a.Slice(0, h, 0, h).(*mat.Dense), a.Slice(h, n, h, n).(*mat.Dense)
	x := mat.NewDense(h, n, normal(rng, h*n))
	large.Mul(x, x.T())
	small.Scale(scale, large)
	for _, vectors := range []bool{false, true} {
		values := compute(t, Eigh{n, vectors}, Eigh{n, vectors}.Size(), a.RawMatrix().Data)
		same("the eigenvalues of two blocks", values, floats.ScaleTo(make([]float64, h), scale, values[h:n]))
		values = compute(t, SVD{n, n, vectors}, SVD{n, n, vectors}.Size(), a.RawMatrix().Data)
		same("the singular values of two blocks", values[h:], floats.ScaleTo(make([]float64, h), scale, values[:h]))
	}
}

type sample struct {
	computer
	out int
	in  []int
}

func factorisations(batch, m, n int) map[string]sample {
	all := map[string]sample{
		"SVD":     {SVD{m, n, true}, batch * (n + (m+n)*n), []int{batch * m * n}},
		"SVDVals": {SVD{m, n, false}, batch * n, []int{batch * m * n}},
		"QR":      {QR{m, n}, batch * (m + n) * n, []int{batch * m * n}},
	}
	if m == n {
		all["Eigh"] = sample{Eigh{n, true}, batch * (n + n*n), []int{batch * n * n}}
		all["Eigvalsh"] = sample{Eigh{n, false}, batch * n, []int{batch * n * n}}
		all["LU"] = sample{LU{n}, batch * LU{n}.Size(), []int{batch * n * n}}
		all["SolveTriangular"] = sample{SolveTriangular{N: n, M: n}, batch * n * n, []int{batch * n * n, batch * n * n}}
	}
	return all
}

func (c sample) arguments() (in [][]float64) {
	for i, size := range c.in {
		in = append(in, normal(rand.New(rand.NewPCG(1, uint64(i))), size))
	}
	return in
}

func TestNoResultDependsOnThreads(t *testing.T) {
	defer kernel.SetThreads(1)()
	for _, size := range [][2]int{{203, 203}, {700, 90}} {
		for name, c := range factorisations(1, size[0], size[1]) {
			kernel.SetThreads(1)
			want := compute(t, c, c.out, c.arguments()...)
			if kernel.SetThreads(3); !slices.Equal(compute(t, c, c.out, c.arguments()...), want) {
				t.Errorf("%s of %v: three threads give other bits than one", name, size)
			}
		}
	}
}

func TestAStoppedFactorisationEnds(t *testing.T) {
	stop := make(chan struct{})
	close(stop)
	const n = 300
	s, out := &kernel.Scratch{Stop: stop}, make([]float64, n+2*n*n)
	a := matrixAt(normal(rand.New(rand.NewPCG(1, 1)), n*n), 0, n, n)
	_ = eigh(a, out[:n], out[n:][:n*n], s)
	_ = svd(a, out[:n], out[n:][:n*n], out[n+n*n:], s)
	if slices.ContainsFunc(out, func(v float64) bool { return v != 0 }) {
		t.Error("work was done")
	}
}

func (c sample) time(b *testing.B) {
	in, out, s := c.arguments(), make([]float64, c.out), new(kernel.Scratch)
	_ = c.Compute(out, in, s)
	for b.Loop() {
		if err := c.Compute(out, in, s); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkFactorisations(b *testing.B) {
	for _, size := range [][3]int{{10000, 4, 4}, {1000, 12, 12}, {100, 32, 32}, {1, 256, 256}, {1, 500, 500}, {1, 1500, 1500}, {1, 20000, 50}} {
		for name, c := range factorisations(size[0], size[1], size[2]) {
			b.Run(fmt.Sprintf("%s/%dx%dx%d", name, size[0], size[1], size[2]), c.time)
		}
	}
}
