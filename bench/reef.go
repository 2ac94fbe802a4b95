package main

import (
	"math/rand/v2"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/storage"
)

// peer is one framework, set up for one workload.
type peer interface {
	// results returns a sample of a kernel's result, or the losses of the first steps.
	results() ([]float64, error)
	// time runs the workload some times and returns the seconds for each.
	time(repeats int) (float64, error)
}

const (
	sampleSize   = 1000
	checkedSteps = 3
	learningRate = 1e-3
)

// problem is a workload's data and, for a training step, its untrained model.
type problem struct {
	workload
	inputs []*storage.Tensor
	net    model
	strict bool              // whether a GPU must not use TF32
	comm   dist.Communicator // if ranks train it together
}

func newProblem(w workload) (p problem, err error) {
	p.workload = w
	if w.model != nil {
		p.net = w.model(rand.New(rand.NewPCG(1, 2)))
	}
	p.inputs, err = w.data()
	return p, err
}

type reef struct {
	dev     graph.Device
	f       *graph.Func
	in, out []*storage.Tensor
	trains  bool
	compile time.Duration
}

// newReef trains the problem's model, so other peers must take its weights first.
func newReef(dev graph.Device, p problem) (*reef, error) {
	r := &reef{dev: dev, trains: p.net != nil}
	build := func(_ *graph.Graph, in []node) []node { return []node{p.op(in[0])} }
	opts := []graph.Option{graph.Training()}
	if !p.strict {
		opts = append(opts, graph.TF32Convolutions()) // as PyTorch does
	}
	if r.trains {
		var opt optim.Optimizer = optim.NewAdamW(nn.Params(p.net), learningRate)
		if p.comm != nil {
			var err error
			if opt, err = dist.Wrap(p.comm, p.net, opt); err != nil {
				return nil, err
			}
		}
		build = func(_ *graph.Graph, in []node) []node {
			loss := nn.CrossEntropy(p.net.Forward(in[0]), in[1])
			opt.Minimize(loss)
			return []node{loss}
		}
	}
	if p.mixed {
		opts = append(opts, graph.MixedPrecision())
	}
	r.f = graph.NewFunc(dev, build, opts...)
	for _, t := range p.inputs {
		var err error
		switch {
		case p.fromHost && t.DataType() == storage.Int64:
			t, err = borrowed[int64](t)
		case p.fromHost:
			t, err = borrowed[float32](t)
		case t.Len() < t.Storage().Len():
			// A whole storage moves to the device once, by itself. A part of one would cross in each call.
			t, err = t.To(dev)
		}
		if err != nil {
			return nil, err
		}
		r.in = append(r.in, t)
	}
	start := time.Now()
	_, err := r.f.Plan(r.in...)
	r.compile = time.Since(start)
	return r, err
}

// borrowed returns a copy in a Go slice, which a GPU uploads in every call.
func borrowed[T storage.Element](t *storage.Tensor) (*storage.Tensor, error) {
	data, err := storage.ToSlice[T](t)
	if err != nil {
		return nil, err
	}
	return storage.FromSlice(data, t.Shape()...)
}

func (r *reef) results() (all []float64, err error) {
	for step := 0; step == 0 || r.trains && step < checkedSteps; step++ {
		if r.out, err = r.f.Call(r.in...); err != nil {
			return nil, err
		}
		values, err := sample(r.out[0])
		if err != nil {
			return nil, err
		}
		all = append(all, values...)
	}
	return all, nil
}

// sample returns evenly spaced elements, as peer.py does.
func sample(t *storage.Tensor) ([]float64, error) {
	flat, err := t.Reshape(-1)
	if err != nil {
		return nil, err
	}
	var values []float64
	for i := 0; i < t.Len(); i += t.Len()/sampleSize | 1 {
		element, err := flat.Slice(0, i, i+1)
		if err != nil {
			return nil, err
		}
		v, err := element.Item()
		if err != nil {
			return nil, err
		}
		values = append(values, v)
	}
	return values, nil
}

func (r *reef) step() error { return r.f.CallInto(r.out, r.in...) }

func (r *reef) time(repeats int) (float64, error) {
	if _, err := timed(1, r.step, r.dev.Synchronize); err != nil { // wakes the threads, as peer.py does
		return 0, err
	}
	return timed(repeats, r.step, r.dev.Synchronize)
}

func timed(repeats int, step, wait func() error) (float64, error) {
	start := time.Now()
	for range repeats {
		if err := step(); err != nil {
			return 0, err
		}
	}
	err := wait()
	return time.Since(start).Seconds() / float64(repeats), err
}
