package onnx

import (
	"cmp"
	"fmt"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// These are the ops that ONNX Runtime's quantiser writes beside the standard's.
func init() {
	// Each has where the codes of its operands are, and then the scale of its result.
	for op, places := range map[string][]int{
		"Add": {0, 3, 6}, "Mul": {0, 3, 6}, "Sigmoid": {0, 3}, "LeakyRelu": {0, 3}, "Softmax": {0, 3}, "AveragePool": {0, 3}, "GlobalAveragePool": {0, 3},
	} {
		define(map[string]func(*call) node{"com.microsoft.QLinear" + op: func(c *call) node {
			return c.requantized(op, places[:len(places)-1], places[len(places)-1])
		}})
	}
	define(map[string]func(*call) node{
		"com.microsoft.QLinearConcat": func(c *call) node {
			var codes []int
			for i := 2; i < len(c.args); i += 3 {
				codes = append(codes, i)
			}
			return c.requantized("Concat", codes, 0)
		},
		"com.microsoft.QGemm": qGemmOp,
		"com.microsoft.MatMulIntegerToFloat": func(c *call) node {
			return plus(inUnits(c.integerProduct(c.in(0), c.optional(4), c.in(1), c.nonZero(5)), c.in(2), c.in(3)), c.optional(6))
		},
		"com.microsoft.DynamicQuantizeMatMul": func(c *call) node {
			return plus(c.roundedProduct(c.in(0), c.in(1), c.in(2), c.nonZero(3)), c.optional(4))
		},
	})
	defineMany(map[string]func(*call) []node{
		"com.microsoft.QAttention": func(c *call) []node {
			sums := c.integerProduct(c.in(0), c.optional(6), c.in(1), c.nonZero(7))
			return c.projectedAttention(ops.Add(inUnits(sums, c.in(3), c.in(4)), c.in(2)), c.optional(5), c.optional(8), nil)
		},
		"com.microsoft.DynamicQuantizeLSTM": func(c *call) []node { return c.lstm(c.codedWeights) },
	})
}

// roundedProduct rounds x to bytes, and multiplies them by codes whose zero points may be nil.
func (c *call) roundedProduct(x, codes, scales, zeros node) node {
	bytes, scale, zero := dynamicallyQuantized(x)
	return inUnits(c.integerProduct(bytes, zero, codes, zeros), scale, scales)
}

// codedWeights reads input 1 or 2 of a quantised LSTM. Its units come last, and its scales and zero points follow
// the eight inputs of a plain LSTM, with one number for each direction or for each of its units.
func (c *call) codedWeights(i int) gateWeights {
	codes, scales, zeros := c.in(i), c.in(6+2*i), c.nonZero(7+2*i)
	c.require(rank(codes) == 3, "its input %d must have three axes", i)
	directions, units := size(codes, 0), size(codes, 2)
	return gateWeights{[]int{directions, units, size(codes, 1)}, func(x node, direction, first, end int) node {
		own := c.rearranged(c.arg(i), fmt.Sprint("direction", direction), func(all node) node { return ofDirection(all, direction) })
		perUnit := func(p node) node {
			if p == nil {
				return nil
			}
			return ops.Slice(ofDirection(ops.Broadcast(ops.Reshape(p, directions, -1), directions, units), direction), 0, first, end)
		}
		return c.roundedProduct(x, ops.Slice(own, 1, first, end), perUnit(scales), perUnit(zeros))
	}}
}

// requantized computes an op of the standard in floats. Codes are followed by their scale, and a scale by its zero point.
func (c *call) requantized(op string, codes []int, scale int) node {
	c.lacks(len(c.args), "channels_last")
	inner := &call{tracer: c.tracer, step: &step{op: op, name: c.name, opset: c.int("opset", newestOpset), attributes: c.attributes}}
	for _, i := range codes {
		inner.args = append(inner.args, c.as("DequantizeLinear", nil, c.arg(i), c.arg(i+1), at(c.args, i+2)))
	}
	return c.quantizedBy(operators[op].nodes(inner)[0], scale, c.in(codes[0]).DataType())
}

func (c *call) quantizedBy(y node, scale int, dt storage.DataType) node {
	return quantized(ops.Div(y, ops.Reshape(c.in(scale))), ops.Reshape(cmp.Or(c.optional(scale+1), ops.Zeros(c.g, dt))), dt)
}

// inUnits returns what the sums of a product of codes stand for.
func inUnits(sums, rowScales, columnScales node) node {
	return ops.Cast(ops.Mul(asFloat32(sums), ops.Mul(asFloat32(perRow(rowScales)), asFloat32(columnScales))), rowScales.DataType())
}

func qGemmOp(c *call) node {
	sums := plus(c.integerProduct(c.matrix(0, "transA"), c.in(2), c.matrix(3, "transB"), c.nonZero(5)), c.optional(6))
	y := c.times(inUnits(sums, c.in(1), c.in(4)), "alpha")
	if !c.has(7) {
		return y
	}
	return c.quantizedBy(y, 7, c.in(8).DataType())
}
