package layout

import (
	"cmp"
	"slices"
)

// Layout maps the indices of Shape to positions in a buffer, counted in
// elements. Its slices are shared and never changed.
type Layout struct {
	Shape   []int
	Strides []int
	Offset  int
}

// Contiguous returns the row-major layout of shape.
func Contiguous(shape []int) Layout {
	return Layout{Shape: shape, Strides: RowMajor(make([]int, len(shape)), shape)}
}

// RowMajor sets and returns the strides of a contiguous shape.
func RowMajor(strides, shape []int) []int {
	step := 1
	for i := len(shape) - 1; i >= 0; i-- {
		strides[i] = step
		step *= max(shape[i], 1)
	}
	return strides
}

// scratch is memory on the stack for a layout of a usual rank.
type scratch struct{ shape, strides [8]int }

func (s *scratch) layout() Layout { return Layout{Shape: s.shape[:0], Strides: s.strides[:0]} }

// clone copies l into one allocation.
func (l Layout) clone() Layout {
	rank := len(l.Shape)
	both := make([]int, 2*rank)
	copy(both, l.Shape)
	copy(both[rank:], l.Strides)
	return Layout{both[:rank:rank], both[rank:], l.Offset}
}

// Len returns the number of indices.
func (l Layout) Len() int { return Count(l.Shape) }

// IsContiguous reports whether row-major order visits adjacent positions.
func (l Layout) IsContiguous() bool {
	step := 1
	for i := len(l.Shape) - 1; i >= 0; i-- {
		if l.Shape[i] != 1 && l.Strides[i] != step {
			return l.Len() == 0
		}
		step *= l.Shape[i]
	}
	return true
}

// Covers reports whether l is the row-major order of a whole buffer of n elements.
func (l Layout) Covers(n int) bool { return l.Offset == 0 && l.Len() == n && l.IsContiguous() }

// Repeats reports whether a broadcast axis makes several indices share a position.
func (l Layout) Repeats() bool {
	for i, d := range l.Shape {
		if d > 1 && l.Strides[i] == 0 {
			return l.Len() > 0
		}
	}
	return false
}

// Span returns the half-open range of positions that l can reach.
func (l Layout) Span() (lo, hi int) {
	if l.Len() == 0 {
		return 0, 0
	}
	lo, hi = l.Offset, l.Offset+1
	for i, d := range l.Shape {
		reach := (d - 1) * l.Strides[i]
		lo += min(reach, 0)
		hi += max(reach, 0)
	}
	return lo, hi
}

// At returns the position of the index that comes flat-th in row-major order.
func (l Layout) At(flat int) int {
	pos := l.Offset
	for i := len(l.Shape) - 1; i > 0; i-- {
		pos += flat % l.Shape[i] * l.Strides[i]
		flat /= l.Shape[i]
	}
	if len(l.Shape) > 0 {
		pos += flat * l.Strides[0]
	}
	return pos
}

// Equal reports whether two layouts are the same, axis for axis.
func (l Layout) Equal(o Layout) bool {
	return l.Offset == o.Offset && slices.Equal(l.Shape, o.Shape) && slices.Equal(l.Strides, o.Strides)
}

// Permute reorders the axes.
func (l Layout) Permute(perm []int) Layout {
	rank := len(perm)
	both := make([]int, 2*rank)
	for i, axis := range perm {
		both[i], both[rank+i] = l.Shape[axis], l.Strides[axis]
	}
	return Layout{both[:rank:rank], both[rank:], l.Offset}
}

// Order returns the axes from the outermost in memory to the innermost. One that goes nowhere, since
// it has one index or repeats, stays behind the axis before it, or else before the one behind it.
func (l Layout) Order() []int {
	steps, least := make([]int, len(l.Shape)), MaxBytes
	for i, stride := range l.Strides {
		if l.Shape[i] > 1 && stride != 0 {
			steps[i] = max(stride, -stride)
			least = min(least, steps[i])
		}
	}
	before := MaxBytes
	for i, step := range steps {
		if next := slices.IndexFunc(steps[i:], func(s int) bool { return s > 0 }); step == 0 && before == least && next > 0 {
			step = steps[i+next]
		}
		before = cmp.Or(step, before)
		steps[i] = before
	}
	order := AllAxes(len(steps))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(steps[b], steps[a]) })
	return order
}

// Slice keeps count indices of one axis, from first on, step apart. The step may be negative.
func (l Layout) Slice(axis, first, count, step int) Layout {
	out := l.clone()
	out.Shape[axis], out.Offset = count, l.Offset+first*l.Strides[axis]
	if count > 1 {
		out.Strides[axis] *= step
	}
	return out
}

// Broadcast repeats l to shape, if NumPy's rules allow it.
func (l Layout) Broadcast(shape []int) (Layout, bool) {
	lead := len(shape) - len(l.Shape)
	if lead < 0 {
		return Layout{}, false
	}
	strides := make([]int, len(shape))
	for i, d := range l.Shape {
		if d == shape[lead+i] {
			strides[lead+i] = l.Strides[i]
		} else if d != 1 {
			return Layout{}, false
		}
	}
	return Layout{shape, strides, l.Offset}, true
}

// Coalesced returns the layout with the fewest axes, and at least one, that
// visits the same positions in the same order.
func (l Layout) Coalesced() Layout { return l.CoalescedInto(new(scratch).layout()).clone() }

// CoalescedInto is Coalesced in the memory of spare, whose slices nothing else may use.
func (l Layout) CoalescedInto(spare Layout) Layout {
	out := Layout{spare.Shape[:0], spare.Strides[:0], l.Offset}
	for i, d := range l.Shape {
		switch last := len(out.Shape) - 1; {
		case d == 1:
		case last >= 0 && out.Strides[last] == d*l.Strides[i]:
			out.Shape[last] *= d
			out.Strides[last] = l.Strides[i]
		default:
			out.Shape = append(out.Shape, d)
			out.Strides = append(out.Strides, l.Strides[i])
		}
	}
	if len(out.Shape) == 0 {
		out.Shape, out.Strides = append(out.Shape, 1), append(out.Strides, 1)
	}
	return out
}

// Reshape returns a layout of the given shape that visits the same positions in
// the same order, if strides can express one.
func (l Layout) Reshape(shape []int) (Layout, bool) {
	out, ok := Compose(Contiguous(shape), l)
	return out, ok && len(out.Shape) == len(shape)
}

// Compose returns the layout that reads through two views at once: outer's
// positions are row-major indices of inner. Where an axis of outer runs across
// several axes of inner it is split, so the result may have more axes than outer
// while it keeps its order. It reports false if no strides express the result.
func Compose(outer, inner Layout) (Layout, bool) {
	if outer.Len() == 0 {
		return Contiguous(outer.Shape), true
	}
	digits := inner.CoalescedInto(new(scratch).layout())
	zeros := func(memory *[8]int) []int { return append(memory[:0], make([]int, len(digits.Shape))...) }
	blocks := RowMajor(zeros(new([8]int)), digits.Shape)
	out := splitAt(outer, blocks, new(scratch).layout())

	// Positions add up axis by axis as long as no digit of the inner index carries.
	low, high := zeros(new([8]int)), zeros(new([8]int))
	for k, rest := 0, out.Offset; k < len(blocks); k++ {
		low[k], high[k], rest = rest/blocks[k], rest/blocks[k], rest%blocks[k]
	}
	for i, rest := range out.Strides {
		stride := 0
		for k, block := range blocks {
			digit := rest / block
			rest %= block
			stride += digit * digits.Strides[k]
			reach := digit * (out.Shape[i] - 1)
			low[k] += min(reach, 0)
			high[k] += max(reach, 0)
		}
		out.Strides[i] = stride
	}
	for k := range blocks {
		if low[k] < 0 || high[k] >= digits.Shape[k] {
			return Layout{}, false
		}
	}
	out.Offset = digits.At(outer.Offset)
	return out.clone(), true
}

// splitAt copies l into out, which is empty, splitting each axis whose steps add up to one of the
// descending block sizes at that size.
func splitAt(l Layout, blocks []int, out Layout) Layout {
	out.Offset = l.Offset
	for i, size := range l.Shape {
		stride := l.Strides[i]
		step := max(stride, -stride)
		for _, block := range blocks {
			if step == 0 || step >= block || block%step != 0 {
				continue
			}
			if part := block / step; size > part && size%part == 0 {
				out.Shape = append(out.Shape, size/part)
				out.Strides = append(out.Strides, stride*part)
				size = part
			}
		}
		out.Shape = append(out.Shape, size)
		out.Strides = append(out.Strides, stride)
	}
	return out
}
