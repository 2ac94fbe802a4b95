// Command table learns which customers leave, from a table with categories, dates and
// missing values. It saves one file, from which it then answers for single records.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/reef-ml/reef/examples/internal/device"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
)

// Model has an embedding for each column of categories, and saves its encoder with its weights.
type Model struct {
	Encoder    *data.Encoder
	Embeddings []*nn.Embedding
	Head       nn.Sequential
}

func newModel(e *data.Encoder) *Model {
	m, rng := &Model{Encoder: e}, rand.New(rand.NewPCG(1, 2))
	for _, categories := range e.Categories() {
		m.Embeddings = append(m.Embeddings, nn.NewEmbedding(rng, len(categories), 4))
	}
	m.Head = nn.Sequential{nn.NewLinear(rng, len(e.Columns())+4*len(m.Embeddings), 32), nn.LayerFunc(ops.ReLU), nn.NewLinear(rng, 32, 1)}
	return m
}

func (m *Model) logit(features, indices *graph.Node) *graph.Node {
	parts := []*graph.Node{features}
	for i, embedding := range m.Embeddings {
		parts = append(parts, ops.Flatten(embedding.Forward(ops.Slice(indices, 1, i, i+1)), 1))
	}
	return m.Head.Forward(ops.Concat(1, parts...))
}

// fit saves the best model to path, and returns its scores.
func fit(dev graph.Device, csv io.Reader, path string) (train.Scores, error) {
	table, err := data.ReadCSV(csv, data.Label("left"), data.NumericLabel(), data.Ignore("id"), data.HoldOut(0.2, 1),
		data.Categories("plan", "city"), data.OtherCategory(10), data.Dates("joined"), data.Standardize(), data.FillMissing(0))
	if err != nil {
		return nil, err
	}
	batches, err := data.NewLoader(table, 128, data.Shuffle(1))
	if err != nil {
		return nil, err
	}
	m := newModel(table.Encoder)
	history, err := train.Loop{
		Device: dev, Model: m, Optimizer: optim.NewAdamW(nn.Params(m), 0.01), Data: batches, Epochs: 20,
		Validation: table.HeldOut, Monitor: "auc", Maximize: true, Patience: 3,
		Objective: func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
			logit, left := m.logit(batch[0], batch[1]), batch[2]
			return train.Metrics{
				"loss": nn.BCEWithLogits(logit, left), "auc": train.AUC(logit, left), "f1": train.F1(logit, left), "wrong": train.Confusion(logit, left),
			}
		},
	}.Run(context.Background())
	if err != nil {
		return nil, err
	}
	return history.Epochs[history.Best-1].Validation, checkpoint.Save(path, m)
}

// load returns a handler that answers a record in JSON with the chance that the customer leaves.
func load(dev graph.Device, path string) (http.HandlerFunc, error) {
	encoder, err := data.LoadEncoder(path)
	if err != nil {
		return nil, err
	}
	m := newModel(encoder)
	chance := graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		return []*graph.Node{ops.Sigmoid(m.logit(in[0], in[1]))}
	})
	predict := func(ctx context.Context, body io.Reader) (float64, error) {
		var record map[string]any
		if err := json.NewDecoder(body).Decode(&record); err != nil {
			return 0, err
		}
		in, err := encoder.Encode(record)
		if err != nil {
			return 0, err
		}
		out, err := chance.CallContext(ctx, in...)
		if err != nil {
			return 0, err
		}
		return out[0].Item()
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if p, err := predict(r.Context(), http.MaxBytesReader(w, r.Body, 1<<16)); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		} else {
			fmt.Fprintf(w, "%.4f\n", p)
		}
	}, nn.Load(path, m)
}

func main() {
	path := flag.String("model", filepath.Join(os.TempDir(), "reef-table.safetensors"), "the `file` of the model")
	address := flag.String("serve", "", "serve the saved model at this `address`, such as localhost:8080, in place of training")
	dev := device.ParseFlags()
	if *address != "" {
		handler, err := load(dev, *path)
		if err != nil {
			log.Fatal(err)
		}
		log.Fatal((&http.Server{Addr: *address, Handler: handler, ReadTimeout: 10 * time.Second}).ListenAndServe())
	}
	scores, err := fit(dev, customers(10_000), *path)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("AUC %.3f, F1 %.3f, confusion matrix %v\n", scores["auc"], scores["f1"], scores.Matrix("wrong"))
	fmt.Printf("saved %s; now run with -serve localhost:8080, and try\ncurl localhost:8080 -d '%s'\n", *path, sampleRecord)
}
