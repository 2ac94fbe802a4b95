package chars

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

//go:embed tables.txt
var tables string

// The classes are read at their first use.
var (
	Word        = class("word")         // what an added token's single_word and Whitespace take for part of a word
	PatternWord = class("pattern-word") // \w in a file's own patterns
	Numeric     = class("numeric")
	Punctuation = class("punctuation") // with all of ASCII's symbols
	Unclean     = class("unclean")     // what BERT's clean_text removes
	Nonspacing  = class("nonspacing")  // what BERT's strip_accents removes
	Mark        = class("mark")        // what StripAccents removes
	// Normalizable has the characters that decompose or have a combining class in Unicode 9.
	Normalizable = class("normalizable")
	Space        = sync.OnceValue(func() *Set { return fromTable(unicode.White_Space) })
)

func class(name string) func() *Set {
	return sync.OnceValue(func() *Set { return NewSet(pairs(func(n string) bool { return n == name })...) })
}

// pairs returns the pairs on the lines whose names are wanted.
func pairs(wanted func(name string) bool) (out []Range) {
	for line := range strings.Lines(tables) {
		if name, rest, _ := strings.Cut(line, " "); wanted(name) {
			for pair := range strings.FieldsSeq(rest) {
				a, b, _ := strings.Cut(pair, "-")
				lo, _ := strconv.ParseInt(a, 16, 32)
				hi, _ := strconv.ParseInt(b, 16, 32)
				out = append(out, Range{rune(lo), rune(hi)})
			}
		}
	}
	return out
}

func fromTable(t *unicode.RangeTable) *Set {
	var out []Range
	add := func(lo, hi, stride rune) {
		for ; stride > 1 && lo < hi; lo += stride {
			out = append(out, Range{lo, lo})
		}
		out = append(out, Range{lo, hi})
	}
	for _, r := range t.R16 {
		add(rune(r.Lo), rune(r.Hi), rune(r.Stride))
	}
	for _, r := range t.R32 {
		add(rune(r.Lo), rune(r.Hi), rune(r.Stride))
	}
	return NewSet(out...)
}

// Property returns the general category or the script that \p{name} stands for, or nil.
func Property(name string) *Set {
	if found := pairs(func(n string) bool { return n == name || len(n) == 2 && n[:1] == name }); found != nil && name[0] <= 'Z' {
		return NewSet(found...)
	}
	if script := unicode.Scripts[name]; script != nil {
		return fromTable(script)
	}
	return nil
}

var lowercase = sync.OnceValue(func() map[rune]rune {
	m := map[rune]rune{}
	for _, p := range pairs(func(n string) bool { return n == "lowercase" }) {
		m[p.Lo] = p.Hi
	}
	return m
})

// AppendLower appends the lower case of c, without regard to its neighbours.
func AppendLower(out []rune, c rune) []rune {
	if c <= unicode.MaxASCII {
		return append(out, unicode.ToLower(c))
	}
	if c == 'İ' {
		return append(out, 'i', '\u0307')
	}
	if lower, ok := lowercase()[c]; ok {
		c = lower
	}
	return append(out, c)
}

// ByteChar is the printable character that stands for each byte in a byte-level vocabulary.
var ByteChar = func() (table [256]rune) {
	next := rune(256)
	for b := range table {
		if table[b] = rune(b); b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			table[b] = next
			next++
		}
	}
	return table
}()
