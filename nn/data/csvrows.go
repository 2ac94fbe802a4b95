package data

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// row has trimmed cells, of which the last is not empty.
type row struct {
	line    int
	cells   []string
	written int // the cells before the empty ones at the end were dropped
}

// cutRemark removes what a comment begins with, as NumPy's header does too. In "# of legs" that is a word.
func cutRemark(text string) (rest string, found bool) {
	if rest, found = strings.CutPrefix(text, "# "); !found || strings.HasPrefix(strings.ToLower(rest), "of ") {
		return text, false
	}
	return strings.TrimSpace(rest), true
}

func (r row) isRemark() bool {
	_, found := cutRemark(r.cells[0])
	return found
}

// hasNumbers reports whether a row looks like data.
func (r row) hasNumbers() bool { return !r.isRemark() && slices.ContainsFunc(r.cells, isNumber) }

// isComment reports whether a row begins with #, and is unlike one that begins with a colour or
// a ticket number: it has no data, and not the shape of the table's rows.
func (r row) isComment(width int) bool {
	first := r.cells[0]
	return strings.HasPrefix(first, "#") && !isMissing(first) && !r.hasNumbers() &&
		(r.written < width || len(r.cells) > width || len(r.cells) == 1 && r.isRemark())
}

// rows reads the rows that are not empty.
type rows struct {
	*csv.Reader
	text        string
	linesBefore int
	width       int // of the table, once it is known and comments can be skipped
}

func newRows(text string, separator rune, linesBefore int) rows {
	r := csv.NewReader(strings.NewReader(text))
	// Trimming lets a quote follow a space, but would also swallow tabs that separate empty cells.
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = separator, -1, separator != '\t'
	return rows{Reader: r, text: text, linesBefore: linesBefore}
}

func (r rows) within(width int) rows {
	r.width = width
	return r
}

func (r rows) next() (row, error) {
	for {
		rest := r.text[r.InputOffset():]
		cells, err := r.Read()
		if err != nil {
			bad, ok := errors.AsType[*csv.ParseError](err)
			if !ok {
				return row{}, err
			} else if bad.Line == bad.StartLine && strings.HasPrefix(strings.TrimSpace(rest), "# ") {
				continue // a comment follows no rules
			}
			return row{}, fmt.Errorf("row %d: %w; close each quote, and double one that is part of a cell", r.linesBefore+bad.StartLine, bad.Err)
		}
		width := 0
		for i := range cells {
			if cells[i] = strings.TrimSpace(cells[i]); cells[i] != "" {
				width = i + 1
			}
		}
		line, _ := r.FieldPos(0)
		if next := (row{r.linesBefore + line, cells[:width], len(cells)}); width > 0 && (r.width == 0 || !next.isComment(r.width)) {
			return next, nil
		}
	}
}

// cell is a cell's text and its place, for messages.
type cell struct {
	text, name   string
	line, column int
}

func (c cell) place() string {
	if c.name == "" {
		return fmt.Sprintf("row %d, column %d", c.line, c.column+1)
	}
	return fmt.Sprintf("row %d, column %d (%.60q)", c.line, c.column+1, c.name)
}

func (c cell) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s", c.place(), fmt.Sprintf(format, args...))
}
