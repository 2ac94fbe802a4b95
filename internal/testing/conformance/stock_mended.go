package conformance

import (
	"fmt"
	"math"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	stockSuite("mended ops", mendedOps)
	stockSuite("extreme padding of a max pool", poolOfPadding)
}

// mendedCase is a stock op that the tape machine gets wrong, and the same in Reef's ops.
type mendedCase struct {
	name   string
	shapes [][]int
	stock  func(in gorgonia.Nodes) (stockNode, error)
	own    func(in []node) node
}

func mendedCases() []mendedCase {
	of := func(name string, stock stockUnary, own func(x node) node, shape ...int) mendedCase {
		return mendedCase{
			name, [][]int{shape}, func(in gorgonia.Nodes) (stockNode, error) { return stock(in[0]) }, func(in []node) node { return own(in[0]) },
		}
	}
	outer := func(x, y node) node { return ops.Mul(ops.Unsqueeze(x, 1), y) }
	cases := []mendedCase{
		of("Sum", func(x stockNode) (stockNode, error) { return gorgonia.Sum(x, 2) }, func(x node) node { return ops.Sum(x, 2) }, 2, 3, 4, 5),
		of("Mean", func(x stockNode) (stockNode, error) { return gorgonia.Mean(x, 2) }, func(x node) node { return ops.Mean(x, 2) }, 2, 3, 4, 5),
		of("Max", func(x stockNode) (stockNode, error) { return gorgonia.Max(x, 2) }, func(x node) node { return ops.Max(x, 2) }, 2, 3, 4, 5),
		of("Reshape", func(x stockNode) (stockNode, error) {
			return gorgonia.Square(must(gorgonia.Ravel(must(gorgonia.Exp(x)))))
		},
			func(x node) node { return ops.Reshape(ops.Pow(ops.Exp(x), 2), -1) }, 3, 2),
		of("Log2", func(x stockNode) (stockNode, error) { return gorgonia.Log2(must(gorgonia.Abs(x))) },
			func(x node) node { return ops.Div(ops.Log(ops.Abs(x)), math.Ln2) }, 3, 2),
		of("InverseSqrt", func(x stockNode) (stockNode, error) { return gorgonia.InverseSqrt(must(gorgonia.Abs(x))) },
			func(x node) node { return ops.Pow(ops.Abs(x), -0.5) }, 3, 2),
		of("AveragePool2D", func(x stockNode) (stockNode, error) {
			return gorgonia.AveragePool2D(x, tensor.Shape{3, 3}, []int{1, 1}, []int{2, 2})
		}, func(x node) node { return ops.AvgPool2D(x, 3, ops.Padding(1), ops.Stride(2)) }, 2, 2, 5, 6),
		of("ByIndices", func(x stockNode) (stockNode, error) {
			return gorgonia.ByIndices(x, gorgonia.NewConstant(tensor.New(tensor.WithBacking([]int{0, 1, 0, 1, 0}))), 1)
		}, func(x node) node { return ops.IndexSelect(x, 1, ops.Mod(ops.Arange(x.Graph(), storage.Int64, 5), 2)) }, 2, 3, 2, 2),
		of("SoftMax of a column", func(x stockNode) (stockNode, error) { return gorgonia.SoftMax(x) }, func(x node) node { return ops.Softmax(x, 0) }, 4, 1),
		of("OuterProd with itself", func(x stockNode) (stockNode, error) { return gorgonia.OuterProd(x, x) }, func(x node) node { return outer(x, x) }, 3),
		{
			"OuterProd", [][]int{{3}, {3}},
			func(in gorgonia.Nodes) (stockNode, error) { return gorgonia.OuterProd(in[0], in[1]) },
			func(in []node) node { return outer(in[0], in[1]) },
		},
		{
			"BroadcastAdd", [][]int{{2, 3, 4, 5}, {2, 3, 1, 5}},
			func(in gorgonia.Nodes) (stockNode, error) { return gorgonia.BroadcastAdd(in[0], in[1], nil, []byte{2}) },
			func(in []node) node { return ops.Add(in[0], in[1]) },
		},
	}
	for _, p := range []int{-1, 0, 1, 3} {
		cases = append(cases, of(fmt.Sprint("Norm ", p), func(x stockNode) (stockNode, error) { return gorgonia.Norm(x, 1, p) },
			func(x node) node { return ops.Norm(x, float64(p), 1) }, 3, 4))
	}
	return cases
}

// mendedOps checks each case on a Machine and inside a Func, and that the tape machine still gets it wrong.
func mendedOps(d device) {
	for _, c := range mendedCases() {
		d.inTurn(c.name, func(d device) {
			var tensors []*storage.Tensor
			run := func(machine func(p *stockProgram)) (*stockProgram, []array) {
				p := d.newStockProgram(c.name, storage.Float64)
				tensors = nil
				for _, shape := range c.shapes {
					tensors = append(tensors, d.tensor(p.dt, d.valueOf(p.param(1, shape...))))
				}
				y := must(c.stock(p.params))
				var value gorgonia.Value
				gorgonia.Read(y, &value)
				factors := p.input(p.dt, p.normal(1, y.Shape()...))
				tensors = append(tensors, d.tensor(p.dt, d.valueOf(factors)))
				p.differentiate(must(gorgonia.Sum(must(gorgonia.Ravel(must(gorgonia.HadamardProd(y, factors)))))))
				machine(p)
				return p, append([]array{d.stockArray(y, value)}, p.grads()...)
			}
			inFunc := func(op func(g *graph.Graph, in []node) node) []array {
				return d.eval(func(g *graph.Graph, in []node) []node {
					y, last := op(g, in), len(in)-1
					return append([]node{y}, graph.VJP(y, in[last], in[:last]...)...)
				}, tensors...)
			}
			p, got := run(func(p *stockProgram) { d.compiled(p.machine()) })
			want := inFunc(func(_ *graph.Graph, in []node) node { return c.own(in) })
			p.agree("on a Machine, result", got, want)
			p.agree("in a Func, result", inFunc(func(g *graph.Graph, in []node) node {
				return g.Adopt(must(c.stock(gorgonia.Nodes{in[0].Gorgonia(), in[1].Gorgonia()})))
			}), want)

			_, tape := run(func(p *stockProgram) { d.runAll(gorgonia.NewTapeMachine(p.eg)) })
			for i, w := range want {
				for j, v := range w.data {
					if !(math.Abs(tape[i].data[j]-v) < 1e-3) {
						return
					}
				}
			}
			d.Error("the tape machine is right, so docs/gorgonia.md is out of date")
		})
	}
}

// poolOfPadding has windows that miss the image. The tape machine has no gradient for those.
func poolOfPadding(d device) {
	for _, dt := range []storage.DataType{storage.Float32, storage.Float64} {
		for _, padding := range [][]int{{2, 0}, {0, 3}, {2, 0, 0, 0}} {
			pool := func() (*stockProgram, stockNode) {
				p := d.newStockProgram("padding", dt)
				return p, must(gorgonia.MaxPool2D(p.param(1, 1, 2, 4, 4), tensor.Shape{2, 2}, padding, []int{2, 2}))
			}
			var got, want gorgonia.Value
			p, y := pool()
			gorgonia.Read(y, &want)
			d.runAll(gorgonia.NewTapeMachine(p.eg))

			p, y = pool()
			gorgonia.Read(y, &got)
			p.differentiate(must(gorgonia.Sum(must(gorgonia.Ravel(y)))))
			d.compiled(p.machine())
			values := d.stockArray(y, want)
			d.equal(fmt.Sprint(dt, " with the padding ", padding), d.stockArray(y, got), values)
			grad := d.valueOf(p.params[0])
			for i, x := range grad.data {
				if grad.data[i] = 0; slices.Contains(values.data, x) {
					grad.data[i] = 1
				}
			}
			d.equal("the gradient", p.grads()[0], grad)
		}
	}
}
