// Package objective lets gonum's optimize package minimise a function written in ops, with exact derivatives.
// L-BFGS and Newton's method suit smooth problems without batches, which the optimizers of package optim do not.
package objective

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"

	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/optimize"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// New returns the problem of minimising f on dev, for optimize.Minimize. f gets the parameters as a
// Float64 vector, and a node for each tensor of data. It returns a float with one element.
//
// The gradient and the Hessian are compiled only if the method asks for them.
// An error of a call, such as a singular matrix, ends Minimize, which returns it.
func New(dev graph.Device, f func(x *graph.Node, data []*graph.Node) *graph.Node, data ...*storage.Tensor) optimize.Problem {
	with := func(results func(y, x *graph.Node) []*graph.Node) *graph.Func {
		if f == nil {
			return graph.NewFunc(dev, nil)
		}
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			return results(ops.Reshape(ops.Cast(f(in[0], in[1:]), storage.Float64)), in[0])
		})
	}
	p := &problem{
		data:  slices.Clone(data),
		value: with(func(y, _ *graph.Node) []*graph.Node { return []*graph.Node{y} }),
		gradient: with(func(y, x *graph.Node) []*graph.Node {
			return []*graph.Node{ops.Concat(0, ops.Reshape(y, 1), graph.Grad(y, x)[0])}
		}),
		hessian: with(func(y, x *graph.Node) []*graph.Node { return []*graph.Node{graph.Hessian(y, x)} }),
	}
	return optimize.Problem{Func: p.Func, Grad: p.Grad, Hess: p.Hess, Status: p.Status}
}

// problem may be evaluated by many goroutines at once.
type problem struct {
	data                     []*storage.Tensor
	value, gradient, hessian *graph.Func // the second gives the value too, in front

	mu sync.Mutex
	// A method with gradients asks for one right after the value at the same point. So once
	// it has, a value comes with its gradient, which is kept here until it is asked for.
	usesGradients bool
	at, kept      []float64
	err           error
}

func (p *problem) Func(x []float64) float64 {
	p.mu.Lock()
	usesGradients := p.usesGradients
	p.mu.Unlock()
	if !usesGradients {
		return p.call(p.value, x, 1)[0]
	}
	both := p.call(p.gradient, x, 1+len(x))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.at, p.kept = append(p.at[:0], x...), both
	return both[0]
}

func (p *problem) Grad(grad, x []float64) {
	p.mu.Lock()
	both := p.kept
	if !slices.Equal(x, p.at) {
		both = nil
	}
	p.usesGradients, p.kept = true, nil
	p.mu.Unlock()
	if both == nil {
		both = p.call(p.gradient, x, 1+len(x))
	}
	copy(grad, both[1:])
}

func (p *problem) Hess(hess *mat.SymDense, x []float64) {
	n := len(x)
	hess.CopySym(mat.NewSymDense(n, p.call(p.hessian, x, n*n)))
}

// Status reports an error once, so that the problem can be tried again from another point.
func (p *problem) Status() (optimize.Status, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.err; err != nil {
		p.err = nil
		return optimize.Failure, fmt.Errorf("objective: %w", err)
	}
	return optimize.NotTerminated, nil
}

// call returns the n elements of the result. After an error, which it keeps for Status, they are NaN.
func (p *problem) call(f *graph.Func, x []float64, n int) (result []float64) {
	point, err := storage.FromSlice(x)
	var out []*storage.Tensor
	if err == nil {
		out, err = f.Call(append([]*storage.Tensor{point}, p.data...)...)
	}
	if err == nil {
		result, err = storage.ToSlice[float64](out[0])
	}
	if err == nil {
		return result
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = cmp.Or(p.err, err)
	return slices.Repeat([]float64{math.NaN()}, n)
}
