package tokenizer

import (
	"fmt"

	"github.com/reef-ml/reef/nn/tokenizer/internal/decode"
)

// DecodeOption changes how ids become text.
type DecodeOption func(*decodeOptions)

type decodeOptions struct{ keepSpecial, continues bool }

// KeepSpecialTokens decodes special tokens too, as skip_special_tokens=False does in Python.
func KeepSpecialTokens() DecodeOption { return func(o *decodeOptions) { o.keepSpecial = true } }

// Continuation decodes ids that follow a prompt. It keeps the space before their first word, which many models drop
// at the start of a text.
func Continuation() DecodeOption { return func(o *decodeOptions) { o.continues = true } }

// Decode returns the text of ids, without special tokens. It is valid UTF-8: bytes that make no character become
// U+FFFD. An id that has no token gives no text, since many models have more outputs than tokens.
func (t *Tokenizer) Decode(ids []int, opts ...DecodeOption) (string, error) {
	if !t.isLoaded() {
		return "", errNotLoaded
	}
	d := t.NewDecoder(opts...)
	for _, id := range ids {
		d.push(id)
	}
	return d.Flush()
}

// Decoder decodes ids as they come. Its pieces hold whole characters, and join to the text that [Tokenizer.Decode]
// gives for the same ids. It is for one goroutine.
type Decoder struct {
	t      *Tokenizer
	stream *decode.Stream
	decodeOptions
}

// NewDecoder returns a decoder at the start of a text.
func (t *Tokenizer) NewDecoder(opts ...DecodeOption) *Decoder {
	if !t.isLoaded() {
		return new(Decoder)
	}
	d := &Decoder{t: t}
	for _, opt := range opts {
		if opt != nil {
			opt(&d.decodeOptions)
		}
	}
	d.stream = t.decoder.Stream(d.continues)
	return d
}

// Next takes an id, and returns the text that no later id can change. That may be none.
func (d *Decoder) Next(id int) (string, error) {
	if d == nil || d.t == nil {
		return "", errNotLoaded
	}
	d.push(id)
	return d.take()
}

// Flush returns the text that was held back, and starts a new text.
func (d *Decoder) Flush() (string, error) {
	if d == nil || d.t == nil {
		return "", errNotLoaded
	}
	d.stream.Flush()
	text, err := d.take()
	d.stream = d.t.decoder.Stream(d.continues)
	return text, err
}

func (d *Decoder) push(id int) {
	token, _ := d.t.Token(id)
	if a := d.t.added.byID[id]; a != nil {
		token = a.spelling
	}
	if token != "" && (d.keepSpecial || !d.t.IsSpecial(id)) {
		d.stream.Push(token)
	}
}

func (d *Decoder) take() (string, error) {
	text, err := d.stream.Take()
	if err != nil {
		return "", fmt.Errorf("tokenizer: %w", err)
	}
	return text, nil
}
