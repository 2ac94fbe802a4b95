package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["an ended context"] = endedContext
	suites["callers share a compile"] = sharedCompile
	suites["a panic frees the waiters"] = panickingBuild
	suites["a context ends a wait"] = cancelledWaits
	suites["CacheBytes"] = boundedCache
	suites["views of changing shapes"] = changingViews
}

// start makes a call on a goroutine of its own, and sends its error, or its panic as one.
func start(ctx context.Context, f *graph.Func, in ...*storage.Tensor) <-chan error {
	ended := make(chan error, 1)
	go func() {
		defer func() {
			if r := recover(); r != nil {
				ended <- fmt.Errorf("panic: %v", r)
			}
		}()
		_, err := f.CallContext(ctx, in...)
		ended <- err
	}()
	return ended
}

// watched is a context that tells when a call first asks for Done, as it does just before it waits.
type watched struct {
	context.Context
	once  sync.Once
	asked chan struct{}
}

func (w *watched) Done() <-chan struct{} {
	w.once.Do(func() { close(w.asked) })
	return w.Context.Done()
}

// startWaiting is start for a call that cannot go on yet. It returns once that is about to wait.
func (d device) startWaiting(f *graph.Func, in ...*storage.Tensor) (ended <-chan error, cancel func()) {
	ctx, cancel := context.WithCancel(d.Context())
	w := &watched{Context: ctx, asked: make(chan struct{})}
	ended = start(w, f, in...)
	<-w.asked
	return ended, cancel
}

func (d device) cancelled(what string, err error) {
	if d.Helper(); !errors.Is(err, context.Canceled) {
		d.Errorf("%s: got %v, want the context's error", what, err)
	}
}

func (d device) state(rng *graph.RNG) []byte {
	state, err := rng.MarshalBinary()
	d.check(err)
	return state
}

// drawing returns a Func that draws from rng and counts its calls in v, which has one element.
func (d device) drawing(v *graph.Variable, rng *graph.RNG) *graph.Func {
	return graph.NewFunc(d.dev, func(g *graph.Graph, _ []node) []node {
		g.Assign(v, ops.Add(g.Read(v), 1))
		return []node{ops.Uniform(g, rng, storage.Float32, 2)}
	})
}

func endedContext(d device) {
	v, rng := d.variable(vector(0)), graph.NewRNG(1)
	f := d.drawing(v, rng)
	ended, cancel := context.WithCancel(d.Context())
	cancel()
	for calls, when := range []string{"cold", "warm"} {
		before := d.state(rng)
		_, err := f.CallContext(ended)
		d.cancelled(when, err)
		if _, err := f.CallContext(context.Context(nil)); err == nil {
			d.Error("a nil context was taken")
		}
		if d.equal("the count", d.value(v), vector(float64(calls))); !bytes.Equal(before, d.state(rng)) {
			d.Errorf("a %s call that never ran has drawn", when)
		}
		_, err = f.CallContext(d.Context())
		d.check(err)
	}
}

func sharedCompile(d device) {
	var builds atomic.Int32
	building, resume := make(chan struct{}), make(chan struct{})
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		if builds.Add(1) == 2 {
			close(building)
			<-resume
		}
		return []node{ops.Neg(in[0])}
	})
	known, fresh := d.tensor(storage.Float32, vector(1)), d.tensor(storage.Float32, vector(1, 2))
	d.call(f, known)

	first, cancelFirst := d.startWaiting(f, fresh)
	<-building
	second, cancelSecond := d.startWaiting(f, fresh)
	defer cancelSecond()
	other, cancelOther := d.startWaiting(f, d.tensor(storage.Float32, vector(1, 2, 3)))
	cancelFirst()
	d.cancelled("the caller whose callback is blocked", <-first)
	cancelOther()
	d.cancelled("the caller that waits for the turn to build", <-other)
	d.equal("a known shape meanwhile", d.call(f, known)[0], vector(-1))

	close(resume)
	d.check(<-second)
	if d.equal("the new shape", d.call(f, fresh)[0], vector(-1, -2)); builds.Load() != 2 {
		d.Errorf("built %d times for 2 shapes", builds.Load())
	}
}

func panickingBuild(d device) {
	var builds atomic.Int32
	resume := make(chan struct{})
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		if builds.Add(1) == 1 {
			<-resume
			panic("once")
		}
		return in
	})
	first, cancelFirst := d.startWaiting(f, storage.Int(1))
	defer cancelFirst()
	second, cancelSecond := d.startWaiting(f, storage.Int(2))
	defer cancelSecond()
	close(resume)
	if err := <-first; err == nil || err.Error() != "panic: once" {
		d.Errorf("the first caller got %v, want the panic", err)
	}
	d.check(<-second)
}

// cancelledWaits holds a call inside a host op, and with it a variable and the turn of its Func.
func cancelledWaits(d device) {
	v, rng := d.variable(vector(0)), graph.NewRNG(1)
	inside, resume := make(chan struct{}), make(chan struct{})
	block := sync.OnceFunc(func() { close(inside); <-resume })
	holder := graph.NewFunc(d.dev, func(g *graph.Graph, _ []node) []node {
		op := usersOp{"block", func(x float64) float64 { block(); return x + 10 }}
		y, err := gorgonia.ApplyOp(op, ops.Broadcast(ops.Cast(g.Read(v), storage.Float64), 2).Gorgonia())
		if err != nil {
			panic(err)
		}
		g.Assign(v, ops.Cast(ops.Slice(g.Adopt(y), 0, 0, 1), storage.Float32))
		return nil
	})
	counter := d.drawing(v, rng)
	d.call(counter)
	before := d.state(rng)

	ctx, cancelHolder := context.WithCancel(d.Context())
	held := start(ctx, holder)
	<-inside
	for what, f := range map[string]*graph.Func{"waiting for a variable": counter, "waiting for the host": holder} {
		ended, cancel := d.startWaiting(f)
		cancel()
		d.cancelled(what, <-ended)
	}
	cancelHolder()
	close(resume)
	d.cancelled("in a host op", <-held)
	if d.equal("the variable", d.value(v), vector(1)); !bytes.Equal(before, d.state(rng)) {
		d.Error("a call that only waited has drawn")
	}
	d.call(holder)
	d.equal("the variable after a whole call", d.value(v), vector(11))
}

func boundedCache(d device) {
	builds := 0
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		builds++
		return []node{ops.Neg(in[0])}
	}, graph.CacheBytes(1))
	for _, x := range []array{vector(0), vector(0), vector(0, 0), vector(0, 0), vector(0)} {
		d.equal("the result", d.call(f, d.tensor(storage.Float32, x))[0], x)
	}
	if builds != 3 {
		d.Errorf("built %d times, want 3: only the newest program is kept", builds)
	}
}

// changingViews sends inputs and results of several sizes through the same stand-ins.
func changingViews(d device) {
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node { return []node{ops.Add(in[0], 1)} })
	for i, rows := range []int{40, 3, 40, 50, 3, 50} {
		start, want := make([]float64, 2*rows), make([]float64, 2*rows)
		for j := range start {
			start[j], want[j] = float64(i+j), float64(i+j+j%2)
		}
		x := d.tensor(storage.Float32, vector(start...).shaped(rows, 2))
		column, err := x.Slice(1, 1, 2)
		d.check(err)
		d.check(f.CallInto([]*storage.Tensor{column}, column))
		d.equal("a column updated in place", d.array(x), vector(want...).shaped(rows, 2))
	}
}
