package ops_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestMisuseOfHeavyOps(t *testing.T) {
	var g *graph.Graph
	x := func(shape ...int) *graph.Node { return ops.Zeros(g, storage.Float32, shape...) }
	as := func(dt storage.DataType, shape ...int) *graph.Node { return ops.Zeros(g, dt, shape...) }
	conv := func(opts ...ops.WindowOption) { ops.Conv2D(x(2, 4, 5, 5), x(6, 4, 3, 3), opts...) }
	attend := func(opts ...ops.AttentionOption) { ops.Attention(x(2, 3, 4), x(2, 5, 4), x(2, 5, 6), opts...) }
	for want, misuse := range map[string]func(){
		"Conv2D(float32[5 5], float32[1 1 3 3]): the input must have rank 4": func() { ops.Conv2D(x(5, 5), x(1, 1, 3, 3)) },

		"the weight must have rank 3":                        func() { ops.Conv1D(x(1, 1, 5), x(1, 3)) },
		"float32 and float64 differ; use Cast":               func() { ops.Conv1D(x(1, 1, 5), as(storage.Float64, 1, 1, 3)) },
		"the input has 4 channels, but the weight takes 8":   func() { conv(ops.Groups(2)) },
		"of size 6, does not divide into 4 groups":           func() { conv(ops.Groups(4)) },
		"Groups must be from 1":                              func() { conv(ops.Groups(0)) },
		"Stride must be from 1":                              func() { conv(ops.Stride(1, 0)) },
		"Padding must be from 0":                             func() { conv(ops.Padding(-1)) },
		"Dilation must be from 1 to 2097152":                 func() { conv(ops.Dilation(math.MaxInt)) },
		"Stride has 3 sizes":                                 func() { conv(ops.Stride(1, 1, 1)) },
		"Padding has 0 sizes":                                func() { conv(ops.Padding()) },
		"spans 7 elements, but the padded input only 5":      func() { conv(ops.Dilation(3)) },
		"no option OutputPadding, only Stride, Padding":      func() { conv(ops.OutputPadding(1)) },
		"bytes per tensor":                                   func() { conv(ops.Padding(1 << 20)) },
		"a spatial axis of the input is empty":               func() { ops.Conv1D(x(1, 1, 0), x(1, 1, 1), ops.Padding(1)) },
		"the input has 2 channels, but the weight takes 3":   func() { ops.ConvTranspose1D(x(1, 2, 5), x(3, 2, 3)) },
		"OutputPadding 2 must be less than the stride, 2":    func() { ops.ConvTranspose1D(x(1, 5), x(1, 1, 3), ops.Stride(2), ops.OutputPadding(2)) },
		"Padding 2 leaves nothing of a result of size 4":     func() { ops.ConvTranspose1D(x(1, 2), x(1, 1, 3), ops.Padding(2)) },
		"it takes floats, not int32":                         func() { ops.MaxPool2D(as(storage.Int32, 4, 4), 2) },
		"must have a rank of at least 2":                     func() { ops.MaxPool2D(x(4), 2) },
		"the size of a window must be from 1":                func() { ops.MaxPool1D(x(4), 0) },
		"Padding 2 is more than half the window's size, 3":   func() { ops.AvgPool1D(x(9), 3, ops.Padding(2)) },
		"AvgPool2D(float32[9 9]): it has no option Dilation": func() { ops.AvgPool2D(x(9, 9), 3, ops.Dilation(2)) },
		"a size of the result must be from 1":                func() { ops.AdaptiveMaxPool2D(x(9, 9), 3, 0) },

		"keys and values must have a rank":              func() { ops.Attention(x(4), x(5, 4), x(5, 4)) },
		"a query has 4 elements, but a key has 3":       func() { ops.Attention(x(2, 4), x(5, 3), x(5, 4)) },
		"there are 5 keys, but 6 values":                func() { ops.Attention(x(2, 4), x(5, 4), x(6, 4)) },
		"shapes do not broadcast":                       func() { ops.Attention(x(2, 1, 4), x(3, 5, 4), x(5, 4)) },
		"axis -3 has 9 heads of queries, but 3 of keys": func() { ops.Attention(x(2, 9, 1, 4), x(2, 3, 5, 4), x(2, 3, 5, 4)) },
		"axis -4": func() { ops.Attention(x(2, 3, 1, 4), x(5, 3, 5, 4), x(5, 3, 5, 4)) },
		"3 heads of queries do not split among 2":        func() { ops.Attention(x(3, 1, 4), x(2, 5, 4), x(2, 5, 4), ops.GroupedHeads()) },
		"the window must be at least 1, but is 0":        func() { attend(ops.SlidingWindow(0)) },
		"KeyLengths must be int32 or int64":              func() { attend(ops.KeyLengths(x(2))) },
		"and a scalar or of shape [2]":                   func() { attend(ops.QueryStarts(as(storage.Int64, 3))) },
		"there is no axis for the batch":                 func() { ops.Attention(x(2, 4), x(5, 4), x(5, 4), ops.KeyLengths(as(storage.Int64, 2))) },
		"with KeyRows, keys and values must have":        func() { ops.Attention(x(2, 1, 4), x(5, 4), x(5, 4), ops.KeyRows(as(storage.Int64, 2))) },
		"a vector of at most D/2":                        func() { ops.Rotary(x(3, 4), x(3), x(3)) },
		"the positions must be [time] or [batch, time]":  func() { ops.RotaryInterleaved(x(2, 5, 3, 4), x(5, 3), x(2)) },
		"the size 3 must be even":                        func() { ops.RotaryFrequencies(x().Graph(), 3, 100) },
		"a mask must be bool, uint8 or float32":          func() { attend(ops.Mask(as(storage.Int64, 5))) },
		"broadcast to the shape of the scores, [2 3 5]":  func() { attend(ops.Mask(x(2, 5))) },
		"a node is nil":                                  func() { attend(ops.Mask(nil)) },
		"the probability 1.5 is not in [0, 1]":           func() { attend(ops.DropWeights(1.5, graph.NewRNG(1))) },
		"the function of OnWeights is nil":               func() { attend(ops.OnWeights(nil)) },
		"turned float32[2 3 5] into float32[5]":          func() { attend(ops.OnWeights(func(*graph.Node) *graph.Node { return x(5) })) },
		"it needs at least one operand":                  func() { ops.Einsum("") },
		`"ij,jk" has 2 operands, but 1 are given`:        func() { ops.Einsum("ij,jk", x(2, 2)) },
		`"i1" has '1'`:                                   func() { ops.Einsum("i1", x(2, 2)) },
		`"...i..." has '.'`:                              func() { ops.Einsum("...i...", x(2, 2)) },
		`"j->i" has '-'`:                                 func() { ops.Einsum("ij->j->i", x(2, 2)) },
		`"i" names 1 axes, but operand 0 has rank 2`:     func() { ops.Einsum("i", x(2, 2)) },
		`"...ijk" names 3 axes`:                          func() { ops.Einsum("...ijk", x(2, 2)) },
		"index 'k' of the result is in no operand":       func() { ops.Einsum("ij->k", x(2, 2)) },
		"index 'i' appears twice in the result":          func() { ops.Einsum("i->ii", x(2)) },
		"repeats in operand 0 with the sizes 2 and 1":    func() { ops.Einsum("ii", x(2, 1)) },
		"'j' has size 4 in operand 1, but 3 in an earli": func() { ops.Einsum("ij,jk", x(2, 3), x(4, 5)) },
		`axis -1 of "..." has size 3 in operand 1`:       func() { ops.Einsum("...,...", x(2), x(3)) },
	} {
		_, err := graph.Eval(graph.CPU(), func(own *graph.Graph, _ []*graph.Node) []*graph.Node {
			g = own
			misuse()
			return nil
		})
		var e *graph.Error
		if !errors.As(err, &e) || !strings.Contains(err.Error(), want) || !strings.HasSuffix(e.File, "heavy_test.go") {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

func TestEinsumContractsTheSmallestPairFirst(t *testing.T) {
	const n = 1 << 20 // a product of the first two would be above the limit of a tensor's size
	out, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		ones := ops.Ones(g, storage.Float32, n)
		return []*graph.Node{ops.Einsum("i,j,i,j", ones, ones, ones, ones)}
	})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := out[0].Item(); got != n*n {
		t.Errorf("got %v, %v", got, err)
	}
}

// gradientsOf returns a Func for the value and gradients of op, and random inputs for it.
func gradientsOf(t testing.TB, op func(in []*graph.Node) *graph.Node, shapes ...[]int) (f *graph.Func, in, out []*storage.Tensor) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, shape := range shapes {
		x, err := storage.New(storage.Float32, shape...)
		if err == nil {
			err = storage.Write(x.Storage(), func(data []float32) {
				for i := range data {
					data[i] = float32(rng.NormFloat64())
				}
			})
		}
		if err != nil {
			t.Fatal(err)
		}
		in = append(in, x)
	}
	f = graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		y := op(in)
		return append(graph.VJP(y, y, in...), y)
	})
	out, err := f.Call(in...)
	if err != nil {
		t.Fatal(err)
	}
	return f, in, out
}

func convBlock(t *testing.T) (f *graph.Func, in, out []*storage.Tensor) {
	return gradientsOf(t, func(in []*graph.Node) *graph.Node {
		return ops.AvgPool2D(ops.MaxPool2D(ops.Conv2D(in[0], in[1], ops.Padding(1)), 2), 3, ops.Stride(1))
	}, []int{21, 40, 13, 15}, []int{20, 40, 3, 3})
}

func TestWindowsIgnoreTheThreadCount(t *testing.T) {
	defer kernel.SetThreads(1)()
	_, _, want := convBlock(t)
	for _, threads := range []int{2, 7} {
		kernel.SetThreads(threads)
		_, _, got := convBlock(t)
		for i := range want {
			a, errA := storage.ToSlice[float32](got[i])
			b, errB := storage.ToSlice[float32](want[i])
			if err := errors.Join(errA, errB); err != nil || !slices.Equal(a, b) {
				t.Errorf("result %d differs with %d threads (%v)", i, threads, err)
			}
		}
	}
}

func TestWarmWindowsAllocateNothing(t *testing.T) {
	f, in, out := convBlock(t)
	allocations := testing.AllocsPerRun(10, func() {
		if err := f.CallInto(out, in...); err != nil {
			t.Fatal(err)
		}
	})
	if allocations != 0 {
		t.Errorf("a warm call allocates %v times", allocations)
	}
}

// BenchmarkWindows times the value and all gradients.
func BenchmarkWindows(b *testing.B) {
	run := func(name string, op func(in []*graph.Node) *graph.Node, shapes ...[]int) {
		b.Run(name, func(b *testing.B) {
			f, in, out := gradientsOf(b, op, shapes...)
			for b.Loop() {
				if err := f.CallInto(out, in...); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	conv := func(opts ...ops.WindowOption) func([]*graph.Node) *graph.Node {
		return func(in []*graph.Node) *graph.Node { return ops.Conv2D(in[0], in[1], append(opts, ops.Padding(1))...) }
	}
	run("conv/1-32", conv(), []int{128, 1, 28, 28}, []int{32, 1, 3, 3})
	run("conv/32-64", conv(), []int{128, 32, 14, 14}, []int{64, 32, 3, 3})
	run("conv/strided", conv(ops.Stride(2)), []int{32, 64, 28, 28}, []int{128, 64, 3, 3})
	run("conv/depthwise", conv(ops.Groups(96)), []int{8, 96, 56, 56}, []int{96, 1, 3, 3})
	run("maxpool/2", func(in []*graph.Node) *graph.Node { return ops.MaxPool2D(in[0], 2) }, []int{128, 32, 28, 28})
	run("maxpool/3", func(in []*graph.Node) *graph.Node { return ops.MaxPool2D(in[0], 3, ops.Stride(2), ops.Padding(1)) }, []int{128, 32, 28, 28})
	run("avgpool/2", func(in []*graph.Node) *graph.Node { return ops.AvgPool2D(in[0], 2) }, []int{128, 32, 28, 28})
}
