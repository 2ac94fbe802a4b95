package data

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// loosely returns what is left of a name without letter case, width, spacing,
// invisible characters and a final period.
func loosely(name string) string {
	words := strings.FieldsFunc(norm.NFKC.String(name), func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) })
	return strings.TrimSuffix(strings.ToLower(strings.Join(words, " ")), ".")
}

// missingValues are what programs write, loosely, in place of a value.
var missingValues = []string{"na", "n/a", "nan", "null", "?", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}

// terms are the words of the messages about labels, or about the categories of a feature.
type terms struct{ cell, classes, ifEmpty, ifMissing, ifFraction, list string }

var (
	labelTerms = terms{
		cell: "label", classes: "classes", ifEmpty: "delete the row", ifMissing: "delete the row, or if it is a class,",
		ifFraction: "choose another label column, use NumericLabel,", list: "list the Classes",
	}
	categoryTerms = terms{
		cell: "value", classes: "categories", ifEmpty: "use FillMissing", ifMissing: "use FillMissing, or if it is a category,",
		ifFraction: "leave it out of OneHot,", list: `list the categories in Columns, each as "column=category"`,
	}
)

// labelReader collects the texts of a column, so that each is interpreted once, when all are known.
type labelReader struct {
	*terms
	spellings []cell // the first cell with each text
	index     map[string]int64
	labels    []int64 // indices into spellings, or -1 for none
}

func (l *labelReader) read(c cell) error {
	if c.text == "" {
		return c.errorf("the %s is empty; %s", l.cell, l.ifEmpty)
	}
	if l.index == nil {
		l.index = map[string]int64{}
	}
	if _, seen := l.index[c.text]; !seen {
		l.index[c.text], l.spellings = int64(len(l.spellings)), append(l.spellings, c)
	}
	l.labels = append(l.labels, l.index[c.text])
	return nil
}

// skip adds a row that has no class.
func (l *labelReader) skip() { l.labels = append(l.labels, -1) }

// className returns the one way to write a label: with accents composed, and 2.0 as 2.
func className(text string, mark byte) string {
	if strings.IndexByte(text, mark) < 0 {
		return norm.NFC.String(text)
	}
	if v, ok := parseNumber(text, mark); ok && v == math.Trunc(v) && math.Abs(v) < 1<<53 {
		return strconv.FormatInt(int64(v), 10)
	}
	return norm.NFC.String(text)
}

// mapLabels returns, for each row, the value of its text, or none.
func mapLabels[T any](l *labelReader, none T, value func(text string) (T, error)) (_ []T, err error) {
	values := make([]T, 1+len(l.spellings))
	values[0] = none
	for i, c := range l.spellings {
		if values[1+i], err = value(c.text); err != nil {
			return nil, c.errorf("%v", err)
		}
	}
	byRow := make([]T, len(l.labels))
	for row, spelling := range l.labels {
		byRow[row] = values[1+spelling]
	}
	return byRow, nil
}

// vocabulary finds the class that a text stands for.
type vocabulary struct {
	terms        terms
	mark         byte // the decimal mark of the names
	names        []string
	exact, loose map[string]int // the second has -1 for several
}

func newVocabulary(names []string, t terms, mark byte) (vocabulary, error) {
	v := vocabulary{t, mark, names, make(map[string]int, len(names)), make(map[string]int, len(names))}
	for i, class := range names {
		name := className(class, mark)
		if _, twice := v.exact[name]; twice {
			return v, fmt.Errorf("%q is listed twice among the %s", class, t.classes)
		}
		key := loosely(name)
		_, several := v.loose[key]
		if v.exact[name], v.loose[key] = i, i; several {
			v.loose[key] = -1
		}
	}
	return v, nil
}

func (v *vocabulary) find(text string, mark byte) (int, bool) {
	name := className(text, mark)
	if i, ok := v.exact[name]; ok {
		return i, true
	}
	if i, ok := v.loose[loosely(name)]; ok || mark == v.mark {
		return i, ok && i >= 0
	}
	if _, ok := parseNumber(text, mark); !ok || strings.IndexByte(text, v.mark) >= 0 {
		return 0, false
	}
	return v.find(strings.Replace(text, string(mark), string(v.mark), 1), v.mark)
}

func (v *vocabulary) lacks(text string) error {
	return fmt.Errorf("the %s %.60q is not one of the %s %s", v.terms.cell, text, v.terms.classes, listing(v.names))
}

// findClasses returns the sorted classes of some texts. If it is lenient, it merges those that
// are loosely the same under the first, sorts them whatever their spelling, and admits numbers with a fraction.
func findClasses(spellings []cell, t terms, mark byte, lenient bool) ([]string, error) {
	numbers := !slices.ContainsFunc(spellings, func(c cell) bool { return !isNumber(c.text) })
	type rank struct {
		value float64
		text  string
	}
	ranks, first := map[string]rank{}, map[string]cell{}
	for _, c := range spellings {
		name := className(c.text, mark)
		key := loosely(name)
		if slices.Contains(missingValues, key) {
			return nil, c.errorf("the %s %q stands for a missing value; %s %s", t.cell, c.text, t.ifMissing, t.list)
		}
		if other, seen := first[key]; !seen {
			first[key] = c
		} else if lenient {
			continue
		} else if className(other.text, mark) != name {
			return nil, c.errorf("the %s %.60q differs from %.60q in row %d only in letter case, spacing or punctuation; "+
				"spell them alike, or %s", t.cell, c.text, other.text, other.line, t.list)
		}
		r := rank{text: name}
		if lenient {
			r.text = key
		}
		if numbers {
			var ok bool
			if r.value, ok = parseNumber(c.text, mark); !lenient && (!ok || r.value != math.Trunc(r.value)) {
				return nil, c.errorf("the %s %q is not a whole number, so the column seems to hold no %s; %s or %s",
					t.cell, c.text, t.classes, t.ifFraction, t.list)
			}
		}
		ranks[name] = r
	}
	return slices.SortedFunc(maps.Keys(ranks), func(a, b string) int {
		return cmp.Or(cmp.Compare(ranks[a].value, ranks[b].value), cmp.Compare(ranks[a].text, ranks[b].text))
	}), nil
}
