package checkpoint_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// halves has the parts whose state the first release kept in another form.
type halves struct {
	Norm     *nn.BatchNorm
	Linear   *nn.Linear
	Adam     *optim.Adam
	Centered *optim.RMSProp
	Steps    int
}

func newHalves() *halves {
	h := &halves{Norm: nn.NewBatchNorm(2, nn.DataType(storage.BFloat16)), Linear: nn.NewLinear(rand.New(rand.NewPCG(1, 2)), 2, 2)}
	h.Adam, h.Centered = optim.NewAdam(nn.Params(h.Norm), 0.003), optim.NewRMSProp(nn.Params(h.Linear), 0.01, optim.Centered(), optim.Alpha(0.8))
	return h
}

// train returns the state at the given step: the linear layer's weights first.
func (h *halves) train(until int) (state []float64) {
	step := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		h.Adam.Minimize(ops.Sum(ops.Exp(h.Norm.Forward(ops.Cast(in[0], storage.BFloat16)))))
		h.Centered.Minimize(ops.Sum(ops.Exp(h.Linear.Forward(in[0]))))
		return nil
	}, graph.Training())
	for ; h.Steps < until; h.Steps++ {
		tt.Must(step.Call(tt.Of(storage.Float32, []int{2, 2}, 1, 2, 2, 3*math.Sin(float64(h.Steps))-2)))
	}
	for _, v := range []*graph.Variable{h.Linear.Weight, h.Norm.RunningMean, h.Norm.RunningVar, h.Norm.Weight, h.Norm.Bias} {
		state = append(state, tt.Values(tt.Must(v.Value()))...)
	}
	return state
}

func TestHalvesResumeWithTheSameBits(t *testing.T) {
	first, second := newHalves(), newHalves()
	first.train(10)
	if err := checkpoint.Load(saved(t, first), second); err != nil {
		t.Fatal(err)
	}
	if got, want := second.train(20), first.train(20); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The first release wrote the file at step 10, and gave the numbers. It must never be made again.
func TestVersion1Halves(t *testing.T) {
	const path = "testdata/v1-halves.safetensors"
	fresh, used := newHalves(), newHalves()
	used.train(10)
	for _, h := range []*halves{fresh, used} {
		if err := checkpoint.Load(path, h); err != nil {
			t.Fatal(err)
		}
		want := []float64{0.9765625, 0.2138671875, 0.67578125, 5.25, 0.9609375, 0.9609375, -0.030029296875, -0.030029296875}
		if got := h.train(10)[4:]; !slices.Equal(got, want) {
			t.Errorf("the batch norm has %v, want %v", got, want)
		}
	}
	got := fresh.train(20)
	if other := used.train(20); !slices.Equal(got, other) {
		t.Errorf("an optimizer that had been used goes on to %v, and a new one to %v", other, got)
	}
	for i, want := range []float64{-0.20740962, -0.01633128, -0.43807954, -0.05867228} {
		if !(math.Abs(got[i]-want) < 1e-6) {
			t.Errorf("centered RMSProp goes on to %v, want %v", got[i], want)
		}
	}
	if weight := got[8]; !(math.Abs(weight-(0.9609375-10*0.003)) < 0x1p-8) {
		t.Errorf("ten steps of 0.003 take the half weight to %v", weight)
	}
}
