package graph

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Func is a computation that is compiled once for each set of input shapes and
// types, and replayed after that. It keeps the most recently used programs, up to [CacheBytes].
//
// Many goroutines may call it at once, and each call sees one consistent state
// of the variables. Calls that assign a variable take turns with its other users.
// On the CPU, calls of about the same length queue once there is one for each thread.
type Func struct {
	device   Device
	build    func(g *Graph, in []*Node) []*Node
	options  options
	executor backend.Executor
	err      error

	building *semaphore.Weighted // held while the build callback runs
	hosting  *semaphore.Weighted // held by a call that runs stock ops on the host, since they may keep state
	joint    atomic.Bool         // whether ranks run one of its programs together

	cache cache
	idle  mem.Idle[call]
}

// NewFunc returns the Func that runs, on dev, the graph that build makes from
// nodes for the inputs. build may run again at any time, though never twice at
// once, so it must have no side effects.
func NewFunc(dev Device, build func(g *Graph, in []*Node) []*Node, opts ...Option) *Func {
	f := &Func{device: dev, build: build, building: semaphore.NewWeighted(1), hosting: semaphore.NewWeighted(1)}
	switch err := errors.Join(mem.CheckDevice(dev), f.options.set(opts)); {
	case err != nil:
		f.err = fmt.Errorf("graph.NewFunc: %w", err)
	case build == nil:
		f.err = errors.New("graph.NewFunc: the build callback is nil")
	case !reflect.ValueOf(f.options.machineOptions).IsZero():
		f.err = errors.New("graph.NewFunc: Watch and BindDualValues are options of a Machine; to see a value in a Func, use ops.Tap")
	default:
		f.executor = backend.Of(dev).NewExecutor()
	}
	return f
}

// Eval builds, compiles and runs a graph once.
func Eval(dev Device, build func(g *Graph, in []*Node) []*Node, in ...*storage.Tensor) ([]*storage.Tensor, error) {
	return NewFunc(dev, build).Call(in...)
}

// Call runs the computation, and is done with the inputs when it returns. The
// results are new contiguous tensors on the Func's device.
//
// A fault in the data, such as a label out of range, fails the call and commits
// no assignment. A GPU may find it after Call has returned: reading a result then
// returns the error, and if the Func assigns, so does its next call or Synchronize.
func (f *Func) Call(in ...*storage.Tensor) ([]*storage.Tensor, error) {
	return f.CallContext(context.Background(), in...)
}

// CallContext is Call, but returns the error of ctx soon after that ends, whether the call is
// waiting, compiling or running. It then commits no assignment, and unless it had begun to run,
// has drawn no random numbers. A call that has begun its assignments completes, and so does
// one that a GPU has queued. Nothing interrupts a stock op that runs on the host.
//
// Callers of the same new shape share a compile, which goes on until the last has left. If ctx can end,
// the build callback runs on another goroutine, and may still be running when CallContext returns.
// Its panic is raised again in the caller that started it, if that is still waiting.
//
// A step that ranks run together fails on all of them, so a rank first waits for the others to hear of it.
func (f *Func) CallContext(ctx context.Context, in ...*storage.Tensor) ([]*storage.Tensor, error) {
	if ctx == nil {
		return nil, errors.New("graph: the context is nil; use Call, or context.Background")
	}
	p, err := f.program(ctx, in)
	if err != nil {
		return nil, err
	}
	out := p.newResults()
	if err := f.run(ctx, p, out, in); errors.Is(err, errStale) {
		return f.CallContext(ctx, in...)
	} else if err != nil {
		return nil, err
	}
	return out, nil
}

// CallInto is Call with the results written to out, whose tensors must have their
// shapes and types. An output may be one of the inputs, to update it in place.
// Once warm, it allocates nothing, unless it has to wait for other calls.
func (f *Func) CallInto(out []*storage.Tensor, in ...*storage.Tensor) error {
	p, err := f.program(context.Background(), in)
	if err != nil {
		return err
	}
	if len(out) != len(p.outputs) {
		return fmt.Errorf("graph: the Func has %d results, but CallInto got %d tensors for them", len(p.outputs), len(out))
	}
	for i, t := range out {
		switch want := &p.outputs[i]; {
		case isNil(t):
			return fmt.Errorf("graph: the tensor for result %d is nil", i)
		case !isLike(viewOf(t), want):
			return fmt.Errorf("graph: result %d is %v%v, but its tensor is %v%v", i, want.Type, want.Layout.Shape, t.DataType(), t.Shape())
		case viewOf(t).Layout.Repeats():
			return fmt.Errorf("graph: the tensor for result %d is a broadcast view, whose elements share memory", i)
		}
	}
	if err := f.run(context.Background(), p, out, in); !errors.Is(err, errStale) {
		return err
	}
	return f.CallInto(out, in...)
}
