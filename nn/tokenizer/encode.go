package tokenizer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"unicode/utf8"

	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/nn/tokenizer/internal/model"
	"github.com/reef-ml/reef/nn/tokenizer/internal/pattern"
	"github.com/reef-ml/reef/nn/tokenizer/internal/prepare"
)

const (
	maxText       = 64 << 20
	memoryPerByte = 96      // about what encoding takes
	pooledText    = 4 << 20 // the memory for a longer text is not kept
)

// Encode returns the tokens of text, with the model's special tokens around them. An empty text gives only those.
// Invalid UTF-8, or a text of more than 64 MiB, is an error.
func (t *Tokenizer) Encode(text string, opts ...Option) (Encoding, error) {
	if !t.isLoaded() {
		return Encoding{}, errNotLoaded
	}
	e, _ := t.encoders.Get().(*encoder)
	if e == nil {
		e = &encoder{Tokenizer: t}
		e.normal.Budget, e.words.Budget = &e.budget, &e.budget
	}
	e.options = t.defaults
	for _, opt := range opts {
		if opt != nil {
			opt(&e.options)
		}
	}
	out, err := e.encode(text)
	if e.options = (options{}); cap(e.original) <= pooledText {
		t.encoders.Put(e)
	}
	if err != nil {
		return Encoding{}, fmt.Errorf("tokenizer: %w", err)
	}
	return out, nil
}

// An encoder is the state of one call, and memory for the next.
type encoder struct {
	*Tokenizer
	options
	original      []byte
	normal, words prepare.Text
	work          model.Work
	sequences     [2][]token

	// Of the text in hand:
	budget  pattern.Budget
	tokens  []token
	word    int32
	enough  int            // tokens, after which truncation would drop the rest; 0 for no such limit
	guarded []prepare.Span // the literal spans, sorted and apart
}

type token struct {
	prepare.Span
	id, word    int32
	lead, trail int32 // spaces at its ends, if the post-processor trims them
}

var errEnough = errors.New("enough tokens")

func (e *encoder) encode(text string) (Encoding, error) {
	texts := []string{text}
	if e.pair != nil {
		texts = append(texts, *e.pair)
	}
	sequences := make([][]token, len(texts), 2)
	for i, text := range texts {
		if err := e.begin(text, i); err != nil {
			return Encoding{}, err
		}
		err := e.added.raw.split(e.original, func(s prepare.Span, _ *addedToken) bool { return e.isGuarded(s) }, e.segment)
		if err != nil && !errors.Is(err, errEnough) {
			return Encoding{}, err
		}
		e.sequences[i], sequences[i] = e.tokens, e.tokens
	}
	template := e.post.templates[len(texts)-1]
	if template == nil {
		return Encoding{}, errors.New("the post_processor has no template for a pair")
	}
	extra := 0
	for _, p := range template {
		if !e.bare {
			extra += len(p.ids)
		}
	}
	truncated, err := e.truncation.apply(sequences, extra)
	if err != nil {
		return Encoding{}, err
	}
	for i, text := range texts {
		e.post.trim(sequences[i], text)
	}
	out := assemble(template, sequences, extra)
	out.Truncated = truncated
	return out, nil
}

// begin checks the first or second text, and makes it the one in hand.
func (e *encoder) begin(text string, which int) error {
	if len(text) > maxText {
		return fmt.Errorf("a text of %d bytes is over the limit of %d", len(text), maxText)
	}
	if !utf8.ValidString(text) {
		for i, c := range text {
			if _, n := utf8.DecodeRuneInString(text[i:]); c == utf8.RuneError && n == 1 {
				return fmt.Errorf("the %s has invalid UTF-8 at byte %d", [...]string{"text", "second text"}[which], i)
			}
		}
	}
	if err := mem.Afford(memoryPerByte * len(text)); err != nil {
		return fmt.Errorf("a text of %d bytes: %w", len(text), err)
	}
	e.budget = 0
	e.budget.Grant(len(text))
	e.original, e.tokens, e.word = append(e.original[:0], text...), e.sequences[which][:0], 0
	switch e.enough = e.truncation.length; {
	case e.truncation.left || e.pair != nil && which == 0:
		e.enough = 0
	case e.enough > 0 && which > 0: // it matters which of the two is longer
		e.enough = max(e.enough, len(e.sequences[0]))
	}
	e.guarded = e.guarded[:0]
	if e.allLiteral {
		e.guarded = append(e.guarded, prepare.Span{End: int32(len(text))})
	}
	if which > 0 {
		return nil
	}
	slices.SortFunc(e.literal, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	for _, s := range e.literal {
		if s.Start < 0 || s.End < s.Start || s.End > len(text) {
			return fmt.Errorf("the literal span %d:%d is not within a text of %d bytes", s.Start, s.End, len(text))
		}
		if n := len(e.guarded); n > 0 && int32(s.Start) <= e.guarded[n-1].End {
			e.guarded[n-1].End = max(e.guarded[n-1].End, int32(s.End))
		} else if s.Start < s.End {
			e.guarded = append(e.guarded, prepare.Span{Start: int32(s.Start), End: int32(s.End)})
		}
	}
	return nil
}

// isGuarded reports whether a span of the original text overlaps a literal one.
func (e *encoder) isGuarded(s prepare.Span) bool {
	i := sort.Search(len(e.guarded), func(i int) bool { return e.guarded[i].End > s.Start })
	return i < len(e.guarded) && e.guarded[i].Start < s.End
}

// segment encodes a span of the original text: an added token, or what lies between two.
func (e *encoder) segment(s prepare.Span, a *addedToken) error {
	if a != nil {
		e.emitAdded(a, s, e.original[s.Start:s.End])
		return nil
	}
	if e.work.Barred = nil; e.isGuarded(s) {
		e.work.Barred = e.added.barred // a model's own vocabulary may have them too
	}
	e.normal.Set(e.original, s)
	if err := e.normal.Apply(e.normalizer); err != nil {
		return err
	}
	// The library's origins lag after some normalizers, so where a token would lie is not trusted to the byte: it is
	// also literal unless the original text there spells it.
	guarded := func(at prepare.Span, a *addedToken) bool {
		from := e.normal.Origin(at)
		return e.isGuarded(from) || e.isGuarded(s) && !bytes.Contains(e.original[from.Start:from.End], []byte(a.content))
	}
	return e.added.normalized.split(e.normal.Bytes, guarded, e.normalSegment)
}

// normalSegment is segment for a span of the normalized text.
func (e *encoder) normalSegment(s prepare.Span, a *addedToken) error {
	if a != nil {
		e.emitAdded(a, e.normal.Origin(s), e.normal.Bytes[s.Start:s.End])
		return nil
	}
	e.words.SetPart(&e.normal, s)
	if err := e.words.Apply(e.preTokenizer); err != nil {
		return err
	}
	for _, w := range e.words.Parts {
		pieces, err := e.model.Encode(&e.work, e.words.Bytes[w.Start:w.End])
		if err != nil {
			return err
		}
		for _, p := range pieces {
			t := token{Span: e.words.Origin(prepare.Span{Start: w.Start + p.Start, End: w.Start + p.End}), id: p.ID, word: e.word}
			if len(e.post.trims) > 0 {
				t.lead, t.trail = spacesAround(e.model.Tokens[p.ID])
			}
			e.tokens = append(e.tokens, t)
		}
		if e.word++; e.enough > 0 && len(e.tokens) > e.enough {
			return errEnough
		}
	}
	return nil
}

func (e *encoder) emitAdded(a *addedToken, from prepare.Span, matched []byte) {
	t := token{Span: from, id: a.id, word: e.word}
	if len(e.post.trims) > 0 {
		t.lead, t.trail = spacesAround(string(matched))
	}
	e.tokens, e.word = append(e.tokens, t), e.word+1
}
