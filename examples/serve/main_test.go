package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
)

func TestTrainsAndServesConcurrently(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	listener := tensortest.Must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- run(ctx, graph.CPU(), "", listener, io.Discard) }()

	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	var wg sync.WaitGroup
	for _, rows := range []int{0, 1, 2, 3, 3, 3, 17, 100, maxBatch, 2*maxBatch + 5} {
		wg.Go(func() {
			points := make([]string, rows)
			for i := range points {
				radius := float64(1 + (i+rows)%3)
				points[i] = fmt.Sprintf("[%f, %f]", radius*math.Cos(float64(i)), radius*math.Sin(float64(i)))
			}
			body := strings.NewReader(`{"inputs": [` + strings.Join(points, ",") + "]}")
			response, err := client.Post(fmt.Sprintf("http://%v/predict", listener.Addr()), "application/json", body)
			if err != nil {
				t.Error(err)
				return
			}
			defer response.Body.Close()
			var got struct{ Predictions []prediction }
			if err := json.NewDecoder(response.Body).Decode(&got); err != nil || response.StatusCode != http.StatusOK || len(got.Predictions) != rows {
				t.Errorf("%d rows got %s with %d predictions: %v", rows, response.Status, len(got.Predictions), err)
			}
			for i, p := range got.Predictions {
				if want := (i + rows) % 3; p.Class != want || len(p.Probabilities) != 3 || p.Probabilities[want] < 0.5 {
					t.Errorf("row %d of %d got %v, want class %d", i, rows, p, want)
					return
				}
			}
		})
	}
	wg.Wait()
	if cancel(); <-ended != nil {
		t.Error("the server did not end cleanly")
	}
}

func TestBadRequests(t *testing.T) {
	routes := newPredictor(graph.CPU(), newMLP(2, 64, 3)).routes()
	for _, c := range []struct {
		method, body string
		status       int
		want         string
	}{
		{"GET", "", 405, "Method Not Allowed"},
		{"POST", "", 400, "must be JSON like"},
		{"POST", `{"input": [[1, 2]]}`, 400, "must be JSON like"},
		{"POST", `{"inputs": [[1, 2]]} and more`, 400, "after top-level value"},
		{"POST", `{"inputs": [[1, "2"]]}`, 400, "string"},
		{"POST", `{"inputs": [[1, 1e39]]}`, 400, "1e39"},
		{"POST", `{"inputs": [[1, 2], [3]]}`, 400, "inputs[1] has 1 numbers, but the model takes 2"},
		{"POST", `{"inputs": [[1, null]]}`, 400, "inputs[0][1] is null"},
		{"POST", `{"inputs": [[1, 2], [3.4e38, 3.4e38]]}`, 422, "no answer for inputs[1]"},
		{"POST", strings.Repeat(" ", maxBody+1), 413, "over 1048576 bytes"},
	} {
		w := httptest.NewRecorder()
		routes.ServeHTTP(w, httptest.NewRequest(c.method, "/predict", strings.NewReader(c.body)))
		if w.Code != c.status || !strings.Contains(w.Body.String(), c.want) {
			t.Errorf("%.40s: got %d %s, want %d %s", c.body, w.Code, w.Body, c.status, c.want)
		}
	}
}

func TestACancelledRequestIsNotAnswered(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	w := httptest.NewRecorder()
	newPredictor(graph.CPU(), newMLP(2, 64, 3)).ServeHTTP(w, httptest.NewRequestWithContext(ctx, "POST", "/predict", strings.NewReader(`{"inputs": [[1, 2]]}`)))
	if w.Code != http.StatusServiceUnavailable {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}

func TestLoadsOtherSizesOnly(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weights")
	saved := newMLP(5, 4, 7)
	if loaded := tensortest.Must(load(tensortest.Must(path, nn.Save(path, saved)))); nn.Summary(loaded) != nn.Summary(saved) {
		t.Errorf("loaded\n%s", nn.Summary(loaded))
	}
	if _, err := load(tensortest.Must(path, nn.Save(path, saved.Out))); err == nil || !strings.Contains(err.Error(), "no matrix hidden.weight") {
		t.Errorf("another model's file gave %v", err)
	}
}
