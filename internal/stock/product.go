package stock

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

func init() { rules["linAlgBinOp"], rules["tensordotOp"] = product, tensordot }

// The operators of a linAlgBinOp, in Gorgonia's order.
const (
	matMul byte = iota
	matVec
	dot
	outer
	batched
)

// linAlg is the settings of a linAlgBinOp.
type linAlg struct {
	operator       byte
	transA, transB bool
}

func linAlgOf(op gorgonia.Op) linAlg {
	return linAlg{private[byte](op, "āBinaryOperator"), private[bool](op, "transA"), private[bool](op, "transB")}
}

func product(s site) *Rule {
	if r := convolution(s); r != nil {
		return r
	}
	op, a, b := linAlgOf(s.op), Shape(s.in[0]), Shape(s.in[1])
	switch op.operator {
	case matVec:
		b, op.transB = []int{layout.Count(b), 1}, false
	case dot:
		a, b, op = []int{1, layout.Count(a)}, []int{layout.Count(b), 1}, linAlg{}
	case outer:
		a, b, op = []int{layout.Count(a), 1}, []int{1, layout.Count(b)}, linAlg{}
	case matMul, batched:
	default:
		return nil
	}
	if len(a) < 2 || len(b) < 2 {
		return nil
	}
	left, right := matrices(a, op.transA), matrices(b, op.transB)
	if left.Shape[0] != right.Shape[0] || left.Shape[2] != right.Shape[1] || left.Shape[0]*left.Shape[1]*right.Shape[2] != s.count() {
		return nil
	}
	return ofTwo(s.in[0], s.in[1], func(x, y *ir.Value) *ir.Value { return x.View(left).MatMul(y.View(right)) })
}

// matrices views a shape as a batch of matrices.
func matrices(shape []int, transposed bool) layout.Layout {
	rows := len(shape) - 2
	l := layout.Contiguous([]int{layout.Count(shape[:rows]), shape[rows], shape[rows+1]})
	if transposed {
		return l.Permute([]int{0, 2, 1})
	}
	return l
}

func tensordot(s site) *Rule {
	a, b := Shape(s.in[0]), Shape(s.in[1])
	aAxes, bAxes := private[[]int](s.op, "aAxes"), private[[]int](s.op, "bAxes")
	aOrder := slices.Concat(layout.Without(layout.AllAxes(len(a)), aAxes), aAxes)
	bOrder := slices.Concat(bAxes, layout.Without(layout.AllAxes(len(b)), bAxes))
	if len(aOrder) != len(a) || len(bOrder) != len(b) || !slices.Equal(layout.Pick(a, aAxes), layout.Pick(b, bAxes)) {
		return nil
	}
	k := layout.Count(layout.Pick(a, aAxes))
	m, n := layout.Count(a)/k, layout.Count(b)/k
	if m*n != s.count() {
		return nil
	}
	return ofTwo(s.in[0], s.in[1], func(x, y *ir.Value) *ir.Value {
		return x.Permute(aOrder...).Reshape(1, m, k).MatMul(y.Permute(bOrder...).Reshape(1, k, n))
	})
}
