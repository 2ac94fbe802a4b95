// Package tokenizer turns text into the token ids of a pretrained model, and back. It reads the tokenizer.json of
// Hugging Face's tokenizers library, and gives that library's ids, offsets and text.
//
// A file is untrusted input. A component or a setting that is not supported is an error that names it, and
// docs/limits.md lists the limits.
package tokenizer

import (
	"cmp"
	"errors"
	"sync"

	"github.com/reef-ml/reef/nn/tokenizer/internal/decode"
	"github.com/reef-ml/reef/nn/tokenizer/internal/model"
	"github.com/reef-ml/reef/nn/tokenizer/internal/prepare"
)

// Tokenizer encodes and decodes text. It is safe for concurrent use.
type Tokenizer struct {
	added                    addedTokens
	normalizer, preTokenizer []prepare.Step
	model                    *model.Model
	post                     postProcessor
	decoder                  decode.Decoder

	defaults  options
	maxLength int
	roles     map[string]string // from "pad" and the like to tokens
	encoders  sync.Pool
}

// Encoding is the tokens of a text or a pair of texts. Its slices have one element for each token. It is never padded.
type Encoding struct {
	IDs []int
	// TypeIDs are the model's token_type_ids.
	TypeIDs []int
	// Offsets are the bytes that each token came from, in its own text of a pair. They hold whole characters, so tokens
	// that divide a character overlap.
	Offsets []Span
	// Words numbers the pre-tokenizer's words from 0 in each text. It is -1 where Special is true.
	Words []int
	// Special marks the tokens that were put around the text, such as [CLS], and not those written in it.
	// Their offsets are zero.
	Special []bool
	// Truncated reports whether tokens were cut off.
	Truncated bool
}

// Span is the bytes text[Start:End].
type Span struct{ Start, End int }

var errNotLoaded = errors.New("tokenizer: the tokenizer is nil or empty; make one with Load")

func (t *Tokenizer) isLoaded() bool { return t != nil && t.model != nil }

// Size returns one more than the greatest id, added tokens included.
func (t *Tokenizer) Size() int {
	if !t.isLoaded() {
		return 0
	}
	return max(len(t.model.Tokens), t.added.end)
}

// ID returns the id of a token, spelled as the vocabulary spells it.
func (t *Tokenizer) ID(token string) (id int, ok bool) {
	if !t.isLoaded() {
		return 0, false
	}
	if a := t.added.byContent[token]; a != nil {
		return int(a.id), true
	}
	id = int(t.model.ID(token))
	return id, id != model.None
}

// Token returns the token that has an id, spelled as the vocabulary spells it.
func (t *Tokenizer) Token(id int) (token string, ok bool) {
	if !t.isLoaded() {
		return "", false
	}
	if a := t.added.byID[id]; a != nil {
		return a.content, true
	}
	if id >= 0 && id < len(t.model.Tokens) {
		token = t.model.Tokens[id]
	}
	return token, token != ""
}

// IsSpecial reports whether id is that of a special token, which [Tokenizer.Decode] leaves out.
func (t *Tokenizer) IsSpecial(id int) bool {
	token, ok := t.Token(id) // a vocabulary may have it under several ids
	if !ok {
		return false
	}
	a := t.added.byContent[token]
	return a != nil && a.special
}

// SpecialID returns the id of the token with a role: "bos", "eos", "unk", "sep", "pad", "cls" or "mask". A model's
// folder names these. A tokenizer.json alone names at most "pad".
func (t *Tokenizer) SpecialID(role string) (id int, ok bool) {
	return t.ID(cmp.Or(t, new(Tokenizer)).roles[role])
}

// MaxLength returns the model_max_length of a model's folder, or 0 if it states none. Only [Truncate] applies it.
func (t *Tokenizer) MaxLength() int { return cmp.Or(t, new(Tokenizer)).maxLength }
