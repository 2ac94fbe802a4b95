package prepare

import (
	"bytes"
	"errors"
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/chars"
	"github.com/reef-ml/reef/nn/tokenizer/internal/pattern"
	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// PreTokenizer returns the steps of a file's pre_tokenizer.
func PreTokenizer(v spec.Value) ([]Step, error) { return read(v, "pretokenizers", preTokenizer) }

func preTokenizer(o spec.Object, patterns *pattern.Compiler) ([]Step, error) {
	spaces := split(charsThat(unicode.IsSpace), removed, false)
	switch o.Type() {
	case "WhitespaceSplit":
		return []Step{spaces}, o.Read(nil)
	case "Whitespace":
		return []Step{spaces, split(charsThat(chars.Word().Has), contiguous, false)}, o.Read(nil)
	case "BertPreTokenizer":
		return []Step{spaces, split(charsThat(chars.Punctuation().Has), isolated, false)}, o.Read(nil)
	case "Punctuation":
		how := isolated
		err := o.Read(spec.Fields{"behavior": &how})
		return []Step{split(charsThat(chars.Punctuation().Has), how, false)}, err
	case "Digits":
		how, individual := contiguous, false
		err := o.Read(spec.Fields{"individual_digits": &individual})
		if individual {
			how = isolated
		}
		return []Step{split(charsThat(chars.Numeric().Has), how, false)}, err
	case "CharDelimiterSplit":
		var delimiter spec.Char
		err := o.Read(spec.Fields{"delimiter": &delimiter})
		return []Step{split(char(rune(delimiter)), removed, false)}, err
	case "Split":
		how, invert := isolated, false
		if err := o.Read(spec.Fields{"pattern": nil, "behavior": &how, "invert": &invert}); err != nil {
			return nil, err
		}
		p, err := patterns.Read(o["pattern"])
		return []Step{split(p.Find, how, invert)}, err
	case "ByteLevel":
		return byteLevel(o, patterns)
	case "Metaspace":
		m, err := ReadMetaspace(o)
		return m.steps(), err
	}
	return nil, spec.ErrUnknown
}

func byteLevel(o spec.Object, patterns *pattern.Compiler) (steps []Step, err error) {
	space, regex := true, true
	if err := o.Read(spec.Fields{"add_prefix_space": &space, "use_regex": &regex, "trim_offsets": nil}); err != nil {
		return nil, err
	}
	if space {
		steps = append(steps, prepend(" ", func(in aligned) bool { return in.Bytes[0] != ' ' }))
	}
	if regex {
		p, err := patterns.Compile(gpt2Words)
		if err != nil {
			return nil, err
		}
		steps = append(steps, split(p.Find, isolated, false))
	}
	return append(steps, rewrite(byteChars)), nil
}

// Metaspace has the settings that the pre-tokenizer and the decoder of that name share.
type Metaspace struct {
	Mark   spec.Char // stands for a space
	Scheme string    // which parts begin with it: always, first or never
	split  bool
}

// ReadMetaspace reads the settings, in their present form or the older one.
func ReadMetaspace(o spec.Object) (Metaspace, error) {
	m, space := Metaspace{Mark: '▁', split: true}, true
	err := o.Read(spec.Fields{"replacement": &m.Mark, "prepend_scheme": &m.Scheme, "split": &m.split, "add_prefix_space": &space, "str_rep": nil})
	switch {
	case err != nil:
	case !space && m.Scheme != "" && m.Scheme != "never":
		err = errors.New("add_prefix_space contradicts prepend_scheme")
	case !space:
		m.Scheme = "never"
	case m.Scheme == "":
		m.Scheme = "always"
	case m.Scheme != "always" && m.Scheme != "first" && m.Scheme != "never":
		err = fmt.Errorf("unknown prepend_scheme %.40q", m.Scheme)
	}
	return m, err
}

func (m Metaspace) steps() []Step {
	mark := string(rune(m.Mark))
	steps := []Step{each(func(out []rune, c rune) []rune {
		if c == ' ' {
			c = rune(m.Mark)
		}
		return append(out, c)
	})}
	if m.Scheme != "never" {
		steps = append(steps, prepend(mark, func(in aligned) bool {
			return !bytes.HasPrefix(in.Bytes, []byte(mark)) && (m.Scheme == "always" || in.From[0].Start == 0)
		}))
	}
	if m.split {
		steps = append(steps, split(char(rune(m.Mark)), mergedWithNext, false))
	}
	return steps
}

// A finder reports the delimiters in a text, from the left.
type finder func(text []byte, budget *pattern.Budget, found func(start, end int)) error

func char(c rune) finder { return charsThat(func(other rune) bool { return other == c }) }

func charsThat(are func(rune) bool) finder {
	return func(text []byte, _ *pattern.Budget, found func(start, end int)) error {
		for i := 0; i < len(text); {
			c, n := utf8.DecodeRune(text[i:])
			if are(c) {
				found(i, i+n)
			}
			i += n
		}
		return nil
	}
}
