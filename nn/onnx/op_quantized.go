package onnx

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{
		"QuantizeLinear": quantizeOp, "DequantizeLinear": dequantizeOp, "QLinearMatMul": qLinearMatMulOp, "com.microsoft.MatMulNBits": matMulNBitsOp,
		"MatMulInteger": func(c *call) node { return c.integerProduct(c.in(0), c.optional(2), c.in(1), c.nonZero(3)) },
	})
	defineMany(map[string]func(*call) []node{"DynamicQuantizeLinear": func(c *call) []node {
		bytes, scale, zero := dynamicallyQuantized(c.in(0))
		return []node{bytes, scale, zero}
	}})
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

// inSteps returns the input of a QuantizeLinear over its scale.
func (c *call) inSteps() node {
	precision := c.dataType("precision", c.in(1).DataType())
	return ops.Div(ops.Cast(c.in(0), precision), ops.Cast(c.perElement(1), precision))
}

func quantizeOp(c *call) node {
	dt := c.dataType("output_dtype", storage.Uint8)
	if c.has(2) {
		dt = c.in(2).DataType()
	}
	return quantized(c.inSteps(), c.perElement(2), dt)
}

func dequantizeOp(c *call) node {
	x, scales, dt := c.in(0), c.in(1), c.dataType("output_dtype", c.in(1).DataType())
	if v := c.arg(0); v.variable != nil && v.static && !c.isExport && x.DataType() == storage.Int8 && rank(x) == 2 && dt.IsFloat() &&
		c.int("block_size", 0) == 0 && c.nonZero(2) == nil {
		column := func(n int) node { return ops.Broadcast(ops.Reshape(asFloat32(scales), -1, 1), n, 1) }
		if count(scales.Shape()) == 1 || c.axis(c.int("axis", 1), 2) == 0 {
			return c.restored(x, column(size(x, 0)), dt)
		}
		return ops.Transpose(c.restored(c.permuted(v, 1, 0), column(size(x, 1)), dt))
	}
	y := ops.Cast(ops.Mul(ops.Sub(asFloat32(x), asFloat32(c.perElement(2))), asFloat32(c.perElement(1))), dt)
	floats := c.arg(0).of("QuantizeLinear")
	if floats == nil || !c.isForward || !floats.node.DataType().IsFloat() {
		return y
	}
	// As in quantisation-aware training, the gradient passes the rounding, but not the saturation.
	return ops.Custom(y, []node{floats.node}, func(_, grad node) []node {
		first := c.arg(0).origin
		fits := ops.Equal(ops.Add(ops.Round(asFloat32(first.inSteps())), asFloat32(first.perElement(2))), asFloat32(x))
		slope := ops.Div(asFloat32(c.perElement(1)), asFloat32(first.perElement(1)))
		return []node{ops.Cast(ops.Where(fits, ops.Mul(asFloat32(grad), slope), 0), floats.node.DataType())}
	})
}

func dynamicallyQuantized(x node) (bytes, scale, zero node) {
	low, high := ops.Minimum(ops.Min(x), 0), ops.Maximum(ops.Max(x), 0)
	scale = ops.Where(ops.Equal(low, high), 1, ops.Div(ops.Sub(high, low), 255))
	zero = ops.Cast(ops.Round(ops.Div(ops.Neg(low), scale)), storage.Uint8)
	return quantized(ops.Div(x, scale), zero, storage.Uint8), scale, zero
}

// perRow makes a vector of parameters broadcast over the rows of a matrix.
func perRow(p node) node {
	if rank(p) == 1 && size(p, 0) > 1 {
		return ops.Unsqueeze(p, 1)
	}
	return p
}

// nonZero returns an input of zero points, or nil if it is absent or known to be all zeros.
func (c *call) nonZero(i int) node {
	if c.has(i) && c.arg(i).static && !slices.ContainsFunc(c.knownFloats(i), func(v float64) bool { return v != 0 }) {
		return nil
	}
	return c.optional(i)
}

// lowered adds an op of the compiler's, through which no gradient passes.
func (c *call) lowered(lower func(in []*ir.Value) *ir.Value, in ...node) node {
	return graphs.Apply(c.g, bridge.Op[node]{Name: c.op, Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return lower(in) }}, in...)
}

// requireBytes checks an operand and its zero point, which may be nil.
func (c *call) requireBytes(x, zero node) {
	c.require(x.DataType() == storage.Int8 || x.DataType() == storage.Uint8, "it takes int8 or uint8")
	c.require(zero == nil || zero.DataType() == x.DataType(), "a zero point must have the type of its operand")
}

// byteProduct applies that routine to matrices, for a result of n columns. wZero may be nil.
func (c *call) byteProduct(r ir.ByteProduct, n int, a, aZero, w, wZero node) node {
	in := []node{a, aZero, w}
	if wZero != nil {
		in = append(in, ops.Broadcast(wZero, 1, n))
	}
	return c.lowered(func(in []*ir.Value) *ir.Value { return r.Of(in[0], in[1], in[2], at(in, 3)) }, in...)
}

// integerProduct multiplies bytes less their zero points, which may be nil, in exact sums.
func (c *call) integerProduct(a, aZero, b, bZero node) node {
	c.requireBytes(a, aZero)
	c.requireBytes(b, bZero)
	if aZero = cmp.Or(aZero, ops.Zeros(c.g, a.DataType())); rank(a) > 1 {
		aZero = perRow(aZero)
	}
	left, right := ops.Sub(asFloat32(a), asFloat32(aZero)), ops.Sub(asFloat32(b), asFloat32(cmp.Or(bZero, ops.Zeros(c.g, b.DataType()))))
	shape, k := ops.MatMul(left, right).Shape(), size(a, -1)
	if rank(b) == 2 {
		m := count(shape[:len(shape)-1])
		zeros := ops.Reshape(ops.Broadcast(aZero, append(a.Shape()[:rank(a)-1], 1)...), m, 1)
		return ops.Reshape(c.byteProduct(ir.ByteProduct{}, size(b, 1), ops.Reshape(a, m, k), zeros, b, bZero), shape...)
	}
	if rank(left) == 1 {
		left = ops.Unsqueeze(left, 0)
	}
	if rank(right) == 1 {
		right = ops.Unsqueeze(right, 1)
	}
	batch := ops.MatMul(left, right).Shape()
	stacked := func(x node) node {
		matrix := x.Shape()[rank(x)-2:]
		return ops.Reshape(ops.Broadcast(x, slices.Concat(batch[:len(batch)-2], matrix)...), count(batch[:len(batch)-2]), matrix[0], matrix[1])
	}
	return ops.Reshape(c.lowered(func(in []*ir.Value) *ir.Value { return in[0].WholeProduct(in[1]) }, stacked(left), stacked(right)), shape...)
}

// restored returns the matrix that codes and scales stand for, as in ir.Quantized. A product reads it without making it.
func (c *call) restored(codes, scales node, dt storage.DataType) node {
	return c.lowered(func(in []*ir.Value) *ir.Value {
		return ir.Quantized{Codes: in[0], Scales: in[1]}.Restored(dtype.Type(dt))
	}, codes, scales)
}

// rearrangement names a copy that the model keeps of a constant.
type rearrangement struct {
	of   *graph.Variable
	name string
}

// rearranged returns f of v. The model keeps that of a large constant, so that calls neither copy nor pack it again.
func (c *call) rearranged(v *value, name string, f func(node) node) node {
	if v.variable == nil || !v.static {
		return f(c.nodeOf(v))
	}
	key := rearrangement{v.variable, name}
	kept, ok := c.model.rearranged.Load(key)
	if !ok {
		out, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []node) []node { return []node{f(g.Read(v.variable))} })
		raise(err)
		kept, _ = c.model.rearranged.LoadOrStore(key, graph.NewVariable(out[0]))
	}
	return c.g.Read(kept.(*graph.Variable))
}

func (c *call) permuted(v *value, order ...int) node {
	return c.rearranged(v, fmt.Sprint("order", order), func(x node) node { return ops.Transpose(x, order...) })
}

func qLinearMatMulOp(c *call) node {
	scale := ops.Div(ops.Mul(asFloat32(perRow(c.in(1))), asFloat32(c.in(4))), asFloat32(c.in(6)))
	return quantized(ops.Mul(asFloat32(c.integerProduct(c.in(0), c.in(2), c.in(3), c.nonZero(5))), scale), c.in(7), c.in(7).DataType())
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
	blocks := layout.CeilDiv(k, block)
	x, scales, zero := c.in(0), ops.Reshape(c.in(2), n, blocks, 1), ops.Full(c.g, storage.Float32, 1<<(bits-1))
	if c.has(3) {
		if zero = ops.Reshape(c.in(3), n, -1); zero.DataType() == storage.Uint8 {
			zero = ops.Slice(c.unpacked(zero, bits), 1, 0, blocks)
		}
		zero = ops.Reshape(asFloat32(zero), n, blocks, 1)
	}
	var y node
	if !c.isExport && bits == 4 && block%kernel.Group == 0 && k%block == 0 && c.in(1).DataType() == storage.Uint8 && rank(x) > 0 && size(x, -1) == k && count(x.Shape()) > 0 {
		y = c.nibbleProduct(x, ops.Reshape(c.in(1), n, k/2), scales, zero)
	} else {
		weight := ops.Reshape(c.unpacked(c.in(1), bits), n, blocks, block)
		weight = mergeAxes(ops.Mul(ops.Sub(weight, zero), asFloat32(scales)), 1)
		y = ops.MatMul(x, ops.Transpose(ops.Cast(ops.Slice(weight, 1, 0, k), x.DataType())))
	}
	if c.has(5) {
		y = ops.Add(y, c.in(5))
	}
	return y
}

// nibbleProduct multiplies by the file's codes where they lie. Their bytes hold neighbours, so the
// inputs of each group are put in the order of ir.Quantized. Zero points other than 8 add a small product.
func (c *call) nibbleProduct(x, codes, scales, zero node) node {
	n, k, blocks := size(codes, 0), size(x, -1), size(scales, 1)
	if !scales.DataType().IsFloat() || scales.DataType() == storage.Float64 {
		scales = asFloat32(scales)
	}
	each := ops.Reshape(ops.Broadcast(scales, n, blocks, k/blocks/kernel.Group), n, k/kernel.Group)
	ordered := ops.Reshape(ops.SwapAxes(ops.Reshape(x, -1, kernel.Group/2, 2), 1, 2), x.Shape()...)
	y := ops.MatMul(ordered, ops.Transpose(c.restored(codes, each, x.DataType())))
	if !c.has(3) {
		return y
	}
	sums := ops.Sum(asFloat32(ops.Reshape(x, append(x.Shape()[:rank(x)-1], blocks, k/blocks)...)), -1)
	offsets := ops.Reshape(ops.Mul(ops.Sub(8, zero), asFloat32(scales)), n, blocks)
	return ops.Cast(ops.Add(asFloat32(y), ops.MatMul(sums, ops.Transpose(offsets))), x.DataType())
}
