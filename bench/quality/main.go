// Command quality prints what quantisation costs on real weights: the perplexity of a decoder, and the
// cosine of an encoder's embeddings to its float32 ones. peers.py does the same for llama.cpp and ONNX Runtime.
//
//	go run ./bench/quality "$(go env GOROOT)/src/testdata/Isaac.Newton-Opticks.txt"
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

var (
	decoder = flag.String("decoder", "HuggingFaceTB/SmolLM2-135M-Instruct", "a hub name or a folder, or nothing to skip it")
	encoder = flag.String("encoder", "sentence-transformers/all-MiniLM-L6-v2", "the same")
	chunks  = flag.Int("chunks", 8, "how many runs of 512 tokens the perplexity is of")
)

const chunk, passages = 512, 200

func main() {
	log.SetFlags(0)
	if flag.Parse(); flag.NArg() != 1 || *chunks < 1 {
		log.Fatal("give a file of text, and at least one chunk")
	}
	if err := run(context.Background(), flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var floats [][]float32
	for _, format := range []nn.Quantization{0, nn.Int8, nn.Int4, nn.Int8Activations} {
		name, opt := "float32", pretrained.Option{}
		if format != 0 {
			name, opt = format.String(), pretrained.Quantize(format)
		}
		if *decoder != "" {
			p, err := perplexity(ctx, string(text), opt)
			if err != nil {
				return err
			}
			fmt.Printf("%s: perplexity %.3f\n", name, p)
		}
		if *encoder == "" {
			continue
		}
		vectors, err := embed(ctx, string(text), opt)
		if err != nil {
			return err
		} else if format == 0 {
			floats = vectors
			continue
		}
		mean, least := 0.0, 1.0
		for i, v := range vectors {
			c := dot(v, floats[i]) / math.Sqrt(dot(v, v)*dot(floats[i], floats[i]))
			mean, least = mean+c/float64(len(vectors)), min(least, c)
		}
		fmt.Printf("%s: cosine %.5f on average, and at least %.5f\n", name, mean, least)
	}
	return nil
}

// perplexity scores the second half of each chunk, as llama-perplexity does.
func perplexity(ctx context.Context, text string, opt pretrained.Option) (float64, error) {
	m, err := pretrained.Load(ctx, *decoder, models.CausalLM, opt)
	if err != nil {
		return 0, err
	}
	tokens, err := m.Tokenizer.Encode(text)
	if err != nil {
		return 0, err
	} else if len(tokens.IDs)/chunk < *chunks {
		return 0, errors.New("the text is too short for that many chunks")
	}
	loss := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		logits := m.Forward(models.Input{IDs: in[0]})
		return []*graph.Node{nn.CrossEntropy(ops.Slice(logits, 1, chunk/2, chunk-1), ops.Slice(in[0], 1, chunk/2+1, chunk))}
	})
	sum := 0.0
	for run := range slices.Chunk(tokens.IDs[:*chunks*chunk], chunk) {
		ids, err := storage.FromInts(run, 1, chunk)
		if err != nil {
			return 0, err
		}
		out, err := loss.Call(ids)
		if err != nil {
			return 0, err
		}
		mean, err := storage.ToSlice[float32](out[0])
		if err != nil {
			return 0, err
		}
		sum += float64(mean[0])
	}
	return math.Exp(sum / float64(*chunks)), nil
}

// embed takes the first 40 words of each of the first paragraphs that have at least 8.
func embed(ctx context.Context, text string, opt pretrained.Option) ([][]float32, error) {
	var texts []string
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		if words := strings.Fields(paragraph); len(words) >= 8 && len(texts) < passages {
			texts = append(texts, strings.Join(words[:min(len(words), 40)], " "))
		}
	}
	if texts == nil {
		return nil, errors.New("the text has no paragraph of 8 words")
	}
	e, err := pretrained.NewEmbedder(ctx, graph.CPU(), *encoder, opt)
	if err != nil {
		return nil, err
	}
	return e.Embed(ctx, texts)
}

func dot(a, b []float32) (sum float64) {
	for i, v := range a {
		sum += float64(v) * float64(b[i])
	}
	return sum
}
