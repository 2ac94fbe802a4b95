package model

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"unicode/utf8"
)

// None is the id of no token.
const None = -1

const (
	// MaxTokenBytes bounds a token, and so the work at each position of a text.
	MaxTokenBytes = 4096
	maxNodes      = 1 << 22 // distinct prefixes of all the tokens
)

// table is a hash table from two numbers to two numbers. It fills and answers several times faster than a map.
type table struct {
	slots []slot
	count int
	seed  uint64 // random, so that no file can aim at collisions
}

type slot struct {
	key       uint64 // 0 if free
	value, id int32
}

func pairKey(a, b int32) uint64 { return 1<<63 | uint64(a)<<32 | uint64(b) }

func newTable(size int) table {
	return table{slots: make([]slot, 2<<bits.Len(uint(size))), seed: rand.Uint64()}
}

// find returns the slot that has key, or the free one where it belongs.
func (t *table) find(key uint64) *slot {
	hi, lo := bits.Mul64(key^t.seed, 0x9e3779b97f4a7c15)
	for i := (hi ^ lo) * 0xd6e8feb86659fd93 >> 32; ; i++ {
		if s := &t.slots[i&uint64(len(t.slots)-1)]; s.key == key || s.key == 0 {
			return s
		}
	}
}

// insert returns the slot of key, and whether it is new.
func (t *table) insert(key uint64) (*slot, bool) {
	if 4*(t.count+1) > 3*len(t.slots) { // find needs a free slot to stop at
		old := t.slots
		t.slots = make([]slot, 2*len(old))
		for _, s := range old {
			if s.key != 0 {
				*t.find(s.key) = s
			}
		}
	}
	s := t.find(key)
	if s.key != 0 {
		return s, false
	}
	s.key = key
	t.count++
	return s, true
}

// Trie maps tokens to ids, a character at a time. Its root is node 0.
type Trie struct{ edges table }

// NewTrie returns an empty trie with room for about that many tokens.
func NewTrie(tokens int) Trie { return Trie{newTable(tokens * 3 / 2)} }

// Add gives token an id, in place of any that it had. An empty token is never found.
func (t *Trie) Add(token string, id int32) error {
	if len(token) > MaxTokenBytes {
		return fmt.Errorf("the token %.20q is longer than %d bytes", token, MaxTokenBytes)
	}
	edge := &slot{}
	for _, c := range token {
		var isNew bool
		if edge, isNew = t.edges.insert(pairKey(edge.value, c)); isNew {
			edge.value, edge.id = int32(t.edges.count), None
		}
	}
	if edge.id = id; t.edges.count > maxNodes {
		return fmt.Errorf("the tokens have more than %d distinct prefixes", maxNodes)
	}
	return nil
}

// step follows c from a node, to the next node and its token. Both are None where no token goes on so.
func (t *Trie) step(node int32, c rune) (next, id int32) {
	if s := t.edges.find(pairKey(node, c)); s.key != 0 {
		return s.value, s.id
	}
	return None, None
}

// walk takes a step for each character of s.
func (t *Trie) walk(node int32, s string) (next, id int32) {
	id = None
	for _, c := range s {
		if node == None {
			break
		}
		node, id = t.step(node, c)
	}
	return node, id
}

// ID returns the id of token, or None.
func (t *Trie) ID(token string) int32 {
	_, id := t.walk(0, token)
	return id
}

// Prefixes calls found for each token that text begins with, from the shortest.
func (t *Trie) Prefixes(text []byte, found func(id int32, size int)) { t.prefixes(0, text, found) }

func (t *Trie) prefixes(node int32, text []byte, found func(id int32, size int)) {
	for i := 0; i < len(text) && node != None; {
		c, n := utf8.DecodeRune(text[i:])
		var id int32
		i += n
		if node, id = t.step(node, c); id != None {
			found(id, i)
		}
	}
}
