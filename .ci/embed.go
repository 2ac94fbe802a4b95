// Command embed is what .ci/install builds in a user's module. Its argument is a model.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/pretrained"
)

func main() {
	ctx := context.Background()
	embedder, err := pretrained.NewEmbedder(ctx, graph.CPU(), os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	vectors, err := embedder.Embed(ctx, []string{"a coral reef", "a barrier of living stone"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(vectors), "vectors of", len(vectors[0]))
}
