package tokenizer

import (
	"errors"
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

const maxTemplate = 1024 // tokens

// A postProcessor puts special tokens around the texts, and may trim spaces from offsets.
type postProcessor struct {
	templates [2][]piece // for one text and for two
	trims     []bool     // for each trimming, whether a text's first space was added and so is not in its offsets
}

// A piece of a template is one of the texts, or special tokens.
type piece struct {
	text   int // 1 or 2, or 0 for ids
	ids    []uint32
	typeID uint32
}

func (p *postProcessor) read(v spec.Value, size int) error {
	p.templates = [2][]piece{{{text: 1}}, {{text: 1}, {text: 2, typeID: 1}}}
	templates := 0
	return v.Each("processors", func(o spec.Object) (err error) {
		trim, space := true, true
		switch o.Type() {
		case "ByteLevel":
			templates--
			err = o.Read(spec.Fields{"trim_offsets": &trim, "add_prefix_space": &space, "use_regex": nil})
		case "RobertaProcessing":
			var cls, sep namedID
			err = o.Read(spec.Fields{"cls": &cls, "sep": &sep, "trim_offsets": &trim, "add_prefix_space": &space})
			single := []piece{{ids: cls}, {text: 1}, {ids: sep}}
			p.templates = [2][]piece{single, append(single, piece{ids: sep}, piece{text: 2}, piece{ids: sep})}
		case "BertProcessing":
			var cls, sep namedID
			trim, err = false, o.Read(spec.Fields{"cls": &cls, "sep": &sep})
			single := []piece{{ids: cls}, {text: 1}, {ids: sep}}
			p.templates = [2][]piece{single, append(single, piece{text: 2, typeID: 1}, piece{ids: sep, typeID: 1})}
		case "TemplateProcessing":
			trim, err = false, p.readTemplates(o)
		default:
			return spec.ErrUnknown
		}
		if trim {
			p.trims = append(p.trims, space)
		}
		if templates++; err == nil && templates > 1 {
			return errors.New("a second template is not supported")
		}
		return errors.Join(err, p.check(size))
	})
}

// check makes sure that the templates have only tokens of the vocabulary.
func (p *postProcessor) check(size int) error {
	for _, template := range p.templates {
		for _, piece := range template {
			if piece.text == 0 && piece.ids == nil {
				return errors.New("a special token has no id")
			}
			for _, id := range piece.ids {
				if int64(id) >= int64(size) {
					return fmt.Errorf("the id %d is not in the vocabulary", id)
				}
			}
		}
	}
	return nil
}

// namedID is the id of ["token", id].
type namedID []uint32

func (n *namedID) UnmarshalJSON(data []byte) error {
	_, number, ok := spec.Value(data).Pair()
	if *n = make(namedID, 1); !ok {
		return errors.New("want a token and its id")
	}
	return spec.Object{"id": number}.Pick(spec.Fields{"id": &(*n)[0]})
}

func (p *postProcessor) readTemplates(o spec.Object) error {
	if err := o.Read(spec.Fields{"single": nil, "pair": nil, "special_tokens": nil}); err != nil {
		return err
	}
	specials := map[string][]uint32{}
	for name, v := range o["special_tokens"].Members() {
		var ids []uint32
		if err := v.Read(spec.Fields{"ids": &ids, "id": nil, "tokens": nil}); err != nil {
			return err
		}
		specials[name] = ids
	}
	p.templates = [2][]piece{}
	for i, key := range []string{"single", "pair"} {
		length, uses := 0, [3]int{}
		for item := range o[key].Items() {
			next, err := readPiece(item, specials)
			if err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			if length += max(len(next.ids), 1); length > maxTemplate {
				return fmt.Errorf("%s has more than %d tokens", key, maxTemplate)
			}
			uses[next.text]++
			p.templates[i] = append(p.templates[i], next)
		}
		if uses[1] == 1 && uses[2] == i {
			continue
		}
		if p.templates[i] = nil; i == 0 { // a pair is refused only when one comes
			return errors.New("single must have the sequence A once, and no other")
		}
	}
	return nil
}

func readPiece(v spec.Value, specials map[string][]uint32) (p piece, err error) {
	var special, sequence spec.Value
	if err := v.Read(spec.Fields{"SpecialToken": &special, "Sequence": &sequence}); err != nil {
		return p, err
	}
	var name string
	fields := spec.Fields{"id": &name, "type_id": &p.typeID}
	if sequence.Null() {
		err = special.Read(fields)
		p.ids = specials[name]
	} else {
		err = sequence.Read(fields)
		p.text = map[string]int{"A": 1, "B": 2}[name]
	}
	if err == nil && p.text == 0 && p.ids == nil {
		err = fmt.Errorf("unknown piece %.40q", name)
	}
	return p, err
}

// spacesAround counts the spaces, plain or byte-level, at each end of a token.
func spacesAround(token string) (lead, trail int32) {
	leading := true
	for _, c := range token {
		if trail++; c != 'Ġ' && !unicode.IsSpace(c) {
			leading, trail = false, 0
		} else if leading {
			lead++
		}
	}
	return lead, trail
}

// trim takes a character of text out of each token's offsets for each space at its ends.
func (p *postProcessor) trim(tokens []token, text string) {
	for _, added := range p.trims {
		for i := range tokens {
			t := &tokens[i]
			lead := t.lead
			if added && lead == 1 && (i == 0 || t.Start == 0) {
				lead = 0
			}
			for range lead {
				_, n := utf8.DecodeRuneInString(text[t.Start:t.End])
				t.Start += int32(n)
			}
			end, left := t.End, t.trail
			for ; left > 0 && end > 0; left-- {
				_, n := utf8.DecodeLastRuneInString(text[:end])
				end -= int32(n)
			}
			if left == 0 {
				t.End = max(end, t.Start)
			}
		}
	}
}

// assemble fills a template, with its extra special tokens or with none.
func assemble(template []piece, sequences [][]token, extra int) Encoding {
	n := extra
	for _, s := range sequences {
		n += len(s)
	}
	out := Encoding{IDs: make([]int, n), TypeIDs: make([]int, n), Offsets: make([]Span, n), Words: make([]int, n), Special: make([]bool, n)}
	i := 0
	for _, p := range template {
		if p.text > 0 {
			for _, t := range sequences[p.text-1] {
				out.IDs[i], out.TypeIDs[i], out.Words[i] = int(t.id), int(p.typeID), int(t.word)
				out.Offsets[i] = Span{int(t.Start), int(t.End)}
				i++
			}
		} else if extra > 0 {
			for _, id := range p.ids {
				out.IDs[i], out.TypeIDs[i], out.Words[i], out.Special[i] = int(id), int(p.typeID), -1, true
				i++
			}
		}
	}
	return out
}
