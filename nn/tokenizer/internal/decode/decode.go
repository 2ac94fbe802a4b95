// Package decode turns tokens into text. Each of a file's decoders is a stage that takes one token at a time and holds
// back only what a later token could change, so decoding at once and streaming are the same code.
package decode

import (
	"fmt"
	"strings"

	"github.com/reef-ml/reef/nn/tokenizer/internal/pattern"
	"github.com/reef-ml/reef/nn/tokenizer/internal/prepare"
	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

// A stage may make the tokens growth times as long as they were, and slack bytes.
const growth, slack = 16, 256

// A stage takes tokens with push, and with flush, if it has one, the news that no more will come.
type stage struct {
	push  func(token string)
	flush func()
}

// A maker starts a stage that gives its tokens to emit.
type maker func(s *Stream, emit func(string)) stage

// Decoder is a chain of stages. It is safe for concurrent use.
type Decoder []maker

// Read builds a file's decoder. Without one, tokens are joined by spaces.
func Read(v spec.Value) (d Decoder, err error) {
	if v.Null() {
		return Decoder{each(spaced)}, nil
	}
	fused := false // the tokens have become one, which arrives in pieces
	var patterns pattern.Compiler
	err = v.Each("decoders", func(o spec.Object) error {
		m, err := read(o, fused, &patterns)
		if kind := o.Type(); fused && kind != "Strip" && kind != "Fuse" {
			d = append(d, gather)
		} else if kind == "Fuse" || kind == "ByteLevel" {
			fused = true
		}
		d = append(d, m)
		return err
	})
	return d, err
}

func read(o spec.Object, fused bool, patterns *pattern.Compiler) (maker, error) {
	switch o.Type() {
	case "Fuse":
		return each(func(token string, _ bool) string { return token }), o.Read(nil)
	case "ByteFallback":
		return byteFallback, o.Read(nil)
	case "ByteLevel":
		return byteLevel, o.Read(spec.Fields{"add_prefix_space": nil, "trim_offsets": nil, "use_regex": nil})
	case "WordPiece":
		prefix, cleanup := "##", true
		err := o.Read(spec.Fields{"prefix": &prefix, "cleanup": &cleanup})
		return wordPiece(prefix, cleanup), err
	case "Metaspace":
		m, err := prepare.ReadMetaspace(o)
		return metaspace(string(rune(m.Mark)), m.Scheme != "never"), err
	case "BPEDecoder":
		suffix := "</w>"
		err := o.Read(spec.Fields{"suffix": &suffix})
		return wordEnds(suffix), err
	case "Strip":
		var content spec.Char
		var start, stop uint16
		err := o.Read(spec.Fields{"content": &content, "start": &start, "stop": &stop})
		return strip(string(rune(content)), int(start), int(stop), fused), err
	case "Replace":
		var content string
		if err := o.Read(spec.Fields{"pattern": nil, "content": &content}); err != nil {
			return nil, err
		}
		p, err := patterns.Read(o["pattern"])
		return replace(p, content), err
	}
	return nil, spec.ErrUnknown
}

// Stream decodes one sequence of tokens.
type Stream struct {
	stages []stage
	out    strings.Builder
	limit  int // of the bytes that each stage has given in all
	budget pattern.Budget
	err    error

	continues bool
}

// Stream starts a sequence, which begins a text or continues one.
func (d Decoder) Stream(continues bool) *Stream {
	s := &Stream{stages: make([]stage, len(d)+1), limit: slack, continues: continues}
	s.stages[len(d)].push = func(text string) { s.out.WriteString(text) }
	for i, m := range d {
		given := 0
		s.stages[i] = m(s, func(token string) {
			if given += len(token); s.fits(given) {
				s.stages[i+1].push(token)
			}
		})
	}
	return s
}

func (s *Stream) fits(size int) bool {
	if s.err == nil && size > s.limit {
		s.err = fmt.Errorf("the decoder makes the text more than %d times as long as its tokens", growth)
	}
	return s.err == nil
}

// Push takes the next token.
func (s *Stream) Push(token string) {
	s.limit += growth * len(token)
	s.budget.Grant(len(token))
	s.stages[0].push(token)
}

// Flush ends the sequence.
func (s *Stream) Flush() {
	for _, st := range s.stages {
		if st.flush != nil {
			st.flush()
		}
	}
}

// Take returns the text that has become final since the last call.
func (s *Stream) Take() (string, error) {
	if s.err != nil {
		return "", s.err
	}
	defer s.out.Reset()
	return s.out.String(), nil
}
