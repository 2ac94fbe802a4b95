package data

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
)

// CSVOption configures ReadCSV. The names of columns match whatever their letter case.
type CSVOption func(*csvOptions)

type csvOptions struct {
	csvForm
	label                 string
	numericLabel, noLabel bool
	columns, ignored      []string
	classes               []string
	rules                 []rule
	textual               []string // the columns of dates and categories
	fills                 bool
	holdOut               *float64
	seed                  uint64
	fitted                *Encoder
}

// csvForm is how a file is written.
type csvForm struct {
	separator, decimal rune
	dateLayout         string
	skip               int
	noHeader           bool
}

func newCSVOptions(opts []CSVOption) *csvOptions {
	o := new(csvOptions)
	for _, opt := range opts {
		if opt != nil {
			opt(o)
		}
	}
	return o
}

// Label names the column of labels. Without it, or with an empty name, that is
// the column called "label", or else the last.
func Label(name string) CSVOption { return func(o *csvOptions) { o.label = name } }

// NumericLabel reads the labels as numbers to predict, instead of as classes.
func NumericLabel() CSVOption { return func(o *csvOptions) { o.numericLabel = true } }

// NoLabel reads a file that has only features.
func NoLabel() CSVOption { return func(o *csvOptions) { o.noLabel = true } }

// Columns names the features, in order, and leaves out all other columns. By
// default they are all the columns but the label's.
func Columns(names ...string) CSVOption { return func(o *csvOptions) { o.columns = names } }

// Ignore leaves out columns, such as identifiers and comments. The option can be repeated.
func Ignore(names ...string) CSVOption {
	return func(o *csvOptions) { o.ignored = append(o.ignored, names...) }
}

// Classes fixes the classes and their order, as for a test file that must agree
// with a training file. A label stands for the class that it equals, or else for the
// only one from which it differs just in letter case, spacing or a final period.
// Any other label is an error.
func Classes(names ...string) CSVOption { return func(o *csvOptions) { o.classes = names } }

// Separator sets what separates cells. By default the file shows whether that is a
// comma, a semicolon, a tab or a vertical bar.
func Separator(r rune) CSVOption { return func(o *csvOptions) { o.separator = r } }

// Decimal sets the decimal mark, '.' or ','. The other may then group thousands.
func Decimal(mark rune) CSVOption { return func(o *csvOptions) { o.decimal = mark } }

// DateLayout says how the [Dates] are written, in the way of time.Parse: "2/1/2006" has the day first.
// It may leave out the time. Without it, the file must show which of the day and the month comes first.
func DateLayout(layout string) CSVOption { return func(o *csvOptions) { o.dateLayout = layout } }

// HoldOut moves the fraction of the rows that [Split] would to the table's HeldOut.
// Categories and scales are fitted to the other rows alone.
func HoldOut(fraction float64, seed uint64) CSVOption {
	return func(o *csvOptions) { o.holdOut, o.seed = &fraction, seed }
}

// SkipLines ignores the first n lines, for a preamble that looks like a part of the table.
func SkipLines(n int) CSVOption { return func(o *csvOptions) { o.skip = n } }

// NoHeader reads a file whose first row is data. Its columns are named "1", "2" and so on.
func NoHeader() CSVOption { return func(o *csvOptions) { o.noHeader = true } }

func (o *csvOptions) check() error {
	switch {
	case o.noLabel && (o.label != "" || o.numericLabel || len(o.classes) > 0):
		return errors.New("NoLabel does not go with Label, NumericLabel or Classes")
	case o.numericLabel && len(o.classes) > 0:
		return errors.New("NumericLabel does not go with Classes")
	case o.decimal != 0 && o.decimal != '.' && o.decimal != ',':
		return fmt.Errorf("the decimal mark must be '.' or ',', but is %q", o.decimal)
	case o.skip < 0:
		return fmt.Errorf("cannot skip %d lines", o.skip)
	}
	if o.separator != 0 {
		if _, err := newRows("", o.separator, 0).Read(); !errors.Is(err, io.EOF) {
			return fmt.Errorf("%q cannot be a separator", o.separator)
		}
	}
	return nil
}

// ReadCSV reads a table of numbers and labels, under a header that names its columns.
// The text is UTF-8, or UTF-16 with a byte-order mark.
//
// It takes files as spreadsheets save them: it finds the separator and the decimal
// mark, and skips a title above the header, empty rows, comments, spaces around cells, and
// the row names of pandas and R. True and False are 1 and 0, and 12% is 0.12. It does not guess:
// a feature that is empty or not a finite number, a number such as 1,234 that the
// file does not settle, and labels that differ only in letter case are errors. They
// give the column and the row, which is the line of the file, both counted from 1.
// [Categories], [OneHot], [Dates] and [FillMissing] admit features that are text or missing.
func ReadCSV(r io.Reader, opts ...CSVOption) (*Table, error) {
	t, err := readCSV(r, newCSVOptions(opts))
	if err != nil {
		return nil, fmt.Errorf("data.ReadCSV: %w", err)
	}
	return t, nil
}

// Reading takes up to about this many bytes for each of the text, as copies, and for each cell.
const csvMemoryFactor, bytesPerCell = 8, 16

func readCSV(r io.Reader, o *csvOptions) (*Table, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	text, err := readText(r)
	if err != nil {
		return nil, err
	}
	header, body, err := findTable(text, o)
	if err != nil {
		return nil, err
	}
	if e := o.fitted; e != nil && !o.noLabel {
		if o.noLabel = e.schema.Label == "" || len(matching(header, e.schema.Label)) == 0; !o.noLabel {
			o.label, o.classes, o.numericLabel = e.schema.Label, e.schema.Classes, len(e.schema.Classes) == 0
		}
	}
	b := tableBuilder{options: o, numbers: numberReader{mark: byte(o.decimal)}, labels: labelReader{terms: &labelTerms}}
	if b.columns, err = chooseColumns(header, o); err != nil {
		return nil, err
	}
	if b.inputs, err = newInputs(b.columns, o); err != nil {
		return nil, err
	}
	shape := []int{strings.Count(text, "\n"), len(b.inputs)}
	if !slices.ContainsFunc(b.inputs, func(in *input) bool { return in.Fill != nil }) { // or short rows could fill the table
		shape[0] = min(shape[0], len(text)/(2*len(b.inputs)))
	}
	if err := cmp.Or(layout.Check(shape, bytesPerCell), mem.Afford(bytesPerCell*layout.Count(shape))); err != nil {
		return nil, fmt.Errorf("the table is too large: %w", err)
	}
	for _, in := range b.inputs {
		if in.Kind == numeric {
			in.values = make([]float64, 0, shape[0])
		}
	}
	for {
		row, err := body.next()
		if errors.Is(err, io.EOF) {
			return b.finish(body.Comma)
		}
		if err != nil {
			return nil, err
		}
		if err := b.add(row); err != nil {
			if slices.ContainsFunc(row.cells, totalWord.MatchString) {
				err = fmt.Errorf("%w; if it is a row of totals, delete it", err)
			}
			return nil, err
		}
	}
}

// notText has the advice for files that begin in these ways.
var notText = map[string]string{
	"\x1f\x8b":   "the file is compressed with gzip; unpack it, or read it through gzip.NewReader",
	"PK\x03\x04": `the file is a zip archive or a spreadsheet; unpack it, or save it as "CSV UTF-8"`,
}

// readText returns the file with plain line ends.
func readText(r io.Reader) (string, error) {
	if r == nil {
		return "", tensorio.ErrNilReader
	}
	buffered := bufio.NewReader(r)
	start, err := buffered.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	for magic, advice := range notText {
		if strings.HasPrefix(string(start), magic) {
			return "", errors.New(advice)
		}
	}
	decoded, err := tensorio.ReadUpTo(transform.NewReader(buffered, unicode.BOMOverride(encoding.UTF8Validator)), layout.MaxBytes)
	if err := mem.Afford(csvMemoryFactor * len(decoded)); err != nil {
		return "", fmt.Errorf("after %d bytes of text: %w", len(decoded), err)
	}
	text := strings.ReplaceAll(strings.ReplaceAll(string(decoded), "\r\n", "\n"), "\r", "\n")
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		err = errors.New(`the file is not UTF-8 text; save it as "CSV UTF-8"`)
	}
	if err != nil {
		return "", fmt.Errorf("row %d: %w", strings.Count(text, "\n")+1, err)
	}
	return text, nil
}
