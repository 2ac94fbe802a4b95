package onnx

import (
	"cmp"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// The data decides the shapes of these results, or no primitive computes them. So they run on the host:
// while tracing if their inputs are static, and else between two programs.
func init() {
	for name, f := range map[string]func(*call) []*storage.Tensor{
		"NonZero": nonZeroOp, "NonMaxSuppression": nonMaxSuppressionOp, "Unique": uniqueOp, "BitCast": bitCastOp,
	} {
		run := func(c *call, static bool) (out []*value) {
			for _, t := range f(c) {
				out = append(out, &value{tensor: t, static: static})
			}
			return out
		}
		register(name, operator{values: func(c *call) []*value { return run(c, true) }, eager: func(_ *execution, c *call) []*value {
			for i, v := range c.args {
				c.args[i] = mapLeaves(v, func(v *value) *value { return constantOf(v.elements()) })
			}
			return run(c, false)
		}})
	}
	define(map[string]func(*call) node{"Compress": compressOp})
}

// room makes sure of the memory for so many ints and their copies.
func room(ints int) { raise(mem.Afford(3 * 8 * min(ints, math.MaxInt/(3*8)))) }

func trueAt(t *storage.Tensor) []int {
	all, n := elements[bool](t), 0
	for _, isTrue := range all {
		if isTrue {
			n++
		}
	}
	room(n)
	places := make([]int, 0, n)
	for i, isTrue := range all {
		if isTrue {
			places = append(places, i)
		}
	}
	return places
}

func nonZeroOp(c *call) []*storage.Tensor {
	shape, places := c.known(0).Shape(), trueAt(c.known(0))
	if len(shape) == 0 {
		shape = []int{1}
	}
	room(len(shape) * len(places))
	indices := make([]int, len(shape)*len(places))
	for i, place := range places {
		for axis, n := range slices.Backward(shape) {
			indices[axis*len(places)+i], place = place%n, place/n
		}
	}
	return []*storage.Tensor{must(storage.FromInts(indices, len(shape), len(places)))}
}

func compressOp(c *call) node {
	x := c.in(0)
	if !c.hasAttr("axis") {
		x = ops.Reshape(x, count(x.Shape()))
	}
	return ops.IndexSelect(x, c.int("axis", 0), c.constInts(trueAt(c.known(1))))
}

func bitCastOp(c *call) []*storage.Tensor {
	x := must(c.known(0).To(graph.CPU()))
	y := must(storage.New(c.dataType("to", 0), x.Shape()...))
	c.check(storage.CopyBytes(y.Storage(), x.Storage()))
	return []*storage.Tensor{y}
}

func uniqueOp(c *call) []*storage.Tensor {
	x := c.known(0)
	if !c.hasAttr("axis") {
		x = must(x.Reshape(x.Len()))
	}
	rank := len(x.Shape())
	axis := c.axis(c.int("axis", 0), rank)
	rows := must(x.Transpose(slices.Concat([]int{axis}, span(0, axis), span(axis+1, rank))...))
	room(8 * rows.Shape()[0])
	groups := groupRows(rows, elements[int64])
	if x.DataType().IsFloat() {
		groups = groupRows(rows, elements[float64])
	}
	if c.int("sorted", 1) == 0 {
		slices.SortFunc(groups, func(a, b []int) int { return a[0] - b[0] })
	}
	first, inverse, counts := make([]int, len(groups)), make([]int, x.Shape()[axis]), make([]int, len(groups))
	for i, group := range groups {
		first[i], counts[i] = group[0], len(group)
		for _, row := range group {
			inverse[row] = i
		}
	}
	indices := must(storage.FromInts(first))
	y, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node { return []node{ops.IndexSelect(in[0], axis, in[1])} }, x, indices)
	raise(err)
	return append(y, indices, must(storage.FromInts(inverse)), must(storage.FromInts(counts)))
}

// groupRows returns the indices of each set of equal rows, in the order of their values.
func groupRows[T cmp.Ordered](t *storage.Tensor, read func(*storage.Tensor) []T) (groups [][]int) {
	data, width := read(t), count(t.Shape()[1:])
	compare := func(a, b int) int { return slices.Compare(data[a*width:][:width], data[b*width:][:width]) }
	order := make([]int, t.Shape()[0])
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, compare)
	for i, row := range order {
		if i == 0 || compare(order[i-1], row) != 0 {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], row)
	}
	return groups
}

// box has the least and the greatest coordinate on each axis.
type box struct{ low, high [2]float32 }

func (b box) area() float32 { return float32(max(b.high[0]-b.low[0], 0) * max(b.high[1]-b.low[1], 0)) }

// overlap is the intersection over the union.
func (b box) overlap(other box) float32 {
	both := box{[2]float32{max(b.low[0], other.low[0]), max(b.low[1], other.low[1])}, [2]float32{min(b.high[0], other.high[0]), min(b.high[1], other.high[1])}}.area()
	return both / (b.area() + other.area() - both)
}

func nonMaxSuppressionOp(c *call) []*storage.Tensor {
	shape := c.known(1).Shape()
	c.require(len(shape) == 3 && slices.Equal(c.known(0).Shape(), []int{shape[0], shape[2], 4}), "it takes boxes of [batch, n, 4] and scores of [batch, classes, n]")
	most, overlap, threshold := c.knownInt(2, 0), float32(c.knownFloat(3, 0)), float32(c.knownFloat(4, math.Inf(-1)))
	room(c.known(0).Len() + 3*c.known(1).Len())
	var boxes []box
	for p := range slices.Chunk(elements[float32](c.known(0)), 4) {
		if c.flag("center_point_box") {
			p = []float32{p[0] - p[2]/2, p[1] - p[3]/2, p[0] + p[2]/2, p[1] + p[3]/2}
		}
		boxes = append(boxes, box{[2]float32{min(p[0], p[2]), min(p[1], p[3])}, [2]float32{max(p[0], p[2]), max(p[1], p[3])}})
	}
	var selected []int
	classes, n, all := shape[1], shape[2], elements[float32](c.known(1))
	for row := 0; row*n < len(all); row++ {
		scores, boxes := all[row*n:][:n], boxes[row/classes*n:]
		order := slices.DeleteFunc(span(0, n), func(i int) bool { return !(scores[i] > threshold) })
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
		var kept []box
		for _, i := range order {
			if c.context(); len(kept) < most && !slices.ContainsFunc(kept, func(b box) bool { return b.overlap(boxes[i]) > overlap }) {
				kept, selected = append(kept, boxes[i]), append(selected, row/classes, row%classes, i)
			}
		}
	}
	return []*storage.Tensor{must(storage.FromInts(selected, len(selected)/3, 3))}
}
