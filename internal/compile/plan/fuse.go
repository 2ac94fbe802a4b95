package plan

import (
	"cmp"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

const (
	// A value that costs more than this is stored before it is broadcast.
	broadcastCost = 4
	// A value that fits the cache and costs more than this is stored for a second use.
	cachedCost = 3
	// Up to so many elements, a kernel in the body of a loop takes the time of its launch, and more loads cost nothing.
	launchBound = 1 << 17
	// Kernels stop growing here, which bounds compile times, registers and parameters.
	maxInstrs = 128
)

// draft is a kernel whose code is not written yet.
type draft struct {
	*Kernel
	position int
	isLogged bool
	inOrder  *layout.Layout // the identity of a Map
	roots    []root
	needs    []need // its demands. Their number is bounded, unlike that of a value's.
}

type need struct {
	node   *node
	layout *layout.Layout
}

// root is a value that a kernel computes, read through from. A Map stores it.
type root struct {
	node   *node
	from   *layout.Layout
	to     Access
	shifts bool // whether it is instead the Shift of the one before
}

// demand says that a kernel needs a value at the row-major indices that a
// coalesced layout gives for the kernel's own.
type demand struct {
	draft  *draft
	layout *layout.Layout
}

func (p *planner) newDraft(position int, k *Kernel) *draft {
	d := p.memory.drafts.New(draft{Kernel: k, position: position})
	if k.Op == ir.Map || k.Op == ir.Reduce {
		d.roots, d.needs = p.memory.roots.Make(1)[:0], p.memory.needs.Make(16)[:0]
	}
	p.drafts = append(p.drafts, d)
	return d
}

func (p *planner) newMap(position, n int) *draft {
	d := p.newDraft(position, &Kernel{Op: ir.Map, N: n})
	d.inOrder = p.identity(n)
	return d
}

func (d *draft) store(n *node, to Access) { d.addRoot(root{node: n, from: d.inOrder, to: to}) }

func (d *draft) storeInOrder(n *node, buffer int) { d.store(n, Access{buffer, *d.inOrder}) }

func (d *draft) addRoot(r root) {
	d.roots = append(d.roots, r)
	r.node.demand(demand{d, r.from})
}

func (n *node) demand(d demand) {
	if !slices.ContainsFunc(d.draft.needs, func(o need) bool { return o.node == n && same(o.layout, d.layout) }) {
		n.demands, d.draft.needs = append(n.demands, d), append(d.draft.needs, need{n, d.layout})
	}
}

func same(a, b *layout.Layout) bool { return a == b || a.Equal(*b) }

// fuse visits users before their arguments, so that it decides about each value
// knowing every kernel that needs it.
func (p *planner) fuse() {
	for _, n := range slices.Backward(p.order) {
		if !n.stored && p.shouldStore(n) {
			n.stored = true
		}
		if !n.stored {
			for _, d := range n.demands {
				n.passOn(d)
			}
			continue
		}
		if loop, ok := n.Routine.(*ir.Loop); ok {
			p.draftLoop(n, loop)
			continue
		}
		if n.joinsBranches() {
			n.args[1].unshaped().buffer, n.args[2].unshaped().buffer = p.bufferOf(n), p.bufferOf(n)
			continue
		}
		switch out := p.bufferOf(n); n.Op {
		case ir.Param:
		case ir.Reduce:
			p.draftReduce(n)
		case ir.MatMul, ir.Call:
			if _, isResult := n.Routine.(ir.Result); !isResult { // which its loop writes
				p.draftWhole(n, Access{out, layout.Contiguous(n.Shape)})
			}
		case ir.Update:
			if n.way != committed {
				p.draftUpdate(n)
			}
		case ir.Assemble:
			p.draftParts(n, out)
		default:
			if n.home = n.host(); n.home == nil || p.isOverdue(n, n.home) {
				n.home = p.newMap(n.position, n.Len())
			}
			n.home.storeInOrder(n, out)
			n.passOn(demand{n.home, n.home.inOrder})
		}
	}
}

func (p *planner) draftParts(n *node, out int) {
	written := 0
	for _, part := range n.args {
		written += part.Len()
	}
	for i, part := range n.args {
		d := p.newMap(n.position, part.Len())
		d.store(part, Access{out, n.Pieces[i].Coalesced()})
		d.IsPart = written == n.Len()
	}
}

func (p *planner) bufferOf(n *node) int {
	if n.buffer == noBuffer {
		n.buffer = p.newBuffer(n.Value, Arena)
	}
	return n.buffer
}

func (p *planner) shouldStore(n *node) bool {
	if n.Op == ir.Const || n.Op == ir.Iota {
		return false
	}
	for _, d := range n.demands {
		if d.draft.position >= n.deadline {
			return true
		} else if n.Op == ir.View {
			if n.through(d.layout) == nil {
				return true
			}
		} else if d.draft.isTooFullFor(n) || p.isOverdue(n, d.draft) || d.draft.N > n.Len() && p.storesForBroadcast(n, d.draft.N) {
			return true
		}
	}
	if n.Op == ir.View || len(n.demands) < 2 {
		return false
	}
	// Kernels that each take their own slice repeat nothing.
	computed := 0
	for _, d := range n.demands {
		computed += d.draft.N
	}
	limit := p.target.RecomputeCost
	if n.Len()*n.Type.Size() <= p.target.CacheBytes {
		limit = cachedCost
	}
	cheap := n.cost <= limit && (n.sources[1] == nil || n.sources[2] == nil && (len(n.demands) == 2 || n.sources.bytes() <= n.Type.Size()))
	if p.IsBody && !p.target.Interprets && n.Len() <= launchBound {
		cheap = cheap || n.cost <= cachedCost
	}
	return computed > n.Len() && !cheap
}

// isTooFullFor cuts a long chain, but lets in the short ones that feed it, which would each become a kernel.
func (d *draft) isTooFullFor(n *node) bool {
	return len(d.needs) > 3*maxInstrs || len(d.needs) > maxInstrs && n.cost > 4*broadcastCost
}

// storesForBroadcast reports whether n is better stored than computed for each of some uses.
func (p *planner) storesForBroadcast(n *node, uses int) bool {
	isSlow := p.target.Interprets && uses >= 1024 || !p.target.Interprets && n.Op == ir.Cast && n.args[0].Type == dtype.Float64
	return n.cost > broadcastCost || isSlow && n.Len() > 1
}

// through returns the layout at which a view's argument is needed, or nil if strides cannot express that.
func (n *node) through(l *layout.Layout) *layout.Layout {
	if n.from != nil && same(l, n.from) {
		return n.to
	}
	n.from, n.to = l, nil
	if l.Covers(n.Len()) && n.Layout.Covers(n.Len()) {
		n.to = l
	} else if l.Covers(n.Len()) {
		n.to = new(n.Layout.Coalesced())
	} else if both, ok := layout.Compose(*l, n.Layout); ok {
		n.to = new(both.Coalesced())
	}
	return n.to
}

func (n *node) passOn(d demand) {
	if n.Op == ir.View {
		d.layout = n.through(d.layout)
	}
	for _, arg := range n.operands() {
		arg.demand(d)
	}
}

// host returns the first kernel to need n, if that is a Map that reads all of it
// in order, and so can compute and store it on the side.
func (n *node) host() *draft {
	if len(n.demands) == 0 {
		return nil
	}
	first := slices.MinFunc(n.demands, func(a, b demand) int { return cmp.Compare(a.draft.position, b.draft.position) })
	d := first.draft
	rivals := slices.ContainsFunc(n.demands, func(o demand) bool {
		return o.draft.position == d.position && (o.draft != d || !o.layout.Covers(n.Len()))
	})
	if rivals || d.Op != ir.Map || d.Commit || d.Updates || len(d.needs) > maxInstrs || d.position >= min(n.firstUse, n.deadline) {
		return nil
	}
	return d
}

func (p *planner) draftWhole(n *node, out Access) {
	in := make([]Access, len(n.args))
	for i, arg := range n.args {
		if n.Op == ir.MatMul {
			in[i] = Access{p.bufferOf(n.matrices[i].base), n.matrices[i].layout}
		} else {
			in[i] = Access{p.bufferOf(arg.unshaped()), layout.Contiguous(arg.Shape)}
		}
	}
	p.newDraft(n.position, &Kernel{Op: n.Op, Value: n.Value, In: in, Out: out})
}

// draftReduce orders the axes as they lie in memory, as far as [outer, reduced, inner] allows.
func (p *planner) draftReduce(n *node) {
	arg := n.args[0]
	strides := p.asWritten(arg).seenStrides() // recomputation stores other values, but must not reorder a sum
	distance := func(axis int) int {
		if strides[axis] == 0 || arg.Shape[axis] == 1 {
			return layout.MaxBytes // sorts first
		}
		return max(strides[axis], -strides[axis])
	}
	axes := layout.AllAxes(len(arg.Shape))
	slices.SortStableFunc(axes, func(a, b int) int { return cmp.Compare(distance(b), distance(a)) })
	var outer, reduced, inner []int
	for _, axis := range axes {
		switch {
		case slices.Contains(n.Axes, axis):
			reduced = append(reduced, axis)
		case len(reduced) < len(n.Axes) || layout.Count(layout.Pick(arg.Shape, reduced)) == 1:
			outer = append(outer, axis)
		default:
			inner = append(inner, axis)
		}
	}
	count := func(axes []int) int { return layout.Count(layout.Pick(arg.Shape, axes)) }
	out := layout.Contiguous(layout.Collapsed(arg.Shape, n.Axes)).Permute(slices.Concat(outer, inner))
	d := p.newDraft(n.position, &Kernel{
		Op: ir.Reduce, Value: n.Value, N: arg.Len(), Outer: count(outer), Len: count(reduced), Inner: count(inner),
		Out: Access{n.buffer, out.Coalesced()},
	})
	d.addRoot(root{node: arg, from: new(layout.Contiguous(arg.Shape).Permute(slices.Concat(outer, reduced, inner)).Coalesced())})
}
