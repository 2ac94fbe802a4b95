package pretrained_test

import (
	"context"
	"fmt"
	"log"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

func ExampleEmbedder() {
	ctx := context.Background()
	embedder, err := pretrained.NewEmbedder(ctx, graph.CPU(), "sentence-transformers/all-MiniLM-L6-v2")
	if err != nil {
		log.Fatal(err)
	}
	vectors, err := embedder.Embed(ctx, []string{"a coral reef", "a barrier of living stone"})
	if err != nil {
		log.Fatal(err)
	}
	var cosine float32 // this model's vectors have length 1
	for i := range embedder.Dimensions() {
		cosine += vectors[0][i] * vectors[1][i]
	}
	fmt.Println(cosine)
}

func ExampleReranker() {
	ctx := context.Background()
	reranker, err := pretrained.NewReranker(ctx, graph.CPU(), "cross-encoder/ms-marco-MiniLM-L6-v2")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reranker.Score(ctx, "what builds a reef?", []string{"Corals lay down limestone.", "Sailors reef a sail in a storm."}))
}

func ExampleTextClassifier() {
	ctx := context.Background()
	classifier, err := pretrained.NewTextClassifier(ctx, graph.CPU(), "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
	if err != nil {
		log.Fatal(err)
	}
	labels, err := classifier.Classify(ctx, []string{"What a wonderful dive!"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(labels[0][0].Name, labels[0][0].Score)
}

func ExampleTagger() {
	ctx := context.Background()
	tagger, err := pretrained.NewTagger(ctx, graph.CPU(), "dslim/bert-base-NER")
	if err != nil {
		log.Fatal(err)
	}
	entities, err := tagger.Tag(ctx, []string{"Charles Darwin sailed to Tahiti."})
	if err != nil {
		log.Fatal(err)
	}
	for _, e := range entities[0] {
		fmt.Printf("%s is a %s, at bytes %d to %d\n", e.Text, e.Label, e.Start, e.End)
	}
}

func ExampleLoad() {
	m, err := pretrained.Load(context.Background(), "FacebookAI/roberta-base", models.Bare)
	if err != nil {
		log.Fatal(err)
	}
	ids, lengths, _, err := m.Tokenize([]string{"a coral reef", "a barrier of living stone"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	hidden, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		return []*graph.Node{m.Forward(models.Input{IDs: in[0], Lengths: in[1]})}
	}, ids, lengths)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(hidden[0].Shape())
}
