package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// fewRowPrograms take rows, and two functions that multiply such by weights of one shape.
var fewRowPrograms = map[string]struct {
	launches int
	build    func(x *graph.Node, a, b func(*graph.Node) *graph.Node) []*graph.Node
}{
	"plain": {1, func(x *graph.Node, a, _ func(*graph.Node) *graph.Node) []*graph.Node { return []*graph.Node{a(x)} }},
	"norm before, input kept": {1, func(x *graph.Node, a, b func(*graph.Node) *graph.Node) []*graph.Node {
		h := ops.RMSNorm(x, 1e-5, 1)
		return []*graph.Node{a(h), b(h), h, ops.Max(x, 1)}
	}},
	"activation after, product kept": {1, func(x *graph.Node, a, b func(*graph.Node) *graph.Node) []*graph.Node {
		h := ops.Neg(x)
		y := a(h)
		return []*graph.Node{ops.Tanh(y), y, ops.Add(b(h), ops.Slice(x, 1, 0, 1))}
	}},
	"gated": {2, func(x *graph.Node, a, b func(*graph.Node) *graph.Node) []*graph.Node {
		return []*graph.Node{ops.Mul(ops.SiLU(a(x)), b(x))}
	}},
	"other columns after": {2, func(x *graph.Node, a, _ func(*graph.Node) *graph.Node) []*graph.Node {
		return []*graph.Node{ops.Add(a(x), ops.Flip(a(x), 1))}
	}},
	"input read after": {2, func(x *graph.Node, a, _ func(*graph.Node) *graph.Node) []*graph.Node {
		h := ops.Standardize(x, 1e-5, 1)
		return []*graph.Node{h, ops.Add(a(h), ops.Slice(h, 1, 0, 1))}
	}},
}

func fewRowFunc(name string, alongDepth bool) func(graph.Device) *graph.Func {
	return func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			by := func(w *graph.Node) func(*graph.Node) *graph.Node {
				if alongDepth {
					w = ops.Transpose(w)
				}
				return func(x *graph.Node) *graph.Node { return ops.MatMul(x, w) }
			}
			branch := func(x *graph.Node) func() []*graph.Node {
				return func() []*graph.Node { return fewRowPrograms[name].build(x, by(in[1]), by(in[2])) }
			}
			if in[0].Shape()[0] == 1 {
				return branch(in[0])()
			}
			return ops.Cond(ops.IsFinite(ops.Max(in[0])), branch(in[0]), branch(ops.Neg(in[0]))) // several rows need a body
		})
	}
}

func fewRowInputs(dt storage.DataType, rows, depth, columns int, alongDepth bool) []*storage.Tensor {
	shape, scale := []int{depth, columns}, 1/math.Sqrt(float64(depth))
	if alongDepth {
		slices.Reverse(shape)
	}
	return []*storage.Tensor{filled(dt, normal(1, 1), rows, depth), filled(dt, normal(2, scale), shape...), filled(dt, normal(3, scale), shape...)}
}

func TestProductsOfFewRowsTakeFewLaunches(t *testing.T) {
	for name, c := range fewRowPrograms {
		for _, alongDepth := range []bool{false, true} {
			p, l := planOf(fewRowFunc(name, alongDepth), fewRowInputs(storage.Float32, 1, 96, 40, alongDepth)...), new(offline)
			if s := schedule.New(p, everyEpilogue); len(s.Launches) != c.launches {
				t.Errorf("%s takes %d launches, want %d, for\n%v", name, len(s.Launches), c.launches, p)
			}
			if lowered(p, l); len(l.products) > 0 {
				t.Errorf("%s calls cuBLAS", name)
			}
		}
	}
}

func TestProductKernelsCompile(t *testing.T) {
	for dt, alongDepth := range map[storage.DataType]bool{storage.BFloat16: true, storage.Float32: false} {
		p := planOf(fewRowFunc("norm before, input kept", alongDepth), fewRowInputs(dt, 3, 576, 192, alongDepth)...)
		if !strings.Contains(sourceOfPlan(p).exact, "FewRows") {
			t.Errorf("%v does not reach the kernel", dt)
		}
		sourceOfPlan(p).expectCompiles(t, dt.String(), architectures...)
	}
}

func TestProductsOfFewRowsMatchTheCPU(t *testing.T) {
	dev := openTwice(t)
	types := []storage.DataType{storage.Float32, storage.BFloat16, storage.Float16}
	for i, size := range [][3]int{{1, 8, 4}, {1, 576, 192}, {2, 1544, 52}, {3, 72, 1001}, {4, 5000, 12}, {30, 256, 68}, {1, 2104, 700}} {
		for j, alongDepth := range []bool{false, true} {
			dt := types[(i+j)%len(types)]
			tolerance := map[storage.DataType]float64{storage.Float32: 2e-6, storage.BFloat16: 0x1p-6, storage.Float16: 0x1p-9}[dt]
			t.Run(fmt.Sprint(dt, size, alongDepth), func(t *testing.T) {
				t.Parallel()
				in := fewRowInputs(dt, size[0], size[1], size[2], alongDepth)
				for name := range fewRowPrograms {
					expectFuncAsOnTheCPU(t, name, dev, fewRowFunc(name, alongDepth), tolerance, in...)
				}
			})
		}
	}
}

// codeProduct takes rows, and the codes and scales of a matrix.
func codeProduct(in []*ir.Value) []*ir.Value {
	w := ir.Quantized{Codes: in[1], Scales: in[2]}.Restored(in[0].Type)
	return []*ir.Value{in[0].Reshape(1, in[0].Shape[0], in[0].Shape[1]).MatMul(w.Reshape(1, w.Shape[0], w.Shape[1]).Permute(0, 2, 1))}
}

func TestInt4CodesAndHalvesTakeTensorCores(t *testing.T) {
	for dt, want := range map[storage.DataType]bool{storage.BFloat16: true, storage.Float16: true, storage.Float32: false} {
		p, _ := primitives(codeProduct).plan(lower.Target, like(dt, 3, 576), like(storage.Uint8, 40, 288), like(storage.BFloat16, 40, 18))
		for _, arch := range []int{75, 80, 90} {
			exact, _ := kernelsFor(arch, p, false)
			if got := strings.Contains(codegen.Module(exact...), "Int4Rows"); got != (want && arch >= 80) {
				t.Errorf("%v on sm_%d takes them: %t", dt, arch, got)
			}
			general, _ := kernelsFor(arch, p, true)
			t.Run(fmt.Sprint(dt, arch), func(t *testing.T) {
				source{codegen.Module(exact...), codegen.Module(general...)}.expectCompiles(t, "the product", arch)
			})
		}
	}
}

// The norm, products by three kinds of weights, and the maps after them share launches.
func TestALayerOfInt4CodesMatchesTheCPU(t *testing.T) {
	dev := openTwice(t)
	for i, rows := range []int{1, 2, 3, 16} {
		dt, tolerance := storage.BFloat16, 0x1p-6
		if i%2 == 1 {
			dt, tolerance = storage.Float16, 0x1p-9
		}
		rng, layers := rand.New(rand.NewPCG(1, 2)), make([]*nn.Linear, 4)
		for n, columns := range []int{576, 200, 40, 72} {
			layers[n] = nn.NewLinear(rng, 576, columns, nn.DataType(dt))
		}
		check(nn.Quantize(layers[:2], nn.Int4))
		check(nn.Quantize(layers[2], nn.Int8))
		expectFuncAsOnTheCPU(t, fmt.Sprint(rows, " rows"), dev, func(dev graph.Device) *graph.Func {
			return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
				h := ops.RMSNorm(in[0], 1e-5, 1)
				return []*graph.Node{ops.Add(in[0], layers[0].Forward(h)), ops.SiLU(layers[1].Forward(h)), layers[2].Forward(h), layers[3].Forward(h)}
			})
		}, tolerance, filled(dt, normal(1, 1), rows, 576))
	}
}

// Small integers and scales that are powers of two leave only the last rounding. The infinity must stay in its row.
func TestProductsByCodesAreExact(t *testing.T) {
	dev := openTwice(t)
	for _, size := range [][3]int{{1, 32, 5}, {2, 1568, 52}, {3, 96, 1001}, {7, 4096, 40}, {1, 2112, 20000}, {4, 9248, 33}} {
		for _, types := range [][2]storage.DataType{
			{storage.BFloat16, storage.Int8}, {storage.BFloat16, storage.Uint8}, {storage.Float16, storage.Uint8}, {storage.Float32, storage.Uint8},
		} {
			t.Run(fmt.Sprint(types, size), func(t *testing.T) {
				t.Parallel()
				dt, codes, rng := types[0], types[1], rand.New(rand.NewPCG(1, 2))
				from := func(least, count int) func(int) float64 {
					return func(int) float64 { return float64(least + rng.IntN(count)) }
				}
				bytes, groups, least := size[1], 1, -128
				if codes == storage.Uint8 {
					bytes, groups, least = size[1]/2, size[1]/32, 0
				}
				x, w := filled(dt, from(-8, 17), size[0], size[1]), filled(codes, from(least, 256), size[2], bytes)
				scales := filled(storage.BFloat16, func(int) float64 { return math.Ldexp(1, -rng.IntN(4)) }, size[2], groups)
				if size[0] > 2 {
					check(storage.Copy(must(must(x.Slice(0, 1, 2)).Slice(1, size[1]-1, size[1])), filled(dt, func(int) float64 { return math.Inf(1) })))
				}
				wide := must(storage.New(storage.Float64, x.Shape()...))
				check(storage.Copy(wide, x))
				on := func(dev graph.Device, x *storage.Tensor) []float64 {
					run := primitives(codeProduct).compile(dev, like(x.DataType(), x.Shape()...), like(codes, w.Shape()...), like(storage.BFloat16, scales.Shape()...))
					return values(run(x, w, scales)[0])
				}
				exact := on(graph.CPU(), wide)
				expectEqual(t, "the product", on(dev, x), values(filled(dt, func(i int) float64 { return exact[i] }, len(exact))))
			})
		}
	}
}

func TestAShortTextTakesProductsOfFewRows(t *testing.T) {
	for length, isShort := range map[int]bool{2: true, 32: true, 33: false} {
		l := new(offline)
		lowered(planOf(encoder(1, 64, false), sentences(1, length)...), l)
		if callsBLAS := slices.ContainsFunc(l.products, func(g driver.Gemm) bool { return g.Batch == 1 && g.N == length }); callsBLAS == isShort {
			t.Errorf("%d tokens have cuBLAS compute %v", length, l.products)
		}
	}
}

func TestShortTextsMatchTheCPU(t *testing.T) {
	dev, newFunc := openTwice(t), encoder(1, 96, false)
	for _, length := range []int{2, 31} {
		expectFuncAsOnTheCPU(t, fmt.Sprint(length, " tokens"), dev, newFunc, 1e-5, sentences(1, length)...)
	}
}
