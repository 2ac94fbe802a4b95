package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reef-ml/reef/bench/internal/models"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
)

// TestMain lets the test binary be the child processes of a suite.
func TestMain(m *testing.M) {
	if slices.Contains(os.Args, "-serve") {
		main()
		return
	}
	os.Exit(m.Run())
}

var smallShapes = realShapes{
	bert:      models.BERT{Vocabulary: 50, Positions: 128, Layers: 1, Width: 8, Heads: 2, Hidden: 16},
	gpt2:      models.GPT2{Vocabulary: 50, Positions: 256, Layers: 2, Width: 8, Heads: 2},
	llama:     models.Llama{Vocabulary: 50, Layers: 2, Width: 16, Heads: 4, KeyHeads: 2, Hidden: 24, Theta: 100, Tied: true},
	hugeLlama: models.Llama{Vocabulary: 50, Layers: 1, Width: 16, Heads: 4, KeyHeads: 1, Hidden: 24, Theta: 100},
	resnet18:  models.ResNet{Blocks: []int{1, 1}, Width: 4},
	resnet50:  models.ResNet{Blocks: []int{2, 1}, Width: 2, Bottleneck: true},
	mobilenet: models.MobileNet{First: 4, Last: 8, Stages: [][4]int{{1, 4, 1, 1}, {2, 6, 2, 2}}},
	vit:       models.ViT{Side: 16, Patch: 8, Layers: 1, Width: 8, Heads: 2},
	lstm:      models.LSTM{Layers: 2, Width: 4, Classes: 3},
	steps:     3,

	recommender: models.Recommender{Users: 50, Items: 20, Width: 4, Ratings: 3},
	ode:         models.ODE{Steps: 50},
}

// The GPU's list has every workload. It runs here on the CPU.
func TestRealWorkloadsRun(t *testing.T) {
	for _, w := range realWorkloads(smallShapes, true) {
		t.Run(w.name, func(t *testing.T) {
			w.Calls, w.Mixed = 2, false
			s := &server{reef: reef{dev: graph.CPU()}, w: w}
			if err := s.load(""); err != nil {
				t.Fatal(err)
			}
			a, err := s.start(math.Inf(1))
			if err != nil || len(a.Seconds) != 2 || math.IsNaN(sum(a.Values)) {
				t.Fatalf("it answered %v (%v)", a, err)
			}
			first, second := a.Values[:len(a.Values)/2], a.Values[len(a.Values)/2:]
			switch {
			case w.Stream:
			case w.Optimizer != "" && second[0] >= first[0]:
				t.Errorf("the loss went from %v to %v", first, second)
			case w.Optimizer == "" && !slices.Equal(first, second):
				t.Error("a second call gave another result")
			}
		})
	}
}

func TestRealModelsHaveThePublishedSizes(t *testing.T) {
	if testing.Short() {
		t.Skip("it draws 300 million weights")
	}
	s := trueShapes
	for want, model := range map[int]func(*rand.Rand) nn.Layer{
		22_565_376:  s.bert.Embedder, // without the pooler
		81_912_576:  func(rng *rand.Rand) nn.Layer { return s.gpt2.Generator(rng, 0) },
		134_515_008: s.llama.Predictor,
		11_689_512:  s.resnet18.Classifier,
		25_557_032:  s.resnet50.Classifier,
		3_504_872:   s.mobilenet.Classifier,
		22_050_664:  s.vit.Classifier,
	} {
		got := 0
		for _, p := range nn.Params(model(rand.New(rand.NewPCG(1, 2)))) {
			got += layout.Count(p.Variable.Shape())
		}
		if got != want {
			t.Errorf("a model has %d weights, want %d", got, want)
		}
	}
}

func TestRecomputationHalvesLlamasActivations(t *testing.T) {
	shape := models.Llama{Vocabulary: 512, Layers: 8, Width: 32, Heads: 4, KeyHeads: 2, Hidden: 96, Theta: 100, Tied: true}
	arenas := map[string]int{}
	for _, w := range realWorkloads(realShapes{llama: shape}, false) {
		if strings.HasPrefix(w.name, "real/llama/train") {
			step := w.newFunc(graph.CPU(), w.model(rand.New(rand.NewPCG(1, 2))))
			var kernels, arena int
			tensortest.Must(fmt.Sscanf(tensortest.Must(step.Plan(tensortest.Must(w.batch(0))...)), "%d kernels, %d bytes", &kernels, &arena))
			arenas[w.name] = arena
		}
	}
	if got := arenas["real/llama/train/recomputed"]; got == 0 || 2*got >= arenas["real/llama/train"] {
		t.Errorf("the bytes of intermediate values are %v", arenas)
	}
}

func TestEveryVariableMovesToTheDevice(t *testing.T) {
	for _, w := range realWorkloads(smallShapes, true) {
		net := w.model(rand.New(rand.NewPCG(1, 2)))
		before := nn.Params(net)
		if err := moveVariables(reflect.ValueOf(net), graph.CPU()); err != nil {
			t.Fatal(err)
		}
		for i, p := range nn.Params(net) {
			got, _ := p.Variable.Value()
			want, _ := before[i].Variable.Value()
			if p.Variable == before[i].Variable || got.String() != want.String() {
				t.Errorf("%s: %s was not replaced by a copy", w.name, p.Name)
			}
		}
	}
}

func TestAFailingPeerStopsNothingElse(t *testing.T) {
	defer func(python string, n int, d time.Duration) { *pythonPath, *rounds, *limit = python, n, d }(*pythonPath, *rounds, *limit)
	*pythonPath, *rounds, *limit = "", 1, time.Millisecond
	s, err := newSuite(false)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	s.peers = []string{eagerPeer} // which has no interpreter
	chosen := slices.DeleteFunc(realWorkloads(trueShapes, false), func(w realWorkload) bool {
		return w.name != "real/mobilenet/b1" && w.name != "real/stream/embed"
	})
	var out strings.Builder
	if rows, err := s.report(&out, chosen, limits{}); err == nil || len(rows) != 2 || len(rows[0].reef) != 1 {
		t.Errorf("it returned %v and the error %v", rows, err)
	}
	if !strings.Contains(out.String(), "only 1 of 200 calls") {
		t.Errorf("the stream was not cut short:\n%s", &out)
	}
}

func TestADisagreementIsReported(t *testing.T) {
	having := func(name string, values ...float64) *side { return &side{name: name, cold: answer{Values: values}} }
	for other, wrong := range map[*side]bool{
		having(eagerPeer, 1, 2.0001):  false,
		having(eagerPeer, 1, 2.001):   true,
		having(cachedSide, 1, 2.0001): true,
	} {
		c := &contest{own: []*side{having(reefSide, 1, 2)}, peers: []*side{other}}
		if _, err := c.check(); (err != nil) != wrong {
			t.Errorf("against %v from %s the error is %v", other.cold.Values, other.name, err)
		}
	}
}
