package cuda

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// offline is libraries without a device, whose operations cannot run.
type offline struct {
	driver.Operation
	lower.Libraries
	lacks        driver.Epilogue
	hasDNN       bool
	products     []driver.Gemm
	convolutions []driver.Conv
}

func (o *offline) Convolution(c driver.Conv) (driver.WithWorkspace, error) {
	if o.convolutions = append(o.convolutions, c); o.hasDNN {
		return o, nil
	}
	return nil, driver.ErrDeclined
}

func (*offline) WorkspaceBytes() int { return 0 }

func (o *offline) Product(g driver.Gemm) (driver.Operation, error) {
	if g.Epilogue != 0 && g.Epilogue == o.lacks {
		return nil, driver.ErrDeclined
	}
	o.products = append(o.products, g)
	return o, nil
}

var everyEpilogue = schedule.Device{HasEpilogue: func(*schedule.Task) bool { return true }}

// layerPrograms take a product and a bias for its rows.
var layerPrograms = map[string]struct {
	epilogue driver.Epilogue
	build    func(y, bias *graph.Node) []*graph.Node
}{
	"bias":       {driver.Bias, func(y, b *graph.Node) []*graph.Node { return []*graph.Node{ops.Add(y, b)} }},
	"bias first": {driver.Bias, func(y, b *graph.Node) []*graph.Node { return []*graph.Node{ops.Add(b, y)} }},
	"relu":       {driver.BiasReLU, func(y, b *graph.Node) []*graph.Node { return []*graph.Node{ops.ReLU(ops.Add(y, b))} }},
	"late bias": {driver.Bias, func(y, b *graph.Node) []*graph.Node {
		return []*graph.Node{ops.Add(y, ops.CumSum(b, 0))}
	}},
	"floor of one":   {0, func(y, b *graph.Node) []*graph.Node { return []*graph.Node{ops.Maximum(ops.Add(y, b), 1)} }},
	"product kept":   {0, func(y, b *graph.Node) []*graph.Node { return []*graph.Node{ops.Add(y, b), y} }},
	"product reused": {0, func(y, b *graph.Node) []*graph.Node { return []*graph.Node{ops.Add(y, b), ops.CumSum(y, 0)} }},
	"sum kept": {0, func(y, b *graph.Node) []*graph.Node {
		return []*graph.Node{ops.Add(y, b), ops.ReLU(ops.Add(y, b))}
	}},
	"own row": {0, func(y, _ *graph.Node) []*graph.Node { return []*graph.Node{ops.Add(y, ops.Slice(y, 0, 0, 1))} }},
	"column": {0, func(y, b *graph.Node) []*graph.Node {
		return []*graph.Node{ops.Add(y, ops.Unsqueeze(ops.Slice(b, 0, 0, y.Shape()[0]), 1))}
	}},
}

// layerFunc skips some leading elements of each operand, which misaligns it.
func layerFunc(name string, skip int) func(graph.Device) *graph.Func {
	return func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			rest := func(x *graph.Node) *graph.Node { return ops.Slice(x, -1, skip, math.MaxInt) }
			return layerPrograms[name].build(ops.MatMul(rest(in[0]), ops.Transpose(rest(in[1]))), rest(in[2]))
		})
	}
}

func layerInputs(dt storage.DataType, rows, in, out, skip int) []*storage.Tensor {
	whole := func(seed uint64, shape ...int) *storage.Tensor {
		next := normal(seed, 2)
		return filled(dt, func(int) float64 { return math.Round(next(0)) }, shape...)
	}
	return []*storage.Tensor{whole(1, rows, in+skip), whole(2, out, in+skip), whole(3, out+skip)}
}

func TestWhichEpiloguesFuse(t *testing.T) {
	fused := func(name string, dt storage.DataType, l *offline) (driver.Gemm, int) {
		b := lowered(planOf(layerFunc(name, 1), layerInputs(dt, 8, 6, 8, 1)...), l)
		return l.products[len(l.products)-1], len(b.Steps)
	}
	for name, c := range layerPrograms {
		if g, _ := fused(name, storage.Float32, new(offline)); g.Epilogue != c.epilogue {
			t.Errorf("%s has the epilogue %d, want %d", name, g.Epilogue, c.epilogue)
		}
		if g, _ := fused(name, storage.BFloat16, new(offline)); g.Epilogue != 0 {
			t.Errorf("%s adds its bias before it rounds to bfloat16", name)
		}
	}
	if g, steps := fused("relu", storage.Float32, new(offline)); steps != 1 || g.A.Alignment != 4 || g.BiasAlignment != 4 || g.C.Alignment != 16 {
		t.Errorf("a layer takes %d steps and the product %+v", steps, g)
	}
	if g, steps := fused("relu", storage.Float32, &offline{lacks: driver.BiasReLU}); steps != 2 || g.Epilogue != 0 {
		t.Errorf("without its epilogue, a layer takes %d steps and the product %+v", steps, g)
	}
}

// The sums of small integers are exact in any order.
func TestEpiloguesMatchTheCPU(t *testing.T) {
	dev := openWithoutTiles(t)
	for _, dt := range []storage.DataType{storage.Float32, storage.Float64} {
		for _, size := range [][4]int{{32, 16, 32, 0}, {128, 784, 512, 0}, {5, 3001, 7, 1}, {129, 64, 1000, 3}, {1024, 1024, 1024, 0}} {
			t.Run(fmt.Sprint(dt, size), func(t *testing.T) {
				t.Parallel()
				rows, in, out, skip := size[0], size[1], size[2], size[3]
				for name, c := range layerPrograms {
					if c.epilogue == 0 || rows > 32 && name != "bias" && name != "relu" {
						continue
					}
					inputs := layerInputs(dt, rows, in, out, skip)
					for i, special := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
						one := filled(dt, func(int) float64 { return special })
						check(storage.Copy(must(inputs[2].Slice(0, skip+out-1-i, skip+out-i)), one))
						check(storage.Copy(must(must(inputs[0].Slice(0, i, i+1)).Slice(1, skip, skip+1)), one))
					}
					got, want := must(layerFunc(name, skip)(dev).Call(inputs...)), must(layerFunc(name, skip)(graph.CPU()).Call(inputs...))
					expectEqual(t, name, values(got[0]), values(want[0]))
				}
			})
		}
	}
}

// fiveProducts are of one input, and then of their sum.
func fiveProducts(dev graph.Device) *graph.Func {
	return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) (out []*graph.Node) {
		for i := range 5 {
			y := ops.MatMul(in[0], ops.Slice(in[1], 1, 40*i, 40*i+40))
			if i%2 == 1 {
				y = ops.Add(y, in[2])
			}
			out = append(out, y)
		}
		return append(out, ops.MatMul(ops.Add(ops.Add(out[0], out[2]), ops.Mul(out[3], out[4])), ops.Transpose(out[1])))
	})
}

// The depth is such that cuBLAS splits it, in its workspace.
func fiveProductsInputs(seed uint64) []*storage.Tensor {
	return []*storage.Tensor{filled(storage.Float32, normal(seed, 1), 48, 9000), filled(storage.Float32, normal(2, 0.01), 9000, 200), filled(storage.Float32, normal(3, 1), 40)}
}

func TestIndependentProductsShareALaunch(t *testing.T) {
	var products []int
	for _, l := range schedule.New(planOf(fiveProducts, fiveProductsInputs(1)...), everyEpilogue).Launches {
		if k := l.Tasks[0].Kernel; k.Op == ir.MatMul {
			products = append(products, len(l.Tasks))
		}
	}
	if want := []int{4, 1, 1}; !slices.Equal(products, want) {
		t.Errorf("the launches have %v products, want %v", products, want)
	}
}

// A first call runs them in turn, and later ones in branches of a graph.
func TestProductsSideBySideKeepTheirBits(t *testing.T) {
	dev := open(t)
	expectFuncAsOnTheCPU(t, "five products", dev, fiveProducts, 1e-5, fiveProductsInputs(1)...)
	f := fiveProducts(dev)
	for call := range 6 {
		in := fiveProductsInputs(uint64(call + 3))
		want := must(fiveProducts(dev).Call(in...))
		for i, y := range must(f.Call(in...)) {
			expectEqual(t, fmt.Sprint("call ", call, ", result ", i), values(y), values(want[i]))
		}
	}
}
