package model

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

// bpe starts from characters and merges neighbours, in the order of its list of merges.
type bpe struct {
	*Model
	merges                table // from two ids to a rank and the merged id
	prefix, suffix        string
	inside                int32 // the node of prefix
	unk                   int32
	noUnk                 error
	fuseUnk, ignoreMerges bool
	bytes                 byteTokens
}

// A symbol is a token in a linked list. Once merged into the one before it, its id is None.
type symbol struct{ id, size, prev, next int32 }

func (m *Model) readBPE(o spec.Object) error {
	b := &bpe{Model: m, unk: None}
	var unkToken *string
	var dropout float64
	var fallback bool
	err := o.Read(spec.Fields{
		"vocab": nil, "merges": nil, "dropout": &dropout, "unk_token": &unkToken, "fuse_unk": &b.fuseUnk, "byte_fallback": &fallback,
		"continuing_subword_prefix": &b.prefix, "end_of_word_suffix": &b.suffix, "ignore_merges": &b.ignoreMerges,
	})
	switch {
	case err != nil:
		return err
	case dropout != 0:
		return errors.New("dropout is not supported")
	case len(b.prefix)+len(b.suffix) > 64:
		return errors.New("continuing_subword_prefix and end_of_word_suffix are longer than 64 bytes")
	}
	if err := m.readVocab(o["vocab"]); err != nil {
		return err
	}
	if unkToken != nil {
		b.unk, b.noUnk = m.unknown(*unkToken)
	}
	b.inside, _ = m.walk(0, b.prefix)
	b.bytes, m.encode = m.byteTokens(fallback), b.encode
	return b.readMerges(o["merges"])
}

// readMerges reads a list of "left right" or of ["left", "right"].
func (b *bpe) readMerges(list spec.Value) error {
	if !list.IsArray() {
		return errors.New("merges must be a list")
	}
	b.merges = newTable(b.Count)
	rank := int32(0)
	for entry := range list.Items() {
		var left, right string
		if line, ok := entry.Text(); ok {
			if strings.HasPrefix(line, "#version") {
				continue
			}
			left, right, _ = strings.Cut(line, " ")
		} else if first, second, ok := entry.Pair(); ok {
			left, _ = first.Text()
			right, _ = second.Text()
		}
		node, leftID := b.walk(0, left)
		rightID := b.ID(right)
		_, merged := b.walk(node, right[min(len(b.prefix), len(right)):])
		if right == b.prefix {
			merged = leftID
		}
		if leftID == None || rightID == None || merged == None {
			return fmt.Errorf("the merge %#.60q is not of two tokens into a third", entry)
		}
		s, _ := b.merges.insert(pairKey(leftID, rightID))
		s.value, s.id = rank, merged
		if rank++; rank > MaxTokens {
			return fmt.Errorf("more than %d merges", MaxTokens)
		}
	}
	return nil
}

func (b *bpe) encode(w *Work, word []byte) error {
	if b.ignoreMerges && b.whole(w, word, 0, len(word)) {
		return nil
	}
	if err := b.spell(w, word); err != nil {
		return err
	}
	b.merge(w)
	start := 0
	for _, s := range w.symbols {
		if s.id != None {
			// Bytes that spell a prefix or a suffix lie past the word's end.
			w.emit(s.id, min(start, len(word)-1), min(start+int(s.size), len(word)))
			start += int(s.size)
		}
	}
	return nil
}

// spell makes a symbol of each character. As in the library, an unknown one is dropped if there is no unk_token, and
// otherwise waits for the next known one.
func (b *bpe) spell(w *Work, word []byte) error {
	w.symbols = w.symbols[:0]
	add := func(id int32, size int) {
		if n := int32(len(w.symbols)); size > 0 {
			w.symbols = append(w.symbols, symbol{id, int32(size), n - 1, n + 1})
		}
	}
	waiting, node, prefix, suffix := 0, int32(0), "", ""
	for i := 0; i < len(word); node, prefix = b.inside, b.prefix {
		c, n := utf8.DecodeRune(word[i:])
		id := int32(None)
		if node != None {
			node, id = b.step(node, c)
		}
		if i += n; i == len(word) && b.suffix != "" {
			suffix = b.suffix
			_, id = b.walk(node, suffix)
		}
		if w.allows(id) {
			add(b.unk, waiting)
			add(id, n)
			waiting = 0
		} else if spelled := []byte(prefix + string(c) + suffix); b.bytes.cover(spelled) {
			for _, x := range spelled {
				add(b.bytes[x], 1)
			}
		} else if b.noUnk != nil {
			return b.noUnk
		} else if b.unk != None {
			if !b.fuseUnk {
				add(b.unk, waiting)
				waiting = 0
			}
			waiting += n
		}
	}
	add(b.unk, waiting)
	return nil
}

// merge applies the merge of least rank, leftmost first, until none is left.
func (b *bpe) merge(w *Work) {
	symbols, q := w.symbols, &w.queue
	n := int32(len(symbols))
	at := func(i int32) *slot { // the merge of symbol i with the next, if any
		if i < 0 || symbols[i].id == None || symbols[i].next == n {
			return nil
		}
		if s := b.merges.find(pairKey(symbols[i].id, symbols[symbols[i].next].id)); s.key != 0 && w.allows(s.id) {
			return s
		}
		return nil
	}
	consider := func(i int32) {
		if s := at(i); s != nil {
			q.push(s.value, i)
		}
	}
	q.reset(len(symbols))
	for i := range n {
		consider(i)
	}
	for rank, i, ok := q.pop(); ok; rank, i, ok = q.pop() {
		s := at(i)
		if s == nil || s.value != rank {
			continue // a neighbour has changed
		}
		left := &symbols[i]
		right := &symbols[left.next]
		left.id, left.size, left.next, right.id = s.id, left.size+right.size, right.next, None
		if left.next < n {
			symbols[left.next].prev = i
		}
		consider(left.prev)
		consider(i)
	}
}
