package train

import (
	"fmt"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

const notFiniteAdvice = "check the data for NaN and for large values, lower the learning rate, or use optim.ClipNorm; graph.WatchNaN() and graph.WatchInf() in Options name the op"

// Clipping is no cure here, since it scales by a norm that is not finite either.
const gradientAdvice = "look for a Sqrt, Log, Pow or division at zero, also in the branch that a Where drops; graph.WatchNaN() and graph.WatchInf() in Options name the op"

// suspect is a node that must be finite, and what to call it.
type suspect struct {
	node         *graph.Node
	what, advice string
}

// requireFinite returns an Int64 scalar that fails the call with the first suspect that has a NaN or an infinity.
// Otherwise it is step, the number that the error would give.
func requireFinite(step *graph.Node, suspects ...suspect) *graph.Node {
	count := len(suspects)
	first := ops.Full(step.Graph(), storage.Int64, count)
	suspects = slices.Clone(suspects)
	for i, s := range slices.Backward(suspects) {
		first = ops.Where(isFinite(s.node), first, i)
		suspects[i].node = nil // the program keeps the fault, and need not keep the graph
	}
	fault := func(code int64) error {
		s := suspects[code%int64(count)]
		return fmt.Errorf("%s of step %d is %w, so that step changed nothing; %s", s.what, code/int64(count), ErrNotFinite, s.advice)
	}
	ok := ops.Equal(first, count)
	return graphs.Apply(step.Graph(), bridge.Op[*graph.Node]{
		Name:  "RequireFinite",
		Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return in[0].Require(in[1], fault) },
	}, ops.Where(ok, step, ops.Add(ops.Mul(step, count), first)), ok)
}

// isFinite returns a Bool scalar. The largest magnitude takes one pass, keeps a NaN, and cannot overflow.
func isFinite(x *graph.Node) *graph.Node {
	switch count := layout.Count(x.Shape()); {
	case count == 0 || !x.DataType().IsFloat():
		return ops.Ones(x.Graph(), storage.Bool)
	case count == 1:
		return ops.IsFinite(ops.Reshape(x))
	}
	return ops.IsFinite(ops.Norm(x, math.Inf(1)))
}

func (r *run) buildFinite(g *graph.Graph, _ []*graph.Node) []*graph.Node {
	finite := r.params.Read(g)
	for i, w := range finite {
		finite[i] = isFinite(w)
	}
	return []*graph.Node{ops.Stack(0, finite...)}
}

// checkWeights finds what an update that overflowed has done, from a loss and gradients that were finite.
func (r *run) checkWeights() error {
	if params := nn.Params(r.Model); !slices.Equal(params, r.params) { // at first, and after freezing or thawing
		r.params, r.finite = params, graph.NewFunc(r.Device, r.buildFinite)
	}
	if len(r.params) == 0 {
		return nil
	}
	out, err := r.finite.Call()
	if err != nil {
		return err
	}
	finite, err := storage.ToSlice[bool](out[0])
	if i := slices.Index(finite, false); i >= 0 {
		return fmt.Errorf("parameter %q has become %w; %s", r.params[i].Name, ErrNotFinite, notFiniteAdvice)
	}
	return err
}
