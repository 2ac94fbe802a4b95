package onnx

import (
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{
		"QuantizeLinear": quantizeOp, "DequantizeLinear": dequantizeOp, "QLinearMatMul": qLinearMatMulOp, "com.microsoft.MatMulNBits": matMulNBitsOp,
		"MatMulInteger": func(c *call) node { return c.integerProduct(c.in(0), c.optional(2), c.in(1), c.optional(3)) },
	})
	defineMany(map[string]func(*call) []node{"DynamicQuantizeLinear": dynamicQuantizeOp})
}

func asFloat32(x node) node { return ops.Cast(x, storage.Float32) }

// perElement returns an input of scales or zero points, for the tensor, for an axis or for blocks, so that it broadcasts to the first.
func (c *call) perElement(i int) node {
	x, p := c.in(0), c.optional(i)
	if p == nil {
		return ops.Zeros(c.g, storage.Float32)
	} else if count(p.Shape()) == 1 {
		return ops.Reshape(p)
	}
	axis := c.axis(c.int("axis", 1), rank(x))
	if block := c.int("block_size", 0); block > 0 {
		p = ops.Slice(mergeAxes(ops.Broadcast(ops.Unsqueeze(p, axis+1), slices.Insert(p.Shape(), axis+1, block)...), axis), axis, 0, size(x, axis))
	} else {
		p = ops.Unsqueeze(p, span(1, rank(x)-axis)...)
	}
	return ops.Broadcast(p, x.Shape()...)
}

// quantized rounds x, adds a zero point and saturates, as Cast does.
func quantized(x, zero node, dt storage.DataType) node {
	return ops.Cast(ops.Add(ops.Round(asFloat32(x)), asFloat32(zero)), dt)
}

func quantizeOp(c *call) node {
	dt, precision := c.dataType("output_dtype", storage.Uint8), c.dataType("precision", c.in(1).DataType())
	if c.has(2) {
		dt = c.in(2).DataType()
	}
	return quantized(ops.Div(ops.Cast(c.in(0), precision), ops.Cast(c.perElement(1), precision)), c.perElement(2), dt)
}

func dequantizeOp(c *call) node {
	y := ops.Mul(ops.Sub(asFloat32(c.in(0)), asFloat32(c.perElement(2))), asFloat32(c.perElement(1)))
	return ops.Cast(y, c.dataType("output_dtype", c.in(1).DataType()))
}

func dynamicQuantizeOp(c *call) []node {
	x := c.in(0)
	low, high := ops.Minimum(ops.Min(x), 0), ops.Maximum(ops.Max(x), 0)
	scale := ops.Where(ops.Equal(low, high), 1, ops.Div(ops.Sub(high, low), 255))
	zero := ops.Cast(ops.Round(ops.Div(ops.Neg(low), scale)), storage.Uint8)
	return []node{quantized(ops.Div(x, scale), zero, storage.Uint8), scale, zero}
}

// perRow makes a vector of parameters broadcast over the rows of a matrix.
func perRow(p node) node {
	if rank(p) == 1 && size(p, 0) > 1 {
		return ops.Unsqueeze(p, 1)
	}
	return p
}

// integerProduct multiplies bytes less their zero points, which may be nil. It uses the fast Float32
// product, on pieces that are short enough for their sums to be exact.
func (c *call) integerProduct(a, aZero, b, bZero node) node {
	const piece = 1 << 24 / (256 * 256)
	c.require(a.DataType().Size() == 1 && b.DataType().Size() == 1, "it takes int8 or uint8")
	if a, b = asFloat32(a), asFloat32(b); aZero != nil {
		a = ops.Sub(a, asFloat32(perRow(aZero)))
	}
	if bZero != nil {
		b = ops.Sub(b, asFloat32(bZero))
	}
	sum := ops.Zeros(c.g, storage.Int32, ops.MatMul(a, b).Shape()...)
	for i := 0; i < size(a, -1); i += piece {
		sum = ops.Add(sum, ops.Cast(ops.MatMul(ops.Slice(a, -1, i, i+piece), ops.Slice(b, max(rank(b)-2, 0), i, i+piece)), storage.Int32))
	}
	return sum
}

func qLinearMatMulOp(c *call) node {
	scale := ops.Div(ops.Mul(asFloat32(perRow(c.in(1))), asFloat32(c.in(4))), asFloat32(c.in(6)))
	return quantized(ops.Mul(asFloat32(c.integerProduct(c.in(0), c.in(2), c.in(3), c.in(5))), scale), c.in(7), c.in(7).DataType())
}

// unpacked returns the numbers of some bits in the bytes of a last axis, the lowest bits first.
func (c *call) unpacked(bytes node, bits int) node {
	var factors []float64
	for shift := 0; shift < 8; shift += bits {
		factors = append(factors, 1/float64(int(1)<<shift))
	}
	high := ops.Floor(ops.Mul(ops.Unsqueeze(asFloat32(bytes), -1), c.constFloats(storage.Float32, factors)))
	return mergeAxes(ops.Sub(high, ops.Mul(ops.Floor(ops.Div(high, 1<<bits)), 1<<bits)), rank(bytes)-1)
}

func matMulNBitsOp(c *call) node {
	k, n, bits, block := c.int("K", 0), c.int("N", 0), c.int("bits", 4), c.int("block_size", 0)
	c.require((bits == 2 || bits == 4 || bits == 8) && block > 0 && !c.has(4), "it takes 2, 4 or 8 bits, in blocks, with no g_idx")
	blocks := (k + block - 1) / block
	weight, zero := ops.Reshape(c.unpacked(c.in(1), bits), n, blocks, block), ops.Full(c.g, storage.Float32, 1<<(bits-1))
	if c.has(3) {
		if zero = ops.Reshape(c.in(3), n, -1); zero.DataType() == storage.Uint8 {
			zero = ops.Slice(c.unpacked(zero, bits), 1, 0, blocks)
		}
		zero = ops.Reshape(asFloat32(zero), n, blocks, 1)
	}
	weight = mergeAxes(ops.Mul(ops.Sub(weight, zero), ops.Reshape(asFloat32(c.in(2)), n, blocks, 1)), 1)
	y := ops.MatMul(c.in(0), ops.Transpose(ops.Cast(ops.Slice(weight, 1, 0, k), c.in(0).DataType())))
	if c.has(5) {
		y = ops.Add(y, c.in(5))
	}
	return y
}
