package ops

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// Host makes an op of a Go function and its gradient. f gets a copy of the elements of each
// of in, in row-major order, and returns those of the result, which has the given shape, and the
// type of in[0] if that is a float, or else Float64. An error or a panic of f fails the call.
//
// grad gets them too, with the result y and its gradient dy. It returns the gradient of each
// of in, or nil for a zero one. It may be nil, and then asking for a gradient is an error. So is
// asking for a second derivative; to have one, give the op a gradient in ops with [Custom].
//
// Both may change and return the slices that they get, but must not keep them. They must depend on
// their arguments alone: they run as often as results need them, which may be never, and on many
// goroutines at once. On a GPU they run on the host, and must not use that GPU.
func Host(in []*graph.Node, shape []int, f func(x [][]float64) (y []float64, err error),
	grad func(x [][]float64, y, dy []float64) (dx [][]float64, err error),
) *graph.Node {
	c, shape := beginLoop("Host", f != nil, slices.Clone(in)), slices.Clone(shape)
	c.check(layout.Check(shape, storage.Float64.Size()))
	dt := in[0].DataType()
	if !dt.IsFloat() {
		dt = storage.Float64
	}
	x := doubles(c.in)
	y := c.goFunc(x, shape, f, func(backward, int) node {
		c.fail("it has no gradient function; give it one, or use StopGradient")
		return nil
	})
	if grad == nil {
		return Cast(y, dt)
	}
	sizes := make([]int, len(x))
	for i, n := range x {
		sizes[i] = layout.Count(shapeOf(n))
	}
	return Cast(Custom(y, x, func(y, dy node) []node {
		grads := Split(c.goFunc(append(slices.Clip(x), y, dy), []int{total(sizes)}, joined(grad, sizes), func(backward, int) node {
			c.fail("its gradient is a Go function, which has none; for second derivatives and JVP, write it in ops with Custom")
			return nil
		}), 0, sizes...)
		for i := range grads {
			grads[i] = Reshape(grads[i], shapeOf(x[i])...)
		}
		return grads
	}), dt)
}

func total(sizes []int) (sum int) {
	for _, size := range sizes {
		sum += size
	}
	return sum
}

// joined returns a function that gives all gradients, which have these sizes, as one result.
func joined(grad func(x [][]float64, y, dy []float64) ([][]float64, error), sizes []int) func([][]float64) ([]float64, error) {
	return func(in [][]float64) ([]float64, error) {
		n := len(sizes)
		grads, err := grad(in[:n:n], in[n], in[n+1])
		if err != nil {
			return nil, err
		}
		if len(grads) != n {
			return nil, fmt.Errorf("the gradient function returned %d slices for %d inputs", len(grads), n)
		}
		if n == 1 && len(grads[0]) == sizes[0] {
			return grads[0], nil
		}
		all := make([]float64, total(sizes))
		for i, first := 0, 0; i < n; i, first = i+1, first+sizes[i] {
			if copy(all[first:], grads[i]); grads[i] != nil && len(grads[i]) != sizes[i] {
				return nil, fmt.Errorf("the gradient function returned %d elements for input %d, which has %d", len(grads[i]), i, sizes[i])
			}
		}
		return all, nil
	}
}

// HostMap is [Host] for a function of each element of the float x, as in HostMap(x, math.Sin, math.Cos).
// The derivatives are its first, its second and so on, as many as are needed. One call shares the elements among goroutines.
func HostMap(x *graph.Node, f func(float64) float64, derivatives ...func(float64) float64) *graph.Node {
	all := append([]func(float64) float64{f}, derivatives...)
	c := begin("HostMap", x).floats()
	if slices.ContainsFunc(all, func(f func(float64) float64) bool { return f == nil }) {
		c.fail("a function is nil")
	}
	var derivative func(x node, order int) node
	derivative = func(x node, order int) node {
		if order == len(all) {
			c.fail("it was not given derivative %d; add that, or use StopGradient", order)
		}
		return c.onHost(&userMap{all[order]}, []node{x}, shapeOf(x), func(at backward, _ int) node { return Mul(at.Grad, derivative(at.In[0], order+1)) })
	}
	return c.inFloat64(func(in []node) node { return derivative(in[0], 0) })
}

// goFunc adds the node for a user's function of Float64 nodes.
func (c call) goFunc(in []node, shape []int, f func([][]float64) ([]float64, error), grad func(at backward, i int) node) node {
	return c.onHost(&userCode{f}, in, shape, grad)
}

// userCode is an ir.Computer. It hands out copies, since the arguments may be the memory of variables.
type userCode struct {
	f func([][]float64) ([]float64, error)
}

func (*userCode) Name() string  { return "function" }
func (*userCode) Work() float64 { return 0 }

func (u *userCode) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	// An argument of its size is copied to out, so that a function which works in place needs no second copy.
	inPlace, size := slices.IndexFunc(in, func(x []float64) bool { return len(x) == len(out) }), 0
	for i, x := range in {
		if i != inPlace {
			size += len(x)
		}
	}
	copies, room := make([][]float64, len(in)), kernel.Slice[float64](s.Memory(8*size), size)
	for i, x := range in {
		if copies[i] = slices.Clip(out); i != inPlace {
			copies[i], room = room[:len(x):len(x)], room[len(x):]
		}
		copying{copies[i], x}.run(s)
	}
	if s.Stopped() {
		return nil // and the copies may be incomplete
	}
	var y []float64
	switch err := recovering(func() (err error) { y, err = u.f(copies); return err }); {
	case err != nil:
		return err
	case len(y) != len(out):
		return fmt.Errorf("the function returned %d elements, but the shape of its result has %d", len(y), len(out))
	case &y[0] != &out[0]:
		copying{out, y}.run(s)
	}
	return nil
}

// So many elements go to a thread at a time.
const copiedPiece, mappedPiece = 1 << 15, 1 << 12

// copying is a kernel.Job.
type copying struct{ dst, src []float64 }

func (c copying) run(s *kernel.Scratch) { kernel.Run(c, layout.CeilDiv(len(c.src), copiedPiece), s) }

func (c copying) Do(part int, _ *kernel.Scratch) {
	first := copiedPiece * part
	copy(c.dst[first:], c.src[first:min(first+copiedPiece, len(c.src))])
}

// userMap is an ir.Computer. It starts goroutines of its own, since a function that waits must not hold the kernels' threads.
type userMap struct{ f func(float64) float64 }

func (*userMap) Name() string  { return "function" }
func (*userMap) Work() float64 { return 0 }

func (u *userMap) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	var taken atomic.Int64
	work := func() error {
		defer taken.Store(int64(len(out))) // so that a panic ends the others too
		for first := taken.Add(mappedPiece) - mappedPiece; first < int64(len(out)) && !s.Stopped(); first = taken.Add(mappedPiece) - mappedPiece {
			y := out[first:]
			for i, v := range in[0][first:][:min(mappedPiece, len(y))] {
				y[i] = u.f(v)
			}
		}
		return nil
	}
	var others errgroup.Group
	for range min(kernel.Threads(), len(out)/mappedPiece) - 1 {
		others.Go(func() error { return recovering(work) })
	}
	return cmp.Or(recovering(work), others.Wait())
}

// recovering turns the panic of a user's function into an error.
func recovering(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the function panicked: %v\n\n%s", r, debug.Stack())
		}
	}()
	return f()
}

// onHost adds the node for a Computer of Float64 nodes. Its errors are those of c.
func (c call) onHost(computer ir.Computer, in []node, shape []int, grad func(at backward, i int) node) node {
	blame := c.blame()
	return call{c.name, in}.apply(func(in []*ir.Value) *ir.Value { return in[0].Builder().Host(computer, blame, shape, in...) }, grad)
}

// blame returns what names c, and the user's line, in an error that arises while a call runs.
func (c call) blame() func(cause error) error {
	fault := graphs.Fault(c.name, c.in, "%d")
	return func(cause error) error {
		located := fault(0).(*graph.Error) //nolint:errorlint // it is never wrapped
		located.Reason = fmt.Sprint(cause) // which takes a nil pointer too
		return caused{located, cause}
	}
}

// caused is a *graph.Error that also matches its cause.
type caused struct {
	error
	cause error
}

func (e caused) Unwrap() []error { return []error{e.error, e.cause} }

// inFloat64 is like widened, but calls f with Float64 nodes.
func (c call) inFloat64(f func(in []node) node) node { return c.narrowed(f(doubles(c.in))) }

// narrowed casts a result to the type of the first input.
func (c call) narrowed(y node) node { return Cast(y, c.in[0].DataType()) }

func doubles(in []node) []node {
	wide := make([]node, len(in))
	for i, n := range in {
		wide[i] = Cast(n, storage.Float64)
	}
	return wide
}
