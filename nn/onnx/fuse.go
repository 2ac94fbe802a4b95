package onnx

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// fuse replaces the result of the last piece of an op that exporters take apart by that of the whole op.
// The planner drops the other pieces, unless something else needs them.
func (c *call) fuse(y *value) {
	var whole node
	switch y.curve = c.bend(); c.op {
	case "Mul", "Div":
		if whole = y.curve.activation(); whole == nil {
			whole = c.wholeNorm(y)
		}
	case "Add":
		whole = c.wholeRotary()
	case "MatMul":
		whole = c.wholeAttention()
	case "Where":
		if c.isForward {
			c.guardGradient(y)
		}
	}
	if whole != nil && whole.DataType() == y.node.DataType() && slices.Equal(whole.Shape(), y.node.Shape()) {
		y.node, y.origin = whole, nil
	}
}

// from returns the first two arguments of the op that made v, if it has that name, and else nil.
func (v *value) from(op string) (a, b *value) {
	if v == nil || v.origin == nil || v.origin.op != op {
		return nil, nil
	}
	return at(v.origin.args, 0), at(v.origin.args, 1)
}

func (v *value) of(op string) *value {
	a, _ := v.from(op)
	return a
}

// is reports whether v is computed as n is.
func (v *value) is(n node) bool {
	return v != nil && v.node != nil && n != nil && graphs.Value(v.node) == graphs.Value(n)
}

// literal returns the one element of a static value, and NaN for anything else.
func (t *tracer) literal(v *value) float64 {
	if !v.isTensor() || !v.static || count(t.nodeOf(v).Shape()) != 1 {
		return math.NaN()
	} else if number, isConst := graphs.Value(v.node).Number(); isConst {
		return number
	}
	return elements[float64](t.know(v))[0]
}

// withLiteral returns the arguments of the commutative op that made v, if one is a literal.
func (t *tracer) withLiteral(v *value, op string) (x *value, number float64) {
	a, b := v.from(op)
	if number = t.literal(b); !math.IsNaN(number) {
		return a, number
	} else if number = t.literal(a); !math.IsNaN(number) {
		return b, number
	}
	return nil, 0
}

// curve is an analytic function of x, which its values at the probes identify, however it was spelled.
type curve struct {
	x *value
	y [len(probes)]float64
}

var probes = [...]float64{-1000, -9, -2.7, -1, -0.1, 0.4, 1.5, 4, 1000}

var analytic = map[string]func(a, b float64) float64{
	"Add": func(a, b float64) float64 { return a + b }, "Sub": func(a, b float64) float64 { return a - b },
	"Mul": func(a, b float64) float64 { return a * b }, "Div": func(a, b float64) float64 { return a / b }, "Pow": math.Pow,
	"Erf": func(a, _ float64) float64 { return math.Erf(a) }, "Tanh": func(a, _ float64) float64 { return math.Tanh(a) },
	"Sigmoid": func(a, _ float64) float64 { return 1 / (1 + math.Exp(-a)) },
}

// gates has the activations that are x·gate(x).
var gates = []struct {
	op   func(node) node
	gate func(x float64) float64
}{
	{ops.GELU, func(x float64) float64 { return (1 + math.Erf(x/math.Sqrt2)) / 2 }},
	{ops.GELUTanh, func(x float64) float64 { return (1 + math.Tanh(math.Sqrt2/math.SqrtPi*(x+0.044715*x*x*x))) / 2 }},
	{ops.SiLU, func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }},
}

var gateErrors = map[storage.DataType]float64{storage.Float64: 1e-15, storage.Float32: 1e-7, storage.Float16: 2e-4, storage.BFloat16: 1e-3}

// bend returns the curve of the call's result, or nil.
func (c *call) bend() *curve {
	f := analytic[c.op]
	if f == nil || len(c.args) > 2 {
		return nil
	}
	var in [2]curve
	var x *value
	for i, v := range c.args {
		if !v.isTensor() {
			return nil
		} else if v.static {
			number := c.literal(v)
			if math.IsNaN(number) {
				return nil
			}
			for j := range probes {
				in[i].y[j] = number
			}
			continue
		}
		if in[i] = (curve{v, probes}); v.curve != nil {
			in[i] = *v.curve
		}
		if x != nil && !x.is(in[i].x.node) {
			return nil
		}
		x = in[i].x
	}
	out := &curve{x: x}
	for i := range probes {
		out.y[i] = f(in[0].y[i], in[1].y[i])
	}
	return out
}

// activation returns the nearest one, if the rounding of constants to the type explains the difference.
func (k *curve) activation() (y node) {
	if k == nil {
		return nil
	}
	least := gateErrors[k.x.node.DataType()]
	for _, g := range gates {
		worst := 0.0
		for i, x := range probes {
			worst = max(worst, math.Abs(k.y[i]/x-g.gate(x)))
		}
		if worst < least {
			y, least = g.op(k.x.node), worst
		}
	}
	return y
}

// wholeNorm recognises x / √(mean(x²) + eps), where x may be a deviation from the mean.
func (c *call) wholeNorm(y *value) node {
	x, root := y.from("Div")
	for i := 0; c.op == "Mul" && i < 2 && root == nil; i++ {
		inverse := c.args[i]
		if x, root = c.args[1-i], inverse.of("Reciprocal"); c.literal(inverse.of("Div")) == 1 {
			_, root = inverse.from("Div")
		}
	}
	mean, eps := c.withLiteral(root.of("Sqrt"), "Add")
	squares, axes := c.averaged(mean)
	base, power := squares.from("Pow")
	a, b := squares.from("Mul")
	if axes == nil || eps < 0 || !(base.is(x.node) && c.literal(power) == 2 || a.is(x.node) && b.is(x.node)) {
		return nil
	}
	raw, centre := x.from("Sub")
	if all, same := c.averaged(centre); slices.Equal(axes, same) && all.is(raw.node) {
		return ops.Standardize(raw.node, eps, axes...)
	}
	return ops.RMSNorm(x.node, eps, axes...)
}

// averaged returns what v is the mean of, and the axes, which it has kept.
func (t *tracer) averaged(v *value) (x *value, axes []int) {
	if x = v.of("ReduceMean"); x == nil || rank(x.node) != rank(v.node) || !x.node.DataType().IsFloat() {
		return nil, nil
	}
	for axis, n := range v.node.Shape() {
		if n != size(x.node, axis) {
			axes = append(axes, axis)
		}
	}
	return x, axes
}

// wholeRotary recognises x·cos + Concat(-second, first)·sin, for the two halves of x.
func (c *call) wholeRotary() node {
	x, cos := c.args[0].from("Mul")
	turned, sin := c.args[1].from("Mul")
	negated, first := turned.from("Concat")
	second := negated.of("Neg")
	if x == nil || second == nil || first == nil || rank(x.node) == 0 || size(x.node, -1)%2 != 0 || !slices.Equal(x.node.Shape(), turned.node.Shape()) {
		return nil
	}
	width := size(x.node, -1)
	if halves := ops.Split(x.node, -1, width/2, width/2); width == 0 || !first.is(halves[0]) || !second.is(halves[1]) {
		return nil
	}
	pairs := func(v *value) node {
		lead := v.node.Shape()[:max(rank(v.node)-1, 0)]
		return ops.Reshape(ops.Broadcast(v.node, append(lead, width)...), append(lead, 2, width/2)...)
	}
	sines := ops.Split(pairs(sin), -2, 1, 1)
	return ops.Flatten(rotated(pairs(x), pairs(cos), ops.Concat(-2, ops.Neg(sines[0]), sines[1]), -2), -2)
}
