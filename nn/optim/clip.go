package optim

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/sparse"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// GradNorm returns the Float64 L2 norm of all the gradients, taken as one vector.
// It skips nil ones, but there must be another. That of an embedding costs only the rows that were looked up.
func GradNorm(grads []*graph.Node) *graph.Node {
	grads = slices.DeleteFunc(slices.Clone(grads), func(n node) bool { return n == nil })
	if len(grads) == 0 {
		panic(graphs.Error("GradNorm", nil, "there are no gradients"))
	}
	graphs.Check("GradNorm", grads...)
	for i, grad := range grads {
		if !grad.DataType().IsFloat() {
			panic(graphs.Error("GradNorm", []node{grad}, "gradient %d is not floats", i))
		}
	}
	g, norms := grads[0].Graph(), make([]node, len(grads))
	for i, grad := range grads {
		norms[i] = sparse.Norm(ops.Cast(grad, widened(grad.DataType())))
	}
	// Only the squares of the norms of Float64 can leave the range of a Float64.
	scale := ops.Ones(g, storage.Float64)
	if slices.ContainsFunc(grads, func(n node) bool { return n.DataType() == storage.Float64 }) {
		scale = ops.Full(g, storage.Float64, 1e-300)
		for _, norm := range norms {
			scale = ops.Maximum(scale, norm)
		}
		scale = ops.StopGradient(ops.Minimum(scale, 1e300))
	}
	// Each term is made right before it is added, so a sum too long for one kernel splits into a few.
	sum := ops.Zeros(g, storage.Float64)
	for _, norm := range norms {
		sum = ops.Add(sum, ops.Pow(ops.Div(norm, scale), 2))
	}
	return ops.Mul(ops.Sqrt(sum), scale)
}

// clip scales the gradients that are not nil.
func clip(grads []node, maxNorm float64) {
	if !slices.ContainsFunc(grads, func(n node) bool { return n != nil }) {
		return
	}
	// The factor may be too small for a Float32, so it is applied as its root, twice.
	root := ops.Sqrt(ops.Minimum(ops.Div(maxNorm, ops.Add(GradNorm(grads), 1e-6)), 1))
	for i, grad := range grads {
		if grad != nil {
			root := ops.Cast(root, grad.DataType())
			grads[i] = ops.Mul(ops.Mul(grad, root), root)
		}
	}
}
