package model

import (
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

// readWordPiece makes m take the longest token at each point. A word that it cannot finish is unknown as a whole.
func (m *Model) readWordPiece(o spec.Object) error {
	unkToken, prefix, longest := "[UNK]", "##", uint(100)
	err := o.Read(spec.Fields{"vocab": nil, "unk_token": &unkToken, "continuing_subword_prefix": &prefix, "max_input_chars_per_word": &longest})
	if err != nil {
		return err
	}
	if err := m.readVocab(o["vocab"]); err != nil {
		return err
	}
	unk, noUnk := m.unknown(unkToken)
	inside, _ := m.walk(0, prefix)
	m.encode = func(w *Work, word []byte) error {
		known := uint(len(word)) <= longest || uint(utf8.RuneCount(word)) <= longest
		for start, node := 0, int32(0); known && start < len(word); node = inside {
			best, size := int32(None), 0
			m.prefixes(node, word[start:], func(id int32, n int) {
				if w.allows(id) {
					best, size = id, n
				}
			})
			w.emit(best, start, start+size)
			known, start = best != None, start+size
		}
		if known {
			return nil
		}
		w.tokens = append(w.tokens[:0], Token{unk, 0, int32(len(word))})
		return noUnk
	}
	return nil
}

// readWordLevel makes m take each word as one token.
func (m *Model) readWordLevel(o spec.Object) error {
	unkToken := "<unk>"
	if err := o.Read(spec.Fields{"vocab": nil, "unk_token": &unkToken}); err != nil {
		return err
	}
	if err := m.readVocab(o["vocab"]); err != nil {
		return err
	}
	unk, noUnk := m.unknown(unkToken)
	m.encode = func(w *Work, word []byte) error {
		if m.whole(w, word, 0, len(word)) {
			return nil
		}
		w.emit(unk, 0, len(word))
		return noUnk
	}
	return nil
}

// whole emits word[start:end] if it is a token.
func (m *Model) whole(w *Work, word []byte, start, end int) (ok bool) {
	m.Prefixes(word[start:end], func(id int32, n int) {
		if ok = n == end-start && w.allows(id); ok {
			w.emit(id, start, end)
		}
	})
	return ok
}
