package chars

import "unicode/utf8"

var (
	extend, spacing, control, prepend = class("GCB=Extend"), class("GCB=SpacingMark"), class("GCB=Control"), class("GCB=Prepend")
	consonant, linker, inConjunct     = class("InCB=Consonant"), class("InCB=Linker"), class("InCB=Extend")
	pictograph                        = class("ExtPict")
)

const joiner = '\u200d'

// Grapheme returns the length of the extended grapheme cluster that begins text, by Unicode's annex 29.
func Grapheme(text []byte) int {
	last, n := utf8.DecodeRune(text)
	switch {
	case n == len(text):
		return n
	case last == '\r' && text[1] == '\n':
		return 2
	case last < utf8.RuneSelf && text[1] < utf8.RuneSelf, breaks(last):
		return n
	}
	var emoji, conjunct, linked, halfFlag bool // what the cluster so far ends in
	for {
		joinsEmoji := emoji && last == joiner
		emoji = pictograph().Has(last) || emoji && extend().Has(last)
		if conjunct && linker().Has(last) {
			linked = true
		} else if !conjunct || !inConjunct().Has(last) {
			conjunct, linked = consonant().Has(last), false
		}
		halfFlag = !halfFlag && regional(last)

		c, size := utf8.DecodeRune(text[n:])
		joins := c == joiner || extend().Has(c) || spacing().Has(c) || prepend().Has(last) || sameSyllable(last, c) ||
			joinsEmoji && pictograph().Has(c) || linked && consonant().Has(c) || halfFlag && regional(c)
		if size == 0 || !joins || breaks(c) {
			return n
		}
		last, n = c, n+size
	}
}

func breaks(c rune) bool   { return c == '\r' || c == '\n' || control().Has(c) }
func regional(c rune) bool { return 0x1f1e6 <= c && c <= 0x1f1ff }

// sameSyllable reports whether b continues the Hangul syllable that a is in.
func sameSyllable(a, b rune) bool {
	_, end := jamo(a)
	begin, _ := jamo(b)
	return end != 0 && begin != 0 && (begin == end || begin == end+1)
}

// jamo returns the parts of a syllable that c begins and ends with: 1 leading, 2 vowel, 3 trailing, or 0.
func jamo(c rune) (begin, end int) {
	switch {
	case 0x1100 <= c && c < 0x1160, 0xa960 <= c && c <= 0xa97c:
		return 1, 1
	case 0x1160 <= c && c < 0x11a8, 0xd7b0 <= c && c <= 0xd7c6:
		return 2, 2
	case 0x11a8 <= c && c < 0x1200, 0xd7cb <= c && c <= 0xd7fb:
		return 3, 3
	case 0xac00 <= c && c <= 0xd7a3:
		return 1, 2 + min(int(c-0xac00)%28, 1)
	}
	return 0, 0
}
