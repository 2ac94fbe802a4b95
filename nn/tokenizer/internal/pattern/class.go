package pattern

import (
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/chars"
)

func only(c rune) *chars.Set { return chars.NewSet(chars.Range{Lo: c, Hi: c}) }

// bareWord is \w outside brackets, where Oniguruma also takes Latin-1's superscripts and fractions.
var bareWord = sync.OnceValue(func() *chars.Set {
	return chars.Union(chars.PatternWord(), only('¹'), only('²'), only('³'), only('¼'), only('½'), only('¾'))
})

// set parses anything that matches one character.
func (p *parser) set() *chars.Set {
	switch {
	case p.eat("."):
		return only('\n').Not()
	case p.eat(`\w`):
		return bareWord()
	case p.eat(`\W`):
		return bareWord().Not()
	case p.eat("["):
		return p.brackets()
	}
	if set := p.named(); set != nil {
		return set
	}
	return p.folded(only(p.char()))
}

// brackets parses what follows an opening bracket.
func (p *parser) brackets() *chars.Set {
	if strings.HasPrefix(p.rest, ":") && strings.Contains(p.rest, ":]") {
		p.fail("a POSIX class")
	}
	negated := p.eat("^")
	var members, outside []*chars.Set // outside has the complements of the operands of &&
	for first := true; first || !p.eat("]"); first = false {
		if p.rest == "" {
			p.fail("an unclosed class")
			break
		}
		if p.eat("&&") {
			members, outside = nil, append(outside, chars.Union(members...).Not())
		} else if p.eat("[") {
			members = append(members, p.brackets())
		} else if set := p.named(); set != nil {
			members = append(members, set)
		} else {
			lo := p.char()
			hi := lo
			if !strings.HasPrefix(p.rest, "-]") && p.eat("-") {
				hi = p.char()
			}
			if hi < lo {
				p.fail("a reversed range")
			}
			members = append(members, chars.NewSet(chars.Range{Lo: lo, Hi: max(lo, hi)}))
		}
		if len(members) > 0 {
			p.spend(len(members[len(members)-1].Ranges))
		}
	}
	set := p.folded(chars.Union(append(outside, chars.Union(members...).Not())...).Not())
	if negated {
		return set.Not()
	}
	return set
}

// named parses an escape that stands for a class, if there is one.
func (p *parser) named() (set *chars.Set) {
	if len(p.rest) < 2 || p.rest[0] != '\\' || !strings.Contains("sSdDwWpP", p.rest[1:2]) {
		return nil
	}
	letter := p.rest[1]
	negated := letter < 'a'
	switch p.rest = p.rest[2:]; letter | ' ' {
	case 's':
		set = chars.Space()
	case 'd':
		set = chars.Property("Nd")
	case 'w':
		set = chars.PatternWord()
	default:
		braced := p.eat("{")
		negated = negated != p.eat("^")
		name, rest, closed := strings.Cut(p.rest, "}")
		if set = chars.Property(name); set == nil || !braced || !closed {
			p.fail("this property")
			return chars.NewSet()
		}
		p.rest = rest
	}
	p.spend(256) // for the search of the tables
	if negated {
		return set.Not()
	}
	return set
}

// char parses one character, plain or escaped.
func (p *parser) char() rune {
	escaped := p.eat(`\`)
	c, n := utf8.DecodeRuneInString(p.rest)
	if n == 0 {
		p.fail("an unfinished escape or range")
		return 0
	}
	if !escaped || c >= utf8.RuneSelf || !unicode.IsLetter(c) && !unicode.IsDigit(c) {
		p.rest = p.rest[n:]
		return c
	}
	if i := strings.IndexRune("tnvfrae", c); i >= 0 {
		p.rest = p.rest[1:]
		return rune("\t\n\v\f\r\a\x1b"[i])
	}
	digits, rest, most := "", "", uint64(unicode.MaxRune)
	switch {
	case strings.HasPrefix(p.rest, "x{") && strings.Contains(p.rest, "}"):
		digits, rest, _ = strings.Cut(p.rest[2:], "}")
	case c == 'x' && len(p.rest) >= 3: // a byte, which is a character only in ASCII
		digits, rest, most = p.rest[1:3], p.rest[3:], unicode.MaxASCII
	case c == 'u' && len(p.rest) >= 5:
		digits, rest = p.rest[1:5], p.rest[5:]
	}
	code, err := strconv.ParseUint(digits, 16, 32)
	if err != nil || code > most {
		p.fail("this escape")
		return 0
	}
	p.rest = rest
	return rune(code)
}

// folded adds the other cases of a set's characters, where case is ignored.
func (p *parser) folded(set *chars.Set) *chars.Set {
	if !p.fold || p.err != nil {
		return set
	}
	var others []chars.Range
	for _, cased := range unicode.CaseRanges {
		for c := rune(cased.Lo); c <= rune(cased.Hi); c++ {
			if set.Has(c) {
				for other := unicode.SimpleFold(c); other != c; other = unicode.SimpleFold(other) {
					others = append(others, chars.Range{Lo: other, Hi: other})
				}
			}
		}
	}
	p.spend(len(unicode.CaseRanges) + len(others))
	return chars.Union(set, chars.NewSet(others...))
}
