package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

var tiledTypes = []storage.DataType{storage.Float32, storage.BFloat16, storage.Float16}

// tiledProducts takes rows, two matrices and a bias. It skips some leading elements of each, which misaligns it.
func tiledProducts(alongDepth bool, skip int, opts ...graph.Option) func(graph.Device) *graph.Func {
	return func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			by := func(w *graph.Node) *graph.Node {
				if w = ops.Slice(w, 1, skip, math.MaxInt); alongDepth {
					w = ops.Transpose(w)
				}
				return ops.MatMul(in[0], w)
			}
			y := by(in[1])
			return []*graph.Node{y, ops.ReLU(ops.Add(y, ops.Slice(in[3], 0, skip, math.MaxInt))), ops.Add(by(in[2]), ops.Slice(in[0], 1, 0, 1))}
		}, opts...)
	}
}

func tiledInputs(dt storage.DataType, rows, depth, columns int, alongDepth bool, skip int) []*storage.Tensor {
	weights := func(columns int) *storage.Tensor {
		if alongDepth {
			return wholeNumbers(dt, columns, depth+skip)
		}
		return wholeNumbers(dt, depth, columns+skip)
	}
	return []*storage.Tensor{wholeNumbers(dt, rows, depth), weights(columns), weights(columns + 72), wholeNumbers(dt, columns+skip)}
}

type tiledConvolution struct{ batch, in, out, side, height, width, stride, padding, dilation int }

// newFunc applies a bias and a ReLU to the convolution, and adds that to a second one of the same filters.
func (c tiledConvolution) newFunc(opts ...graph.Option) func(graph.Device) *graph.Func {
	return func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			convolve := func(w *graph.Node) *graph.Node {
				return ops.Conv2D(in[0], w, ops.Stride(c.stride), ops.Padding(c.padding), ops.Dilation(c.dilation))
			}
			return []*graph.Node{ops.MaxPool2D(ops.Add(ops.ReLU(ops.Add(convolve(ops.Slice(in[1], 0, 0, c.out)), in[2])), convolve(ops.Slice(in[1], 0, 1, c.out+1))), 1)}
		}, opts...)
	}
}

func (c tiledConvolution) inputs() []*storage.Tensor {
	return []*storage.Tensor{
		wholeNumbers(storage.Float32, c.batch, c.in, c.side+1, c.side), wholeNumbers(storage.Float32, c.out+1, c.in, c.height, c.width), wholeNumbers(storage.Float32, c.out, 1, 1),
	}
}

var tiledConvolutions = []tiledConvolution{
	{1, 64, 64, 14, 3, 3, 1, 1, 1}, {3, 20, 72, 17, 3, 3, 2, 2, 2}, {1, 256, 144, 6, 3, 3, 1, 1, 1}, {2, 3, 32, 37, 7, 7, 2, 3, 1},
	{2, 40, 24, 9, 1, 1, 1, 0, 1}, {2, 72, 130, 15, 1, 1, 2, 0, 1}, {1, 12, 16, 30, 1, 2, 1, 1, 3}, {5, 8, 20, 12, 5, 1, 1, 0, 1},
	{2, 1, 17, 20, 3, 3, 1, 1, 1}, {1, 4, 48, 40, 8, 8, 8, 0, 1}, {4, 16, 64, 56, 2, 2, 1, 0, 1},
}

func TestTilesTakeTheWorkAroundThem(t *testing.T) {
	expect := func(what string, p *plan.Plan, launches int) {
		steps := must(lower.Build(p, lower.Options{Arch: 90, Multiprocessors: 132, Libraries: new(offline)})).All()
		if len(steps) != launches || slices.ContainsFunc(steps, func(s *lower.Step) bool { return s.Library != nil }) {
			t.Errorf("%s takes %d steps, want %d and no library, for\n%v", what, len(steps), launches, p)
		}
	}
	for _, dt := range tiledTypes {
		expect(fmt.Sprint("a pair of products of ", dt), planOf(tiledProducts(true, 0), tiledInputs(dt, 100, 64, 32, true, 0)...), 1)
	}
	// One turns the input, one is the pool, and one turns the result back.
	c := tiledConvolutions[0]
	expect("a pair of convolutions", planOf(c.newFunc(), c.inputs()...), 5)
	rng := rand.New(rand.NewPCG(1, 2))
	net := nn.Sequential{nn.NewConv2D(rng, 16, 32, 3), nn.NewBatchNorm(32), nn.NewConv2D(rng, 32, 32, 3), nn.NewBatchNorm(32)}
	// The first turns the input, and makes the scales of both norms.
	expect("two convolutions with their norms", planOfBuild(func(in []*graph.Node) []*graph.Node {
		return []*graph.Node{ops.Sum(net.Forward(in[0]), 2, 3)}
	}, wholeNumbers(storage.Float32, 1, 16, 40, 40)), 4)
}

func TestAConvolutionOfFewFiltersLeavesTilesSooner(t *testing.T) {
	for filters, isTiled := range map[int]bool{16: false, 32: true} {
		p := planOfBuild(func(in []*graph.Node) []*graph.Node { return []*graph.Node{ops.Conv2D(in[0], in[1])} },
			must(storage.New(storage.Float32, 128, 48, 16, 16)), must(storage.New(storage.Float32, filters, 48, 3, 3)))
		l := new(offline)
		if must(lower.Build(p, lower.Options{Arch: 90, Multiprocessors: 132, Libraries: l})); (len(l.convolutions) == 0) != isTiled {
			t.Errorf("with %d filters, cuDNN is offered %v", filters, l.convolutions)
		}
	}
}

// sharedFilters has programs of x and w in which the copy of the filters has other readers, or their place another writer.
var sharedFilters = map[string]struct {
	steps int
	build func(x, w *graph.Node) *graph.Node
}{
	// A copy turns x, and a map adds up the results and turns them back.
	"by two convolutions": {4, func(x, w *graph.Node) *graph.Node {
		return ops.Add(ops.Conv2D(x, w, ops.Padding(1)), ops.Conv2D(x, w, ops.Padding(2), ops.Dilation(2)))
	}},
	"by the input": {3, func(_, w *graph.Node) *graph.Node { return ops.Conv2D(w, w, ops.Padding(1)) }},
	"by the result": {0, func(x, w *graph.Node) *graph.Node {
		last, _ := ops.Scan(2, []*graph.Node{w}, nil, func(carry, _ []*graph.Node) (next, _ []*graph.Node) {
			return []*graph.Node{ops.Reshape(ops.Transpose(ops.Conv2D(x, carry[0], ops.Padding(1)), 0, 2, 3, 1), w.Shape()...)}, nil
		})
		return last[0]
	}},
}

func TestTilesLeaveSharedFiltersWhole(t *testing.T) {
	in := []*storage.Tensor{wholeNumbers(storage.Float32, 1, 16, 12, 12), wholeNumbers(storage.Float32, 16, 16, 3, 3)}
	for name, c := range sharedFilters {
		t.Run(name, func(t *testing.T) {
			newFunc := func(dev graph.Device) *graph.Func {
				return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node { return []*graph.Node{c.build(in[0], in[1])} })
			}
			steps := must(lower.Build(planOf(newFunc, in...), lower.Options{Arch: 90, Multiprocessors: 132, Libraries: &offline{hasDNN: true}})).All()
			if usesLibrary := slices.ContainsFunc(steps, func(s *lower.Step) bool { return s.Library != nil }); usesLibrary != (c.steps == 0) || c.steps > 0 && len(steps) != c.steps {
				t.Errorf("it takes %d steps, and a library: %t", len(steps), usesLibrary)
			}
			expectFuncAsOnTheCPU(t, name, openTwice(t), newFunc, 0, in...)
		})
	}
}

func TestTileKernelsCompile(t *testing.T) {
	stem, plain := tiledConvolutions[3], tiledConvolutions[1]
	for name, p := range map[string]*plan.Plan{
		"products":    planOf(tiledProducts(false, 0), tiledInputs(storage.Float32, 100, 64, 32, false, 0)...),
		"halves":      planOf(tiledProducts(false, 0), tiledInputs(storage.Float16, 100, 64, 32, false, 0)...),
		"stem":        planOf(stem.newFunc(), stem.inputs()...),
		"convolution": planOf(plain.newFunc(graph.TF32Convolutions()), plain.inputs()...),
	} {
		exact, _ := kernelsFor(90, p, false)
		general, _ := kernelsFor(90, p, true)
		source{codegen.Module(exact...), codegen.Module(general...)}.expectCompiles(t, name, 90)
	}
}

// Sums of small integers are exact in any order, and in TF32.
func TestTiledProductsMatchTheCPU(t *testing.T) {
	dev := openTwice(t)
	test := func(dt storage.DataType, size [4]int, alongDepth bool, opts ...graph.Option) {
		t.Run(fmt.Sprint(dt, size, alongDepth), func(t *testing.T) {
			t.Parallel()
			in := tiledInputs(dt, size[0], size[1], size[2], alongDepth, size[3])
			for row, special := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
				check(storage.Copy(must(must(in[0].Slice(0, row+1, row+2)).Slice(1, 0, 1)), filled(dt, func(int) float64 { return special })))
			}
			want := must(tiledProducts(alongDepth, size[3])(graph.CPU()).Call(in...))
			for n, y := range must(tiledProducts(alongDepth, size[3], opts...)(dev).Call(in...)) {
				expectEqual(t, fmt.Sprint("result ", n), values(y), values(want[n]))
			}
		})
	}
	for j, alongDepth := range []bool{false, true} {
		for i, size := range [][4]int{{33, 4, 16, 0}, {128, 576, 192, 0}, {197, 1540, 52, 4}, {65, 301, 67, 0}, {70, 96, 64, 1}, {3000, 200, 520, 0}, {40, 2048, 20, 0}} {
			test(storage.Float32, size, alongDepth, []graph.Option{graph.TF32Products()}[:(i+j)%2]...)
		}
		// Halves go to cuBLAS where their lines are not whole packs, as in some of the last two.
		for i, size := range [][4]int{{33, 8, 16, 0}, {128, 576, 192, 0}, {197, 1544, 104, 8}, {2000, 200, 520, 0}, {40, 2048, 24, 0}, {128, 576, 1400, 0}, {65, 304, 67, 0}, {70, 96, 64, 2}} {
			test(tiledTypes[1+(i+j)%2], size, alongDepth)
		}
	}
}

func TestTilesOfHalvesFollowTheRowsOfAScan(t *testing.T) {
	expectFuncAsOnTheCPU(t, "the scan", openTwice(t), func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			_, out := ops.Scan(5, nil, in[:1], func(_, x []*graph.Node) (_, _ []*graph.Node) {
				return nil, []*graph.Node{ops.ReLU(ops.MatMul(x[0], in[1]))}
			})
			return out
		})
	}, 0, wholeNumbers(storage.BFloat16, 5, 40, 72), wholeNumbers(storage.BFloat16, 72, 72))
}

func TestTiledConvolutionsMatchTheCPU(t *testing.T) {
	dev := openTwice(t)
	for _, c := range tiledConvolutions {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			expectFuncAsOnTheCPU(t, "float32", dev, c.newFunc(), 0, c.inputs()...)
			expectFuncAsOnTheCPU(t, "TF32", dev, c.newFunc(graph.TF32Convolutions()), 0, c.inputs()...)
		})
	}
}

// Each call's tensors have new addresses, for which the graph of clusters is patched.
func TestTilesRoundAsTheirTypeDoesAndRepeatTheirBits(t *testing.T) {
	dev := open(t)
	newFunc := func(opts ...graph.Option) func(graph.Device) *graph.Func {
		return func(dev graph.Device) *graph.Func {
			return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
				y := in[0]
				for range 4 {
					y = ops.MatMul(y, in[1])
				}
				return []*graph.Node{y}
			}, opts...)
		}
	}
	// With operands of one sign, any bias of the rounding adds up.
	inputs := func(dt storage.DataType) []*storage.Tensor {
		next := normal(1, 1)
		positive := func(int) float64 { return float64(float32(math.Abs(next(0)))) }
		return []*storage.Tensor{filled(dt, positive, 50, 600), filled(dt, positive, 600, 600)}
	}
	want := values(must(newFunc()(graph.CPU()).Call(inputs(storage.Float64)...))[0])
	for bound, f := range map[float64]*graph.Func{5e-7: newFunc()(dev), 1e-4: newFunc(graph.TF32Products())(dev)} {
		first := values(must(f.Call(inputs(storage.Float32)...))[0])
		if e := relativeError(first, want); !(e <= bound) {
			t.Errorf("the error is %g, want at most %g", e, bound)
		}
		for call := range 4 {
			expectEqual(t, fmt.Sprint("call ", call), values(must(f.Call(inputs(storage.Float32)...))[0]), first)
		}
	}
}
