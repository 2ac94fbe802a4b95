package export

import (
	"slices"

	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]rule{
		"ScatterAdd": scatterAdd, "IndexAdd": indexAdd, "CopyRegion": copyRegion,
		"IndexSelect": func(c *call) *tensor { return c.op("Gather", c.args[0], c.args[1], attr{"axis", c.int(0)}) },
		"Gather":      func(c *call) *tensor { return c.op("GatherElements", c.args[0], c.args[1], attr{"axis", c.int(0)}) },
		"SliceAt":     func(c *call) *tensor { return c.op("Gather", c.args[0], c.run(c.shape()), attr{"axis", c.int(0)}) },
		"CopyAt":      func(c *call) *tensor { return c.scatterSlices(c.run(c.in[2].shape), c.args[2], c.in[2].shape, "none") },
		"Pick": func(c *call) *tensor {
			return c.op("Squeeze", c.op("GatherElements", c.args[0], c.op("Unsqueeze", c.args[1], []int{-1}), attr{"axis", -1}), []int{-1})
		},
	})
	rules["TopK"] = func(c *call) []*tensor {
		axis := c.int(0)
		return c.many("TopK", []storage.DataType{c.args[0].dt, storage.Int64}, c.args[0], c.sizes(c.shape()[axis]), attr{"axis", axis}, attr{"largest", c.int(1)})
	}
}

// run returns the indices from the second input on, as many as a shape has on the step's axis.
func (c *call) run(shape []size) *tensor {
	return c.op("Add", c.arange(shape[c.int(0)]), c.cast(c.reshape(c.args[1], c.in[1].shape, nil), storage.Int64))
}

// scatterSlices puts the slices of src at a vector of indices of the step's axis.
func (c *call) scatterSlices(indices, src *tensor, shape []size, reduction string) *tensor {
	axis := c.int(0)
	if after := span(1, len(shape)-axis); len(after) > 0 {
		indices = c.op("Unsqueeze", indices, after)
	}
	return c.op("ScatterElements", c.unhalved(c.args[0]), c.filled(indices, shape...), c.unhalved(src), attr{"axis", axis}, attr{"reduction", reduction})
}

func indexAdd(c *call) *tensor {
	count := c.product(c.in[1].shape...)
	shape := slices.Clone(c.shape())
	shape[c.int(0)] = count
	return c.scatterSlices(c.reshape(c.args[1], c.in[1].shape, []size{count}), c.reshape(c.args[2], c.in[2].shape, shape), shape, "add")
}

func scatterAdd(c *call) *tensor {
	src, shape := c.args[2], c.in[1].shape
	if !sameShape(shape, c.in[2].shape) {
		src = c.op("Slice", src, make([]int, len(shape)), c.sizes(shape...))
	}
	return c.op("ScatterElements", c.unhalved(c.args[0]), c.args[1], c.unhalved(src), attr{"axis", c.int(0)}, attr{"reduction", "add"})
}

func copyRegion(c *call) *tensor {
	shape := c.in[1].shape
	if len(shape) == 0 {
		return c.args[1]
	}
	before := c.sizes(append(slices.Clip(c.settings), slices.Repeat([]size{c.fixed(0)}, len(shape)-len(c.settings))...)...)
	widths := c.concat(0, before, c.op("Sub", c.op("Sub", c.sizes(c.shape()...), c.sizes(shape...)), before))
	inside := c.cast(c.op("Pad", c.filled(c.one(storage.Int32), shape...), widths), storage.Bool)
	return c.op("Where", inside, c.op("Pad", c.args[1], widths), c.args[0])
}
