package plan

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/slab"
)

type planner struct {
	*Plan
	target     ir.Target
	nodes      []*node // by the ID of the value, and nil for a dead one
	order      []*node // arguments first
	drafts     []*draft
	slots      map[int]int // to buffers
	identities map[int]*layout.Layout
	results    map[*node][]*node // by the call of a loop
	origins    []origin          // by ID, if anything is computed again

	memory struct {
		args    slab.Of[*node]
		demands slab.Of[demand]
		drafts  slab.Of[draft]
		needs   slab.Of[need]
		roots   slab.Of[root]
	}
}

// node is what the planner knows of a value.
type node struct {
	*ir.Value
	args []*node
	uses int // as an argument, an output or an assignment

	position int // in the order of the kernels
	deadline int // the position of an update that overwrites what it reads, if any
	way      way // of an update
	stored   bool
	buffer   int    // once it has one
	home     *draft // the Map that computes and stores it, if one does
	demands  []demand
	firstUse int // the position of the first kernel that needs its whole buffer

	from, to *layout.Layout // the latest question to through, and the answer
	matrices *[2]matrix     // where a MatMul reads its operands
	emitted  int            // its latest entry in emitter.done, if that is its own

	// Estimates for computing it again from stored values.
	cost    int
	sources sources
	strides []int // of the main source, or nil for row-major ones
}

// sources are the full-size tensors that computing a value takes, followed by nil. Three stand for more.
type sources [3]*node

func (s *sources) add(more sources) {
	for _, n := range more {
		if free := slices.Index(s[:], nil); free >= 0 && !slices.Contains(s[:free], n) {
			s[free] = n
		}
	}
}

// bytes returns those of one element of each.
func (s *sources) bytes() (total int) {
	for _, n := range s {
		if n != nil {
			total += n.Type.Size()
		}
	}
	return total
}

const noBuffer, noDeadline = -1, math.MaxInt32

// Kernels take the position of their value. These follow all of them.
const (
	outputPosition = math.MaxInt32 - 2
	commitPosition = math.MaxInt32 - 1
)

func newPlanner(target ir.Target, outputs, assignments []Binding, isBody bool) *planner {
	p := &planner{Plan: &Plan{IsBody: isBody}, target: target, slots: map[int]int{}, identities: map[int]*layout.Layout{}}
	p.collect(slices.Concat(outputs, assignments))
	p.orderUpdates(outputs, assignments)
	for _, n := range p.order {
		p.requireBuffers(n)
	}
	for _, out := range outputs {
		p.bindOutput(out)
	}
	p.draftCommits(assignments)
	for _, n := range p.order {
		n.estimate()
	}
	return p
}

// collect makes a node for each live value.
func (p *planner) collect(bindings []Binding) {
	roots := make([]*ir.Value, len(bindings))
	for i, b := range bindings {
		roots[i] = b.Value
	}
	values, count := live(roots, nil)
	nodes := make([]node, count)
	p.Buffers = make([]Buffer, 0, count/2)
	p.nodes, p.order = make([]*node, len(values)), make([]*node, 0, count)
	for _, v := range values {
		if v == nil {
			continue
		}
		n := &nodes[len(p.order)]
		n.Value, n.buffer, n.firstUse = v, noBuffer, math.MaxInt32
		n.position, n.deadline = int(v.ID), noDeadline
		n.args, n.demands = p.memory.args.Make(len(v.Args)), p.memory.demands.Make(2)[:0]
		for i, a := range v.Args {
			n.args[i] = p.nodes[a.ID]
			n.args[i].uses++
		}
		p.nodes[v.ID], p.order = n, append(p.order, n)
	}
	for _, root := range roots {
		p.nodes[root.ID].uses++
	}
}

// requireBuffers marks the values that cannot be fused into their users.
func (p *planner) requireBuffers(n *node) {
	use := func(arg *node) { arg.stored, arg.firstUse = true, min(arg.firstUse, n.position) }
	switch n.Op {
	case ir.Param:
		n.stored, n.buffer = true, p.slotBuffer(n.Slot, n.Value)
	case ir.Require, ir.Assemble, ir.Reduce:
		n.stored = true
	case ir.Map:
		n.stored = n.stored || n.joinsBranches()
	case ir.Update:
		if n.stored = true; len(n.args) > 2 && n.args[2].Op != ir.Const {
			use(n.args[2].unshaped())
		}
	case ir.Gather:
		use(n.args[0].unshaped())
	case ir.MatMul:
		n.stored = true
		n.matrices = p.matrices(n)
		use(n.matrices[0].base)
		use(n.matrices[1].base)
	case ir.Call:
		n.stored = true
		for _, arg := range p.wholeArguments(n) {
			use(arg.unshaped())
		}
	}
}

// unshaped looks through views that only reshape.
func (n *node) unshaped() *node {
	for n.reshapes() {
		n = n.args[0]
	}
	return n
}

func (n *node) reshapes() bool { return n.Op == ir.View && n.Layout.Covers(n.args[0].Len()) }

// matrix is where a MatMul reads an operand.
type matrix struct {
	base   *node
	layout layout.Layout
}

// matrices returns where a MatMul reads its operands. If the device can, it reads a tensor of halves
// as it is stored. Halves that are computed are stored wide, unless the device multiplies them in pairs.
func (p *planner) matrices(n *node) *[2]matrix {
	var read, halves [2]matrix
	pairs := p.target.PairsHalves != nil && p.target.PairsHalves(n.Shape[1], n.args[0].Shape[2], n.Shape[2])
	for i, arg := range n.args {
		read[i] = throughViews(matrix{arg, layout.Contiguous(arg.Shape)})
		halves[i] = read[i]
		if cast := read[i].base; p.target.WidensOperands && cast.Op == ir.Cast && cast.Type == dtype.Float32 && cast.deadline == noDeadline {
			halves[i] = throughViews(matrix{cast.args[0], read[i].layout})
		}
		pairs = pairs && halves[i].base.Type == dtype.BFloat16
	}
	for i, half := range halves {
		if pairs || half.base.Op == ir.Param && dtype.IsFloat(half.base.Type) && half.base.Type.Size() == 2 {
			read[i] = half
		}
	}
	return &read
}

// throughViews looks through views as far as BLAS can follow.
func throughViews(m matrix) matrix {
	for m.base.Op == ir.View && m.base.deadline == noDeadline {
		through, ok := layout.Compose(m.layout, m.base.Layout)
		if !ok || len(through.Shape) != 3 || !makeBLAS(through) {
			break
		}
		m.base, m.layout = m.base.args[0], through
	}
	return m
}

// makeBLAS gives axes of size 1 the strides that BLAS expects, and reports whether it accepts the rest.
func makeBLAS(l layout.Layout) bool {
	rows, cols, strides := l.Shape[1], l.Shape[2], l.Strides
	switch {
	case strides[0] < 0:
		return false
	case (cols == 1 || strides[2] == 1) && (rows == 1 || strides[1] >= cols):
		strides[1], strides[2] = max(strides[1], cols), 1
		return true
	case (rows == 1 || strides[1] == 1) && (cols == 1 || strides[2] >= rows):
		strides[1], strides[2] = 1, max(strides[2], rows)
		return true
	}
	return false
}

func (p *planner) newBuffer(v *ir.Value, slot int) int {
	p.Buffers = append(p.Buffers, Buffer{Type: v.Type, Len: v.Len(), Slot: slot})
	return len(p.Buffers) - 1
}

func (p *planner) slotBuffer(slot int, v *ir.Value) int {
	if _, ok := p.slots[slot]; !ok {
		p.slots[slot] = p.newBuffer(v, slot)
	}
	return p.slots[slot]
}

// bindOutput has the value computed right into its slot, or copied if it already has a place.
func (p *planner) bindOutput(out Binding) {
	switch n := p.nodes[out.Value.ID].unshaped(); {
	case n.Len() == 0:
	case n.buffer == noBuffer && n.Op != ir.Const:
		n.stored, n.buffer = true, p.slotBuffer(out.Slot, n.Value)
	default:
		p.newMap(outputPosition, n.Len()).storeInOrder(n, p.slotBuffer(out.Slot, n.Value))
	}
}

// identity returns the coalesced layout of n elements in order.
func (p *planner) identity(n int) *layout.Layout {
	l := p.identities[n]
	if l == nil {
		l = new(layout.Contiguous([]int{n}))
		p.identities[n] = l
	}
	return l
}

func (n *node) estimate() {
	switch {
	case n.Op == ir.Const || n.Op == ir.Iota:
	case n.stored && !n.fuses():
	case n.Op == ir.View:
		arg := n.args[0]
		if cost, sources := arg.asOperand(); !n.Layout.Repeats() {
			n.cost, n.sources = cost, sources
		} else if cost <= broadcastCost {
			n.cost = cost
		}
		n.strides = n.viewStrides()
	default:
		n.estimateElementwise()
	}
}

func (n *node) viewStrides() []int {
	l, arg := n.Layout, n.args[0]
	if !arg.stored && arg.strides != nil {
		if both, ok := layout.Compose(l, layout.Layout{Shape: arg.Shape, Strides: arg.strides}); ok && len(both.Shape) == len(n.Shape) {
			l = both
		}
	}
	if l.IsContiguous() {
		return nil
	}
	return l.Strides
}

func (n *node) estimateElementwise() {
	if n.cost = 1; n.Fn != nil {
		n.cost = n.Fn.Cost
	}
	operands := n.operands()
	if n.Op == ir.Gather {
		n.sources = sources{n}
	}
	for i, arg := range operands {
		if slices.Contains(operands[:i], arg) {
			continue
		}
		cost, sources := arg.asOperand()
		n.cost = min(n.cost+cost, math.MaxInt16)
		if n.sources[0] == nil && sources[0] != nil && !arg.stored {
			n.strides = arg.strides
		}
		n.sources.add(sources)
	}
}

func (n *node) asOperand() (cost int, _ sources) {
	if n.stored {
		return 0, sources{n}
	}
	return n.cost, n.sources
}

func (n *node) seenStrides() []int {
	if n.stored || n.strides == nil {
		return layout.Contiguous(n.Shape).Strides
	}
	return n.strides
}

// fuses reports whether an element of n can be computed inside another kernel.
func (n *node) fuses() bool {
	return n.Op != ir.Param && n.Op != ir.Assemble && n.Op != ir.Update && n.Op != ir.Reduce && n.Op != ir.MatMul && n.Op != ir.Call
}

// operands are the arguments that a fusing value reads element by element.
func (n *node) operands() []*node {
	if n.Op == ir.Gather {
		return n.args[1:]
	}
	return n.args
}
