package ops

import (
	"maps"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
)

// Einsum multiplies its operands and sums over indices, as an equation such as
// "bij,bjk->bik" says. A letter names each axis of each operand, and those that
// the result lacks are summed. As in NumPy and PyTorch:
//
//   - Without "->", the result has the letters that appear once, capitals first and
//     in alphabetical order.
//   - A letter that repeats within one operand takes a diagonal.
//   - "..." stands for any number of axes. They broadcast, as does any axis of size 1.
//
// The operands have one type, which the result keeps. They are contracted two at
// a time with [MatMul], always the pair with the smallest result first.
func Einsum(equation string, operands ...*graph.Node) *graph.Node {
	if len(operands) == 0 {
		call{name: "Einsum"}.fail("it needs at least one operand")
	}
	c := begin("Einsum", operands...).numbers()
	inputs, output := c.parseEquation(equation)
	e := einsum{sizes: c.indexSizes(inputs), uses: map[subscript]int{}}
	for _, indices := range append(inputs, output) {
		for _, i := range distinct(indices) {
			e.uses[i]++
		}
	}
	contract := func(c call) node {
		terms := make([]term, len(inputs))
		for i, x := range c.in {
			terms[i] = e.newTerm(x, inputs[i])
		}
		return e.contractAll(terms).arranged(output)
	}
	// Halves are widened unless one product does it all, so that they are rounded once.
	if len(operands) == 2 && !slices.Contains(slices.Collect(maps.Values(e.uses)), 1) {
		return c.contracted(contract(c), inputs, output)
	}
	return c.contracted(c.widened(contract), inputs, output)
}

// contracted describes y by the index of each axis, first of the operands and then of y.
func (c call) contracted(y node, inputs [][]subscript, output []subscript) node {
	var indices []int
	for _, i := range append(slices.Concat(inputs...), output...) {
		indices = append(indices, int(i))
	}
	return c.is(y, indices...)
}

// einsum is an Einsum in progress.
type einsum struct {
	sizes map[subscript]int
	uses  map[subscript]int // by the terms that are left, and by the result
}

// term is a node with a distinct index for each axis.
type term struct {
	x       node
	indices []subscript
}

func distinct(indices []subscript) []subscript {
	return slices.Compact(slices.Sorted(slices.Values(indices)))
}

// newTerm takes the diagonals of an operand, and drops the axes that only broadcast.
func (e einsum) newTerm(x node, indices []subscript) term {
	var t term
	var view layout.Layout
	whole := layout.Contiguous(shapeOf(x))
	for axis, i := range indices {
		if at := slices.Index(t.indices, i); at >= 0 {
			view.Strides[at] += whole.Strides[axis]
		} else if whole.Shape[axis] == e.sizes[i] {
			t.indices = append(t.indices, i)
			view.Shape, view.Strides = append(view.Shape, e.sizes[i]), append(view.Strides, whole.Strides[axis])
		} else if slices.Index(indices, i) == axis {
			e.uses[i]--
		}
	}
	if c := begin("Einsum", x); view.Len() == whole.Len() {
		t.x = c.reshape(view.Shape)
	} else {
		t.x = c.region(view)
	}
	return t
}

// arranged returns the node with its axes in the given order.
func (t term) arranged(order []subscript) node {
	perm := make([]int, len(order))
	for axis, i := range order {
		perm[axis] = slices.Index(t.indices, i)
	}
	return Transpose(t.x, perm...)
}

// summed sums over the indices that nothing else uses.
func (e einsum) summed(t term) term {
	var axes []int
	var kept []subscript
	for axis, i := range t.indices {
		if e.uses[i] == 1 {
			axes = append(axes, axis)
		} else {
			kept = append(kept, i)
		}
	}
	if len(axes) == 0 {
		return t
	}
	return term{Cast(Sum(t.x, axes...), t.x.DataType()), kept}
}

// pairSearch is how many terms are searched for the best pair, which bounds the time that takes.
const pairSearch = 16

func (e einsum) contractAll(terms []term) term {
	for i, t := range terms {
		terms[i] = e.summed(t)
	}
	for len(terms) > 1 {
		first, second, least := 0, 1, math.Inf(1)
		for j := range min(len(terms), pairSearch) {
			for i := range j {
				size := 1.0
				for _, kept := range e.classify(terms[i], terms[j]).result() {
					size *= float64(e.sizes[kept])
				}
				if size < least {
					first, second, least = i, j, size
				}
			}
		}
		terms[first] = e.contract(terms[first], terms[second])
		terms = slices.Delete(terms, second, second+1)
	}
	return terms[0]
}

// pairing has the indices of two terms by their part in a batched matrix product.
type pairing struct{ batch, rows, inner, cols []subscript }

func (p pairing) result() []subscript { return slices.Concat(p.batch, p.rows, p.cols) }

func (e einsum) classify(a, b term) (p pairing) {
	for _, i := range a.indices {
		switch {
		case !slices.Contains(b.indices, i):
			p.rows = append(p.rows, i)
		case e.uses[i] > 2:
			p.batch = append(p.batch, i)
		default:
			p.inner = append(p.inner, i)
		}
	}
	p.cols = slices.DeleteFunc(slices.Clone(b.indices), func(i subscript) bool { return slices.Contains(a.indices, i) })
	return p
}

func (e einsum) shape(indices []subscript) []int {
	shape := make([]int, len(indices))
	for axis, i := range indices {
		shape[axis] = e.sizes[i]
	}
	return shape
}

func (e einsum) contract(a, b term) term {
	p := e.classify(a, b)
	for _, i := range p.batch {
		e.uses[i]--
	}
	shape := e.shape(p.result())
	begin("Einsum", a.x, b.x).check(layout.Check(shape, a.x.DataType().Size()))
	size := func(indices []subscript) int { return layout.Count(e.shape(indices)) }
	left := Reshape(a.arranged(slices.Concat(p.batch, p.rows, p.inner)), size(p.batch), size(p.rows), size(p.inner))
	right := Reshape(b.arranged(slices.Concat(p.batch, p.inner, p.cols)), size(p.batch), size(p.inner), size(p.cols))
	var y node
	switch {
	case size(p.inner) == 1:
		y = Mul(left, right)
	case size(p.rows) == 1 && size(p.cols) == 1: // dot products, which would waste most of a matrix kernel
		y = begin("Einsum", left, right).widened(func(c call) node {
			return Cast(Sum(Mul(c.in[0], SwapAxes(c.in[1], 1, 2)), 2), c.in[0].DataType())
		})
	default:
		y = MatMul(left, right)
	}
	return term{Reshape(y, shape...), p.result()}
}
