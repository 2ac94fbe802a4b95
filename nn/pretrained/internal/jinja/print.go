package jinja

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// str is Python's str.
func (r *run) str(v any) text {
	switch v := v.(type) {
	case text:
		return v
	case undefined:
		return nil
	}
	p := printer{run: r, comma: text(", "), colon: text(": ")}
	p.print(v, 0)
	return p.printed
}

// toJSON takes the arguments of transformers' filter.
func (r *run) toJSON(v any, a arguments) text {
	p := printer{run: r, comma: text(", "), colon: text(": "), json: true}
	p.ascii, p.sorted = truth(a.get(0, "ensure_ascii", false)), truth(a.get(3, "sort_keys", false))
	if indent := a.get(1, "indent", nil); indent != nil {
		p.indented, p.indent, p.comma = true, r.indentation(indent), text(",")
	}
	if pair := a.get(2, "separators", nil); pair != nil {
		p.comma, p.colon = as[text](r.item(pair, 0)), as[text](r.item(pair, 1))
	}
	p.print(v, 0)
	return p.printed
}

// indentation takes a string, or a number of spaces.
func (r *run) indentation(v any) text {
	if is[int](v) {
		v = r.arithmetic("*", text(" "), v)
	}
	return as[text](v)
}

// A printer writes values as Python's repr or json.dumps does.
type printer struct {
	*run
	printed, comma, colon, indent text
	json, ascii, sorted, indented bool
}

func (p *printer) add(t ...rune) {
	p.spend(2*len(t) + 1)
	p.printed = append(p.printed, t...)
}

func (p *printer) print(v any, level int) {
	p.enter()
	defer p.leave()
	switch v := v.(type) {
	case nil, bool:
		spellings := map[any][2]string{nil: {"None", "null"}, true: {"True", "true"}, false: {"False", "false"}}[v]
		if p.json {
			spellings[0] = spellings[1]
		}
		p.add(text(spellings[0])...)
	case int:
		p.add(text(strconv.Itoa(v))...)
	case float64:
		s := strconv.FormatFloat(v, 'e', -1, 64)
		if size := math.Abs(v); size == 0 || 1e-4 <= size && size < 1e16 {
			if s = strconv.FormatFloat(v, 'f', -1, 64); !strings.Contains(s, ".") {
				s += ".0"
			}
		}
		p.add(text(s)...)
	case text:
		p.quote(v)
	case list:
		p.each('[', ']', v, level, func(item any) { p.print(item, level+1) })
	case *dict:
		pairs := p.pairs(v)
		if p.sorted {
			slices.SortFunc(pairs, func(a, b any) int { return p.order(a.(list)[0], b.(list)[0]) })
		}
		p.each('{', '}', pairs, level, func(pair any) {
			p.print(pair.(list)[0], level+1)
			p.add(p.colon...)
			p.print(pair.(list)[1], level+1)
		})
	default:
		fail("cannot print %s", describe(v))
	}
}

func (p *printer) each(open, end rune, items list, level int, print func(any)) {
	newLine := func(level int) {
		if p.indented && len(items) > 0 {
			p.add('\n')
			for range level {
				p.add(p.indent...)
			}
		}
	}
	p.add(open)
	for i, item := range items {
		if i > 0 {
			p.add(p.comma...)
		}
		newLine(level + 1)
		print(item)
	}
	newLine(level)
	p.add(end)
}

func (p *printer) quote(t text) {
	mark := '\''
	if p.json || p.find(t, text("'")) >= 0 && p.find(t, text(`"`)) < 0 {
		mark = '"'
	}
	p.add(mark)
	for _, marked := range t {
		escape := ""
		switch c := marked &^ fromUser; {
		case c == mark || c == '\\':
			escape = `\` + string(c)
		case c == '\n' || c == '\r' || c == '\t' || p.json && (c == '\b' || c == '\f'), !p.json && c >= 0x100 && !unicode.IsPrint(c):
			escape = strings.Trim(strconv.QuoteRune(c), "'")
		case !p.json && !unicode.IsPrint(c):
			escape = fmt.Sprintf(`\x%02x`, c)
		case c < ' ' || p.ascii && c > '~':
			for _, unit := range utf16.AppendRune(nil, c) {
				escape += fmt.Sprintf(`\u%04x`, unit)
			}
		default:
			p.add(marked)
		}
		for _, c := range escape {
			p.add(c | marked&fromUser)
		}
	}
	p.add(mark)
}
