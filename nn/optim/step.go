package optim

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/nn/internal/applied"
	"github.com/reef-ml/reef/nn/internal/sparse"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func (o *optimizer) Minimize(loss *graph.Node) {
	o.mustWork("Minimize")
	g := graphs.Check("Minimize", loss)
	if layout.Count(loss.Shape()) != 1 {
		panic(graphs.Error("Minimize", []node{loss}, "the loss must be a scalar; reduce it with Mean or Sum"))
	}
	o.Apply(graph.Grad(loss, o.weights(g)...))
}

func (o *optimizer) Apply(grads []*graph.Node) {
	o.mustWork("Apply")
	if len(grads) != len(o.params) {
		panic(graphs.Error("Apply", nil, "got %d gradients for %d parameters", len(grads), len(o.params)))
	}
	present := slices.DeleteFunc(slices.Clone(grads), func(n node) bool { return n == nil })
	if len(present) == 0 {
		return
	}
	g := graphs.Check("Apply", present...)
	// Reading every weight has the Func built again when one is frozen or thawed.
	o.weights(g)
	grads, rows := o.usable(grads)
	reached := make([]float64, 1+len(grads))
	reached[0] = 1
	for i, grad := range grads {
		if grad != nil {
			reached[1+i] = 1
			applied.Note(o.params[i].Variable, grad)
		}
	}
	coefficients, advance := o.coefficientTable(g), constants(g, reached)
	var due node
	if o.accumulate > 1 {
		due = o.addToSums(g, grads, rows, advance)
		advance = ops.Cast(due, storage.Float64)
	}
	g.Assign(o.steps, ops.Add(g.Read(o.steps), advance))
	if o.maxNorm > 0 {
		clip(grads, o.maxNorm)
	}
	for i, p := range o.params {
		if grads[i] == nil {
			continue
		}
		read := func(v *graph.Variable) node { return rows[i].Take(g.Read(v)) }
		assign := func(v *graph.Variable, n node) {
			if due != nil {
				n = ops.Where(element(due, 1+i), n, read(v))
			}
			// A later loss of this graph must not be differentiated through the update.
			g.Assign(v, ops.StopGradient(rows[i].Put(g.Read(v), n)))
		}
		moments := make([]node, len(p.moments))
		for j, m := range p.moments {
			moments[j] = read(m.variable)
		}
		weight := read(p.Variable)
		if p.master != nil {
			weight = unrounded(weight, read(p.master))
		}
		weight = o.update(&p.hyper, column(ops.Cast(coefficients, p.dataType), i), moments, weight, rows[i].Spread(grads[i]))
		if assign(p.Variable, ops.Cast(weight, p.Variable.DataType())); p.master != nil {
			assign(p.master, weight)
		}
		for j, m := range p.moments {
			assign(m.variable, flushed(moments[j], m.positive))
		}
	}
}

// unrounded returns the master of a weight, except where something else has set the weight since.
func unrounded(weight, master node) node {
	return ops.Where(ops.Equal(ops.Cast(master, weight.DataType()), weight), master, ops.Cast(weight, master.DataType()))
}

func (o *optimizer) mustWork(op string) {
	if err := o.check(); err != nil {
		panic(graphs.Error(op, nil, "%v", err))
	}
}

func (o *optimizer) weights(g *graph.Graph) []node {
	weights := make([]node, len(o.params))
	for i, p := range o.params {
		weights[i] = g.Read(p.Variable)
	}
	return weights
}

// usable returns the gradients in the types of the arithmetic, with nil for those to skip.
// Of a sparse one it returns only the rows, and which those are.
func (o *optimizer) usable(grads []node) (usable []node, rows []*sparse.Rows) {
	usable, rows = make([]node, len(grads)), make([]*sparse.Rows, len(grads))
	for i, p := range o.params {
		switch grad := grads[i]; {
		case grad == nil:
		case !grad.DataType().IsFloat() || !slices.Equal(grad.Shape(), p.Variable.Shape()):
			panic(graphs.Error("Apply", []node{grad}, "gradient %d is for parameter %q, so it must be floats of shape %v", i, p.Name, p.Variable.Shape()))
		case !graphs.IsUnused(grad) && !p.Variable.Frozen():
			rows[i], grad = sparse.Split(p.Variable, grad)
			usable[i] = ops.Cast(grad, p.dataType)
		}
	}
	return usable, rows
}

// addToSums replaces grads by the means that an update would use now, and returns
// which counts of steps advance. A parameter that this graph does not use still
// gets a mean, because an earlier step of another graph may have used it.
func (o *optimizer) addToSums(g *graph.Graph, grads []node, rows []*sparse.Rows, reached node) (due node) {
	trained := make([]float64, 1+len(grads))
	trained[0] = 1
	for i, p := range o.params {
		if !p.Variable.Frozen() {
			trained[1+i] = 1
		}
	}
	spread := func(x node) node { return ops.Broadcast(x, 2, len(trained)) }
	before := g.Read(o.pending)
	isLast := ops.GreaterEqual(spread(element(before, 0)), o.accumulate-1)
	hasGradient := ops.Greater(ops.Mul(ops.Add(spread(before), spread(reached)), spread(constants(g, trained))), 0)
	masks := table(ops.Greater(spread(before), 0), ops.And(isLast, hasGradient))
	begun, due := ops.Reshape(ops.Slice(masks, 0, 0, 1), -1), ops.Reshape(ops.Slice(masks, 0, 1, 2), -1)
	g.Assign(o.pending, ops.Where(element(due, 0), 0, ops.Add(before, reached)))
	for i, p := range o.params {
		if trained[1+i] == 0 {
			continue
		}
		var share node
		if grads[i] != nil {
			share = ops.Mul(grads[i], 1/float64(o.accumulate))
		}
		if rows[i] != nil && p.backlog == nil {
			panic(graphs.Error("Apply", nil, "with Accumulate, the sparse weight %q must come from nn.Params of its embedding", p.Name))
		}
		if all, sum := p.backlog.Add(g, rows[i], share, element(begun, 1+i), element(due, 1+i)); all != nil {
			rows[i], grads[i] = all, sum
			continue
		}
		// A sum counts only while it has gradients pending, so none needs clearing.
		sum := ops.Where(element(begun, 1+i), g.Read(p.sum), 0)
		if share != nil {
			sum = ops.Add(sum, rows[i].Dense(share))
			g.Assign(p.sum, sum)
		}
		rows[i], grads[i] = nil, sum
	}
	return due
}

// scalars are what coefficients are computed from. Each is Float64, with a column per parameter.
type scalars struct {
	lr   node // scheduled and scaled
	step node // the number of the parameter's next update, from 1
	each func(func(h *hyper) float64) node
}

// coefficientTable returns the algorithm's coefficients, with a row for each and a column per parameter.
func (o *optimizer) coefficientTable(g *graph.Graph) node {
	shape := []int{o.rows, len(o.params)}
	spread := func(x node) node { return ops.Broadcast(x, shape...) }
	each := func(setting func(h *hyper) float64) node {
		values := make([]float64, len(o.params))
		for i := range values {
			values[i] = setting(&o.params[i].hyper)
		}
		return spread(constants(g, values))
	}
	steps := g.Read(o.steps)
	lr := o.schedule.rate(spread(g.Read(o.lr)), spread(element(steps, 0)))
	return table(o.coefficients(scalars{
		lr:   ops.Mul(lr, each(func(h *hyper) float64 { return h.lrScale })),
		step: ops.Add(spread(ops.Slice(steps, 0, 1, 1+len(o.params))), 1),
		each: each,
	})...)
}

// table returns the matrix that has row i of rows[i]. Computing every row in the shape
// of the whole and then selecting is one tiny kernel, where stacking is one per row.
func table(rows ...node) node {
	out := rows[0]
	index := ops.Broadcast(ops.Unsqueeze(ops.Arange(out.Graph(), storage.Int64, len(rows)), 1), out.Shape()...)
	for i := 1; i < len(rows); i++ {
		out = ops.Where(ops.Equal(index, i), rows[i], out)
	}
	return out
}

// constants returns a Float64 vector, which costs no memory if its elements are equal.
func constants(g *graph.Graph, values []float64) node {
	if slices.Min(values) == slices.Max(values) {
		return ops.Full(g, storage.Float64, values[0], len(values))
	}
	t, _ := storage.FromSlice(values) // with no shape it cannot fail
	return ops.Const(g, t)
}

func element(vector node, i int) node { return ops.Reshape(ops.Slice(vector, 0, i, i+1)) }

func column(table node, i int) []node {
	all, elements := ops.Slice(table, 1, i, i+1), make([]node, table.Shape()[0])
	for row := range elements {
		elements[row] = element(all, row)
	}
	return elements
}

// flushed replaces subnormal numbers by zero. The moment of a weight whose gradient
// stays zero would otherwise stick at the smallest ones, and slow every later step.
func flushed(x node, positive bool) node {
	size, smallestNormal := x, 0x1p-126
	if !positive {
		size = ops.Abs(x)
	}
	if x.DataType() == storage.Float64 {
		smallestNormal = 0x1p-1022
	}
	return ops.Where(ops.Less(size, smallestNormal), 0, x)
}

// withDecay adds the gradient of an L2 penalty.
func withDecay(h *hyper, weight, grad node) node {
	if h.weightDecay == 0 {
		return grad
	}
	return ops.Add(grad, ops.Mul(weight, h.weightDecay))
}

// squarable limits a gradient to what has a finite square, since an infinite moment would freeze its
// weight for good. Those who divide by that moment's root take nearly the same step. Infinity becomes NaN.
func squarable(grad node) node {
	limit := 0x1p63
	if grad.DataType() == storage.Float64 {
		limit = 0x1p511
	}
	return ops.Maximum(ops.Minimum(ops.Add(ops.Mul(grad, 0), limit), grad), -limit)
}

// average and squareAverage move an exponential moving average toward x and x².
func average(old, x node, rate float64) node {
	return decayed(old, rate, func(share float64) node { return ops.Mul(x, share) })
}

func squareAverage(old, x node, rate float64) node {
	return decayed(old, rate, func(share float64) node { return ops.Mul(ops.Mul(x, share), x) })
}

// decayed returns rate·old + part(1-rate). In the usual order each op takes the result of the last, which is faster.
func decayed(old node, rate float64, part func(share float64) node) node {
	if rate < 0.5 {
		return ops.Add(ops.Mul(old, rate), part(1-rate))
	}
	return ops.Mul(ops.Add(part((1-rate)/rate), old), rate)
}
