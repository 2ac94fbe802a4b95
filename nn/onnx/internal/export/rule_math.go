package export

import (
	"math"
	"slices"
	"strings"

	"github.com/reef-ml/reef/storage"
)

// plain has the rules that are one op of the same inputs.
const plain = `sub:Sub div:Div neg:Neg abs:Abs Sign:Sign max:Max min:Min pow:Pow sqrt:Sqrt floor:Floor ceil:Ceil round:Round Mod:Mod
	exp:Exp log:Log erf:Erf sin:Sin tan:Tan atan:Atan tanh:Tanh asin:Asin acos:Acos Sinh:Sinh Cosh:Cosh Asinh:Asinh Acosh:Acosh Atanh:Atanh
	sigmoid:Sigmoid gelu:Gelu Softplus:Softplus Mish:Mish Hardswish:HardSwish PReLU:PRelu
	equal:Equal less:Less less_equal:LessOrEqual and:And or:Or xor:Xor bit_and:BitwiseAnd bit_or:BitwiseOr bit_xor:BitwiseXor`

func init() {
	for pair := range strings.FieldsSeq(plain) {
		name, op, _ := strings.Cut(pair, ":")
		define(map[string]rule{name: func(c *call) *tensor { return c.op(op, c.args[0], c.args[1:]) }})
	}
	define(map[string]rule{
		"add": add, "mul": mul, "where": where, "ReLU": relu, "cos": cos, "log1p": log1p, "atan2": atan2, "MatMul": matMul, "Einsum": einsum, "Dequantize": dequantize,
		"Not": func(c *call) *tensor { return c.op("Not", c.cast(c.args[0], storage.Bool)) },
		"FloorDiv": func(c *call) *tensor {
			return c.op("Div", c.op("Sub", c.args[0], c.op("Mod", c.args[0], c.args[1])), c.args[1])
		},
		"silu":      func(c *call) *tensor { return c.op("Mul", c.args[0], c.op("Sigmoid", c.args[0])) },
		"gelu_tanh": func(c *call) *tensor { return c.op("Gelu", c.args[0], attr{"approximate", "tanh"}) },
		"ReLU6":     func(c *call) *tensor { return c.op("Clip", c.args[0], 0.0, 6.0) },
		"LeakyReLU": func(c *call) *tensor { return c.op("LeakyRelu", c.args[0], attr{"alpha", c.float()}) },
		"ELU":       func(c *call) *tensor { return c.op("Elu", c.args[0], attr{"alpha", c.float()}) },
		"Hardsigmoid": func(c *call) *tensor {
			return c.op("HardSigmoid", c.args[0], attr{"alpha", 1.0 / 6}, attr{"beta", 0.5})
		},
		"expm1": func(c *call) *tensor { // unlike e^x-1, this does not cancel
			return c.op("Mul", c.op("Tanh", c.op("Mul", c.args[0], 0.5)), c.op("Add", c.op("Exp", c.args[0]), 1.0))
		},
	})
}

// open returns the node that made the first input, if only this step uses that, and the result has its shape.
func (c *call) open() *node {
	if n := c.args[0].from; n != nil && c.in[0].uses == 1 && sameShape(c.in[0].shape, c.shape()) {
		return n
	}
	return new(node)
}

// redo returns the result of the node of open with other inputs.
func (c *call) redo(in ...*tensor) *tensor {
	old := c.args[0]
	t := c.add(&node{op: old.from.op, in: in, attrs: old.from.attrs}, old.dt)[0]
	for i, a := range c.scope.axes {
		if a.tensor == old {
			c.scope.axes = slices.Clone(c.scope.axes) // an outer graph may share them
			c.scope.axes[i] = &axisOf{a.size, t, a.axis}
		}
	}
	return t
}

// isNormsOwn reports whether n is a layer norm without a bias, and the second input has the shape of what it normalises.
func (c *call) isNormsOwn(n *node) bool {
	return n.op == "LayerNormalization" && len(n.in) == 2 && sameShape(c.in[1].shape, c.shape()[len(c.shape())+n.attrs[0].value.(int):])
}

// add gives a product, a convolution or a norm its bias.
func add(c *call) *tensor {
	n, bias, shape := c.open(), c.args[1], c.in[1].shape
	switch {
	case len(n.in) != 2:
	case n.op == "Gemm" || c.isNormsOwn(n):
		return c.redo(n.in[0], n.in[1], bias)
	case (n.op == "Conv" || n.op == "ConvTranspose") && len(shape) == len(c.shape())-1 && shape[0].equals(c.shape()[1]) && c.product(shape[1:]...).is(1):
		if from := bias.from; from != nil && from.op == "Unsqueeze" && from.in[0].rank == 1 {
			return c.redo(n.in[0], n.in[1], from.in[0])
		}
		return c.redo(n.in[0], n.in[1], c.op("Reshape", bias, []int{-1}))
	}
	return c.op("Add", c.args[0], bias)
}

// mul gives a norm its weight.
func mul(c *call) *tensor {
	if n := c.open(); c.isNormsOwn(n) && n.in[1] == c.filled(c.one(c.args[0].dt), c.in[1].shape...) {
		return c.redo(n.in[0], c.args[1])
	}
	return c.op("Mul", c.args[0], c.args[1])
}

func where(c *call) *tensor {
	if c.args[1] == c.args[2] && sameShape(c.in[1].shape, c.shape()) { // they differed only in their gradients
		return c.args[1]
	}
	return c.op("Where", c.cast(c.args[0], storage.Bool), c.args[1], c.args[2])
}

func relu(c *call) *tensor {
	if !c.args[0].dt.IsFloat() {
		return c.op("Max", c.args[0], 0.0)
	}
	return c.op("Relu", c.args[0])
}

func cos(c *call) *tensor {
	if x := c.args[0]; x.dt == storage.Float64 { // as in rotary positions; ONNX Runtime has only the sine of those
		return c.op("Sin", c.op("Add", x, math.Pi/2))
	}
	return c.op("Cos", c.args[0])
}

// log1p takes the slope of the logarithm between 1 and the rounded 1+x.
func log1p(c *call) *tensor {
	x := c.args[0]
	sum := c.op("Add", x, 1.0)
	log, kept := c.op("Log", sum), c.op("Sub", sum, 1.0)
	return c.op("Where", c.op("Equal", sum, 1.0), x, c.op("Where", c.op("Equal", kept, x), log, c.op("Mul", log, c.op("Div", x, kept))))
}

func atan2(c *call) *tensor {
	y, x := c.args[0], c.args[1]
	isNegative := func(t *tensor) *tensor { return c.op("Less", c.op("Add", t, c.op("Reciprocal", t)), 0.0) } // -0 too
	size := c.op("Abs", y)
	ratio := c.op("Where", c.op("Equal", size, c.op("Abs", x)), c.op("Sign", size), c.op("Div", size, c.op("Abs", x)))
	angle := c.op("Atan", ratio)
	angle = c.op("Where", isNegative(x), c.op("Sub", math.Pi, angle), angle)
	return c.op("Where", isNegative(y), c.op("Neg", angle), angle)
}

func matMul(c *call) *tensor {
	a, b := c.args[0], c.args[1]
	if n := b.from; len(c.shape()) == 2 && a.dt.IsFloat() && n != nil && n.op == "Transpose" {
		return c.op("Gemm", a, n.in[0], attr{"transB", 1})
	}
	return c.op("MatMul", a, b)
}

// dequantize restores an ir.Quantized. The file stays small, and a runtime folds this as it loads.
func dequantize(c *call) *tensor {
	codes, scales := c.args[0], c.args[1]
	if c.in[0].dt == storage.Int8 {
		return c.op("Mul", c.cast(codes, scales.dt), scales)
	}
	codes = c.op("Reshape", codes, []int{0, c.in[1].shape[1][0], -1})
	levels := c.op("Sub", c.concat(2, c.op("Mod", codes, 16.0), c.op("Div", codes, 16.0)), 8.0)
	return c.op("Reshape", c.op("Mul", c.cast(levels, scales.dt), c.op("Unsqueeze", scales, []int{2})), []int{0, -1})
}

// einsum spells out the equation, since the standard has narrower rules for an ellipsis.
func einsum(c *call) *tensor {
	indices := c.static(c.settings...)
	distinct := slices.Compact(slices.Sorted(slices.Values(indices)))
	c.require(len(distinct) <= 26, "ONNX takes at most 26 indices")
	var parts []string
	for _, v := range slices.Concat(c.in, c.out) {
		var letters []byte
		for _, index := range indices[:len(v.shape)] {
			letters = append(letters, 'a'+byte(slices.Index(distinct, index)))
		}
		parts, indices = append(parts, string(letters)), indices[len(v.shape):]
	}
	return c.op("Einsum", c.args[0], c.args[1:], attr{"equation", strings.Join(parts[:len(c.in)], ",") + "->" + parts[len(c.in)]})
}
