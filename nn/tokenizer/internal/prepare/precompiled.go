package prepare

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/chars"
)

// charsMap is SentencePiece's table of replacements: a double-array trie whose leaves point at strings ended by zeros.
type charsMap struct{ units, strings []byte }

var errCharsMap = errors.New("precompiled_charsmap is damaged")

func readCharsMap(data []byte) (charsMap, error) {
	if len(data) < 8 {
		return charsMap{}, errCharsMap
	}
	size, data := uint64(binary.LittleEndian.Uint32(data))&^3, data[4:]
	if size == 0 || size > uint64(len(data)) || !utf8.Valid(data[size:]) {
		return charsMap{}, errCharsMap
	}
	return charsMap{data[:size], data[size:]}, nil
}

// unit returns a node of the trie. One past its end matches no byte and points at no string.
func (m charsMap) unit(i uint32) uint32 {
	if uint64(i) >= uint64(len(m.units)/4) {
		return 1<<32 - 1
	}
	return binary.LittleEndian.Uint32(m.units[4*int(i):])
}

// find returns the replacement for the shortest prefix of key that has one.
func (m charsMap) find(key []byte) (replacement []byte, ok bool, err error) {
	const isValue, hasLeaf, wide = 1 << 31, 1 << 8, 1 << 9
	offset := func(unit uint32) uint32 { return unit >> 10 << (unit & wide >> 6) }
	at := offset(m.unit(0))
	for _, b := range key {
		at ^= uint32(b)
		unit := m.unit(at)
		if b == 0 || unit&(isValue|0xff) != uint32(b) {
			break
		}
		if at ^= offset(unit); unit&hasLeaf != 0 {
			start := int(m.unit(at) &^ isValue)
			if start >= len(m.strings) || !utf8.RuneStart(m.strings[start]) {
				return nil, false, errCharsMap
			}
			replacement, _, _ = bytes.Cut(m.strings[start:], []byte{0})
			return replacement, true, nil
		}
	}
	return nil, false, nil
}

// write follows the library and not SentencePiece: a grapheme of under six bytes is replaced whole if a prefix of it
// is in the table, and any other character by character.
func (m charsMap) write(t *Text, in aligned) error {
	t.edits = t.edits[:0]
	for i, end := 0, 0; i < len(in.Bytes) && len(t.edits) <= t.limit; {
		c, n := utf8.DecodeRune(in.Bytes[i:])
		key := in.Bytes[i : i+n]
		if i == end {
			if end += chars.Grapheme(in.Bytes[i:]); end-i < 6 {
				key = in.Bytes[i:end]
			}
		}
		replacement, ok, err := m.find(key)
		if err != nil {
			return err
		}
		if !ok {
			t.edits, i = append(t.edits, edit{char: c, takes: 1}), i+n
			continue
		}
		left := int32(utf8.RuneCount(key))
		for _, c := range string(replacement) {
			t.edits, left = append(t.edits, edit{char: c, takes: min(left, 1)}), max(left-1, 0)
			if len(t.edits) > t.limit {
				break
			}
		}
		if len(t.edits) > 0 {
			t.edits[len(t.edits)-1].takes += left
		}
		i += len(key)
	}
	t.putEdits(in)
	return nil
}
