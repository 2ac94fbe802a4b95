package data

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// input collects the cells of a column, and fits its field to them.
type input struct {
	field
	column      int
	standardize bool
	minRows     int

	values []float64   // by row
	texts  labelReader // in their place, until all dates or categories are known
}

func isMissing(text string) bool {
	return text == "" || !endsInDigit(text) && slices.Contains(missingValues, loosely(text))
}

func (in *input) read(c cell, numbers *numberReader) error {
	switch {
	case in.Fill != nil && c.text == "" && in.Kind != numeric:
		in.texts.skip()
	case in.Kind != numeric:
		in.texts.terms = &categoryTerms
		return in.texts.read(c)
	case in.Fill != nil && isMissing(c.text):
		in.values = append(in.values, math.NaN())
	default:
		return numbers.read(&in.values, c)
	}
	return nil
}

// finish turns the texts into values. It first fits the field to the given rows, unless they are nil.
func (in *input) finish(rows []int, mark byte, layout string) (err error) {
	value := func(text string) (float64, error) { return in.category(text, mark) }
	switch {
	case in.Kind == date:
		if layout == "" {
			layout, err = findLayout(in.texts.spellings, in.Layout)
		}
		in.Layout, value = layout, func(text string) (float64, error) {
			if in.Fill != nil && isMissing(text) {
				return math.NaN(), nil
			}
			return parseDate(text, layout)
		}
	case in.Kind != numeric && rows != nil:
		err = in.fitCategories(rows, mark)
	}
	if err == nil && in.Kind != numeric {
		in.values, err = mapLabels(&in.texts, math.NaN(), value)
	}
	if err == nil && in.standardize {
		in.fitScale(rows)
	}
	return err
}

func (in *input) fitCategories(rows []int, mark byte) (err error) {
	if len(in.Categories) > 0 { // they are listed
		in.vocabulary, err = newVocabulary(in.Categories, categoryTerms, mark)
		return err
	}
	present := func(text string) bool { return in.Fill == nil || !isMissing(text) }
	all, err := findClasses(slices.DeleteFunc(slices.Clone(in.texts.spellings), func(c cell) bool { return !present(c.text) }),
		categoryTerms, mark, in.Kind == categorical)
	if err != nil {
		return err
	} else if len(all) == 0 {
		return fmt.Errorf("the column %q has only missing values; Ignore it", in.Name)
	}
	if in.vocabulary, err = newVocabulary(all, categoryTerms, mark); err != nil {
		return err
	}
	places, err := mapLabels(&in.texts, math.NaN(), func(text string) (float64, error) { return in.category(text, mark) })
	if err != nil {
		return err
	}
	counts := make([]int, len(all))
	for _, row := range rows {
		if !math.IsNaN(places[row]) {
			counts[int(places[row])]++
		}
	}
	for i, category := range all {
		if counts[i] >= max(in.minRows, 1) {
			in.Categories = append(in.Categories, category)
		}
	}
	if len(in.Categories) == 0 {
		return fmt.Errorf("no category of the column %q has %d rows to fit; Ignore it, or ask OtherCategory for fewer", in.Name, max(in.minRows, 1))
	}
	in.vocabulary, err = newVocabulary(in.Categories, categoryTerms, mark)
	return err
}

// fitScale uses Welford's update, under which a constant column has no variance at all.
func (in *input) fitScale(rows []int) {
	var n, squares float64
	for _, row := range rows {
		if v := in.values[row]; !math.IsNaN(v) {
			n++
			step := v - in.Mean
			in.Mean += step / n
			squares += step * (v - in.Mean)
		}
	}
	in.Scale = cmp.Or(math.Sqrt(squares/max(n, 1)), 1)
}

// place gives the features their places, in the order of the columns that were asked for.
func place(inputs []*input, c *columns) error {
	inputOf, next := map[int]*input{}, 0
	for _, in := range inputs {
		inputOf[in.column] = in
	}
	for i, column := range c.inputs {
		in, count := inputOf[column], 1
		switch listed := c.listed[i] != ""; {
		case in.Kind == categorical:
			count = 0
		case in.Kind == date && (listed || in.At != nil), in.Kind == oneHot && len(in.At) == len(in.Categories):
			return fmt.Errorf("name the column %q once in Columns, or else each of its categories once", in.Name)
		case in.Kind == date:
			if count = 1 + 2*len(cycles); !slices.ContainsFunc(in.values, func(days float64) bool { return days > math.Floor(days) }) {
				count -= 2
			}
		case in.Kind == oneHot && !listed:
			count = len(in.Categories) - len(in.At)
		}
		for range count {
			in.At, next = append(in.At, next), next+1
		}
	}
	return nil
}
