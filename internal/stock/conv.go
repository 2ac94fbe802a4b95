package stock

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// Gorgonia convolves by multiplying a matrix of patches, one row for each output
// position, by the transposed filters. These rules find that product and the two
// in its gradient, so that the patches are never made.

func init() { rules["col2imOp"] = inputGrad }

// patches is the geometry of an im2colOp or a col2imOp.
type patches struct{ layout.Conv }

func patchesOf(op gorgonia.Op, image, columns []int, filters int) patches {
	window := func(axis int, size, name string) layout.Window {
		return layout.Window{
			In: image[axis+2], Out: columns[axis+1], Size: private[int](op, size),
			Stride: private[int](op, "stride"+name), Padding: private[int](op, "pad"+name), Dilation: private[int](op, "dilation"+name),
		}
	}
	return patches{layout.Conv{Batch: image[0], Groups: 1, In: image[1], Out: filters, H: window(0, "h", "H"), W: window(1, "w", "W")}}
}

func (p patches) matrix() []int { return []int{p.Batch * p.H.Out * p.W.Out, p.In * p.Taps()} }
func (p patches) weight() []int { return []int{p.Out, p.In, p.H.Size, p.W.Size} }

// image turns a matrix with a row for each position into channel planes.
func (p patches) image(rows *ir.Value) *ir.Value {
	return rows.Reshape(p.Batch, p.H.Out, p.W.Out, p.Out).Permute(0, 3, 1, 2)
}

// reshaped returns the node that n is a reshape of, if its op is of the given kind.
func reshaped(n *gorgonia.Node, want string) *gorgonia.Node {
	if kind(n.Op()) == "reshapeOp" && kind(Children(n)[0].Op()) == want {
		return Children(n)[0]
	}
	return nil
}

// patchMatrix returns the image that n has the patches of, or nil.
func patchMatrix(n *gorgonia.Node, filters int) (*gorgonia.Node, patches) {
	if columns := reshaped(n, "im2colOp"); columns != nil {
		x := Children(columns)[0]
		if p := patchesOf(columns.Op(), Shape(x), Shape(columns), filters); slices.Equal(Shape(n), p.matrix()) {
			return x, p
		}
	}
	return nil, patches{}
}

// convolution translates a product that is a convolution, or the gradient of its filters.
func convolution(s site) *Rule {
	switch linAlgOf(s.op) {
	case linAlg{operator: matMul, transB: true}:
		if x, p := patchMatrix(s.in[0], s.shape[1]); x != nil {
			return ofTwo(x, s.in[1], func(x, w *ir.Value) *ir.Value {
				y := x.Convolve(ir.Conv{Conv: p.Conv, Result: ir.ConvOutput}, w.Reshape(p.weight()...), []int{p.Batch, p.Out, p.H.Out, p.W.Out})
				return y.Permute(0, 2, 3, 1)
			})
		}
	case linAlg{operator: matMul, transA: true}:
		if x, p := patchMatrix(s.in[1], s.shape[0]); x != nil {
			return ofTwo(x, s.in[0], func(x, g *ir.Value) *ir.Value {
				return x.Convolve(ir.Conv{Conv: p.Conv, Result: ir.ConvWeight}, p.image(g), p.weight())
			})
		}
	}
	return nil
}

func inputGrad(s site) *Rule {
	if kind(s.in[0].Op()) != "reshapeOp" {
		return nil
	}
	// Convolutions of one image share their patches, so there may be a sum of products.
	var terms []*Rule
	for queue := slices.Clone(Children(s.in[0])); len(queue) > 0; queue = queue[1:] {
		rows := queue[0]
		if operator(rows) == "+" {
			queue = append(queue, Children(rows)...)
			continue
		}
		if kind(rows.Op()) != "linAlgBinOp" || linAlgOf(rows.Op()) != (linAlg{operator: matMul}) {
			return nil
		}
		g, w := Children(rows)[0], Children(rows)[1]
		p := patchesOf(s.op, s.shape, Shape(s.in[0]), w.Shape()[0])
		if !slices.Equal(Shape(rows), p.matrix()) {
			return nil
		}
		terms = append(terms, ofTwo(w, g, func(w, g *ir.Value) *ir.Value {
			return w.Reshape(p.weight()...).Convolve(ir.Conv{Conv: p.Conv, Result: ir.ConvInput}, p.image(g), s.shape)
		}))
	}
	return sumOf(terms, 1)
}
