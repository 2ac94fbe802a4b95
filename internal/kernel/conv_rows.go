package kernel

import (
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Ring says that memory has room for only so many rows of some images, which take turns from the First on.
// A cache line must follow them. The zero value means that it has all.
type Ring struct{ First, Rows int }

func (r Ring) place(row int) int {
	if r.Rows == 0 {
		return row
	}
	return (row - r.First) % r.Rows
}

// HasRows reports whether NewConvOfRows takes a geometry.
func HasRows(t dtype.Type, g layout.Conv) bool { return !suitsWinograd(t, g) }

// NewConvOfRows is NewConv for DoRows, which gives the same bits as Do.
func NewConvOfRows(t dtype.Type, g layout.Conv, readsRing bool) *Conv {
	c := newConv(t, g, false, 1)
	c.isLight = c.isLight && !readsRing
	return c
}

// DoRows computes some rows of the result, which are counted through all images.
func (c *Conv) DoRows(top, bottom int, t *ConvOperands, source, result Ring, s *Scratch) {
	for top < bottom {
		rows, place := bottom-top, result.place(top)
		if result.Rows > 0 {
			rows = min(rows, result.Rows-place)
		}
		blocks := layout.CeilDiv(rows*c.width, c.block)
		for part := 0; part < blocks*c.sets && !s.Stopped(); part++ {
			first, end := share(part/c.sets, blocks, rows*c.width/c.unit)
			c.doBlock(&c.rows[0], &c.cols[0], top*c.width+first*c.unit, top*c.width+end*c.unit, part%c.sets, t, source, (top-place)*c.width, s)
		}
		top += rows
	}
}
