package model

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

// unigram divides a word into the tokens with the greatest sum of scores.
type unigram struct {
	*Model
	scores   []float64
	unk      int32
	unkScore float64
	bytes    byteTokens
}

// A path is the best division of the bytes before some point, given by its last token.
type path struct {
	score    float64
	id, size int32
}

func (m *Model) readUnigram(o spec.Object) error {
	u, fallback := &unigram{Model: m, unk: None}, false
	if err := o.Read(spec.Fields{"vocab": nil, "unk_id": &u.unk, "byte_fallback": &fallback}); err != nil {
		return err
	}
	if !o["vocab"].IsArray() {
		return errors.New("vocab must list tokens with scores")
	}
	m.Trie = NewTrie(min(len(o["vocab"])/32, 1<<18))
	least := math.Inf(1)
	for entry := range o["vocab"].Items() {
		text, number, isPair := entry.Pair()
		token, isText := text.Text()
		score, isNumber := readScore(string(number))
		if !isPair || !isText || !isNumber {
			return fmt.Errorf("want a token and its score, got %#.40q", entry)
		}
		if m.Count == MaxTokens {
			return fmt.Errorf("more than %d tokens", MaxTokens)
		}
		if err := m.Add(token, int32(m.Count)); err != nil {
			return err
		}
		m.Tokens, u.scores, least = append(m.Tokens, token), append(u.scores, score), min(least, score)
		m.Count++
	}
	if !o["unk_id"].Null() && (u.unk < 0 || int(u.unk) >= m.Count) {
		return fmt.Errorf("unk_id %d is not in the vocabulary", u.unk)
	}
	u.unkScore, u.bytes, m.encode = least-10, m.byteTokens(fallback), u.encode
	return nil
}

// readScore rounds twice as the library's JSON reader does, the digits and then their quotient by a power of ten.
// That last bit decides between divisions such as "a"+"aa" and "aa"+"a".
func readScore(number string) (float64, bool) {
	whole, fraction, _ := strings.Cut(strings.TrimPrefix(number, "-"), ".")
	digits, err := strconv.ParseUint(whole+fraction, 10, 64)
	if err != nil {
		score, err := strconv.ParseFloat(number, 64)
		return score, err == nil
	}
	score := float64(digits) / math.Pow10(len(fraction))
	if number[0] == '-' {
		score = -score
	}
	return score, true
}

func (u *unigram) encode(w *Work, word []byte) error {
	paths := slices.Grow(w.paths[:0], len(word)+1)[:len(word)+1]
	clear(paths)
	w.paths = paths
	offer := func(start, size int, id int32, score float64) {
		if p := &paths[start+size]; p.size == 0 || paths[start].score+score > p.score {
			*p = path{paths[start].score + score, id, int32(size)}
		}
	}
	for i := 0; i < len(word); {
		_, n := utf8.DecodeRune(word[i:])
		known := false
		u.Prefixes(word[i:], func(id int32, size int) {
			if w.allows(id) {
				offer(i, size, id, u.scores[id])
				known = known || size == n
			}
		})
		if !known {
			offer(i, n, u.unk, u.unkScore)
		}
		i += n
	}
	for end := len(word); end > 0; { // backwards
		id, start := paths[end].id, end-int(paths[end].size)
		for id == u.unk && start > 0 && paths[start].id == id {
			start -= int(paths[start].size)
		}
		switch {
		case id == None:
			return errors.New("the text has a character outside the vocabulary, and the model has no unk_id")
		case id != u.unk:
			w.emit(id, start, end)
		case u.whole(w, word, start, end):
		case u.bytes.cover(word[start:end]):
			for _, b := range slices.Backward(word[start:end]) {
				w.emit(u.bytes[b], start, end)
			}
		default:
			w.emit(id, start, end)
		}
		end = start
	}
	slices.Reverse(w.tokens)
	return nil
}
