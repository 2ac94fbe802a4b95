package main

import (
	"os"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/reef-ml/reef/docs"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
)

func sample(t *testing.T) []passage {
	text := "# Reefs\nCorals build them\nfrom limestone.\n\n```sh\n# no heading\n```\n## Bread\nKnead the dough, and let it rise.\n"
	passages, err := readPassages(fstest.MapFS{"a.md": {Data: []byte(text)}})
	want := []passage{{"a.md", 2, "Reefs", "Corals build them from limestone."}, {"a.md", 9, "Bread", "Knead the dough, and let it rise."}}
	if err != nil || !slices.Equal(passages, want) {
		t.Fatalf("the passages are %v, with the error %v", passages, err)
	}
	return passages
}

func searchSample(t *testing.T, embedder, reranker string) []hit {
	x, err := newIndex(t.Context(), graph.CPU(), embedder, reranker, sample(t))
	if err != nil {
		t.Fatal(err)
	}
	hits, err := x.search(t.Context(), "how do I bake a loaf?")
	if err != nil || len(hits) != 2 || hits[0].score < hits[1].score {
		t.Fatalf("the hits are %v, with the error %v", hits, err)
	}
	return hits
}

func TestSearchesWithTinyModels(t *testing.T) {
	searchSample(t, families.Folder(t, "bert", "wordpiece"), families.Folder(t, "bert-sequence", "wordpiece"))
	if _, err := readPassages(docs.Pages()); err != nil {
		t.Error(err)
	}
}

func TestRealModelsFindByMeaning(t *testing.T) {
	if os.Getenv("REEF_TEST_MODELS") == "" {
		t.Skip("set REEF_TEST_MODELS to run it")
	}
	if best := searchSample(t, defaultEmbedder, defaultReranker)[0]; best.heading != "Bread" {
		t.Errorf("the best hit is %v", best)
	}
}
