package onnx

import (
	"slices"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{
		"Gather": gatherOp, "GatherElements": gatherElementsOp, "GatherND": gatherNDOp,
		"Scatter": scatterElementsOp, "ScatterElements": scatterElementsOp, "ScatterND": scatterNDOp, "TensorScatter": tensorScatterOp,
		"OneHot": oneHotOp, "ReverseSequence": reverseSequenceOp,
		"ai.onnx.ml.ArrayFeatureExtractor": func(c *call) node {
			if y := ops.IndexSelect(c.in(0), -1, ops.Reshape(c.in(1), -1)); rank(y) > 1 {
				return y
			}
			return ops.IndexSelect(c.in(0), -1, ops.Reshape(c.in(1), 1, -1))
		},
	})
}

// fromFront returns Int64 indices into an axis of n, with negative ones counted from its end. One outside it fails the call.
func (c *call) fromFront(indices node, n int) node {
	c.require(!indices.DataType().IsFloat(), "its indices must be integers")
	indices = ops.Cast(indices, storage.Int64)
	indices = ops.Where(ops.And(ops.Less(indices, 0), ops.GreaterEqual(indices, -n)), ops.Add(indices, n), indices)
	fault := graphs.Fault(c.op, []node{indices}, "index %d is out of range for an axis of size %d, in %v", n, c.step)
	checked := graphs.Apply(c.g, bridge.Op[node]{Name: c.op, Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return in[0].Below(n, fault) }}, indices)
	if graphs.IsRecorded(checked) {
		graphs.Note(c.op, bridge.Call[node]{Name: "Copy", In: []node{indices}, Out: []node{checked}})
	}
	return checked
}

// positions returns 0 to n-1 along one axis of a rank.
func (c *call) positions(n, axis, rank int) node {
	shape := slices.Repeat([]int{1}, rank)
	shape[axis] = n
	return ops.Reshape(ops.Arange(c.g, storage.Int64, n), shape...)
}

func gatherOp(c *call) node {
	x := c.in(0)
	axis := c.axis(c.int("axis", 0), rank(x))
	n := size(x, axis)
	if c.arg(1).static && rank(c.in(1)) == 0 { // a view
		i := c.knownInt(1, 0)
		c.require(-n <= i && i < n, "index %d is out of range for an axis of size %d", i, n)
		return ops.Squeeze(ops.Slice(x, axis, (i+n)%n, (i+n)%n+1), axis)
	}
	return ops.IndexSelect(x, axis, c.fromFront(c.in(1), n))
}

func gatherElementsOp(c *call) node {
	axis := c.axis(c.int("axis", 0), rank(c.in(0)))
	return ops.Gather(c.in(0), axis, c.fromFront(c.in(1), size(c.in(0), axis)))
}

// rowsOf returns x as a matrix, and the row that each list on the last axis of indices names. Their first batch axes go together.
func (c *call) rowsOf(x, indices node, batch int) (matrix, rows node) {
	shape, lead := x.Shape(), indices.Shape()[:rank(indices)-1]
	depth := batch + size(indices, -1)
	c.require(depth <= len(shape) && batch <= len(lead) && slices.Equal(shape[:batch], lead[:batch]), "its indices do not fit its data")
	rows = ops.Zeros(c.g, storage.Int64, lead...)
	for axis, n := range shape[:depth] {
		if rows = ops.Mul(rows, n); axis < batch {
			rows = ops.Add(rows, c.positions(n, axis, len(lead)))
		} else {
			rows = ops.Add(rows, c.fromFront(ops.Squeeze(ops.Slice(indices, -1, axis-batch, axis-batch+1), -1), n))
		}
	}
	return ops.Reshape(x, count(shape[:depth]), count(shape[depth:])), rows
}

func gatherNDOp(c *call) node {
	batch := c.int("batch_dims", 0)
	matrix, rows := c.rowsOf(c.in(0), c.in(1), batch)
	return ops.Reshape(ops.IndexSelect(matrix, 0, rows), append(rows.Shape(), c.in(0).Shape()[batch+size(c.in(1), -1):]...)...)
}

func scatterNDOp(c *call) node {
	matrix, rows := c.rowsOf(c.in(0), c.in(1), 0)
	return ops.Reshape(c.scatterRows(matrix, rows, c.in(2)), c.in(0).Shape()...)
}

func scatterElementsOp(c *call) node {
	axis := c.axis(c.int("axis", 0), rank(c.in(0)))
	return c.scatterAlong(c.in(0), axis, c.in(1), c.in(2))
}

func (c *call) scatterAlong(x node, along int, indices, updates node) node {
	c.require(rank(indices) == rank(x) && slices.Equal(indices.Shape(), updates.Shape()), "its indices need the rank of its data, and the shape of its updates")
	places := ops.Zeros(c.g, storage.Int64, indices.Shape()...)
	for axis, n := range x.Shape() {
		if places = ops.Mul(places, n); axis == along {
			places = ops.Add(places, c.fromFront(indices, n))
		} else {
			c.require(size(indices, axis) <= n, "its indices are larger than its data on axis %d", axis)
			places = ops.Add(places, c.positions(size(indices, axis), axis, rank(x)))
		}
	}
	return ops.Reshape(c.scatterRows(ops.Reshape(x, count(x.Shape()), 1), places, updates), x.Shape()...)
}

// scatterRows puts updates into rows of a matrix, by the node's reduction. With none, the last update of a row counts.
func (c *call) scatterRows(x, rows, updates node) node {
	n, reduction := count(rows.Shape()), c.string("reduction", "none")
	rows, updates = ops.Reshape(rows, n), ops.Reshape(updates, n, size(x, 1))
	combine, ok := map[string]func(a, b node) node{"none": nil, "add": ops.Add[node, node], "mul": ops.Mul[node, node], "max": ops.Maximum[node, node], "min": ops.Minimum[node, node]}[reduction]
	if c.require(ok, "it has no reduction %q", reduction); n == 0 {
		return x
	} else if reduction == "add" {
		return ops.IndexAdd(x, 0, rows, updates)
	}
	// Once sorted, the updates of a row are neighbours, and the last can gather the others.
	rows, order := ops.Sort(rows, 0)
	if combine != nil {
		updates, order = ops.IndexSelect(updates, 0, order), ops.Arange(c.g, storage.Int64, n)
		for d := 1; d < n; d *= 2 {
			isSame := ops.Unsqueeze(ops.Equal(rows, shifted(rows, 0, d, -1)), 1)
			updates = ops.Where(isSame, combine(shifted(updates, 0, d, 0), updates), updates)
		}
	}
	isLast := ops.NotEqual(rows, ops.Pad(ops.Slice(rows, 0, 1, n), 0, 0, 1, -1))
	source := ops.IndexAdd(ops.Zeros(c.g, storage.Int64, size(x, 0)), 0, rows, ops.Mul(ops.Cast(isLast, storage.Int64), ops.Add(order, 1)))
	updated := ops.IndexSelect(updates, 0, ops.Maximum(ops.Sub(source, 1), 0))
	if combine != nil {
		updated = combine(x, updated)
	}
	return ops.Where(ops.Unsqueeze(ops.Greater(source, 0), 1), updated, x)
}

// shifted moves the elements d places up an axis, which keeps its size.
func shifted(x node, axis, d, fill int) node {
	return ops.Slice(ops.Pad(x, axis, d, 0, fill), axis, 0, size(x, axis))
}

func tensorScatterOp(c *call) node {
	cache, update := c.in(0), c.in(1)
	axis := c.axis(c.int("axis", -2), rank(cache))
	places := c.positions(size(update, axis), axis, rank(cache))
	if c.has(2) {
		places = ops.Add(places, ops.Unsqueeze(c.in(2), span(1, rank(cache))...))
	}
	if c.string("mode", "linear") == "circular" {
		places = ops.Mod(places, size(cache, axis))
	}
	return c.scatterAlong(cache, axis, ops.Broadcast(places, update.Shape()...), update)
}

func oneHotOp(c *call) node {
	indices, depth, values := ops.Cast(c.in(0), storage.Int64), c.knownInt(1, 0), ops.Split(c.in(2), 0, 1, 1)
	axis := c.axis(c.int("axis", -1), rank(indices)+1)
	if c.opset >= 11 {
		indices = ops.Where(ops.Less(indices, 0), ops.Add(indices, depth), indices)
	}
	return ops.Where(ops.Equal(ops.Unsqueeze(indices, axis), c.positions(depth, axis, rank(indices)+1)), values[1], values[0])
}

func reverseSequenceOp(c *call) node {
	x, time, batch := c.in(0), c.axis(c.int("time_axis", 0), 2), c.axis(c.int("batch_axis", 1), 2)
	steps := c.positions(size(x, time), time, rank(x))
	lengths := ops.Unsqueeze(c.in(1), slices.Delete(span(0, rank(x)), batch, batch+1)...)
	return ops.Gather(x, time, ops.Broadcast(ops.Where(ops.Less(steps, lengths), ops.Sub(ops.Sub(lengths, 1), steps), steps), x.Shape()...))
}
