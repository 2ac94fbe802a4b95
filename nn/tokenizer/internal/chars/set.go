// Package chars classifies characters as the tokenizers library does. That library's parts follow four editions of
// Unicode, from 8 to 17, and Go's tables change with the compiler, so the classes come from tables.txt.
package chars

import (
	"cmp"
	"slices"
	"unicode"
)

// Range is the characters from Lo to Hi inclusive.
type Range struct{ Lo, Hi rune }

// Set is a set of characters.
type Set struct {
	Ranges []Range // sorted and apart
	ascii  [2]uint64
}

// NewSet returns the union of ranges, whose slice it takes over.
func NewSet(ranges ...Range) *Set {
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.Lo, b.Lo) })
	s := &Set{Ranges: ranges[:0]}
	for _, r := range ranges {
		if n := len(s.Ranges); n > 0 && r.Lo <= s.Ranges[n-1].Hi+1 {
			s.Ranges[n-1].Hi = max(s.Ranges[n-1].Hi, r.Hi)
		} else {
			s.Ranges = append(s.Ranges, r)
		}
		for c := r.Lo; c <= min(r.Hi, unicode.MaxASCII); c++ {
			s.ascii[c>>6] |= 1 << (c & 63)
		}
	}
	return s
}

// Has reports whether c is in the set.
func (s *Set) Has(c rune) bool {
	if c <= unicode.MaxASCII {
		return s.ascii[c>>6&1]>>(c&63)&1 != 0
	}
	return s.search(c)
}

func (s *Set) search(c rune) bool {
	lo, hi := 0, len(s.Ranges)
	for lo < hi {
		if mid := (lo + hi) >> 1; s.Ranges[mid].Hi < c {
			lo = mid + 1
		} else {
			hi = mid
		}
	}
	return lo < len(s.Ranges) && s.Ranges[lo].Lo <= c
}

// Not returns the set of all other characters.
func (s *Set) Not() *Set {
	var gaps []Range
	next := rune(0)
	for _, r := range s.Ranges {
		if r.Lo > next {
			gaps = append(gaps, Range{next, r.Lo - 1})
		}
		next = r.Hi + 1
	}
	if next <= unicode.MaxRune {
		gaps = append(gaps, Range{next, unicode.MaxRune})
	}
	return NewSet(gaps...)
}

// Union returns the characters that are in any of sets.
func Union(sets ...*Set) *Set {
	var all []Range
	for _, s := range sets {
		all = append(all, s.Ranges...)
	}
	return NewSet(all...)
}
