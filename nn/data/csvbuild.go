package data

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"

	"github.com/reef-ml/reef/storage"
)

// tableBuilder collects the rows of a file, and then fits and encodes them.
type tableBuilder struct {
	options *csvOptions
	columns *columns
	inputs  []*input
	numbers numberReader
	labels  labelReader
	targets []float64 // the labels, as numbers or as indices of classes
	rows    int
	last    row
}

func (b *tableBuilder) cell(r row, column int) cell {
	c := cell{line: r.line, column: column, name: b.columns.names[column]}
	if column < len(r.cells) {
		c.text = r.cells[column]
	}
	return c
}

func (b *tableBuilder) add(r row) error {
	if width := len(b.columns.names); len(r.cells) > width {
		return fmt.Errorf("row %d has %d cells, but the table has %d columns; name each column, start the header with a separator if the rows "+
			"have names, and put quotes around a cell that has the separator in it, as with a decimal comma", r.line, len(r.cells), width)
	}
	for _, column := range b.columns.blank {
		if c := b.cell(r, column); c.text != "" {
			return c.errorf("%.60q is in a column that has no name; name it in the header", c.text)
		}
	}
	for _, in := range b.inputs {
		c := b.cell(r, in.column)
		if err := in.read(c, &b.numbers); err != nil {
			return b.explain(r, in, c, err)
		}
	}
	b.rows, b.last = b.rows+1, r
	switch label := b.columns.label; {
	case label < 0:
		return nil
	case b.options.numericLabel:
		return b.numbers.read(&b.targets, b.cell(r, label))
	default:
		return b.labels.read(b.cell(r, label))
	}
}

// explain adds the likely cause to the error of a feature.
func (b *tableBuilder) explain(r row, in *input, c cell, err error) error {
	switch {
	case in.Kind != numeric:
		return err
	case isMissing(c.text):
		return fmt.Errorf("%w; fill it in, or use FillMissing", err)
	case len(b.inputs) > 1 && !slices.ContainsFunc(r.cells, isNumber):
		return fmt.Errorf("%w; the row has no numbers at all: if it is a second header, units or a note, delete it, "+
			"and if the column has categories, use OneHot or Categories", err)
	case b.rows == 0 && errors.Is(err, errNotNumber):
		return fmt.Errorf("%w; if the column is not a feature, ignore it or make it the label, if it has categories, use OneHot or Categories, "+
			"and if it has dates, use Dates", err)
	}
	return err
}

var totalWord = regexp.MustCompile(`(?i)^(grand |sub)?(totals?|totale|sum|summe|gesamt)\b`)

// checkTotals refuses a last row that is called a total, unless that is a class, and has the sums of at least half the columns.
func (b *tableBuilder) checkTotals() error {
	named := slices.IndexFunc(b.last.cells, totalWord.MatchString)
	if named < 0 || b.rows < 3 {
		return nil
	}
	name := b.last.cells[named]
	if i, isLabel := b.labels.index[name]; isLabel && b.labels.spellings[i].line < b.last.line || slices.Contains(b.options.classes, name) {
		return nil
	}
	columns, summed := [][]float64{b.targets}, 0
	for _, in := range b.inputs {
		columns = append(columns, in.values)
	}
	columns = slices.DeleteFunc(columns, func(values []float64) bool { return len(values) == 0 || math.IsNaN(values[b.rows-1]) })
	for _, values := range columns {
		sum := 0.0
		for _, v := range values[:b.rows-1] {
			if !math.IsNaN(v) {
				sum += v
			}
		}
		if sum != 0 && math.Abs(values[b.rows-1]-sum) <= 0.005*math.Abs(sum) { // the cells may be rounded
			summed++
		}
	}
	if summed > 0 && 2*summed >= len(columns) {
		return b.cell(b.last, named).errorf("%.60q is a row of totals, with the sums of the rows above; delete it", name)
	}
	return nil
}

func (b *tableBuilder) finish(separator rune) (_ *Table, err error) {
	o := b.options
	if b.rows == 0 {
		return nil, errors.New("the file has a header, but no rows of data")
	}
	if err := cmp.Or(b.numbers.finish(separator), b.checkTotals()); err != nil {
		return nil, err
	}
	rows, heldOut := make([]int, b.rows), []int(nil)
	for i := range rows {
		rows[i] = i
	}
	if o.holdOut != nil {
		if rows, heldOut, err = splitRows(b.rows, *o.holdOut, o.seed); err != nil {
			return nil, fmt.Errorf("HoldOut: %w", err)
		}
	}
	e, err := b.fit(rows)
	if err != nil {
		return nil, err
	}
	t, err := b.table(e, rows)
	if err == nil && heldOut != nil {
		t.HeldOut, err = b.table(e, heldOut)
	}
	return t, err
}

// fit gives all inputs and labels their values, and returns an encoder for those rows, unless there is one.
func (b *tableBuilder) fit(rows []int) (_ *Encoder, err error) {
	o, mark := b.options, cmp.Or(b.numbers.mark, '.')
	if o.fitted != nil {
		rows = nil
	}
	for _, in := range b.inputs {
		if err := in.finish(rows, mark, o.dateLayout); err != nil {
			return nil, err
		}
	}
	s := schema{DecimalComma: mark == ','}
	if label := b.columns.label; label >= 0 {
		if s.Label = b.columns.names[label]; !o.numericLabel {
			s.Classes, err = b.classify(mark)
		}
	}
	if err != nil || o.fitted != nil {
		return o.fitted, err
	}
	if err := place(b.inputs, b.columns); err != nil {
		return nil, err
	}
	for _, in := range b.inputs {
		s.Fields = append(s.Fields, in.field)
	}
	return newEncoder(s)
}

// classify turns the labels into indices of the classes, and returns those. It finds them unless they are given.
func (b *tableBuilder) classify(mark byte) (classes []string, err error) {
	if classes = slices.Clone(b.options.classes); len(classes) == 0 {
		if classes, err = findClasses(b.labels.spellings, labelTerms, mark, false); err != nil {
			return nil, err
		}
	}
	v, err := newVocabulary(classes, labelTerms, mark)
	if err != nil {
		return nil, err
	}
	b.targets, err = mapLabels(&b.labels, 0, func(text string) (float64, error) {
		if i, ok := v.find(text, mark); ok {
			return float64(i), nil
		}
		return 0, v.lacks(text)
	})
	return classes, err
}

func (b *tableBuilder) table(e *Encoder, rows []int) (*Table, error) {
	batch, err := e.encode(len(rows), func(i int, values []float64) error {
		for j, in := range b.inputs {
			values[j] = in.values[rows[i]]
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	t := &Table{Features: batch[0], Columns: e.Columns(), Encoder: e}
	if len(batch) > 1 {
		t.Indices = batch[1]
	}
	if b.columns.label < 0 {
		return t, nil
	}
	if t.Label, t.Classes = e.schema.Label, e.Classes(); b.options.numericLabel {
		t.Labels, err = storage.FromSlice(pick[float32](b.targets, rows), len(rows), 1)
	} else {
		t.Labels, err = storage.FromSlice(pick[int64](b.targets, rows))
	}
	return t, err
}

func pick[T int64 | float32](values []float64, rows []int) []T {
	picked := make([]T, len(rows))
	for i, row := range rows {
		picked[i] = T(values[row])
	}
	return picked
}
