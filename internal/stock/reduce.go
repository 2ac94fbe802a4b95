package stock

import (
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

func init() {
	rules["sumOp"] = func(s site) *Rule { return s.reduce(ir.Sum) }
	rules["maxOp"] = func(s site) *Rule { return s.reduce(ir.Largest) }
	rules["globalAveragePoolOp"] = func(s site) *Rule {
		return of(s.in[0], func(x *ir.Value) *ir.Value { return mean(x, 2, 3) })
	}
	rules["softmaxOp"], rules["softmaxDiffOp"] = softmax, softmaxGrad
}

func (s site) reduce(r ir.Reducer) *Rule {
	rank, along := len(s.in[0].Shape()), private[[]int](s.op, "along")
	if len(along) == 0 {
		along = layout.AllAxes(rank)
	}
	axes, err := layout.Axes(along, rank)
	if err != nil {
		return nil
	}
	return of(s.in[0], func(x *ir.Value) *ir.Value { return x.Reduce(ir.Reduction{Kind: r}, axes, x.Type) })
}

// keep reduces x, and leaves the axes with size 1.
func keep(x *ir.Value, r ir.Reduction, axes ...int) *ir.Value {
	return x.Reduce(r, axes, x.Type).Reshape(layout.Collapsed(x.Shape, axes)...)
}

func sum(x *ir.Value, axes ...int) *ir.Value { return keep(x, ir.Reduction{Kind: ir.Sum}, axes...) }

func mean(x *ir.Value, axes ...int) *ir.Value {
	return keep(x, ir.Reduction{Kind: ir.Sum, Divisor: float64(layout.Count(layout.Pick(x.Shape, axes)))}, axes...)
}

func (s site) softmaxAxis() (axis int, isLog bool, err error) {
	if axis = s.int("axis"); axis == -1 && tensor.Shape(s.shape).IsColVec() {
		axis = 0
	}
	axis, err = layout.Axis(axis, len(s.shape))
	return axis, private[bool](s.op, "isLog"), err
}

func softmax(s site) *Rule {
	axis, isLog, err := s.softmaxAxis()
	if err != nil {
		return nil
	}
	return s.unary(func(x *ir.Value) *ir.Value {
		shifted := x.Map(ir.Sub, keep(x, ir.Reduction{Kind: ir.Largest}, axis))
		terms := shifted.Map(ir.Exp)
		if isLog {
			return shifted.Map(ir.Sub, sum(terms, axis).Map(ir.Log))
		}
		return terms.Map(ir.Div, sum(terms, axis))
	})
}

func softmaxGrad(s site) *Rule {
	axis, isLog, err := s.softmaxAxis()
	if s.in = s.in[1:]; err != nil {
		return nil
	}
	return s.binary(func(y, g *ir.Value) *ir.Value {
		if isLog {
			return g.Map(ir.Sub, y.Map(ir.Exp).Map(ir.Mul, sum(g, axis)))
		}
		return y.Map(ir.Mul, g.Map(ir.Sub, sum(g.Map(ir.Mul, y), axis)))
	})
}
