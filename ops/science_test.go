package ops_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/kernel"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func normal(shape ...int) *storage.Tensor {
	n, rng := 1, rand.New(rand.NewPCG(1, 2))
	for _, size := range shape {
		n *= size
	}
	data := make([]float64, n)
	for i := range data {
		data[i] = rng.NormFloat64()
	}
	return tt.Must(storage.FromSlice(data, shape...))
}

// results returns all elements of what op makes of a Float64 tensor.
func results(op func(x *graph.Node) nodes, x *storage.Tensor) (all []float64) {
	for _, y := range tt.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in nodes) nodes { return op(in[0]) }, x)) {
		all = append(all, tt.Must(storage.ToSlice[float64](y))...)
	}
	return all
}

func list(all ...*graph.Node) nodes { return all }

func gram(x *graph.Node) *graph.Node {
	return ops.Add(ops.MatMul(x, ops.SwapAxes(x, -1, -2)), ops.Eye(x.Graph(), x.DataType(), x.Shape()[1]))
}

func TestFactorsDoNotDependOnThreads(t *testing.T) {
	defer kernel.SetThreads(1)()
	all := func(x *graph.Node) nodes {
		l := ops.Cholesky(gram(x))
		return slices.Concat(list(l, ops.Inverse(x)), graph.Grad(ops.Sum(l), x), list(ops.QR(x)), list(ops.Eigh(x)), list(ops.SVD(x)), list(ops.RFFT(x, 0)))
	}
	for _, x := range []*storage.Tensor{normal(230, 230), normal(40, 20, 20)} {
		kernel.SetThreads(1)
		want := results(all, x)
		if kernel.SetThreads(3); !slices.Equal(results(all, x), want) {
			t.Errorf("%v: three threads give other bits than one", x.Shape())
		}
	}
}

func TestUsesOfAMatrixShareItsFactors(t *testing.T) {
	plan := tt.Must(graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in nodes) nodes {
		logDet, _ := ops.LogDet(in[0])
		w, v := ops.Eigh(in[0])
		y := ops.Add(ops.Add(logDet, ops.Solve(in[0], w)), ops.Add(ops.Quantile(v, 0.1), ops.Quantile(v, 0.9)))
		return append(graph.Grad(ops.Sum(y), in[0]), y)
	}).Plan(normal(4, 4)))
	for _, routine := range []string{"host lu", "host eigh", "argsort"} {
		if n := strings.Count(plan, routine); n != 1 {
			t.Errorf("%q runs %d times:\n%s", routine, n, plan)
		}
	}
}

func TestScienceAtTheEdges(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	quantile := func(q float64) func(*graph.Node) nodes {
		return func(x *graph.Node) nodes { return list(ops.Quantile(x, q)) }
	}
	square := func(x *graph.Node) *graph.Node { return ops.Reshape(x, 2, 2) }
	logDet := func(x *graph.Node) nodes { return list(ops.LogDet(square(x))) }
	for name, c := range map[string]struct {
		op      func(*graph.Node) nodes
		x, want []float64
	}{
		"a quantile with NaN":          {quantile(0), []float64{1, nan, 2}, []float64{nan}},
		"a quantile beside infinity":   {quantile(0.5), []float64{1, inf, 2}, []float64{2}},
		"a decile beside infinity":     {quantile(0.1), []float64{0, 1, inf, inf, inf, inf, inf, inf, inf, inf, inf}, []float64{1}},
		"a quantile among infinities":  {quantile(0.9), []float64{1, inf, inf}, []float64{inf}},
		"a quantile of a wide gap":     {quantile(0.5), []float64{-1e308, 1e308}, []float64{0}},
		"a determinant of zero":        {logDet, []float64{2, 4, 1, 2}, []float64{-inf, 0}},
		"a determinant that overflows": {logDet, []float64{0, 1e300, 1e300, 0}, []float64{2 * math.Log(1e300), -1}},
		"a determinant with NaN":       {logDet, []float64{nan, 1, 1, 0}, []float64{nan, nan}},
		"a badly scaled inverse":       {func(x *graph.Node) nodes { return list(ops.Inverse(square(x))) }, []float64{0x1p-900, 0, 0, 1}, []float64{0x1p900, 0, 0, 1}},
		"repeated eigenvalues": {func(x *graph.Node) nodes {
			w, _ := ops.Eigh(square(x))
			return graph.Grad(ops.Sum(w), x)
		}, []float64{1, 0, 0, 1}, []float64{1, 0, 0, 1}},
		"the poles of gamma": {func(x *graph.Node) nodes { return list(ops.Lgamma(x)) }, []float64{0, -2, inf, -inf, 1}, []float64{inf, inf, inf, inf, 0}},
		"the ends of a Linspace": {func(x *graph.Node) nodes {
			return list(ops.SliceStep(ops.Linspace(x.Graph(), storage.Float64, 0.1, 0.7, 50), 0, 0, 50, 49), ops.Linspace(x.Graph(), storage.Float64, -1e308, 1e308, 3))
		}, []float64{0}, []float64{0.1, 0.7, -1e308, 0, 1e308}},
	} {
		got := results(c.op, tt.Must(storage.FromSlice(c.x)))
		if !slices.EqualFunc(got, c.want, func(a, b float64) bool { return a == b || a != a && b != b }) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestMisusedScience(t *testing.T) {
	same := func(x [][]float64) ([]float64, error) { return x[0], nil }
	slope := func(y, x *graph.Node) *graph.Node { return graph.Grad(ops.Sum(ops.Pow(y, 3)), x)[0] }
	withGrad := func(x *graph.Node, dx ...[]float64) *graph.Node {
		return slope(ops.Host(list(x), x.Shape(), same, func([][]float64, []float64, []float64) ([][]float64, error) { return dx, nil }), x)
	}
	for want, op := range map[string]func(x *graph.Node) *graph.Node{
		"must be square, not 2 by 3":                ops.Cholesky,
		"rank 2 or more":                            func(x *graph.Node) *graph.Node { return ops.SVDVals(ops.Flatten(x, 0)) },
		"takes floats":                              func(x *graph.Node) *graph.Node { return ops.Inverse(ops.Cast(x, storage.Int64)) },
		"matrices of 2 rows":                        func(x *graph.Node) *graph.Node { return ops.Solve(gram(ops.Slice(x, 1, 0, 2)), ops.Transpose(x)) },
		"at least one sample":                       func(x *graph.Node) *graph.Node { return ops.IRFFT(x, x, 0, 0) },
		"from 0 to 1, not 50":                       func(x *graph.Node) *graph.Node { return ops.Quantile(x, 50) },
		"returned 6 elements":                       func(x *graph.Node) *graph.Node { return ops.Host(list(x), []int{5}, same, nil) },
		"0 slices for 1 inputs":                     func(x *graph.Node) *graph.Node { return withGrad(x) },
		"1 elements for input 0":                    func(x *graph.Node) *graph.Node { return withGrad(x, []float64{1}) },
		"no gradient function":                      func(x *graph.Node) *graph.Node { return slope(ops.Host(list(x), x.Shape(), same, nil), x) },
		"for second derivatives":                    func(x *graph.Node) *graph.Node { return slope(withGrad(x, nil), x) },
		"not given derivative 2":                    func(x *graph.Node) *graph.Node { return slope(slope(ops.HostMap(x, math.Sin, math.Cos), x), x) },
		"panicked: at last":                         func(x *graph.Node) *graph.Node { return ops.HostMap(x, func(float64) float64 { panic("at last") }) },
		"Hessian(float64[2 3]): y must be a scalar": func(x *graph.Node) *graph.Node { return graph.Hessian(x, x) },
		"a direction for each":                      func(x *graph.Node) *graph.Node { return graph.JVP(x, list(x), nil) },
		"direction 0 must have":                     func(x *graph.Node) *graph.Node { return graph.HVP(ops.Sum(x), list(x), list(ops.Sum(x)))[0] },
	} {
		_, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in nodes) nodes { return list(op(in[0])) }, normal(2, 3))
		if e, ok := errors.AsType[*graph.Error](err); !ok || !strings.HasSuffix(e.File, "science_test.go") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error at a line of this file with %q", err, want)
		}
	}
}

func TestTheSizeOfAHessianDoesNotChangeItsPlan(t *testing.T) {
	lines := func(n int) int {
		return strings.Count(tt.Must(graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in nodes) nodes {
			return list(graph.Hessian(ops.LogSumExp(in[0]), in[0]))
		}).Plan(normal(n))), "\n")
	}
	if few, many := lines(50), lines(5000); many > few+5 {
		t.Errorf("the plan has %d lines for 50 rows, but %d for 5000", few, many)
	}
}

// Were the outer calls to queue for the threads, the inner ones would wait behind them for ever.
func TestAHostFunctionMayCallAFunc(t *testing.T) {
	defer kernel.SetThreads(1)()
	x := normal(200, 200)
	cube := func(x *graph.Node) *graph.Node { return ops.Sum(ops.MatMul(x, ops.MatMul(x, x))) }
	want := results(func(x *graph.Node) nodes { return list(cube(x)) }, x)[0]
	outer := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in nodes) nodes {
		return list(ops.Host(list(cube(in[0])), nil, func(y [][]float64) ([]float64, error) {
			return []float64{y[0][0] + results(func(x *graph.Node) nodes { return list(cube(x)) }, x)[0]}, nil
		}, nil))
	})
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			if got := tt.Must(tt.Must(outer.Call(x))[0].Item()); got != 2*want {
				t.Errorf("got %v, want %v", got, 2*want)
			}
		})
	}
	wg.Wait()
}

func TestGoFunctionsOfManyElements(t *testing.T) {
	defer kernel.SetThreads(3)()
	x := normal(100_003)
	before := tt.Must(storage.ToSlice[float64](x))
	negated := func(which int) func(x [][]float64) ([]float64, error) {
		return func(x [][]float64) ([]float64, error) {
			for i := range x[which] {
				x[which][i], x[1-which][i] = -x[which][i], 0
			}
			return x[which], nil
		}
	}
	got := results(func(x *graph.Node) nodes {
		return list(ops.HostMap(x, func(v float64) float64 { return -v }), ops.Host(list(x, x), x.Shape(), negated(0), nil), ops.Host(list(x, x), x.Shape(), negated(1), nil))
	}, x)
	if want := results(func(x *graph.Node) nodes { return slices.Repeat(list(ops.Neg(x)), 3) }, x); !slices.Equal(got, want) {
		t.Error("the results are wrong")
	}
	if !slices.Equal(tt.Must(storage.ToSlice[float64](x)), before) {
		t.Error("the argument has changed")
	}
	_, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in nodes) nodes {
		return list(ops.HostMap(in[0], func(float64) float64 { panic("on each goroutine") }))
	}, x)
	if err == nil || !strings.Contains(err.Error(), "on each goroutine") {
		t.Errorf("got %v", err)
	}
}

func TestACancelledCallReportsThatAndNotItsFunction(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in nodes) nodes {
		return list(ops.Host(in, nil, func([][]float64) ([]float64, error) { cancel(); return nil, errors.New("cut short") }, nil))
	}).CallContext(ctx, normal(1))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
