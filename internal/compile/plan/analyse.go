package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

type planner struct {
	*Plan
	target ir.Target
	nodes  map[*ir.Value]*node
	order  []*node // arguments first
	drafts []*draft
	slots  map[int]int // to buffers
}

// node is what the planner knows of a value.
type node struct {
	*ir.Value
	args []*node

	stored   bool
	buffer   int    // once it has one
	home     *draft // the Map that computes and stores it, if one does
	demands  []demand
	firstUse int // the position of the first kernel that needs its whole buffer

	// Estimates for computing it again from stored values.
	cost    int
	sources []*node // the full-size tensors that takes; three stand for more
	strides []int   // of the main one
}

const noBuffer = -1

// Kernels take the position of their value. These follow all of them.
const (
	outputPosition = math.MaxInt32 - 2
	commitPosition = math.MaxInt32 - 1
)

func newPlanner(target ir.Target, outputs, assignments []Binding) *planner {
	p := &planner{Plan: new(Plan), target: target, nodes: map[*ir.Value]*node{}, slots: map[int]int{}}
	p.collect(slices.Concat(outputs, assignments))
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

// collect finds the live values. It keeps its own stack, because graphs can be very deep.
func (p *planner) collect(roots []Binding) {
	var stack []*ir.Value
	for _, r := range roots {
		stack = append(stack, r.Value)
	}
	for len(stack) > 0 {
		v := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; p.nodes[v] == nil {
			p.nodes[v] = &node{Value: v, buffer: noBuffer, firstUse: math.MaxInt32}
			p.order = append(p.order, p.nodes[v])
			stack = append(stack, v.Args...)
		}
	}
	slices.SortFunc(p.order, func(a, b *node) int { return cmp.Compare(a.ID, b.ID) })
	for _, n := range p.order {
		for _, a := range n.Args {
			n.args = append(n.args, p.nodes[a])
		}
	}
}

// requireBuffers marks the values that cannot be fused into their users.
func (p *planner) requireBuffers(n *node) {
	use := func(arg *node) { arg.stored, arg.firstUse = true, min(arg.firstUse, n.ID) }
	switch n.Op {
	case ir.Param:
		n.stored, n.buffer = true, p.slotBuffer(n.Slot, n.Value)
	case ir.Require, ir.Assemble, ir.Reduce:
		n.stored = true
	case ir.Gather:
		use(n.args[0].unshaped())
	case ir.MatMul:
		n.stored = true
		for _, arg := range n.args {
			base, _ := arg.matrices()
			use(base)
		}
	case ir.Call:
		n.stored = true
		for _, arg := range n.args {
			use(arg.unshaped())
		}
	}
}

// unshaped looks through views that only reshape.
func (n *node) unshaped() *node {
	for n.Op == ir.View && n.Layout.Covers(n.args[0].Len()) {
		n = n.args[0]
	}
	return n
}

// matrices looks through the views of a MatMul's operand as far as BLAS can follow.
func (n *node) matrices() (*node, layout.Layout) {
	l := layout.Contiguous(n.Shape)
	for n.Op == ir.View {
		through, ok := layout.Compose(l, n.Layout)
		if !ok || len(through.Shape) != 3 || !makeBLAS(through) {
			break
		}
		n, l = n.args[0], through
	}
	return n, l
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
	switch n := p.nodes[out.Value].unshaped(); {
	case n.Len() == 0:
	case n.buffer == noBuffer && n.Op != ir.Const:
		n.stored, n.buffer = true, p.slotBuffer(out.Slot, n.Value)
	default:
		p.newMap(outputPosition, n.Len()).store(n, Access{p.slotBuffer(out.Slot, n.Value), identity(n.Len())})
	}
}

// identity is the coalesced layout of n elements in order.
func identity(n int) layout.Layout { return layout.Contiguous([]int{n}) }

func (n *node) estimate() {
	n.strides = layout.Contiguous(n.Shape).Strides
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
		n.strides = n.Layout.Strides
		if l, ok := layout.Compose(n.Layout, layout.Layout{Shape: arg.Shape, Strides: arg.seenStrides()}); ok && len(l.Shape) == len(n.Shape) {
			n.strides = l.Strides
		}
	default:
		n.estimateElementwise()
	}
}

func (n *node) estimateElementwise() {
	if n.cost = 1; n.Fn != nil {
		n.cost = n.Fn.Cost
	}
	operands := n.operands()
	if n.Op == ir.Gather {
		n.sources = []*node{n}
	}
	for i, arg := range operands {
		if slices.Contains(operands[:i], arg) {
			continue
		}
		cost, sources := arg.asOperand()
		n.cost = min(n.cost+cost, math.MaxInt16)
		if len(n.sources) == 0 && len(sources) > 0 {
			n.strides = arg.seenStrides()
		}
		for _, s := range sources {
			if len(n.sources) < 3 && !slices.Contains(n.sources, s) {
				n.sources = append(n.sources, s)
			}
		}
	}
}

func (n *node) asOperand() (cost int, sources []*node) {
	if n.stored {
		return 0, []*node{n}
	}
	return n.cost, n.sources
}

func (n *node) seenStrides() []int {
	if n.stored {
		return layout.Contiguous(n.Shape).Strides
	}
	return n.strides
}

// fuses reports whether an element of n can be computed inside another kernel.
func (n *node) fuses() bool {
	return n.Op != ir.Param && n.Op != ir.Assemble && n.Op != ir.Reduce && n.Op != ir.MatMul && n.Op != ir.Call
}

// operands are the arguments that a fusing value reads element by element.
func (n *node) operands() []*node {
	if n.Op == ir.Gather {
		return n.args[1:]
	}
	return n.args
}
