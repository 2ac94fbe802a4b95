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
func (t *Tensor) String() string { return t.text("") }

// Format prints as String does, and gives each element a verb for numbers with its flags, width and precision,
// as in %.2f, %+8.1e or %03d. Bools and integers take the verbs of floats too. %.3v is %.3g for floats.
func (t *Tensor) Format(f fmt.State, verb rune) {
	if f == nil {
		return
	}
	_, hasWidth := f.Width()
	_, hasPrecision := f.Precision()
	switch format := fmt.FormatString(f, verb); {
	case verb == 's' || verb == 'q':
		fmt.Fprintf(f, format, t.String())
	case verb == 'v' && !hasWidth && (!hasPrecision || !t.DataType().IsFloat()):
		fmt.Fprint(f, t.String())
	default:
		fmt.Fprint(f, t.text(format))
	}
}

// text takes the format of an element, or "" for the usual one.
func (t *Tensor) text(format string) string {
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
	cells, err := t.with(shown).cells(format)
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

func (t *Tensor) cells(format string) ([]string, error) {
	switch dt := t.DataType(); {
	case format != "":
		return t.cellsAs(format)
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

// cellsAs gives fmt the Go type that suits both the elements and the verb.
func (t *Tensor) cellsAs(format string) ([]string, error) {
	switch dt, verb := t.DataType(), format[len(format)-1:]; {
	case dt == Bool && strings.Contains("tv", verb):
		return sprinted[bool](t, format)
	case !dt.IsFloat() && !strings.Contains("eEfFgG", verb):
		return sprinted[int64](t, format)
	case dt.IsFloat() && dt != Float64:
		return sprinted[float32](t, format)
	default:
		return sprinted[float64](t, format)
	}
}

func sprinted[T Element](t *Tensor, format string) ([]string, error) {
	return formatted(t, func(v T) string { return fmt.Sprintf(format, v) })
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
