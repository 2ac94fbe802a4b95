// Package prepare turns text into the words that a model encodes: it has the normalizers and the pre-tokenizers.
package prepare

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/pattern"
)

// mayGrowTo returns the limit for a text of n bytes. Each byte of it takes tens of bytes of memory.
func mayGrowTo(n int) int { return min(64*n+slack, 8*n+1<<20, 1<<28) }

const slack = 256

// Span is a range of bytes.
type Span struct{ Start, End int32 }

// Text is valid UTF-8 on its way through the steps. It needs only a Budget, and reuses its memory.
type Text struct {
	aligned
	Budget *pattern.Budget
	Parts  []Span // of Bytes: in order, and none empty

	limit int
	out   aligned // what a step is writing
	parts []Span
	cuts  []cut
	edits []edit
	runes []rune
}

type aligned struct {
	Bytes []byte
	From  []Span // for each byte, the character of the original text that it came from
}

// A Step changes a text or divides its parts.
type Step func(*Text) error

// Set makes t one part: the bytes of original in span.
func (t *Text) Set(original []byte, span Span) {
	t.Bytes, t.From = append(t.Bytes[:0], original[span.Start:span.End]...), slices.Grow(t.From[:0], int(span.End-span.Start))
	for i := span.Start; i < span.End; {
		_, n := utf8.DecodeRune(original[i:])
		for range n {
			t.From = append(t.From, Span{i, i + int32(n)})
		}
		i += int32(n)
	}
	t.Parts = keep(t.Parts[:0], Span{0, int32(len(t.Bytes))})
	t.limit = mayGrowTo(len(t.Bytes))
}

// SetPart makes t one part: a span of another text.
func (t *Text) SetPart(of *Text, span Span) {
	t.Bytes = append(t.Bytes[:0], of.Bytes[span.Start:span.End]...)
	t.From = append(t.From[:0], of.From[span.Start:span.End]...)
	t.Parts = keep(t.Parts[:0], Span{0, int32(len(t.Bytes))})
	from := of.Origin(span)
	t.limit = min(of.limit, max(mayGrowTo(int(from.End-from.Start)), len(t.Bytes)+slack))
}

// Origin returns the bytes of the original text that a span of t came from. The span is not empty.
func (t *Text) Origin(s Span) Span { return Span{t.From[s.Start].Start, t.From[s.End-1].End} }

// Apply runs steps in order.
func (t *Text) Apply(steps []Step) error {
	for _, step := range steps {
		if err := t.Budget.Spend(len(t.Bytes)); err != nil {
			return err
		}
		if err := step(t); err != nil {
			return err
		}
	}
	return nil
}

func keep(parts []Span, s Span) []Span {
	if s.Start == s.End {
		return parts
	}
	return append(parts, s)
}

// rewrite is the step that replaces each part with what write puts.
func rewrite(write func(t *Text, in aligned) error) Step {
	return func(t *Text) error {
		t.out = aligned{slices.Grow(t.out.Bytes[:0], len(t.Bytes)), slices.Grow(t.out.From[:0], len(t.Bytes))}
		parts := t.Parts[:0]
		for _, p := range t.Parts {
			start := len(t.out.Bytes)
			if err := write(t, aligned{t.Bytes[p.Start:p.End], t.From[p.Start:p.End]}); err != nil {
				return err
			}
			if t.full() {
				return fmt.Errorf("normalizing makes the text longer than %d bytes", t.limit)
			}
			parts = keep(parts, Span{int32(start), int32(len(t.out.Bytes))})
		}
		t.aligned, t.out, t.Parts = t.out, t.aligned, parts
		return nil
	}
}

func (t *Text) full() bool { return len(t.out.Bytes) > t.limit }

func (t *Text) put(c rune, from Span) {
	if t.full() {
		return
	}
	for t.out.Bytes = utf8.AppendRune(t.out.Bytes, c); len(t.out.From) < len(t.out.Bytes); {
		t.out.From = append(t.out.From, from)
	}
}

func (t *Text) putString(s string, from Span) {
	for _, c := range s {
		if t.put(c, from); t.full() {
			return
		}
	}
}

func (t *Text) copy(in aligned, start, end int) {
	t.out.Bytes = append(t.out.Bytes, in.Bytes[start:end]...)
	t.out.From = append(t.out.From, in.From[start:end]...)
}

// before returns the origin of what is inserted at byte i: that of the character before it.
func (in aligned) before(i int) Span {
	if i == 0 {
		return Span{in.From[0].Start, in.From[0].Start}
	}
	return in.From[i-1]
}

// each is the step that replaces each character with those that f appends.
func each(f func(out []rune, c rune) []rune) Step {
	return rewrite(func(t *Text, in aligned) error {
		out := t.runes
		for i := 0; i < len(in.Bytes); {
			c, n := utf8.DecodeRune(in.Bytes[i:])
			out = f(out[:0], c)
			for _, c := range out {
				t.put(c, in.From[i])
			}
			i += n
		}
		t.runes = out
		return nil
	})
}

// An edit is a character of the output, which stands for the next takes characters of the input.
type edit struct {
	char  rune
	takes int32
	class uint8 // canonical combining class, where that matters
}

// putEdits writes t.edits. Origins go by position, so marks that change places also swap origins, as in the library.
func (t *Text) putEdits(in aligned) {
	i := 0
	for _, e := range t.edits {
		if e.takes <= 0 || i == len(in.Bytes) {
			t.put(e.char, in.before(i))
			continue
		}
		t.put(e.char, in.From[i])
		for range e.takes {
			_, n := utf8.DecodeRune(in.Bytes[i:])
			i += n
		}
	}
}
