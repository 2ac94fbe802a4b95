package pretrained

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/nn/tokenizer"
	"github.com/reef-ml/reef/storage"
)

type sizesOnly struct{ models.Model }

func (sizesOnly) Sizes() models.Sizes {
	return models.Sizes{Hidden: 384, FeedForward: 1536, Heads: 12, Positions: 510}
}

func TestBatchesHaveLittlePaddingAndFewShapes(t *testing.T) {
	const bound = 64 << 20
	b := batcher{model: &Model{Model: sizesOnly{}, source: &source{settings: settings{dataType: storage.Float32, batchBytes: bound}}}, slack: 48}
	rng, shapes, tokens, padded := rand.New(rand.NewPCG(1, 2)), map[[2]int]bool{}, 0, 0
	for range 300 {
		rows := make([]row, 1+rng.IntN(500))
		for i := range rows {
			rows[i].ids = make([]int, min(3+int(rng.ExpFloat64()*80), 510))
			tokens += len(rows[i].ids)
		}
		slices.SortFunc(rows, func(a, b row) int { return len(b.ids) - len(a.ids) })
		for len(rows) > 0 {
			batch, time := b.next(rows)
			if time < len(rows[0].ids) || time > 510 || batch*time*4*(384+1536) > bound {
				t.Fatalf("a batch of up to %d tokens is [%d %d]", len(rows[0].ids), batch, time)
			}
			shapes[[2]int{batch, time}], padded, rows = true, padded+batch*time, rows[batch:]
		}
	}
	if share := float64(padded-tokens) / float64(padded); share > 0.15 || len(shapes) > 500 {
		t.Errorf("%.0f%% of the tokens are padding, in %d shapes", 100*share, len(shapes))
	}
}

// A SentencePiece tokenizer splits at spaces alone, and counts the space to the next token.
func TestEntitiesOfTokensThatSpanSpaces(t *testing.T) {
	const text = "in Ber lin, 北京"
	in, out := []float32{0.25, 0.75}, []float32{1, 0}
	token := func(start, end, word int, scores []float32) scored {
		return scored{tokenizer.Span{Start: start, End: end}, word, scores}
	}
	got := aggregate(text, []scored{
		token(0, 2, 0, out), token(2, 4, 1, in), token(4, 6, 1, out), token(6, 10, 2, in), token(10, 11, 2, out),
		token(11, 15, 3, out), token(15, 18, 3, in),
	}, []string{"O", "I-LOC"}, "")
	if want := []Entity{{"LOC", "Ber lin", 3, 10, 0.75}, {"LOC", "京", 15, 18, 0.75}}; !slices.Equal(got, want) {
		t.Errorf("the entities are %v, want %v", got, want)
	}
}
