package graph

import (
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// result says what a node is of a loop. The loop's own node takes all that the
// body reads, and has no elements. Those of its results take only that node.
type result struct {
	body *body
	kind resultKind
	slot int   // of a final
	of   *Node // of a stack or a total: a node of the body, or one that it captures
}

type resultKind uint8

const (
	itself resultKind = iota
	final             // a carry after the last step
	stack             // a node in each step
	total             // the sum of those
)

func (n *Node) isLoop() bool   { return n.result != nil && n.result.kind == itself }
func (n *Node) isResult() bool { return len(n.in) == 1 && n.in[0].isLoop() }

func (internals) Loop(g *Graph, l bridge.Loop[*Node]) (finals, stacks []*Node) {
	if !g.stock.owned {
		panic(newError(l.Name, nil, "a stock Gorgonia machine cannot run control flow; use a Func"))
	}
	var outputs []*Node
	var first int
	loop := g.loop(l.Name, l.Steps, false, l.Count, func(b *body) {
		first = len(b.inputs)
		carry, rows := b.addInputs(g, ir.Carry, l.Carry), b.addInputs(g, ir.Row, l.Rows)
		if l.Test != nil {
			b.setTest(g, l.Test(append([]*Node{}, carry...)))
		}
		next, made := l.Body(carry, rows)
		for i, n := range next {
			b.setNext(first+i, n)
		}
		for _, n := range made {
			n = g.resolve(n)
			b.valueOf(n)
			outputs = append(outputs, n)
		}
	})
	for i := range l.Carry {
		finals = append(finals, g.result(loop, result{kind: final, slot: first + i}))
	}
	for _, n := range outputs {
		if err := layout.Check(append([]int{l.Steps}, n.value.Shape...), n.value.Type.Size()); err != nil {
			panic(newError(l.Name, []*Node{n}, "the outputs of all steps: %v", err))
		}
		stacks = append(stacks, g.result(loop, result{kind: stack, of: n}))
	}
	return finals, stacks
}

func (b *body) addInputs(g *Graph, role ir.Role, outer []*Node) []*Node {
	inner := make([]*Node, len(outer))
	for i, n := range outer {
		inner[i] = b.input(g, role, n)
	}
	return inner
}

// setTest also counts the steps, so that the gradient can go back through as many.
func (b *body) setTest(g *Graph, test *Node) {
	b.Test = b.valueOf(g.resolve(test))
	b.counter = len(b.inputs)
	b.setNext(b.counter, g.apply(bridge.Op[*Node]{Name: "Add", Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value {
		return in[0].Map(ir.Add, in[0].Like(1))
	}}, b.input(g, ir.Carry, g.constant(dtype.Int64, nil, 0))))
}

// loop returns the node of a loop whose body build makes. count may be nil.
func (g *Graph) loop(name string, steps int, reverse bool, count *Node, build func(b *body)) *Node {
	b := &body{Loop: g.builder.NewLoop(steps, reverse), name: name, parent: g.body, open: true, captured: map[*Node]*ir.Value{}}
	b.stock = &stockGraph{owned: true, first: int32(g.nodes + len(g.root.Sources))}
	g.within(b, func() {
		defer func() { b.open = false }()
		if count != nil {
			b.input(g, ir.Count, count)
		}
		build(b)
		g.carryRNGs(b)
		g.watch.carry(g)
	})
	if refused := b.Close(); refused != nil {
		panic(newError(name, nil, "%s cannot be used inside it", refused.Name()))
	}
	in := make([]*Node, len(b.inputs))
	for i := range in {
		in[i] = b.inputs[i].outer
	}
	n := g.apply(bridge.Op[*Node]{Name: name, Lower: b.Call, Grad: onlyBySweep}, in...)
	n.result = &result{body: b}
	return n
}

// onlyBySweep stands for a gradient that no rule for a single node can give.
func onlyBySweep(at bridge.Backward[*Node], _ int) *Node {
	panic(newError(at.Out.op.Name, at.In, "only graph.Grad and graph.VJP can differentiate control flow"))
}

// maxKept bounds the elements of a stack. It is far above a tensor's limit, since a gradient asks for many that turn out to be dead.
const maxKept = 1 << 50

// result adds a result of a loop, beside the loop's node.
func (g *Graph) result(loop *Node, r result) (n *Node) {
	b := loop.result.body
	r.body = b
	var lower func(_ *ir.Builder, in []*ir.Value) *ir.Value
	switch r.kind {
	case stack:
		of := b.valueOf(r.of)
		if float64(b.Steps)*float64(of.Len()) > maxKept {
			panic(newError(b.name, []*Node{r.of}, "%d steps are too many to keep a value for each", b.Steps))
		}
		lower = func(_ *ir.Builder, in []*ir.Value) *ir.Value { return in[0].Stack(of) }
	case total:
		terms := b.termsOf(r.of)
		lower = func(_ *ir.Builder, in []*ir.Value) *ir.Value { return in[0].Total(terms, !b.thrifty) }
	default:
		lower = func(_ *ir.Builder, in []*ir.Value) *ir.Value { return in[0].Final(r.slot) }
	}
	g.within(loop.body, func() { n = g.add(bridge.Op[*Node]{Name: b.name + " result", Lower: lower, Grad: onlyBySweep}, loop) })
	n.result = &r
	return n
}

// termsOf returns the gradients that were accumulated to n. Each may touch only a few rows, though their sum is dense.
func (b *body) termsOf(n *Node) (terms []*ir.Value) {
	for ; n.body == b && n.op.Name == accumulate.Name && n.in[0].matches(n.DataType(), n.value.Shape) && n.in[1].matches(n.DataType(), n.value.Shape); n = n.in[0] {
		terms = append(terms, b.valueOf(n.in[1]))
	}
	return append(terms, b.valueOf(n))
}
