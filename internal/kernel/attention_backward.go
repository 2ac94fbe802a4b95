package kernel

import "github.com/reef-ml/reef/internal/layout"

// gradLanes says how the backward pass shares out the tiles of one matrix. A tile adds to the gradients
// of its queries and of its keys, so no two lanes may be at the same block of either at once.
//
// Lane i has every block of keys whose number is i modulo lanes, and in each of as many waves another
// such class of the queries. If either side has too few blocks for that, there is just one wave:
// each lane takes all of that side, and adds to a copy of its gradients.
type gradLanes struct {
	lanes                   int
	copiesQuery, copiesKeys bool
}

func newGradLanes(batch, queryBlocks, keyBlocks int) gradLanes {
	wanted, short, long := layout.CeilDiv(attentionParts, batch), min(queryBlocks, keyBlocks), max(queryBlocks, keyBlocks)
	if batch*short >= attentionParts/4 || long < 2*short {
		return gradLanes{lanes: min(wanted, short)}
	}
	return gradLanes{min(wanted, long), queryBlocks == short, keyBlocks == short}
}

// Waves returns the number of waves of Backward. Each must end before the next begins.
func (l gradLanes) Waves() int {
	if l.copiesQuery || l.copiesKeys {
		return 1
	}
	return l.lanes
}

// copied returns the elements of Grads that each lane but the first has a copy of.
func (a *Attention[T]) copied() interval {
	queries := a.Batch * a.Queries * a.Width
	switch {
	case a.copiesQuery:
		return interval{0, queries}
	case a.copiesKeys:
		return interval{queries, queries + a.Batch*a.Keys*(a.Width+a.ValueWidth)}
	}
	return interval{}
}

// BackwardShared returns the length of Shared for Prepare, Backward and Gather.
// It holds the mean slope of each query's weights, and then the lanes' copies.
func (a *Attention[T]) BackwardShared() int {
	return a.Batch*a.Queries + (a.lanes-1)*a.copied().len()
}

func (a *Attention[T]) copyOf(x *AttentionArgs[T], lane int) []T {
	return x.Shared[a.Batch*a.Queries+(lane-1)*a.copied().len():][:a.copied().len()]
}

// grads returns the stacks that a lane adds to.
func (a *Attention[T]) grads(x *AttentionArgs[T], lane int) (q, k, v []T) {
	q, k = x.Grads, x.Grads[len(x.Q):]
	if lane > 0 && a.copiesQuery {
		q = a.copyOf(x, lane)
	} else if lane > 0 && a.copiesKeys {
		k = a.copyOf(x, lane)
	}
	return q, k, k[a.Batch*a.Keys*a.Width:]
}

// PrepareParts returns the number of parts of Prepare.
func (a *Attention[T]) PrepareParts() int { return a.Batch * max(a.queryBlocks, a.keyBlocks) }

// Prepare clears a share of the gradients, and finds the mean slopes for a block of queries.
func (a *Attention[T]) Prepare(part int, x AttentionArgs[T], s *Scratch) {
	for _, sums := range [2][]T{x.Grads, x.Shared[a.Batch*a.Queries:]} {
		n := layout.CeilDiv(len(sums), a.PrepareParts())
		clear(sums[min(part*n, len(sums)):min((part+1)*n, len(sums))])
	}
	if part >= a.Batch*a.queryBlocks {
		return
	}
	// The mean is the product of the output and its gradient. It is rounded
	// as the slopes are, so that the two cancel where one key has all the weight.
	batch, block := part/a.queryBlocks, a.queryBlock(part%a.queryBlocks)
	products := Slice[T](s.Panels(Lanes*Lanes*a.t.Size()), Lanes*Lanes)
	for first := block.first; first < block.end; first += Lanes {
		queries := interval{first, min(first+Lanes, block.end)}
		out, _ := a.outputs(x.Result, batch, queries)
		a.compare(products, Lanes, rowsOf(x.OutputGrad, batch, a.Queries, a.ValueWidth, queries), out, a.ValueWidth, s)
		for r := range queries.len() {
			x.Shared[batch*a.Queries+first+r] = products[r*Lanes+r]
		}
	}
}

// BackwardParts returns the number of parts of each wave of Backward.
func (a *Attention[T]) BackwardParts() int { return a.Batch * a.lanes }

// Backward adds the tiles of one lane to the gradients.
func (a *Attention[T]) Backward(wave, part int, x AttentionArgs[T], s *Scratch) {
	t, lane := a.newTile(x, part/a.lanes, s), part%a.lanes
	firstQueries, queryStep, firstKeys, keyStep := (lane+wave)%a.lanes, a.lanes, lane, a.lanes
	if a.copiesQuery {
		firstQueries, queryStep = 0, 1
	} else if a.copiesKeys {
		firstKeys, keyStep = 0, 1
	}
	for i := firstQueries; i < a.queryBlocks && !s.Stopped(); i += queryStep {
		t.queries = a.queryBlock(i)
		for j := firstKeys; j < a.keyBlocks && !s.Stopped(); j += keyStep {
			if t.moveTo(j) {
				t.addGradients(a.grads(&x, lane))
			}
		}
	}
}

func (t *weightTile[T]) addGradients(qGrad, kGrad, vGrad []T) {
	outGrad := rowsOf(t.x.OutputGrad, t.batch, t.Queries, t.ValueWidth, t.queries)
	t.multiply()
	t.compare(t.slopes, t.pitch, outGrad, t.seenRows(t.x.V, t.ValueWidth, t.spareV), t.ValueWidth, t.s)
	for top := 0; top < t.queries.len(); top += stripRows {
		t.differentiate(t.strip(top))
	}
	q, k := rowsOf(t.x.Q, t.batch, t.Queries, t.Width, t.queries), t.seenRows(t.x.K, t.Width, t.spareK)
	t.mix(rowsOf(qGrad, t.batch, t.Queries, t.Width, t.queries), Matrix{Ptr: Pointer(t.slopes), Row: t.pitch, Col: 1}, k, t.Width, t.s)
	t.mix(rowsOf(kGrad, t.batch, t.Keys, t.Width, t.keys), Matrix{Ptr: Pointer(t.slopes), Row: 1, Col: t.pitch}, q, t.Width, t.s)
	t.mix(rowsOf(vGrad, t.batch, t.Keys, t.ValueWidth, t.keys), Matrix{Ptr: Pointer(t.weights), Row: 1, Col: t.pitch}, outGrad, t.ValueWidth, t.s)
}

// differentiate turns a strip of products into the weights after dropout, and their slopes into those of the products.
func (t *weightTile[T]) differentiate(rows interval) {
	queries := interval{t.queries.first + rows.first, t.queries.first + rows.end}
	_, stats := t.outputs(t.x.Result, t.batch, queries)
	var factors [stripRows]T
	for r := range rows.len() {
		if sum := stats[2*r+1]; sum != 0 || !t.mayBeEmpty(&t.x) {
			factors[r] = 1 / sum
		}
	}
	weights, slopes := t.scores(rows), rowsOf(t.slopes, 0, 0, t.pitch, rows)
	t.byRow(Sub, weights, stats, 2)
	apply(t.s, Exp[t.t], weights, each(weights), Operand{})
	t.byRow(Mul, weights, factors[:], 1)
	if t.Threshold > 0 {
		t.draw(rows)
		t.drop(slopes)
	}
	t.byRow(Sub, slopes, rowsOf(t.x.Shared, t.batch, t.Queries, 1, queries), 1)
	apply(t.s, Mul[t.t], slopes, each(slopes), each(weights))
	apply(t.s, Mul[t.t], slopes, each(slopes), t.uniform(T(t.Scale)))
	t.hide(slopes, rows, 0) // a NaN in a hidden value, or in the mean, would outlast a weight of zero
	if t.Threshold > 0 {
		t.drop(weights)
	}
}

const gatherLength = 4096

// GatherParts returns the number of parts of Gather, which may be zero.
func (a *Attention[T]) GatherParts() int { return layout.CeilDiv(a.copied().len(), gatherLength) }

// Gather adds a stretch of the lanes' copies to Grads.
func (a *Attention[T]) Gather(part int, x AttentionArgs[T], s *Scratch) {
	sums := x.Grads[a.copied().first+part*gatherLength : a.copied().end]
	sums = sums[:min(len(sums), gatherLength)]
	body := len(sums) &^ (Lanes - 1)
	for lane := 1; lane < a.lanes; lane++ {
		terms := a.copyOf(&x, lane)[part*gatherLength:]
		if body > 0 {
			apply(s, Add[a.t], sums[:body], each(sums), each(terms))
		}
		for i := body; i < len(sums); i++ {
			sums[i] += terms[i]
		}
	}
}
