package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"net/http"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

const (
	maxBody  = 1 << 20 // bytes
	maxBatch = 1024    // rows in one call of the model; a larger request takes several
)

type prediction struct {
	Class         int       `json:"class"`
	Probabilities []float32 `json:"probabilities"`
}

// predictor needs no lock: a Func that assigns nothing runs its calls side by side.
type predictor struct {
	features      int
	probabilities *graph.Func
}

func newPredictor(dev graph.Device, model *MLP) *predictor {
	return &predictor{model.Hidden.Weight.Shape()[1], graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		return []*graph.Node{ops.Softmax(model.Forward(in[0]), -1)}
	})}
}

func (p *predictor) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /predict", p)
	return mux
}

func (p *predictor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply := func(status int, key string, value any) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(map[string]any{key: value}) // it fails only if the client has gone
	}
	inputs, err := p.parse(http.MaxBytesReader(w, r.Body, maxBody))
	if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
		reply(http.StatusRequestEntityTooLarge, "error", fmt.Sprintf("the body is over %d bytes; send fewer rows at a time", maxBody))
		return
	} else if err != nil {
		reply(http.StatusBadRequest, "error", err.Error())
		return
	}
	predictions, err := p.predict(r.Context(), inputs)
	if err != nil && errors.Is(err, r.Context().Err()) {
		reply(http.StatusServiceUnavailable, "error", "the request was cancelled")
		return
	} else if err != nil {
		log.Print(err)
		reply(http.StatusInternalServerError, "error", "the model failed")
		return
	}
	if i := slices.IndexFunc(predictions, func(p prediction) bool { return math.IsNaN(float64(p.Probabilities[0])) }); i >= 0 {
		reply(http.StatusUnprocessableEntity, "error", fmt.Sprintf("the model has no answer for inputs[%d]; its numbers may be too large", i))
		return
	}
	reply(http.StatusOK, "predictions", predictions)
}

// parse returns the rows of a request, end to end.
func (p *predictor) parse(body io.Reader) (inputs []float32, err error) {
	const form = `the body must be JSON like {"inputs": [[1, 2], [3, 4]]}`
	text, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	var request struct {
		Inputs [][]*float32 `json:"inputs"` // pointers, or null would be read as 0
	}
	if err := json.Unmarshal(text, &request); err != nil {
		return nil, fmt.Errorf("%s: %w", form, err)
	} else if request.Inputs == nil {
		return nil, errors.New(form)
	}
	for i, row := range request.Inputs {
		if len(row) != p.features {
			return nil, fmt.Errorf("inputs[%d] has %d numbers, but the model takes %d", i, len(row), p.features)
		}
		for j, v := range row {
			if v == nil {
				return nil, fmt.Errorf("inputs[%d][%d] is null", i, j)
			}
			inputs = append(inputs, *v)
		}
	}
	return inputs, nil
}

func (p *predictor) predict(ctx context.Context, inputs []float32) ([]prediction, error) {
	predictions := []prediction{}
	for batch := range slices.Chunk(inputs, maxBatch*p.features) {
		x, err := storage.FromSlice(batch, -1, p.features)
		if err != nil {
			return nil, err
		}
		out, err := p.probabilities.CallContext(ctx, x)
		if err != nil {
			return nil, err
		}
		all, err := storage.ToSlice[float32](out[0])
		if err != nil {
			return nil, err
		}
		for row := range slices.Chunk(all, out[0].Shape()[1]) {
			predictions = append(predictions, prediction{slices.Index(row, slices.Max(row)), row})
		}
	}
	return predictions, nil
}
