// Package model turns words into tokens: WordPiece, WordLevel, BPE and Unigram.
package model

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

// MaxTokens bounds ids, and the number of merges.
const MaxTokens = 1 << 21

// Token is an id, and the bytes of the word that it covers.
type Token struct{ ID, Start, End int32 }

// Model is a vocabulary and a way to divide words into its tokens. It is safe for concurrent use.
type Model struct {
	Trie
	Tokens []string // by id; empty where there is none
	Count  int      // of entries, which is less than len(Tokens) if ids are left out
	encode func(w *Work, word []byte) error
}

// Work is the memory that encoding needs, for one goroutine. Its zero value is ready for use.
type Work struct {
	// Barred marks, by id, tokens that the word's letters must not become. It may be short or nil.
	Barred []bool

	tokens  []Token
	symbols []symbol
	queue   queue
	paths   []path
}

func (w *Work) allows(id int32) bool {
	return id != None && (int(id) >= len(w.Barred) || !w.Barred[id])
}

func (w *Work) emit(id int32, start, end int) {
	w.tokens = append(w.tokens, Token{id, int32(start), int32(end)})
}

// Encode returns the tokens of a word, which is valid UTF-8 and not empty. They hold until w is used again.
func (m *Model) Encode(w *Work, word []byte) ([]Token, error) {
	w.tokens = w.tokens[:0]
	err := m.encode(w, word)
	return w.tokens, err
}

// Read builds a file's model. Older files give no type, and are known by their settings.
func Read(v spec.Value) (*Model, error) {
	o, err := v.Object()
	if err != nil {
		return nil, err
	}
	kind := o.Type()
	switch {
	case !o["type"].Null():
	case o["merges"] != "":
		kind = "BPE"
	case o["vocab"].IsArray():
		kind = "Unigram"
	case o["max_input_chars_per_word"] != "":
		kind = "WordPiece"
	default:
		kind = "WordLevel"
	}
	m, err := &Model{}, spec.ErrUnknown
	switch kind {
	case "BPE":
		err = m.readBPE(o)
	case "Unigram":
		err = m.readUnigram(o)
	case "WordPiece":
		err = m.readWordPiece(o)
	case "WordLevel":
		err = m.readWordLevel(o)
	}
	if err != nil {
		return nil, fmt.Errorf("%.60q: %w", kind, err)
	}
	return m, nil
}

// readVocab reads an object of tokens and ids.
func (m *Model) readVocab(v spec.Value) error {
	if !v.IsObject() {
		return errors.New("vocab must map tokens to ids")
	}
	m.Trie = NewTrie(min(len(v)/16, 1<<18))
	for token, number := range v.Members() {
		id, err := strconv.Atoi(string(number))
		if err != nil || id < 0 || id >= MaxTokens {
			return fmt.Errorf("the token %.40q has the id %.20s, want 0 to %d", token, number, MaxTokens-1)
		}
		if id >= len(m.Tokens) {
			m.Tokens = append(m.Tokens, make([]string, id+1-len(m.Tokens))...)
		}
		m.Tokens[id] = token
		m.Count++
		if err := m.Add(token, int32(id)); err != nil {
			return err
		}
	}
	return nil
}

// unknown returns the id for what the vocabulary lacks, or the error for text that needs it.
func (m *Model) unknown(token string) (int32, error) {
	if id := m.ID(token); id != None {
		return id, nil
	}
	return None, fmt.Errorf("the text needs the unk_token %.40q, which is not in the vocabulary", token)
}

// byteTokens has the ids of <0x00> to <0xFF>. It is nil for a model without byte fallback.
type byteTokens []int32

func (m *Model) byteTokens(fallback bool) (ids byteTokens) {
	for b := 0; fallback && b < 256; b++ {
		ids = append(ids, m.ID(fmt.Sprintf("<0x%02X>", b)))
	}
	return ids
}

func (ids byteTokens) cover(text []byte) bool {
	for _, b := range text {
		if ids == nil || ids[b] == None {
			return false
		}
	}
	return true
}
