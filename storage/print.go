package storage

import (
	"fmt"
	"strconv"
	"strings"
)

// A tensor with more than printLimit elements shows printEdge of them at each end of each axis.
const (
	printLimit = 1000
	printEdge  = 3
)

// String returns the type, the shape and the elements in aligned rows. The middle
// of a large tensor is left out.
func (t *Tensor) String() string {
	if t.isNil() {
		return "<nil>"
	}
	shape := t.view().Layout.Shape
	header := fmt.Sprintf("%v%v", t.DataType(), shape)
	if t.Len() == 0 {
		return header + " []"
	}
	// An abridged axis becomes two: which end, and the place within it.
	shown, abridged := t.view().Layout, make([]bool, len(shape))
	shown.Shape, shown.Strides = nil, nil
	for axis, size := range shape {
		stride := t.view().Layout.Strides[axis]
		if abridged[axis] = t.Len() > printLimit && size > 2*printEdge; abridged[axis] {
			shown.Shape, shown.Strides = append(shown.Shape, 2), append(shown.Strides, (size-printEdge)*stride)
			size = printEdge
		}
		shown.Shape, shown.Strides = append(shown.Shape, size), append(shown.Strides, stride)
	}
	cells, err := t.with(shown).cells()
	if err != nil {
		return fmt.Sprintf("%s (%v)", header, err)
	}
	p := printer{cells: cells, shape: shape, abridged: abridged}
	if len(shape) < 2 {
		p.WriteString(header + " ")
	} else {
		p.WriteString(header + "\n")
		for _, c := range cells {
			p.width = max(p.width, len(c))
		}
	}
	p.axis(0)
	return p.String()
}

func (t *Tensor) cells() ([]string, error) {
	switch dt := t.DataType(); {
	case dt == Bool:
		return formatted(t, strconv.FormatBool)
	case !dt.IsFloat():
		return formatted(t, func(v int64) string { return strconv.FormatInt(v, 10) })
	case dt == Float64:
		return formatted(t, func(v float64) string { return strconv.FormatFloat(v, 'g', 8, 64) })
	default:
		return formatted(t, func(v float64) string { return strconv.FormatFloat(v, 'g', 2+dt.Size(), 32) })
	}
}

func formatted[T Element](t *Tensor, format func(T) string) ([]string, error) {
	values, err := convert[T](t)
	cells := make([]string, len(values))
	for i, v := range values {
		cells[i] = format(v)
	}
	return cells, err
}

type printer struct {
	strings.Builder
	cells    []string // those not yet written
	shape    []int
	abridged []bool
	width    int
}

func (p *printer) axis(axis int) {
	if axis == len(p.shape) {
		fmt.Fprintf(p, "%*s", p.width, p.cells[0])
		p.cells = p.cells[1:]
		return
	}
	gap, size := " ", p.shape[axis]
	if inner := len(p.shape) - axis - 1; inner > 0 {
		gap = strings.Repeat("\n", min(inner, 2)) + strings.Repeat(" ", axis+1)
	}
	if p.abridged[axis] {
		size = 2 * printEdge
	}
	p.WriteString("[")
	for i := range size {
		if i > 0 {
			p.WriteString(gap)
		}
		if p.abridged[axis] && i == printEdge {
			p.WriteString("..." + gap)
		}
		p.axis(axis + 1)
	}
	p.WriteString("]")
}
