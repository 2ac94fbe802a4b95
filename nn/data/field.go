package data

import (
	"fmt"
	"math"
	"strconv"
)

// kind is how a column is encoded. Files have these names.
type kind string

const (
	numeric     kind = "number"
	date        kind = "date"
	oneHot      kind = "oneHot"
	categorical kind = "categories"
)

// field is what was fitted to one column. It turns a value into features. A value is
// a number, the days since 1970 or the place of a category, and NaN if there is none.
type field struct {
	Name string       `json:"name"`
	Kind kind         `json:"kind"`
	At   []int        `json:"at,omitempty"`   // the places of its features
	Fill *float32Text `json:"fill,omitempty"` // nil if values may not be missing

	Mean   float64 `json:"mean,omitempty"`
	Scale  float64 `json:"scale"`
	Layout string  `json:"layout,omitempty"` // of dates

	Categories []string `json:"categories,omitempty"`
	Other      bool     `json:"other,omitempty"` // it admits other categories
	vocabulary vocabulary
}

// float32Text is a string in JSON, which has no NaN.
type float32Text float32

func (f float32Text) MarshalText() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(f), 'g', -1, 32), nil
}

func (f *float32Text) UnmarshalText(text []byte) error {
	v, err := strconv.ParseFloat(string(text), 32)
	*f = float32Text(v)
	return err
}

// cycles are those that follow a date's own feature, each as a sine and a cosine.
var cycles = [...]struct {
	name        string
	days, start float64 // 1970 began on a Thursday
}{{"year", 365.2425, 0}, {"week", 7, -3}, {"day", 1, 0}}

// prepare checks the field, and indexes its categories.
func (f *field) prepare(mark byte) (err error) {
	n := len(f.At)
	fits := map[kind]bool{numeric: n > 0, date: n%2 == 1 && n/2 <= len(cycles), oneHot: n == len(f.Categories), categorical: n == 0}
	if !fits[f.Kind] || !(f.Scale > 0) {
		return fmt.Errorf("the column %.60q cannot be of the kind %.60q, with %d features and the scale %v", f.Name, f.Kind, n, f.Scale)
	}
	if f.vocabulary.exact == nil {
		f.vocabulary, err = newVocabulary(f.Categories, categoryTerms, mark)
	}
	return err
}

func (f *field) featureName(part int) string {
	switch {
	case f.Kind == oneHot:
		return f.Name + "=" + f.Categories[part]
	case f.Kind == date && part > 0:
		return f.Name + ":" + cycles[(part-1)/2].name + [...]string{"_cos", "_sin"}[part%2]
	}
	return f.Name
}

// category returns the value of a cell of categories.
func (f *field) category(text string, mark byte) (float64, error) {
	if i, ok := f.vocabulary.exact[text]; ok {
		return float64(i), nil
	}
	if f.Fill != nil && isMissing(text) {
		return math.NaN(), nil
	}
	switch i, ok := f.vocabulary.find(text, mark); {
	case ok:
		return float64(i), nil
	case f.Other:
		return math.NaN(), nil
	}
	return 0, fmt.Errorf("%w; to admit others, fit with OtherCategory", f.vocabulary.lacks(text))
}

// put sets the field's features in a row of zeros.
func (f *field) put(row []float32, value float64) error {
	missing := math.IsNaN(value)
	if f.Kind == oneHot {
		if !missing {
			row[f.At[int(value)]] = 1
		}
		return nil
	}
	scaled := float32((value - f.Mean) / f.Scale)
	if missing {
		scaled = float32(*f.Fill)
	} else if math.IsInf(float64(scaled), 0) {
		return fmt.Errorf("the value %v of %q is too large for a float32", value, f.Name)
	}
	for part, at := range f.At {
		if f.Kind == numeric || part == 0 {
			row[at] = scaled
		} else if cycle := cycles[(part-1)/2]; !missing {
			_, place := math.Modf((value - cycle.start) / cycle.days)
			sin, cos := math.Sincos(2 * math.Pi * place)
			row[at] = float32([...]float64{cos, sin}[part%2])
		}
	}
	return nil
}
