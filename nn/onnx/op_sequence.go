package onnx

import (
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// A sequence is a list of values while tracing, and an optional is its value or nil. Neither reaches a program.
func init() {
	for name, f := range map[string]func(*call) *value{
		"Optional":           func(c *call) *value { return at(c.args, 0) },
		"OptionalHasElement": func(c *call) *value { return constantOf(storage.Scalar(c.has(0))) },
		"OptionalGetElement": func(c *call) *value { c.require(c.has(0), "the optional is empty"); return c.args[0] },
		"SequenceEmpty":      func(c *call) *value { return c.sequence(nil) },
		"SequenceConstruct":  func(c *call) *value { return c.sequence(c.args) },
		"SequenceLength":     func(c *call) *value { return constantOf(storage.Int(len(c.items()))) },
		"SequenceAt":         func(c *call) *value { return c.items()[c.axis(c.knownInt(1, 0), len(c.items()))] },
		"SequenceInsert":     sequenceInsertOp, "SequenceErase": sequenceEraseOp,
		"SplitToSequence": splitToSequenceOp, "ConcatFromSequence": concatFromSequenceOp,
	} {
		register(name, operator{values: func(c *call) []*value { return []*value{f(c)} }})
	}
}

const (
	maxSequence  = 1 << 16
	maxSequenced = 1 << 24 // a trace keeps each version of a sequence
)

func (c *call) sequence(items []*value) *value {
	c.require(len(items) <= maxSequence, "a sequence may have at most %d tensors", maxSequence)
	c.require(!slices.ContainsFunc(items, func(v *value) bool { return !v.isTensor() }), "a sequence holds only tensors")
	c.sequenced += len(items)
	c.require(c.sequenced <= maxSequenced, "the sequences of one program may have at most %d tensors in all", maxSequenced)
	return &value{isSequence: true, items: items}
}

// items returns a copy of the first input's.
func (c *call) items() []*value {
	c.require(c.has(0) && c.args[0].isSequence, "its first input must be a sequence")
	return slices.Clone(c.args[0].items)
}

func sequenceInsertOp(c *call) *value {
	items := c.items()
	i := c.knownInt(2, len(items))
	if i != len(items) {
		i = c.axis(i, len(items))
	}
	return c.sequence(slices.Insert(items, i, c.arg(1)))
}

func sequenceEraseOp(c *call) *value {
	i := c.axis(c.knownInt(1, -1), len(c.items()))
	return c.sequence(slices.Delete(c.items(), i, i+1))
}

func splitToSequenceOp(c *call) *value {
	x := c.in(0)
	axis, sizes := c.axis(c.int("axis", 0), rank(x)), c.knownInts(1)
	if !c.has(1) || rank(c.in(1)) == 0 {
		each := c.knownInt(1, 1)
		c.require(each > 0 && size(x, axis)/each <= maxSequence, "it cannot make parts of %d", each)
		sizes = nil
		for rest := size(x, axis); rest > 0; rest -= each {
			sizes = append(sizes, min(each, rest))
		}
	}
	parts := ops.Split(x, axis, sizes...)
	if !c.has(1) && c.int("keepdims", 1) == 0 {
		for i, part := range parts {
			parts[i] = ops.Squeeze(part, axis)
		}
	}
	return c.sequence(valuesOf(parts))
}

func concatFromSequenceOp(c *call) *value {
	items, axis := c.items(), c.int("axis", 0)
	for i := 0; c.flag("new_axis") && i < len(items); i++ {
		items[i] = c.as("Unsqueeze", intAttribute("axes", axis), items[i])
	}
	return c.as("Concat", intAttribute("axis", axis), items...)
}
