package graph

import (
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// reverse returns the gradient of each needed input of a loop, or nil, given those of some of its results.
//
// They come from a second loop, which goes through the steps the other way. Its body repeats the
// first one's, from values that were kept for each step, and then sweeps back over that. What no
// rule reads is dead, and so neither kept nor computed. Higher derivatives reverse this loop in turn.
func (g *Graph) reverse(loop *Node, results []seeded, needed func(*Node) bool) []*Node {
	forward := loop.result.body
	var count *Node
	switch {
	case forward.Steps == bridge.Unbounded:
		panic(newError("Grad", nil, "a %s needs a limit to be differentiated, since values are kept for each step; or use StopGradient", forward.name))
	case forward.Test != nil:
		count = g.result(loop, result{kind: final, slot: forward.counter})
	case forward.IsCounted():
		count = loop.in[0]
	}
	asked := make([]*result, len(loop.in))
	backward := g.loop(forward.name, forward.Steps, !forward.Reverse, count, func(b *body) {
		b.thrifty = forward.thrifty
		b.repeat(g, loop)
		seeds, carries := b.seed(g, forward, results)
		var wrt []*Node
		for slot, in := range forward.inputs {
			if _, isActive := carries[slot]; isActive || forward.Inputs[slot].Role != ir.Carry && needed(loop.in[slot]) {
				wrt = append(wrt, g.resolve(in.node()))
			}
		}
		grads, _ := g.sweep(seeds, wrt, func(n *Node) bool { return n.body == b })
		for slot, in := range forward.inputs {
			grad := grads[g.resolve(in.node())]
			if own, isActive := carries[slot]; isActive {
				if grad == nil {
					grad = fill(in.inner, 0)
				}
				b.setNext(own, grad)
				asked[slot] = &result{kind: final, slot: own}
			} else if role := forward.Inputs[slot].Role; grad != nil && role != ir.Carry {
				b.valueOf(grad)
				if asked[slot] = (&result{kind: total, of: grad}); role == ir.Row {
					asked[slot].kind = stack
				}
			}
		}
	})
	grads := make([]*Node, len(asked))
	for slot, r := range asked {
		if r != nil && needed(loop.in[slot]) {
			grads[slot] = g.result(backward, *r)
		}
	}
	return grads
}

// node returns what the body's ops take for the input.
func (in input) node() *Node {
	if in.inner == nil {
		return in.outer
	}
	return in.inner
}

// repeat gives b a stand-in for each node of a loop's body.
func (b *body) repeat(g *Graph, loop *Node) {
	forward := loop.result.body
	b.standIns = make(map[*Node]*Node, len(forward.inputs)+len(forward.nodes)+len(forward.standIns))
	keep := func(n *Node) *Node { return g.result(loop, result{kind: stack, of: n}) }
	for slot, in := range forward.inputs {
		switch forward.Inputs[slot].Role {
		case ir.Carry:
			b.standIns[in.inner] = b.input(g, ir.Row, keep(in.inner))
		case ir.Row:
			b.standIns[in.inner] = b.input(g, ir.Row, loop.in[slot])
		default:
			b.standIns[in.node()] = loop.in[slot]
		}
	}
	isKept := forward.kept()
	for _, n := range forward.nodes {
		var again *Node
		if isKept[n] { // its value is the kept one, while its gradient still goes the way that it was computed
			rows := keep(n)
			rows.op.Grad = nil
			value := b.input(g, ir.Row, rows).value
			again = b.newNode(g, n.op, n.in)
			again.value = value
			b.stock.add(again)
			again.effort = heavy
		} else {
			again = g.add(n.op, n.in...)
			again.effort = n.effort
		}
		again.result, again.unused, b.standIns[n] = n.result, n.unused, again
		g.watch.alias(again, n)
	}
	for older, n := range forward.standIns {
		if standIn := b.standIns[n]; standIn != nil {
			b.standIns[older] = standIn
		}
	}
}

// keptShrinkage is by how much a node must be smaller than what it is computed from to be kept in its place.
// So a step that reads one row of a large carry keeps that row.
const keptShrinkage = 8

// kept returns the nodes whose value in each step is better kept than computed again. An inner loop runs again.
func (b *body) kept() map[*Node]bool {
	isKept, needs := map[*Node]bool{}, map[*Node]int{} // the bytes of the largest kept value that a node is computed from
	bytes := func(n *Node) int { return n.value.Len() * n.value.Type.Size() }
	for slot, in := range b.inputs {
		if b.Inputs[slot].Role == ir.Carry {
			needs[in.inner] = bytes(in.inner)
		}
	}
	for _, n := range b.nodes {
		for _, in := range n.in {
			needs[n] = max(needs[n], needs[in])
		}
		if !n.isLoop() && b.Varies(n.value) && (n.effort == heavy || needs[n] > keptShrinkage*bytes(n)) {
			isKept[n], needs[n] = true, bytes(n)
		}
	}
	return isKept
}

// seed hands the gradients of results to the stand-ins in b. Each carry of the forward body that has a
// bearing on them gets one here, for its gradient. It returns their slots, by those of the former.
func (b *body) seed(g *Graph, forward *body, results []seeded) (seeds []seeded, carries map[int]int) {
	finals, carries := map[int]*Node{}, map[int]int{}
	var pending []*Node
	for _, r := range results {
		switch of := r.node.result; {
		case of.kind == final && finals[of.slot] != nil:
			g.within(b.parent, func() { finals[of.slot] = g.apply(accumulate, finals[of.slot], r.grad) })
		case of.kind == final:
			finals[of.slot], pending = r.grad, append(pending, forward.inputs[of.slot].inner)
		case of.kind == stack:
			seeds, pending = append(seeds, seeded{g.resolve(of.of), b.input(g, ir.Row, r.grad)}), append(pending, of.of)
		default:
			seeds, pending = append(seeds, seeded{g.resolve(of.of), r.grad}), append(pending, of.of)
		}
	}
	slots := map[*Node]int{}
	for slot, in := range forward.inputs {
		if in.next != nil {
			slots[in.inner] = slot
		}
	}
	for seen := map[*Node]bool{}; len(pending) > 0; {
		n := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; seen[n] || n.body != forward {
			continue
		}
		if seen[n] = true; n.differentiable() {
			pending = append(pending, n.in...)
		} else if slot, isCarry := slots[n]; isCarry && n.DataType().IsFloat() {
			if finals[slot] == nil {
				finals[slot] = fill(n, 0)
			}
			carries[slot], pending = len(b.inputs), append(pending, forward.inputs[slot].next)
			seeds = append(seeds, seeded{g.resolve(forward.inputs[slot].next), b.input(g, ir.Carry, finals[slot])})
		}
	}
	return seeds, carries
}
