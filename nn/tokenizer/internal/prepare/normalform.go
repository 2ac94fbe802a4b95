package prepare

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/reef-ml/reef/nn/tokenizer/internal/chars"
)

// normalForm takes its data from package norm, but not the algorithm: norm keeps no origins, puts a joiner into long
// runs of marks, and changes characters newer than the library's Unicode 9.
func normalForm(form norm.Form) Step {
	apart := norm.NFD
	if form == norm.NFKC || form == norm.NFKD {
		apart = norm.NFKD
	}
	return rewrite(func(t *Text, in aligned) error {
		if form.QuickSpan(in.Bytes) == len(in.Bytes) {
			t.copy(in, 0, len(in.Bytes))
			return nil
		}
		if t.edits = decompose(slices.Grow(t.edits[:0], len(in.Bytes)), in.Bytes, apart); form != apart {
			t.edits = compose(t.edits)
		}
		t.putEdits(in)
		return nil
	})
}

// The arithmetic of Hangul syllables.
const (
	syllables, leads, vowels, tails = 0xac00, 0x1100, 0x1161, 0x11a7
	nLeads, nVowels, nTails         = 19, 21, 28
)

func within(c, first, count rune) bool { return first <= c && c < first+count }

func decompose(out []edit, text []byte, form norm.Form) []edit {
	known := chars.Normalizable()
	for len(text) > 0 {
		c, n := utf8.DecodeRune(text)
		if s := c - syllables; within(s, 0, nLeads*nVowels*nTails) {
			out = append(out, edit{char: leads + s/nTails/nVowels, takes: 1}, edit{char: vowels + s/nTails%nVowels})
			if s%nTails != 0 {
				out = append(out, edit{char: tails + s%nTails})
			}
		} else if !known.Has(c) {
			out = append(out, edit{char: c, takes: 1})
		} else {
			pieces := form.Properties(text).Decomposition()
			if pieces == nil {
				pieces = text[:n]
			}
			for takes := int32(1); len(pieces) > 0; takes = 0 {
				c, n := utf8.DecodeRune(pieces)
				out, pieces = append(out, edit{c, takes, form.Properties(pieces).CCC()}), pieces[n:]
			}
		}
		text = text[n:]
	}
	for i := 0; i < len(out); i++ {
		start := i
		for i < len(out) && out[i].class != 0 {
			i++
		}
		if i-start > 1 {
			slices.SortStableFunc(out[start:i], func(a, b edit) int { return cmp.Compare(a.class, b.class) })
		}
	}
	return out
}

func compose(in []edit) []edit {
	out, starter := in[:0], -1
	for _, e := range in {
		if last := len(out) - 1; starter >= 0 && (last == starter || out[last].class < e.class) {
			if c, ok := composite(out[starter].char, e.char); ok {
				out[starter].char = c
				out[starter].takes += e.takes
				continue
			}
		}
		if e.class == 0 {
			starter = len(out)
		}
		out = append(out, e)
	}
	return out
}

func composite(a, b rune) (rune, bool) {
	switch {
	case b < 0x300:
		return 0, false
	case within(a, leads, nLeads) && within(b, vowels, nVowels):
		return syllables + ((a-leads)*nVowels+b-vowels)*nTails, true
	case within(a, syllables, nLeads*nVowels*nTails) && within(b, tails+1, nTails-1):
		return a + b - tails, (a-syllables)%nTails == 0
	case norm.NFC.PropertiesString(string(b)).BoundaryBefore():
		return 0, false
	}
	both := norm.NFC.String(string([]rune{a, b}))
	c, n := utf8.DecodeRuneInString(both)
	return c, n == len(both) && chars.Normalizable().Has(c)
}
