package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/reef-ml/reef/ops"
)

func init() { table("indexing", indexingCases) }

func indexingCases() (cases []opCase) {
	for _, c := range []struct {
		x       input
		axis    int
		indices []int
	}{
		{floats(3, 4, 5), 0, []int{7}}, {floats(3, 4, 5), 1, []int{2, 3}}, {floats(3, 4, 5), 2, []int{9}}, {floats(3, 4, 5), 1, nil},
		{floats(5, 37), 0, []int{3, 4}}, {floats(7), 0, []int{41}}, {floats(1), 0, []int{1}}, {floats(3, 2), 0, []int{0}}, {floats(3, 0), 0, []int{2}},
		{floats(0, 2), 0, []int{0}}, {ints(-9, 9, 4, 3), 0, []int{6}}, {ints(-9, 9, 4), 0, []int{6}}, {masks(4, 3), 1, []int{5}},
	} {
		index, src := indices(c.x.shape[c.axis], c.indices...), c.x
		src.shape = slices.Concat(c.x.shape[:c.axis], c.indices, c.x.shape[c.axis+1:])
		cases = append(cases, binary(fmt.Sprintf("a[(slice(None),) * %d + (b,)]", c.axis), func(a, b node) node { return ops.IndexSelect(a, c.axis, b) }, c.x, index))
		if c.x.kind != "mask" {
			torch := fmt.Sprintf("a.index_add(%d, b.flatten(), c.reshape(*a.shape[:%[1]d], b.numel(), *a.shape[%[1]d + 1:]))", c.axis)
			cases = append(cases, ternary(torch, func(a, b, s node) node { return ops.IndexAdd(a, c.axis, b, s) }, c.x, index, src))
		}
	}
	for _, c := range []struct {
		x     input
		axis  int
		index []int
	}{
		{floats(3, 4, 5), 0, []int{7, 4, 5}}, {floats(3, 4, 5), 1, []int{3, 1, 5}}, {floats(3, 4, 5), -1, []int{3, 4, 9}}, {floats(3, 4, 5), 1, []int{2, 6, 3}},
		{floats(3), 0, []int{77}}, {floats(1, 1), 1, []int{1, 1}}, {floats(3, 2), 0, []int{0, 2}}, {floats(0, 2), 1, []int{0, 3}},
		{ints(-9, 9, 4, 3), 0, []int{6, 3}}, {masks(4, 3), 1, []int{4, 5}},
	} {
		index, src := indices(c.x.shape[(c.axis+len(c.index))%len(c.index)], c.index...), c.x
		src.shape = c.index
		cases = append(cases, binary(fmt.Sprintf("a.gather(%d, b)", c.axis), func(a, b node) node { return ops.Gather(a, c.axis, b) }, c.x, index))
		if c.x.kind != "mask" {
			torch := fmt.Sprintf("a.scatter_add(%d, b, c)", c.axis)
			cases = append(cases, ternary(torch, func(a, b, s node) node { return ops.ScatterAdd(a, c.axis, b, s) }, c.x, index, src))
		}
	}
	return append(cases,
		ternary("a.scatter_add(0, b, c[:2, :3])", func(a, b, c node) node { return ops.ScatterAdd(a, 0, b, c) }, floats(3, 4), indices(3, 2, 3), floats(4, 5)),
		binary("a.masked_fill(b, -inf).softmax(-1)", func(a, b node) node {
			return ops.Softmax(ops.MaskedFill(a, b, math.Inf(-1)), -1)
		}, floats(3, 17), masks(17)),
		binary("a.masked_fill(b, 2.5)", func(a, b node) node { return ops.MaskedFill(a, b, 2.5) }, floats(), masks()),
		binary("a.masked_fill(b, 2.5)", func(a, b node) node { return ops.MaskedFill(a, b, 2.5) }, floats(0, 3), masks(1, 3)),
		binary("a.masked_fill(b, -7)", func(a, b node) node { return ops.MaskedFill(a, b, -7) }, ints(-9, 9, 5, 3), masks(5, 1)),
		ternary("a.masked_fill(b, c)", ops.MaskedFill[node], floats(5, 3), masks(5, 3), floats()))
}
