package prepare

import (
	"bytes"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/reef-ml/reef/nn/tokenizer/internal/chars"
	"github.com/reef-ml/reef/nn/tokenizer/internal/pattern"
	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

// Normalizer returns the steps of a file's normalizer.
func Normalizer(v spec.Value) ([]Step, error) { return read(v, "normalizers", normalizer) }

func read(v spec.Value, list string, one func(spec.Object, *pattern.Compiler) ([]Step, error)) (all []Step, err error) {
	var patterns pattern.Compiler
	err = v.Each(list, func(o spec.Object) error {
		steps, err := one(o, &patterns)
		all = append(all, steps...)
		return err
	})
	return all, err
}

func normalizer(o spec.Object, patterns *pattern.Compiler) ([]Step, error) {
	plain := func(s Step) ([]Step, error) { return []Step{s}, o.Read(nil) }
	switch o.Type() {
	case "NFC":
		return plain(normalForm(norm.NFC))
	case "NFD":
		return plain(normalForm(norm.NFD))
	case "NFKC":
		return plain(normalForm(norm.NFKC))
	case "NFKD":
		return plain(normalForm(norm.NFKD))
	case "Lowercase":
		return plain(each(chars.AppendLower))
	case "StripAccents":
		return plain(remove(chars.Mark()))
	case "Nmt":
		return plain(each(nmt))
	case "ByteLevel":
		return plain(rewrite(byteChars))
	case "BertNormalizer":
		return bert(o)
	case "Strip":
		var left, right bool
		err := o.Read(spec.Fields{"strip_left": &left, "strip_right": &right})
		return []Step{strip(left, right)}, err
	case "Prepend":
		var prefix string
		err := o.Read(spec.Fields{"prepend": &prefix})
		return []Step{prepend(prefix, func(aligned) bool { return true })}, err
	case "Replace":
		var content string
		if err := o.Read(spec.Fields{"pattern": nil, "content": &content}); err != nil {
			return nil, err
		}
		p, err := patterns.Read(o["pattern"])
		return []Step{replace(p, content)}, err
	case "Precompiled":
		var data []byte
		if err := o.Read(spec.Fields{"precompiled_charsmap": &data}); err != nil {
			return nil, err
		}
		m, err := readCharsMap(data)
		return []Step{rewrite(m.write)}, err
	}
	return nil, spec.ErrUnknown
}

func bert(o spec.Object) (steps []Step, err error) {
	clean, chinese, lower := true, true, true
	var accents *bool
	err = o.Read(spec.Fields{"clean_text": &clean, "handle_chinese_chars": &chinese, "strip_accents": &accents, "lowercase": &lower})
	unclean := chars.Unclean()
	steps = append(steps, each(func(out []rune, c rune) []rune {
		switch {
		case clean && unclean.Has(c):
			return out
		case clean && unicode.IsSpace(c):
			return append(out, ' ')
		case chinese && ideograph(c):
			return append(out, ' ', c, ' ')
		}
		return append(out, c)
	}))
	if accents == nil && lower || accents != nil && *accents {
		steps = append(steps, normalForm(norm.NFD), remove(chars.Nonspacing()))
	}
	if lower {
		steps = append(steps, each(chars.AppendLower))
	}
	return steps, err
}

// ideograph reports whether BERT makes c a word of its own.
func ideograph(c rune) bool {
	return c >= 0x3400 && (c <= 0x4dbf || 0x4e00 <= c && c <= 0x9fff || 0xf900 <= c && c <= 0xfaff ||
		0x20000 <= c && c <= 0x2a6df || 0x2a700 <= c && c <= 0x2b81f || 0x2b920 <= c && c <= 0x2ceaf ||
		0x2f800 <= c && c <= 0x2fa1f)
}

func nmt(out []rune, c rune) []rune {
	switch c {
	case '\t', '\n', '\f', '\r', 0x1680, 0x200b, 0x200c, 0x200d, 0x200e, 0x200f, 0x2028, 0x2029, 0x2581, 0xfeff, 0xfffd:
		return append(out, ' ')
	}
	if 0 < c && c < ' ' || c == 0x7f || c == 0x8f || c == 0x9f {
		return out
	}
	return append(out, c)
}

func remove(set *chars.Set) Step {
	return each(func(out []rune, c rune) []rune {
		if set.Has(c) {
			return out
		}
		return append(out, c)
	})
}

func byteChars(t *Text, in aligned) error {
	for i, b := range in.Bytes {
		t.put(chars.ByteChar[b], in.From[i])
	}
	return nil
}

func strip(left, right bool) Step {
	return rewrite(func(t *Text, in aligned) error {
		start, end := 0, len(in.Bytes)
		if right {
			end = len(bytes.TrimRightFunc(in.Bytes, unicode.IsSpace))
		}
		if left {
			start = end - len(bytes.TrimLeftFunc(in.Bytes[:end], unicode.IsSpace))
		}
		t.copy(in, start, end)
		return nil
	})
}

// prepend puts prefix before the parts that need it.
func prepend(prefix string, needs func(aligned) bool) Step {
	return rewrite(func(t *Text, in aligned) error {
		if needs(in) {
			t.putString(prefix, in.From[0])
		}
		t.copy(in, 0, len(in.Bytes))
		return nil
	})
}

func replace(p *pattern.Pattern, content string) Step {
	return rewrite(func(t *Text, in aligned) error {
		done := 0
		err := p.Find(in.Bytes, t.Budget, func(start, end int) {
			t.copy(in, done, start)
			t.putString(content, in.before(end))
			done = end
		})
		t.copy(in, done, len(in.Bytes))
		return err
	})
}
