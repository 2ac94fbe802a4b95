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
	norms := make([]node, len(grads))
	for i, grad := range grads {
		if !grad.DataType().IsFloat() {
			panic(graphs.Error("GradNorm", []node{grad}, "gradient %d is not floats", i))
		}
		norms[i] = sparse.Norm(ops.Cast(grad, widened(grad.DataType())))
	}
	return joinNorms(norms)
}

// joinNorms returns the Float64 norm of a vector from those of its parts.
func joinNorms(norms []node) node {
	g := norms[0].Graph()
	// Only the squares of Float64 norms can leave the range of a Float64.
	scale := ops.Ones(g, storage.Float64)
	if slices.ContainsFunc(norms, func(n node) bool { return n.DataType() == storage.Float64 }) {
		scale = ops.Full(g, storage.Float64, 1e-300)
		for _, norm := range norms {
			scale = ops.Maximum(scale, ops.Cast(norm, storage.Float64))
		}
		scale = ops.StopGradient(ops.Minimum(scale, 1e300))
	}
	// Each term is made right before it is added, so a sum too long for one kernel splits into a few.
	sum := ops.Zeros(g, storage.Float64)
	for _, norm := range norms {
		sum = ops.Add(sum, ops.Pow(ops.Div(ops.Cast(norm, storage.Float64), scale), 2))
	}
	return ops.Mul(ops.Sqrt(sum), scale)
}

// clip scales the gradients that are not nil.
func clip(grads []node, maxNorm float64) {
	var norms []node
	for _, grad := range grads {
		if grad != nil {
			norms = append(norms, ops.Norm(grad, 2))
		}
	}
	if norms == nil {
		return
	}
	factor := ops.Minimum(ops.Div(maxNorm, ops.Add(joinNorms(norms), 1e-6)), 1)
	for i, grad := range grads {
		if grad != nil {
			grads[i] = ops.Mul(grad, ops.Cast(factor, grad.DataType()))
		}
	}
}
