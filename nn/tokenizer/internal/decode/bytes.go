package decode

import (
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/chars"
)

// charByte is the inverse of chars.ByteChar, with -1 for the characters that stand for no byte.
var charByte = func() []int16 {
	table := slices.Repeat([]int16{-1}, int(slices.Max(chars.ByteChar[:]))+1)
	for b, c := range chars.ByteChar {
		table[c] = int16(b)
	}
	return table
}()

// appendBytes appends the bytes that token stands for, or its own if it is not written in the byte alphabet.
func appendBytes(out []byte, token string) []byte {
	start := len(out)
	for _, c := range token {
		if int(c) >= len(charByte) || charByte[c] < 0 {
			return append(out[:start], token...)
		}
		out = append(out, byte(charByte[c]))
	}
	return out
}

// byteLevel gives whole characters, and one U+FFFD for each longest run of bytes that could have begun one.
func byteLevel(_ *Stream, emit func(string)) stage {
	var held, out []byte
	return stage{func(token string) {
		rest := appendBytes(held, token)
		for held, out = rest[:0], out[:0]; utf8.FullRune(rest); {
			c, n := utf8.DecodeRune(rest)
			for c == utf8.RuneError && n < len(rest) && !utf8.FullRune(rest[:n+1]) {
				n++
			}
			out, rest = utf8.AppendRune(out, c), rest[n:]
		}
		held = append(held, rest...)
		emit(string(out))
	}, func() {
		if len(held) > 0 {
			emit("\uFFFD")
		}
	}}
}

// byteFallback joins each run of tokens such as <0xE2>. If any of a run is invalid, all of it becomes U+FFFD, so
// none of it is final until it ends.
func byteFallback(_ *Stream, emit func(string)) stage {
	var run []byte
	flush := func() {
		if !utf8.Valid(run) {
			for range run {
				emit("\uFFFD")
			}
		} else if len(run) > 0 {
			emit(string(run))
		}
		run = run[:0]
	}
	return stage{func(token string) {
		if len(token) == 6 && token[:3] == "<0x" && token[5] == '>' {
			if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
				run = append(run, byte(b))
				return
			}
		}
		flush()
		emit(token)
	}, flush}
}
