package prepare

import (
	"errors"
	"slices"
)

// behavior says what becomes of a delimiter.
type behavior int

const (
	removed behavior = iota
	isolated
	mergedWithPrevious
	mergedWithNext
	contiguous
)

func (b *behavior) UnmarshalText(text []byte) error {
	names := []string{"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"}
	if *b = behavior(slices.Index(names, string(text))); *b < 0 {
		return errors.New("unknown behavior")
	}
	return nil
}

// joins reports whether two neighbours make one part, given which of them are delimiters.
func (b behavior) joins(left, right bool) bool {
	return b == mergedWithPrevious && !left && right || b == mergedWithNext && left && !right || b == contiguous && left == right
}

// A cut is a delimiter, or what lies between two.
type cut struct {
	Span
	delimiter bool
}

// split divides each part at what find finds, or with invert at all the rest.
func split(find finder, how behavior, invert bool) Step {
	return func(t *Text) error {
		var base, done int32
		gap := func(end int32) {
			if done < end {
				t.cuts = append(t.cuts, cut{Span{done, end}, invert})
			}
		}
		found := func(start, end int) {
			gap(base + int32(start))
			done = base + int32(end)
			t.cuts = append(t.cuts, cut{Span{base + int32(start), done}, !invert})
		}
		parts := t.parts[:0]
		for _, p := range t.Parts {
			t.cuts, base, done = t.cuts[:0], p.Start, p.Start
			if err := find(t.Bytes[p.Start:p.End], t.Budget, found); err != nil {
				return err
			}
			gap(p.End)
			start := p.Start
			for i, c := range t.cuts {
				if i+1 < len(t.cuts) && how.joins(c.delimiter, t.cuts[i+1].delimiter) {
					continue
				}
				if how != removed || !c.delimiter {
					parts = keep(parts, Span{start, c.End})
				}
				start = c.End
			}
		}
		t.Parts, t.parts = parts, t.Parts
		return nil
	}
}
