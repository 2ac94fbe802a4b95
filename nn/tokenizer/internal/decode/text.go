package decode

import (
	"strings"

	"github.com/reef-ml/reef/nn/tokenizer/internal/pattern"
)

// each is the stage that changes each token on its own.
func each(change func(token string, first bool) string) maker {
	return func(s *Stream, emit func(string)) stage {
		first := !s.continues
		return stage{push: func(token string) {
			emit(change(token, first))
			first = false
		}}
	}
}

func spaced(token string, first bool) string {
	if first {
		return token
	}
	return " " + token
}

// gather joins all tokens into one, for a stage that must see the whole of it.
func gather(_ *Stream, emit func(string)) stage {
	var all strings.Builder
	return stage{func(token string) { all.WriteString(token) }, func() { emit(all.String()) }}
}

var cleanups = [][2]string{
	{" .", "."}, {" ?", "?"}, {" !", "!"}, {" ,", ","}, {" ' ", "'"}, {" n't", "n't"}, {" 'm", "'m"},
	{" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
}

func wordPiece(prefix string, cleanup bool) maker {
	return each(func(token string, first bool) string {
		if rest, inside := strings.CutPrefix(token, prefix); inside && !first {
			token = rest
		} else {
			token = spaced(token, first)
		}
		if cleanup && strings.ContainsAny(token, ".?!,'d") {
			for _, c := range cleanups {
				token = strings.ReplaceAll(token, c[0], c[1])
			}
		}
		return token
	})
}

func metaspace(mark string, prepended bool) maker {
	return each(func(token string, first bool) string {
		if first && prepended {
			return strings.ReplaceAll(token, mark, "")
		}
		return strings.ReplaceAll(token, mark, " ")
	})
}

// wordEnds turns suffix into a space, except in the last token.
func wordEnds(suffix string) maker {
	return func(_ *Stream, emit func(string)) stage {
		held, holding := "", false
		release := func(space string) {
			if holding {
				emit(strings.ReplaceAll(held, suffix, space))
			}
		}
		return stage{func(token string) {
			release(" ")
			held, holding = token, true
		}, func() { release("") }}
	}
}

// strip removes up to start of char from the front of each token, and up to stop from its end.
func strip(char string, start, stop int, fused bool) maker {
	return func(s *Stream, emit func(string)) stage {
		front, held := start, 0
		if s.continues {
			front = 0
		}
		return stage{push: func(token string) {
			if !fused {
				front, held = start, 0
			}
			for ; front > 0 && strings.HasPrefix(token, char); front-- {
				token = token[len(char):]
			}
			if token != "" {
				front = 0
			}
			token = strings.Repeat(char, held) + token
			for held = 0; held < stop && strings.HasSuffix(token, char); held++ {
				token = token[:len(token)-len(char)]
			}
			emit(token)
		}}
	}
}

func replace(p *pattern.Pattern, content string) maker {
	return func(s *Stream, emit func(string)) stage {
		var in, out []byte
		return stage{push: func(token string) {
			in, out = append(in[:0], token...), out[:0]
			done := 0
			err := p.Find(in, &s.budget, func(start, end int) {
				if s.fits(len(out)) {
					out, done = append(append(out, in[done:start]...), content...), end
				}
			})
			if err != nil {
				s.err = err
			}
			emit(string(out) + token[done:])
		}}
	}
}
