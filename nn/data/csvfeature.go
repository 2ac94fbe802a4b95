package data

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// OneHot reads columns of categories, such as a colour or a country. Each becomes one
// feature per category, named as "colour=red" is, which is 1 in the rows of that category
// and 0 in the others. Categories are found and sorted as classes are, unless [Columns]
// lists such features: that fixes them, as [Classes] does for labels. The option can be repeated.
func OneHot(names ...string) CSVOption { return encodeAs("OneHot", oneHot, names) }

// Categories reads columns of categories as indices for embeddings. Each becomes a column of
// a table's Indices, in the order of the file or of [Columns], and no feature. Spellings that differ
// only in letter case, spacing or a final period are one category, unless Columns lists
// them, as for [OneHot]. The option can be repeated.
func Categories(names ...string) CSVOption { return encodeAs("Categories", categorical, names) }

// Dates reads columns of dates, with or without a time, which is in UTC unless it has an offset. Each becomes
// the days since 1970, and then the sine and cosine of its place in the year, in the week, and if
// there are times, in the day, named as "sold:week_sin" is. See [DateLayout]. The option can be repeated.
func Dates(names ...string) CSVOption { return encodeAs("Dates", date, names) }

func encodeAs(option string, k kind, names []string) CSVOption {
	return func(o *csvOptions) {
		o.textual = append(o.textual, names...)
		o.rules = append(o.rules, rule{option: option, names: names, apply: func(in *input) error {
			if in.Kind != numeric && in.Kind != k {
				return fmt.Errorf("the column %q can be only one of OneHot, Categories and Dates", in.Name)
			}
			in.Kind = k
			return nil
		}})
	}
}

// FillMissing accepts missing values in the named columns, or with no names, in all
// features. A missing value is an empty cell or a marker such as NA, null or ?. It becomes
// value, which may be NaN, in a [OneHot] column a 0 for every category, and among [Categories]
// the index 0. The option can be repeated, and the last one that covers a column counts.
func FillMissing(value float64, names ...string) CSVOption {
	return func(o *csvOptions) {
		o.fills = true
		o.rules = append(o.rules, rule{"FillMissing", names, []kind{numeric, date, oneHot, categorical}, func(in *input) error {
			if in.Fill = new(float32Text(value)); math.IsInf(float64(*in.Fill), 0) {
				return fmt.Errorf("the value of FillMissing, %v, is too large for a float32", value)
			}
			return nil
		}})
	}
}

// Standardize gives the named columns, or with no names, all numbers and dates, a mean of 0 and a standard
// deviation of 1. Missing values do not count, and are filled afterwards, so FillMissing(0) gives them the mean.
func Standardize(names ...string) CSVOption {
	return func(o *csvOptions) {
		o.rules = append(o.rules, rule{"Standardize", names, []kind{numeric, date}, func(in *input) error {
			in.standardize = true
			return nil
		}})
	}
}

// OtherCategory admits categories that were not seen in fitting, which are otherwise an error, in the named
// columns of [Categories] or [OneHot], or with no names, in all. They get the index 0, or a 0 for every category.
// So do those with fewer than minRows rows, from which a model learns what to make of them.
func OtherCategory(minRows int, names ...string) CSVOption {
	return func(o *csvOptions) {
		o.rules = append(o.rules, rule{"OtherCategory", names, []kind{oneHot, categorical}, func(in *input) error {
			in.Other, in.minRows = true, minRows
			return nil
		}})
	}
}

// rule is an option about some columns.
type rule struct {
	option string
	names  []string
	kinds  []kind // that it is for, or nil if it sets the kind
	apply  func(*input) error
}

// splitCategory takes apart the name of a feature such as "colour=red". Any other name has no category.
func (o *csvOptions) splitCategory(feature string) (column, category string) {
	for i, r := range feature {
		if r == '=' && len(matching(o.textual, feature[:i])) > 0 {
			return feature[:i], feature[i+1:]
		}
	}
	return feature, ""
}

// newInputs returns one input for each column that is read for features.
func newInputs(c *columns, o *csvOptions) (inputs []*input, err error) {
	inputOf := map[int]*input{}
	for i, column := range c.inputs {
		switch {
		case o.fitted != nil:
			inputs = append(inputs, &input{field: o.fitted.schema.Fields[i], column: column})
			continue
		case inputOf[column] == nil:
			inputOf[column] = &input{field: field{Name: c.names[column], Kind: numeric, Scale: 1}, column: column}
			inputs = append(inputs, inputOf[column])
		}
		if in := inputOf[column]; c.listed[i] != "" {
			in.Categories = append(in.Categories, c.listed[i])
		}
	}
	kindsFirst := func(a, b rule) int { return cmp.Compare(min(len(a.kinds), 1), min(len(b.kinds), 1)) }
	for _, r := range slices.SortedStableFunc(slices.Values(o.rules), kindsFirst) {
		covered, err := c.find(r.names...)
		if err != nil {
			return nil, err
		}
		if len(r.names) == 0 && r.kinds != nil {
			covered = c.inputs
		}
		for _, column := range covered {
			switch in := inputOf[column]; {
			case in == nil:
				err = fmt.Errorf("%s names the column %q, which is not a feature", r.option, c.names[column])
			case r.kinds == nil || slices.Contains(r.kinds, in.Kind):
				err = r.apply(in)
			case len(r.names) > 0:
				err = fmt.Errorf("%s is not for a column such as %q, of the kind %q", r.option, in.Name, in.Kind)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return inputs, nil
}
