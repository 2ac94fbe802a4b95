package tokenizer

import (
	"bytes"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/chars"
	"github.com/reef-ml/reef/nn/tokenizer/internal/model"
	"github.com/reef-ml/reef/nn/tokenizer/internal/pattern"
	"github.com/reef-ml/reef/nn/tokenizer/internal/prepare"
	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

const maxAdded, maxAddedBytes = 1 << 18, 16 << 20

// addedSteps bounds the work of normalizing all added tokens.
const addedSteps = 1 << 26

var errTooManyAdded = fmt.Errorf("more than %d added tokens, or %d bytes of them", maxAdded, maxAddedBytes)

// An addedToken is found in the text before the model sees it.
type addedToken struct {
	id                                              int32
	content                                         string
	spelling                                        string // what is looked for and decoded: content, normalized if so marked
	special, normalized, lstrip, rstrip, singleWord bool
}

func (a *addedToken) read(v spec.Value) error {
	return v.Read(spec.Fields{
		"content": &a.content, "special": &a.special, "normalized": &a.normalized, "lstrip": &a.lstrip, "rstrip": &a.rstrip,
		"single_word": &a.singleWord, "id": nil, "__type": nil,
	})
}

// blank reports whether a only abbreviates white space, and so is no marker that literal text must be kept from.
func (a *addedToken) blank() bool {
	return !a.special && strings.TrimFunc(a.content, func(c rune) bool { return c == '▁' || unicode.IsSpace(c) }) == ""
}

type addedTokens struct {
	byContent       map[string]*addedToken
	byID            map[int]*addedToken
	list            []*addedToken
	end             int    // one more than the greatest id
	barred          []bool // by id, the special tokens, less those of one character, which have no other spelling
	raw, normalized matcher
}

// add adds a token, or replaces the one of the same content. As in the library, its id is the vocabulary's, or else the
// next free one, whatever the file says.
func (s *addedTokens) add(a addedToken, m *model.Model) error {
	if a.content == "" {
		return nil
	}
	if old := s.byContent[a.content]; old != nil {
		a.id, a.special = old.id, a.special || old.special
		*old = a
		return nil
	}
	if len(s.list) == maxAdded {
		return errTooManyAdded
	}
	if a.id = m.ID(a.content); a.id == model.None {
		a.id = int32(max(s.end, m.Count))
	}
	s.byContent[a.content], s.byID[int(a.id)], s.list, s.end = &a, &a, append(s.list, &a), max(s.end, int(a.id)+1)
	return nil
}

// index readies the tokens for matching, once all are added.
func (s *addedTokens) index(normalizer []prepare.Step) error {
	s.barred = make([]bool, s.end)
	s.raw.trie, s.normalized.trie = model.NewTrie(0), model.NewTrie(0)
	text := prepare.Text{Budget: new(pattern.Budget(addedSteps))}
	size := 0
	for _, a := range s.list {
		m := &s.raw
		if a.spelling = a.content; a.normalized {
			if len(a.content) > model.MaxTokenBytes {
				return fmt.Errorf("the token %.20q is longer than %d bytes", a.content, model.MaxTokenBytes)
			}
			text.Set([]byte(a.content), prepare.Span{End: int32(len(a.content))})
			if err := text.Apply(normalizer); err != nil {
				return err
			}
			m, a.spelling = &s.normalized, string(text.Bytes)
		}
		if size += max(len(a.content), len(a.spelling)); size > maxAddedBytes {
			return errTooManyAdded
		}
		if err := m.trie.Add(a.spelling, int32(len(m.tokens))); err != nil {
			return err
		}
		s.barred[a.id] = a.special && utf8.RuneCountInString(a.content) > 1
		if m.tokens = append(m.tokens, a); a.spelling != "" {
			m.begins[a.spelling[0]] = true
		}
	}
	return nil
}

// A matcher finds added tokens in a text: the leftmost, and of those the longest.
type matcher struct {
	trie   model.Trie // to indices of tokens
	tokens []*addedToken
	begins [256]bool
}

// split visits in order the added tokens of text, and with nil the spans between them. It passes over guarded ones.
func (m *matcher) split(text []byte, guarded func(prepare.Span, *addedToken) bool, visit func(prepare.Span, *addedToken) error) error {
	span := func(start, end int) prepare.Span { return prepare.Span{Start: int32(start), End: int32(end)} }
	done := 0
	for i := 0; i < len(text) && len(m.tokens) > 0; {
		var a *addedToken
		start, end := i, i+1
		if m.begins[text[i]] {
			m.trie.Prefixes(text[i:], func(index int32, size int) {
				if t := m.tokens[index]; t.blank() || !guarded(span(i, i+size), t) {
					a, end = t, i+size
				}
			})
		}
		if i = end; a == nil || a.singleWord && inWord(text[:start], text[end:]) {
			continue
		}
		if a.lstrip {
			start = done + len(bytes.TrimRightFunc(text[done:max(start, done)], unicode.IsSpace))
		}
		if a.rstrip {
			end = len(text) - len(bytes.TrimLeftFunc(text[max(end, done):], unicode.IsSpace))
		}
		if start >= end {
			continue // it lay in the space that the token before it took
		}
		if done < start {
			if err := visit(span(done, start), nil); err != nil {
				return err
			}
		}
		if err := visit(span(start, end), a); err != nil {
			return err
		}
		done = end
	}
	if done == len(text) {
		return nil
	}
	return visit(span(done, len(text)), nil)
}

func inWord(before, after []byte) bool {
	last, _ := utf8.DecodeLastRune(before)
	next, _ := utf8.DecodeRune(after)
	return chars.Word().Has(last) || chars.Word().Has(next)
}
