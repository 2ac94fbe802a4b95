package data

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// sampleRows is how many rows show the separator and the header.
const sampleRows = 200

// sample is the start of a file, as one separator splits it.
type sample struct {
	separator rune
	rows      []row
	ends      []int // of each row in the text
	width     int   // that most rows have
	numbers   int
}

func takeSample(text string, separator rune, linesBefore int) sample {
	s, widths := sample{separator: separator}, map[int]int{}
	r := newRows(text, separator, linesBefore)
	r.LazyQuotes = true // a title follows no rules
	for len(s.rows) < sampleRows {
		row, err := r.next()
		if err != nil {
			break
		}
		s.rows, s.ends = append(s.rows, row), append(s.ends, int(r.InputOffset()))
		s.numbers += count(row.cells, isQuantity)
		// A row with numbers outweighs all those of a preamble that has none.
		width := len(row.cells)
		if widths[width]++; row.hasNumbers() {
			widths[width] += sampleRows
		}
		if cmp.Or(widths[width]-widths[s.width], width-s.width) > 0 {
			s.width = width
		}
	}
	return s
}

func count(cells []string, matches func(string) bool) (n int) {
	for _, c := range cells {
		if matches(c) {
			n++
		}
	}
	return n
}

// findTable returns the names of the columns, and the rows below them.
func findTable(text string, o *csvOptions) (header []string, body rows, err error) {
	for i := 0; i < o.skip && text != ""; i++ {
		_, text, _ = strings.Cut(text, "\n")
	}
	separators := []rune{'\t', ';', '|', ','} // the comma loses a tie, because it is also a decimal mark
	if o.separator != 0 {
		separators = []rune{o.separator}
	}
	var samples []sample
	for _, separator := range separators {
		samples = append(samples, takeSample(text, separator, o.skip))
	}
	// Categories may hold another separator, and leave no numbers to go by.
	if fitting := slices.DeleteFunc(slices.Clone(samples), func(s sample) bool { return !slices.ContainsFunc(s.rows, o.namesKnown) }); len(fitting) > 0 {
		samples = fitting
	}
	s := slices.MaxFunc(samples, func(a, b sample) int { return cmp.Or(min(a.width, 2)-min(b.width, 2), a.numbers-b.numbers) })
	switch {
	case len(s.rows) == 0:
		return nil, body, errors.New("the file is empty")
	case s.width < 2 && !o.noLabel && o.fitted == nil && !slices.ContainsFunc(s.rows, func(r row) bool { return len(r.cells) > 1 }):
		return nil, body, fmt.Errorf("there is only one column, which starts with %.60q; separate the cells with one of %q, or use Separator",
			s.rows[0].cells[0], separators)
	case o.noHeader:
		for i := range s.width {
			header = append(header, strconv.Itoa(i+1))
		}
		return header, newRows(text, s.separator, o.skip).within(len(header)), nil
	}
	i, err := s.header(o)
	if err != nil {
		return nil, body, err
	}
	above, below := text[:s.ends[i]], text[s.ends[i]:]
	header = s.names(i, below, o)
	return header, newRows(below, s.separator, o.skip+strings.Count(above, "\n")).within(len(header)), nil
}

// names returns those of the columns, given the row of the header and the text below it.
func (s sample) names(header int, below string, o *csvOptions) []string {
	names := s.rows[header].cells
	// NumPy writes the header as a comment.
	if rest, ok := cutRemark(names[0]); ok && !slices.Contains(o.columns, names[0]) {
		names[0] = rest
	} else if names[0] == "#" && s.separator == ' ' && len(names) == s.width+1 {
		names = names[1:]
	}
	if len(names) == s.width-1 && s.hasRowNames(s.rows[header+1:], strings.HasPrefix(strings.TrimSpace(below), `"`)) {
		names = append([]string{""}, names...)
	}
	return names
}

// hasRowNames reports whether rows that are one cell longer than their header begin as R writes them: with
// names that all differ, and are quoted, or text, or 1, 2, 3. Bare ones may instead end at a decimal comma.
func (s sample) hasRowNames(rows []row, quoted bool) bool {
	seen, counting, text, splitNumbers := map[string]bool{}, true, true, s.separator == ','
	for _, r := range rows {
		if r.isComment(s.width) {
			continue
		} else if seen[r.cells[0]] {
			return false
		}
		seen[r.cells[0]] = true
		counting, text = counting && r.cells[0] == strconv.Itoa(len(seen)), text && !isNumber(r.cells[0])
		splitNumbers = splitNumbers && !slices.ContainsFunc(r.cells, func(c string) bool { return strings.Contains(c, ".") && isNumber(c) })
	}
	return quoted || (text || counting) && !splitNumbers
}

// header returns the index of the row that names the columns. All below it count as
// data, so a wrong choice ends in an error about a cell, and not in lost rows.
func (s sample) header(o *csvOptions) (int, error) {
	data := slices.IndexFunc(s.rows, func(r row) bool { return len(r.cells) >= s.width && r.hasNumbers() })
	if data < 0 {
		data = len(s.rows)
	}
	known := cmp.Or(o.label, "label")
	if o.label == "" && len(o.columns) > 0 {
		known, _ = o.splitCategory(o.columns[0])
	}
	hasKnown := func(r row) bool { return len(r.cells) >= min(s.width, 2) && len(matching(r.cells, known)) > 0 }
	// With OneHot or FillMissing, rows without numbers can be data, and have a cell that reads like a name.
	for i, r := range s.rows[:data] {
		isRepeated := r.isRemark() && slices.ContainsFunc(s.rows[i+1:data], o.namesKnown)
		if o.namesKnown(r) && s.namesAll(r) && !isRepeated && (hasKnown(r) || o.label == "" && len(o.columns) == 0) {
			return i, nil
		}
	}
	isMarker := func(text string) bool { return o.fills && text != "" && isMissing(text) }
	for i, r := range slices.Backward(s.rows[:data]) {
		if hasKnown(r) && !slices.ContainsFunc(r.cells, isMarker) {
			return i, nil
		}
	}
	if data < len(s.rows) && hasKnown(s.rows[data]) && !slices.ContainsFunc(s.rows[:data], s.namesAll) {
		return data, nil // a header may have numbers for names
	}
	if data == 0 {
		return 0, fmt.Errorf("row %d has numbers where the names of the columns should be; add a header or use NoHeader, "+
			"or if it is the header, name its label column", s.rows[0].line)
	}
	if full := slices.IndexFunc(s.rows[:data], func(r row) bool { return s.namesAll(r) && !r.isRemark() }); full >= 0 {
		return full, nil
	}
	for i, r := range slices.Backward(s.rows[:data]) { // the last of several comments
		if s.namesAll(r) {
			return i, nil
		}
	}
	if last := s.rows[data-1]; slices.ContainsFunc(last.cells, isNumber) {
		return 0, fmt.Errorf("row %d has numbers, but no row above it names the %d columns; add a header or use NoHeader", last.line, s.width)
	}
	return data - 1, nil
}

// namesKnown reports whether the options give columns that need not hold numbers, and r has the name of each.
func (o *csvOptions) namesKnown(r row) bool {
	known, names := o.textual, columns{names: r.cells}
	if o.fitted != nil {
		known = o.columns
	}
	return len(known) > 0 && !slices.ContainsFunc(known, func(name string) bool { return len(names.matching(name)) == 0 })
}

// namesAll reports whether r has a cell for each column, except perhaps one of row names.
func (s sample) namesAll(r row) bool {
	return len(r.cells) >= s.width && !slices.Contains(r.cells[1:s.width], "")
}
