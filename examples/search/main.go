// Command search finds the passages of Reef's docs that answer a question, by their meaning and not their words.
// An embedder picks candidates from all passages, and a reranker, which is slower and better, orders those.
// The first run downloads the two models, of 90 MB each.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"slices"

	"github.com/reef-ml/reef/docs"
	"github.com/reef-ml/reef/examples/internal/device"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/pretrained"
)

const (
	defaultEmbedder = "sentence-transformers/all-MiniLM-L6-v2"
	defaultReranker = "cross-encoder/ms-marco-MiniLM-L6-v2"

	candidates, shown = 12, 3
)

var questions = []string{
	"How do I resume a run from a checkpoint?",
	"What happens when a download is interrupted?",
}

func main() {
	dir := flag.String("docs", "", "a `folder` of Markdown files to search (default: Reef's manual)")
	question := flag.String("q", "", "the `question` (default: two examples)")
	embedder := flag.String("embedder", defaultEmbedder, "a `model` on the hub, or a folder")
	reranker := flag.String("reranker", defaultReranker, "a `model` on the hub, or a folder")
	dev, ctx := device.ParseFlags(), context.Background()
	if *question != "" {
		questions = []string{*question}
	}
	pages := docs.Pages()
	if *dir != "" {
		pages = os.DirFS(*dir)
	}
	passages, err := readPassages(pages)
	if err != nil {
		log.Fatalf("-docs %s: %v", *dir, err)
	}
	fmt.Printf("embedding %d passages\n", len(passages))
	index, err := newIndex(ctx, dev, *embedder, *reranker, passages)
	if err != nil {
		log.Fatal(err)
	}
	for _, question := range questions {
		hits, err := index.search(ctx, question)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("\n%s\n", question)
		for _, h := range hits[:min(shown, len(hits))] {
			fmt.Printf("%7.1f  %s:%d  %s\n         %.110s\n", h.score, h.file, h.line, h.heading, h.text)
		}
	}
}

type index struct {
	embedder *pretrained.Embedder
	reranker *pretrained.Reranker
	passages []passage
	vectors  [][]float32
}

type hit struct {
	passage
	score float32
}

func newIndex(ctx context.Context, dev graph.Device, embedder, reranker string, passages []passage) (*index, error) {
	x, texts := &index{passages: passages}, make([]string, len(passages))
	var err error
	if x.embedder, err = pretrained.NewEmbedder(ctx, dev, embedder); err != nil {
		return nil, err
	}
	if x.reranker, err = pretrained.NewReranker(ctx, dev, reranker); err != nil {
		return nil, err
	}
	for i, p := range passages {
		texts[i] = p.String()
	}
	x.vectors, err = x.embedder.Embed(ctx, texts)
	return x, err
}

// search returns the candidates, best first.
func (x *index) search(ctx context.Context, question string) ([]hit, error) {
	query, err := x.embedder.Embed(ctx, []string{question})
	if err != nil {
		return nil, err
	}
	var hits []hit
	for i, p := range x.passages {
		hits = append(hits, hit{p, cosine(query[0], x.vectors[i])})
	}
	bestFirst := func(a, b hit) int { return cmp.Compare(b.score, a.score) }
	slices.SortStableFunc(hits, bestFirst)
	hits = hits[:min(candidates, len(hits))]

	var texts []string
	for _, h := range hits {
		texts = append(texts, h.String())
	}
	scores, err := x.reranker.Score(ctx, question, texts)
	for i, score := range scores {
		hits[i].score = score
	}
	slices.SortStableFunc(hits, bestFirst)
	return hits, err
}

func cosine(a, b []float32) float32 {
	var ab, aa, bb float32
	for i := range a {
		ab, aa, bb = ab+a[i]*b[i], aa+a[i]*a[i], bb+b[i]*b[i]
	}
	return ab / float32(math.Sqrt(float64(aa*bb)))
}
