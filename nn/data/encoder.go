package data

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reef-ml/reef/storage"
)

// Encoder is what [ReadCSV] fitted to a table: its columns, categories, scales and classes.
// It gives other files and single records the same form. Many goroutines may use one at once.
//
// Keep it in an exported field of the model. checkpoint.Save and train.Loop then save it
// with the weights, which nn.Save does not, and [LoadEncoder] reads it back.
type Encoder struct {
	schema           schema
	columns          []string
	categoricalCount int
}

// schema is the part of an Encoder that is saved, as JSON.
type schema struct {
	Fields       []field  `json:"fields"`
	Label        string   `json:"label,omitempty"`
	Classes      []string `json:"classes,omitempty"` // none for a numeric label
	DecimalComma bool     `json:"decimalComma,omitempty"`
}

func (s *schema) mark() byte {
	if s.DecimalComma {
		return ','
	}
	return '.'
}

// newEncoder checks a schema, which may come from a file.
func newEncoder(s schema) (_ *Encoder, err error) {
	e, width := &Encoder{schema: s}, 0
	for _, f := range s.Fields {
		width += len(f.At)
	}
	e.columns = make([]string, width)
	taken := make([]bool, width)
	for i := range s.Fields {
		f := &s.Fields[i]
		if err := f.prepare(s.mark()); err != nil {
			return nil, err
		}
		for part, at := range f.At {
			if at < 0 || at >= width || taken[at] {
				return nil, fmt.Errorf("the column %.60q has no place among the features", f.Name)
			}
			e.columns[at], taken[at] = f.featureName(part), true
		}
		if f.Kind == categorical {
			e.categoricalCount++
		}
	}
	return e, nil
}

func (e *Encoder) check() error {
	if e == nil || len(e.schema.Fields) == 0 {
		return errors.New("an encoder must come from ReadCSV or LoadEncoder")
	}
	return nil
}

// Columns returns the names of the Features.
func (e *Encoder) Columns() []string { return slices.Clone(cmp.Or(e, &Encoder{}).columns) }

// Classes returns the names of the classes, if the labels have any.
func (e *Encoder) Classes() []string { return slices.Clone(cmp.Or(e, &Encoder{}).schema.Classes) }

// Categories returns, for each column of the Indices, what each index stands for. Its length is the count for
// an embedding. Index 0 has the name "", and is for [FillMissing] and [OtherCategory].
func (e *Encoder) Categories() (all [][]string) {
	for _, f := range cmp.Or(e, &Encoder{}).schema.Fields {
		if f.Kind == categorical {
			all = append(all, append([]string{""}, f.Categories...))
		}
	}
	return all
}

// ReadCSV reads another file into the same form, fitting nothing. Its columns may be in any order, and others
// are left out. It has labels if it has their column, unless there is [NoLabel]. The only other options
// are those about the form of the file: [Separator], [Decimal], [DateLayout], [SkipLines] and [NoHeader].
func (e *Encoder) ReadCSV(r io.Reader, opts ...CSVOption) (t *Table, err error) {
	o := newCSVOptions(opts)
	if err = e.check(); err == nil && !reflect.DeepEqual(*o, csvOptions{csvForm: o.csvForm, noLabel: o.noLabel}) {
		err = errors.New("the encoder has fixed the columns, so only NoLabel and the options about the form of the file apply")
	}
	if err == nil {
		o.fitted = e
		for _, f := range e.schema.Fields {
			o.columns = append(o.columns, f.Name)
		}
		t, err = readCSV(r, o)
	}
	if err != nil {
		return nil, fmt.Errorf("data.Encoder.ReadCSV: %w", err)
	}
	return t, nil
}

// Encode returns the Features of the records, and their Indices if there are [Categories], as a [Table] has them in a batch.
// A record has a value for each column that was fitted, as encoding/json gives it: text as in a cell,
// a number, a bool, a time.Time, or nil for one that is missing. Other keys are left out.
func (e *Encoder) Encode(records ...map[string]any) ([]*storage.Tensor, error) {
	batch, err := e.encodeRecords(records)
	if err != nil {
		return nil, fmt.Errorf("data.Encoder.Encode: %w", err)
	}
	return batch, nil
}

func (e *Encoder) encodeRecords(records []map[string]any) ([]*storage.Tensor, error) {
	if err := e.check(); err != nil {
		return nil, err
	}
	fields := e.schema.Fields
	return e.encode(len(records), func(row int, values []float64) error {
		var loose map[string][]string
		for i := range fields {
			f := &fields[i]
			value, ok := records[row][f.Name]
			if !ok {
				if loose == nil {
					loose = map[string][]string{}
					for key := range records[row] {
						loose[nameKey(key)] = append(loose[nameKey(key)], key)
					}
				}
				keys := loose[nameKey(f.Name)]
				if len(keys) != 1 {
					return fmt.Errorf("record %d needs one key %q, with null if the value is missing, but has %s",
						row, f.Name, listing(slices.Sorted(maps.Keys(records[row]))))
				}
				value = records[row][keys[0]]
			}
			var err error
			if values[i], err = e.valueOf(f, value); err != nil {
				return fmt.Errorf("record %d, %q: %w", row, f.Name, err)
			}
		}
		return nil
	})
}

// valueOf returns what a field makes of a record's value.
func (e *Encoder) valueOf(f *field, value any) (float64, error) {
	text, isText := value.(string)
	switch v := reflect.ValueOf(value); {
	case isText:
		text = strings.TrimSpace(text)
	case value == nil || v.CanFloat() && math.IsNaN(v.Float()):
	case v.CanFloat():
		text = strconv.FormatFloat(v.Float(), 'f', -1, v.Type().Bits())
	case v.CanInt():
		text = strconv.FormatInt(v.Int(), 10)
	case v.CanUint():
		text = strconv.FormatUint(v.Uint(), 10)
	case v.Kind() == reflect.Bool:
		text = strconv.FormatBool(v.Bool())
	case v.Kind() == reflect.String:
		_, isJSON := value.(json.Number)
		text, isText = strings.TrimSpace(v.String()), !isJSON
	case v.Type() == reflect.TypeFor[time.Time]() && f.Kind == date:
		return daysOf(value.(time.Time)), nil
	default:
		return 0, fmt.Errorf("a %T is no value for this column", value)
	}
	switch {
	case text == "" && f.Fill == nil:
		return 0, errors.New("the value is missing, and the table was read without FillMissing")
	case f.Kind == oneHot || f.Kind == categorical:
		if strings.Contains(text, ",") {
			return f.category(text, e.schema.mark())
		}
		return f.category(text, '.')
	case f.Fill != nil && isMissing(text):
		return math.NaN(), nil
	case f.Kind == date:
		return parseDate(text, f.Layout)
	}
	return parseLoneNumber(text, isText && e.schema.DecimalComma)
}

// encode returns the tensors of some rows, for each of which read sets the value of every field.
func (e *Encoder) encode(rows int, read func(row int, values []float64) error) (batch []*storage.Tensor, err error) {
	fields, width := e.schema.Fields, len(e.columns)
	features, err := storage.New(storage.Float32, rows, width)
	if err != nil {
		return nil, fmt.Errorf("there are %d features; Ignore a column of identifiers, or use Categories in place of OneHot: %w", width, err)
	}
	values, indices := make([]float64, len(fields)), make([]int64, 0, rows*e.categoricalCount)
	failure := storage.Write(features.Storage(), func(all []float32) {
		for row := 0; row < rows && err == nil; row++ {
			err = read(row, values)
			for i := 0; i < len(fields) && err == nil; i++ {
				switch f := &fields[i]; {
				case f.Kind != categorical:
					err = f.put(all[row*width:], values[i])
				case math.IsNaN(values[i]):
					indices = append(indices, 0)
				default:
					indices = append(indices, int64(values[i])+1)
				}
			}
		}
	})
	if err = cmp.Or(failure, err); err != nil || e.categoricalCount == 0 {
		return []*storage.Tensor{features}, err
	}
	t, err := storage.FromSlice(indices, rows, e.categoricalCount)
	return []*storage.Tensor{features, t}, err
}
