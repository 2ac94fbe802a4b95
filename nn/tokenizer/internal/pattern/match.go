// Package pattern matches the regular expressions of tokenizer files, which are in Oniguruma's Ruby syntax and need
// look-ahead. Unlike the Go libraries that have look-ahead, it takes its classes from package chars, works on UTF-8,
// and bounds backtracking by a count of steps, so that an outcome never depends on the clock.
package pattern

import (
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/chars"
	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

const (
	maxSource    = 8 << 10 // bytes of a pattern
	maxSize      = 1 << 16 // its nodes, with counted groups written out
	maxDepth     = 1 << 16 // choices open at once
	maxWork      = 1 << 20 // nodes and ranges of characters that one Compiler makes
	stepsPerByte = 1024
)

// Budget is the steps that are left for a text. All the work on it draws on one, or a sequence of patterns, each on the
// longer text of the one before, would multiply their allowances.
type Budget int

// Grant adds the steps for so many more bytes.
func (b *Budget) Grant(bytes int) { *b += Budget(stepsPerByte * (bytes + 16)) }

// Spend takes steps, and fails if there are too few.
func (b *Budget) Spend(steps int) error {
	if *b -= Budget(steps); *b < 0 {
		return errors.New("the tokenizer takes too many steps")
	}
	return nil
}

// Pattern is a compiled regular expression. It is safe for concurrent use.
type Pattern struct {
	source string
	match  matcher
}

// A matcher returns where the match that has reached byte i ends, or -1.
type matcher func(s *search, i int) int

// A node makes the matcher for a piece of a pattern, given the matcher for what follows it.
type node func(next matcher) matcher

type search struct {
	text         []byte
	steps, depth int // left to spend
}

// Read compiles a file's {"String": ...} or {"Regex": ...}.
func (c *Compiler) Read(v spec.Value) (*Pattern, error) {
	var literal, regex *string
	if err := v.Read(spec.Fields{"String": &literal, "Regex": &regex}); err != nil {
		return nil, fmt.Errorf("pattern: %w", err)
	}
	switch {
	case (literal == nil) == (regex == nil):
		return nil, errors.New("a pattern is either a String or a Regex")
	case regex != nil:
		return c.Compile(*regex)
	}
	return c.Compile(regexp.QuoteMeta(*literal))
}

// Find calls found with each match in text, from the left. It fails if that takes too much backtracking.
func (p *Pattern) Find(text []byte, budget *Budget, found func(start, end int)) error {
	s := &search{text, int(*budget), maxDepth}
	for i, last := 0, -1; i <= len(text) && len(text) > 0; {
		end := p.match(s, i)
		if s.steps < 0 {
			*budget = -1
			return fmt.Errorf("the pattern %#.60q backtracks too much on this text", p.source)
		}
		if end > i || end == i && i != last {
			found(i, end)
			last = end
		}
		if end > i {
			i = end
		} else {
			_, n := utf8.DecodeRune(text[i:])
			i += max(n, 1)
		}
	}
	*budget = Budget(s.steps)
	return nil
}

// try runs one of several choices.
func (s *search) try(m matcher, i int) int {
	if s.steps--; s.steps < 0 || s.depth == 0 {
		s.steps = -1
		return -1
	}
	s.depth--
	end := m(s, i)
	s.depth++
	return end
}

// take returns the size of the character at i if it is in set, and otherwise 0.
func (s *search) take(set *chars.Set, i int) int {
	s.steps--
	if c, n := utf8.DecodeRune(s.text[i:]); set.Has(c) {
		return n
	}
	return 0
}

func accept(_ *search, i int) int { return i }

// run matches from least to most characters of set, as many as it can, without recursion.
func run(set *chars.Set, least, most int) node {
	return func(next matcher) matcher {
		return func(s *search, i int) int {
			count := 0
			for ; count < most; count++ {
				n := s.take(set, i)
				if n == 0 {
					break
				}
				i += n
			}
			for ; count >= least && s.steps >= 0; count-- {
				if end := s.try(next, i); end >= 0 || count == least {
					return end
				}
				for i--; !utf8.RuneStart(s.text[i]); {
					i--
				}
			}
			return -1
		}
	}
}

func sequence(nodes []node) node {
	return func(next matcher) matcher {
		for i := len(nodes) - 1; i >= 0; i-- {
			next = nodes[i](next)
		}
		return next
	}
}

func firstOf(choices ...matcher) matcher {
	return func(s *search, i int) int {
		for _, m := range choices {
			if end := s.try(m, i); end >= 0 || s.steps < 0 {
				return end
			}
		}
		return -1
	}
}

func either(nodes []node) node {
	return func(next matcher) matcher {
		choices := make([]matcher, len(nodes))
		for i, n := range nodes {
			choices[i] = n(next)
		}
		return firstOf(choices...)
	}
}

// repeat matches body from least to most times.
func repeat(body node, least, most int, lazy bool) node {
	return func(next matcher) matcher {
		choose := func(more matcher) matcher {
			if lazy {
				return firstOf(next, more)
			}
			return firstOf(more, next)
		}
		m := next
		if most == unbounded {
			var loop matcher
			loop = choose(body(func(s *search, i int) int { return loop(s, i) }))
			m = loop
		} else {
			for range most - least {
				m = choose(body(m))
			}
		}
		for range least {
			m = body(m)
		}
		return m
	}
}

// atomic matches body and never gives any of it back.
func atomic(body node) node {
	return func(next matcher) matcher {
		m := body(accept)
		return func(s *search, i int) int {
			if i = s.try(m, i); i < 0 {
				return -1
			}
			return s.try(next, i)
		}
	}
}

// check matches the empty string where holds does.
func check(holds func(s *search, i int) bool) node {
	return func(next matcher) matcher {
		return func(s *search, i int) int {
			if !holds(s, i) {
				return -1
			}
			return s.try(next, i)
		}
	}
}

// look matches where body does or does not, as wanted, when it begins behind characters earlier.
func look(body node, behind int, wanted bool) node {
	m := body(accept)
	return check(func(s *search, i int) bool {
		for range behind {
			if s.steps--; i == 0 {
				return !wanted
			}
			_, n := utf8.DecodeLastRune(s.text[:i])
			i -= n
		}
		return s.try(m, i) >= 0 == wanted
	})
}

func lineStart(s *search, i int) bool { return i == 0 || s.text[i-1] == '\n' && i < len(s.text) }
func lineEnd(s *search, i int) bool   { return i == len(s.text) || s.text[i] == '\n' }

func wordEdge(s *search, i int) bool {
	before, _ := utf8.DecodeLastRune(s.text[:i])
	after, _ := utf8.DecodeRune(s.text[i:])
	return bareWord().Has(before) != bareWord().Has(after)
}

var anchors = map[string]func(s *search, i int) bool{
	`^`:  lineStart,
	`$`:  lineEnd,
	`\A`: func(_ *search, i int) bool { return i == 0 },
	`\z`: func(s *search, i int) bool { return i == len(s.text) },
	`\Z`: func(s *search, i int) bool { return i >= len(s.text)-1 && lineEnd(s, i) },
	`\b`: wordEdge,
	`\B`: func(s *search, i int) bool { return !wordEdge(s, i) },
}
