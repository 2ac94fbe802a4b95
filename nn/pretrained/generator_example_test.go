package pretrained_test

import (
	"context"
	"fmt"
	"log"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/pretrained"
)

func ExampleGenerator_Generate() {
	ctx := context.Background()
	generator, err := pretrained.NewGenerator(ctx, graph.CPU(), "distilbert/distilgpt2")
	if err != nil {
		log.Fatal(err)
	}
	var outcome pretrained.Outcome
	for piece, err := range generator.Generate(ctx, "The meaning of life is",
		pretrained.MaxTokens(40), pretrained.Temperature(0.8), pretrained.Seed(1), pretrained.Stop("."), pretrained.Report(&outcome)) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(piece)
	}
	fmt.Printf("\n%d tokens, until: %s\n", outcome.NewTokens, outcome.Reason)
}

func ExampleGenerator_Chat() {
	ctx := context.Background()
	generator, err := pretrained.NewGenerator(ctx, graph.CPU(), "HuggingFaceTB/SmolLM2-135M-Instruct")
	if err != nil {
		log.Fatal(err)
	}
	var messages []pretrained.Message
	for _, question := range []string{"What is a coral reef?", "Where is the largest?"} {
		messages = append(messages, pretrained.Message{Role: "user", Content: question})
		answer := ""
		for piece, err := range generator.Chat(ctx, messages, pretrained.MaxTokens(100)) {
			if err != nil {
				log.Fatal(err)
			}
			answer += piece
		}
		fmt.Println(answer)
		messages = append(messages, pretrained.Message{Role: "assistant", Content: answer})
	}
}
