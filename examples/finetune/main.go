// Command finetune teaches a pretrained encoder to route support messages, with a new head
// and a LoRA adapter. It saves the model, loads that folder again, and serves it on loopback.
//
// POST /classify takes {"texts": [...]}, up to 256 in 1 MiB, and returns the labels of each, likeliest first.
// The built-in messages were written by a language model, and are model-labelled.
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/reef-ml/reef/examples/internal/device"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/lora"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/nn/train"
)

//go:embed messages.tsv
var messages string

type job struct {
	model, data, out string
	epochs           int
}

func main() {
	var j job
	flag.StringVar(&j.model, "model", "sentence-transformers/all-MiniLM-L6-v2", "the `name` or the folder of the model to start from")
	flag.StringVar(&j.data, "data", "", "a `file` whose lines have a label, a tab and a text, in place of the built-in messages")
	flag.StringVar(&j.out, "out", "", "the `folder` for the tuned model; by default a new temporary one")
	flag.IntVar(&j.epochs, "epochs", 6, "the number of passes over the data")
	port := flag.Int("port", 8080, "the port on 127.0.0.1, or 0 for any that is free")
	dev := device.ParseFlags()
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", *port))
	if err != nil {
		log.Fatalf("%v; choose another -port", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	classifier, err := j.run(ctx, dev, os.Stdout)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("serving; try\n  curl http://%v/classify -d '{\"texts\": [\"where is my package?\"]}'\n", listener.Addr())
	server := &http.Server{Handler: routes(classifier), ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute}
	go func() {
		if err := server.Serve(listener); ctx.Err() == nil {
			log.Fatal(err)
		}
	}()
	<-ctx.Done()
	if err := server.Shutdown(context.WithoutCancel(ctx)); err != nil {
		log.Fatal(err)
	}
}

// run tunes and saves a model, and returns a classifier of the saved folder.
func (j job) run(ctx context.Context, dev graph.Device, log io.Writer) (*pretrained.TextClassifier, error) {
	examples, labels, err := read(j.data)
	if err != nil {
		return nil, err
	}
	m, err := pretrained.Load(ctx, j.model, models.SequenceClassification, pretrained.NewHead(labels...))
	if err != nil {
		return nil, err
	}
	if err := tune(ctx, dev, m, examples, j.epochs, log); err != nil {
		return nil, err
	}
	if j.out == "" {
		if j.out, err = os.MkdirTemp("", "reef-finetune-"); err != nil {
			return nil, err
		}
	}
	if err := m.Save(ctx, j.out); err != nil {
		return nil, err
	}
	fmt.Fprintf(log, "saved %s, which transformers loads too\n", j.out)
	return pretrained.NewTextClassifier(ctx, dev, j.out)
}

func tune(ctx context.Context, dev graph.Device, m *pretrained.Model, examples []pretrained.Example, epochs int, log io.Writer) error {
	if err := lora.Attach(rand.New(rand.NewPCG(1, 2)), m, lora.Config{}); err != nil {
		return err
	}
	all, err := m.Examples(ctx, examples)
	if err != nil {
		return err
	}
	rest, heldOut, err := data.Split(all, 0.25, 1)
	if err != nil {
		return err
	}
	batches, err := data.NewLoader(rest, 9, data.Shuffle(1))
	if err != nil {
		return err
	}
	if _, err := (train.Loop{
		Device: dev, Model: m, Optimizer: optim.NewAdamW(nn.Params(m), 1e-3), Objective: m.Objective,
		Data: batches, Validation: heldOut, Epochs: epochs, Progress: log,
	}).Run(ctx); err != nil {
		return err
	}
	return lora.Merge(m) // without this, Save writes only the adapter
}

// read returns the examples of a file, or the built-in ones, and their labels.
func read(path string) (examples []pretrained.Example, labels []string, err error) {
	lines := messages
	if path != "" {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, nil, err
		}
		lines = string(content)
	}
	for i, line := range strings.Split(lines, "\n") {
		if label, text, ok := strings.Cut(strings.TrimSuffix(line, "\r"), "\t"); ok {
			examples, labels = append(examples, pretrained.Example{Text: text, Label: label}), append(labels, label)
		} else if label != "" {
			return nil, nil, fmt.Errorf("%s: line %d has no tab between its label and its text", path, i+1)
		}
	}
	if labels = slices.Compact(slices.Sorted(slices.Values(labels))); len(labels) < 2 {
		return nil, nil, fmt.Errorf("%s has the labels %q, and a classifier needs at least two", path, labels)
	}
	return examples, labels, nil
}
