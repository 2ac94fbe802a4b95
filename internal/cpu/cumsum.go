package cpu

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

func init() {
	routines[ir.CumSum{}.Name()] = func(k *plan.Kernel) step {
		switch k.Value.Type {
		case dtype.Float32:
			return newCumSum(k, kernel.Adder32)
		case dtype.Float64:
			return newCumSum(k, kernel.Adder64)
		}
		return newCumSum(k, kernel.AdderInt)
	}
}

// scanSegment is how much of a line one part scans. It is fixed, so that the
// order of additions does not depend on the number of threads.
const scanSegment = 1 << 13

// cumSum first finds where each segment of a long line starts from, and then scans all segments at once.
type cumSum[A, T any] struct {
	*plan.Kernel
	adder            *kernel.Adder[A, T]
	outer, n, inner  int
	segments, strips int // a strip is a tile of the inner axis
	totals, scans    *pass
}

func newCumSum[A, T any](k *plan.Kernel, adder *kernel.Adder[A, T]) step {
	shape := k.Out.Layout.Shape
	c := &cumSum[A, T]{Kernel: k, adder: adder, outer: shape[0], n: shape[1], inner: shape[2]}
	c.segments, c.strips = layout.CeilDiv(c.n, scanSegment), layout.CeilDiv(c.inner, tile)
	parts := c.outer * c.segments * c.strips
	c.totals, c.scans = newPass(parts, k.Value.Len(), c.total), newPass(parts, 4*k.Value.Len(), c.scan)
	return c
}

// sums returns an accumulator for each [outer, segment, inner].
func (c *cumSum[A, T]) sums(f *frame) []A { return borrow[A](&f.shared, c.outer*c.segments*c.inner) }

func (c *cumSum[A, T]) run(f *frame) {
	if c.segments > 1 {
		sums := c.sums(f)
		c.totals.run(f)
		for i := range sums {
			if i/c.inner%c.segments > 0 {
				sums[i] = c.adder.Merge(sums[i-c.inner], sums[i])
			}
		}
	}
	c.scans.run(f)
}

// scanBlock is the elements of one part: rows that lie inner apart, of cols each.
type scanBlock struct {
	first, rows, cols int
	segment, sum      int // sum indexes cumSum.sums
}

func (c *cumSum[A, T]) block(part int) scanBlock {
	line, col := part/c.strips, part%c.strips*tile
	outer, segment := line/c.segments, line%c.segments
	return scanBlock{
		first: (outer*c.n+segment*scanSegment)*c.inner + col,
		rows:  min(scanSegment, c.n-segment*scanSegment), cols: min(tile, c.inner-col),
		segment: segment, sum: line*c.inner + col,
	}
}

func (c *cumSum[A, T]) total(f *frame, part int, s *kernel.Scratch) {
	b := c.block(part)
	x, acc := elements[T](f, &c.In[0])[b.first:], borrow[A](s, b.cols)
	if clear(acc); c.inner == 1 {
		c.adder.Rows(acc, kernel.Pointer(x), b.rows)
	} else {
		for row := range b.rows {
			c.adder.Cols(acc, kernel.Pointer(x[row*c.inner:]))
		}
	}
	copy(c.sums(f)[b.sum:], acc)
}

func (c *cumSum[A, T]) scan(f *frame, part int, s *kernel.Scratch) {
	b := c.block(part)
	x, out, acc := elements[T](f, &c.In[0])[b.first:], elements[T](f, &c.Out)[b.first:], borrow[A](s, b.cols)
	if clear(acc); b.segment > 0 {
		copy(acc, c.sums(f)[b.sum-c.inner:])
	}
	if c.inner == 1 {
		c.adder.Scan(out, x[:b.rows], acc[0])
		return
	}
	for row := range b.rows {
		c.adder.Cols(acc, kernel.Pointer(x[row*c.inner:]))
		c.adder.Round(out[row*c.inner:], acc)
	}
}
