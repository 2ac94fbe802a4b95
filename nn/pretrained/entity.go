package pretrained

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer"
)

// Entity is a part of a text that a [Tagger] found.
type Entity struct {
	Label      string  // without the prefix "B-" or "I-"
	Text       string  // text[Start:End], which has no white space at its ends
	Start, End int     // in bytes
	Score      float32 // the mean probability of its words
}

// Aggregation says how a [Tagger] labels a word of several tokens, by transformers' name for the strategy: as its
// "first" token, which is the default, by their "average", or as the surest, "max". With "simple" each token is a word.
func Aggregation(strategy string) Option {
	return Option{"Aggregation", func(s *settings) error {
		if s.aggregation = strategy; !slices.Contains([]string{"first", "average", "max", "simple"}, strategy) {
			return fmt.Errorf("%q is none of first, average, max and simple", strategy)
		}
		return nil
	}}
}

// scored is a token with the probability of each label.
type scored struct {
	tokenizer.Span
	word   int
	scores []float32
}

// aggregate joins neighbouring words of one kind, unless a label begins with "B-". It leaves out the kind "O".
func aggregate(text string, tokens []scored, labels []string, strategy string) (entities []Entity) {
	words := 0 // of the last entity
	for len(tokens) > 0 {
		n := 1
		for strategy != "simple" && n < len(tokens) && sameWord(text, tokens[n-1], tokens[n]) {
			n++
		}
		scores := wordScores(tokens[:n], strategy)
		best := slices.Max(scores)
		kind, begins := strings.CutPrefix(labels[max(0, slices.Index(scores, best))], "B-")
		if !begins {
			kind = strings.TrimPrefix(kind, "I-")
		}
		if begins || entities == nil || entities[len(entities)-1].Label != kind {
			entities, words = append(entities, Entity{Label: kind, Start: tokens[0].Start}), 0
		}
		e := &entities[len(entities)-1]
		words++
		e.End, e.Score = max(e.Start, tokens[n-1].End), e.Score+(best-e.Score)/float32(words)
		tokens = tokens[n:]
	}
	for i := range entities {
		e := &entities[i]
		e.Start = e.End - len(strings.TrimLeftFunc(text[e.Start:e.End], unicode.IsSpace))
		e.Text = strings.TrimRightFunc(text[e.Start:e.End], unicode.IsSpace)
		e.End = e.Start + len(e.Text)
	}
	return slices.DeleteFunc(entities, func(e Entity) bool { return e.Label == "O" || e.Text == "" })
}

// sameWord reports whether b continues the word of a. Some tokenizers split only at spaces, so as in BERT's, a word
// also ends at punctuation and at a Chinese character.
func sameWord(text string, a, b scored) bool {
	last, _ := utf8.DecodeLastRuneInString(text[:b.Start])
	next, _ := utf8.DecodeRuneInString(text[b.Start:])
	alone := func(r rune) bool { return unicode.IsPunct(r) || unicode.Is(unicode.Han, r) }
	return a.word == b.word && (b.Start < a.End || unicode.IsSpace(last) || !alone(last) && !alone(next))
}

func wordScores(tokens []scored, strategy string) []float32 {
	switch strategy {
	case "max":
		return slices.MaxFunc(tokens, func(a, b scored) int { return cmp.Compare(slices.Max(a.scores), slices.Max(b.scores)) }).scores
	case "average":
		mean := make([]float32, len(tokens[0].scores))
		for _, t := range tokens {
			for i, score := range t.scores {
				mean[i] += score / float32(len(tokens))
			}
		}
		return mean
	}
	return tokens[0].scores
}
