package data

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// grouped matches, by decimal mark, the numbers whose thousands are set apart.
var grouped = map[byte]*regexp.Regexp{
	'.': regexp.MustCompile(`^[+-]?[1-9]\d{0,2}([,'’\p{Zs}]\d{3})+(\.\d*)?$`),
	',': regexp.MustCompile(`^[+-]?[1-9]\d{0,2}([.'’\p{Zs}]\d{3})+(,\d*)?$`),
}

// parseNumber reads a decimal number that has the given decimal mark. One that is too large is infinite.
func parseNumber(text string, mark byte) (value float64, ok bool) {
	foreign := func(r rune) bool {
		return (r < '0' || r > '9') && r != rune(mark) && r != '-' && r != '+' && r != 'e' && r != 'E'
	}
	if strings.ContainsFunc(text, foreign) {
		text = strings.ReplaceAll(text, "\u2212", "-") // the typographic minus
		if strings.ContainsFunc(text, foreign) && !grouped[mark].MatchString(text) {
			return 0, false
		}
		text = strings.Join(strings.FieldsFunc(text, foreign), "")
	}
	if mark == ',' {
		text = strings.Replace(text, ",", ".", 1)
	}
	value, err := strconv.ParseFloat(text, 64)
	return value, err == nil || errors.Is(err, strconv.ErrRange)
}

func isNumber(text string) bool {
	_, ok := parseNumber(text, '.')
	if !ok {
		_, ok = parseNumber(text, ',')
	}
	return ok
}

// withoutUnit returns a truth value or a percentage as a plain number, and what to divide that by.
// Only a cell that must be a number is read so: as a name or a label, each stays text.
func withoutUnit(text string) (number string, divisor float64) {
	if endsInDigit(text) {
		return text, 1
	}
	if number, ok := strings.CutSuffix(text, "%"); ok {
		return strings.TrimSpace(number), 100
	}
	return cmp.Or(truthValues[strings.ToLower(text)], text), 1
}

func endsInDigit(text string) bool { return text != "" && text[len(text)-1]-'0' <= 9 }

// isQuantity reports whether a cell could be read as a number.
func isQuantity(text string) bool {
	bare, _ := withoutUnit(text)
	return isNumber(bare)
}

var truthValues = map[string]string{"true": "1", "yes": "1", "false": "0", "no": "0"}

// parseLoneNumber reads a number that has no others around it to show the decimal mark.
// That is the point, unless the number has a comma or there is other cause for doubt.
func parseLoneNumber(text string, doubt bool) (float64, error) {
	bare, divisor := withoutUnit(text)
	value, pointFits := parseNumber(bare, '.')
	if !pointFits || doubt || strings.Contains(bare, ",") {
		switch withComma, commaFits := parseNumber(bare, ','); {
		case !pointFits && !commaFits:
			return 0, fmt.Errorf("%.60q %w", text, errNotNumber)
		case !pointFits:
			value = withComma
		case commaFits && withComma != value:
			return 0, fmt.Errorf("%.60q could be %v or %v; give it as a number, not as text", text, value, withComma)
		}
	}
	return value / divisor, nil
}

// numberReader learns a file's decimal mark from the first number that only one mark explains.
type numberReader struct {
	mark     byte // or 0
	evidence cell // that showed it, unless an option gave it

	// Numbers such as 1,234 are stored as a decimal point has them until the mark is known.
	firstOpen cell
	open      []openNumber
}

type openNumber struct {
	in        *[]float64
	index     int
	withComma float64
}

var errNotNumber = errors.New("is not a number")

// read appends the cell's number to values.
func (n *numberReader) read(values *[]float64, c cell) error {
	text, divisor := withoutUnit(c.text)
	bare := c
	bare.text = text
	value, ok := n.parse(values, bare, divisor)
	switch {
	case c.text == "":
		return c.errorf("the cell is empty")
	case !ok && isNumber(text) && n.evidence.text != "":
		return c.errorf("%q has another decimal mark than %q at %s; use one throughout", c.text, n.evidence.text, n.evidence.place())
	case !ok && isNumber(text):
		return c.errorf("%q is not a number with the decimal mark %q", c.text, n.mark)
	case !ok:
		return fmt.Errorf("%s: %.60q %w", c.place(), c.text, errNotNumber)
	case math.IsInf(float64(float32(value)), 0):
		return c.errorf("%.60q is too large for a float32", c.text)
	}
	*values = append(*values, value/divisor)
	return nil
}

func (n *numberReader) parse(values *[]float64, c cell, divisor float64) (float64, bool) {
	if n.mark != 0 {
		return parseNumber(c.text, n.mark)
	}
	withPoint, pointFits := parseNumber(c.text, '.')
	if !strings.ContainsAny(c.text, ".,") {
		return withPoint, pointFits
	}
	withComma, commaFits := parseNumber(c.text, ',')
	switch {
	case pointFits && commaFits:
		// One with a comma takes over, since finish may let those with a point pass.
		if len(n.open) == 0 || strings.Contains(c.text, ",") && !strings.Contains(n.firstOpen.text, ",") {
			n.firstOpen = c
		}
		n.open = append(n.open, openNumber{values, len(*values), withComma / divisor})
	case pointFits:
		n.mark, n.evidence = '.', c
	case commaFits:
		n.mark, n.evidence = ',', c
		for _, o := range n.open {
			(*o.in)[o.index] = o.withComma
		}
		return withComma, true
	}
	return withPoint, pointFits
}

// finish fails if the decimal mark matters and is still unknown. Where commas
// separate the cells and no number has one, the mark is the point.
func (n *numberReader) finish(separator rune) error {
	c := n.firstOpen
	if n.mark != 0 || len(n.open) == 0 || separator == ',' && !strings.Contains(c.text, ",") {
		return nil
	}
	withPoint, _ := parseNumber(c.text, '.')
	withComma, _ := parseNumber(c.text, ',')
	return c.errorf("%q could be %v or %v, and no other number shows the decimal mark; use Decimal, or save the file with commas "+
		"between cells and no thousands separators", c.text, withPoint, withComma)
}
