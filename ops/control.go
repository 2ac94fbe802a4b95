package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// Scan runs body for a number of steps, as one node: compiling takes the same time however many there are.
//
// Each step gets the carries that the one before it returned as next, or at first those given,
// and its own slice x of each of xs, whose first axes count the steps. A carry keeps its shape
// and type. Scan returns the last carries, and each y of all steps along a new first axis.
// For the number of the step, put an [Arange] among xs.
//
// body is called once. It may use any node from outside, read variables, draw random numbers, which
// differ from step to step, and take gradients, which go back no further than its carries. It cannot assign or tap,
// and its nodes are valid only inside it. A gradient keeps some values of each step; see [graph.Graph.Recompute].
func Scan(steps int, carry, xs []*graph.Node, body func(carry, x []*graph.Node) (next, y []*graph.Node)) (final, ys []*graph.Node) {
	c := beginLoop("Scan", body != nil, slices.Concat(carry, xs))
	carry = c.in[:len(carry)] // body may write to the caller's slice
	if steps < 0 || steps > layout.MaxBytes {
		c.fail("it cannot take %d steps", steps)
	}
	for i, x := range xs {
		if rank(x) == 0 || shapeOf(x)[0] != steps {
			c.fail("xs[%d] must have a first axis of %d, a slice for each step", i, steps)
		}
	}
	var bodies []*tape
	final, ys = graphs.Loop(c.in[0].Graph(), bridge.Loop[node]{Name: c.name, Steps: steps, Carry: carry, Rows: xs, Body: func(own, x []node) (next, y []node) {
		c.body(&bodies, slices.Concat(own, x), func() []node {
			next, y = body(own, x)
			return slices.Concat(next, y)
		})
		c.alike("the carry", carry, "the next", next)
		graphs.Check(c.name, append(c.in[:1:1], y...)...)
		return next, y
	}})
	c.note(note{Name: c.name, Out: slices.Concat(final, ys), Ints: []int{steps, len(carry)}, Bodies: bodies})
	return final, ys
}

// While runs body as long as cond of the carries is true, but at most limit times, and returns
// the last carries. cond returns one Bool. Otherwise both are like the body of a [Scan].
//
// A negative limit is none. A gradient needs one, since it reserves memory for that many steps.
// [graph.Func.CallContext] can end a loop that does not.
func While(limit int, carry []*graph.Node, cond func(carry []*graph.Node) *graph.Node, body func(carry []*graph.Node) []*graph.Node) []*graph.Node {
	c := beginLoop("While", cond != nil && body != nil, slices.Clone(carry))
	if limit < 0 || limit > layout.MaxBytes {
		limit = bridge.Unbounded
	}
	var bodies []*tape
	final, _ := graphs.Loop(c.in[0].Graph(), bridge.Loop[node]{
		Name: c.name, Steps: limit, Carry: c.in,
		Test: func(own []node) node {
			return c.body(&bodies, own, func() []node { return []node{c.condition(cond(own))} })[0]
		},
		Body: func(own, _ []node) (next, _ []node) {
			next = c.body(&bodies, own, func() []node { return body(own) })
			c.alike("the carry", c.in, "the next", next)
			return next, nil
		},
	})
	return c.note(note{Name: c.name, Out: final, Ints: []int{limit}, Bodies: bodies})
}

// Cond returns the nodes of then if the one Bool of pred is true, and else those of otherwise, which
// must be alike. Unlike with [Where], only that branch runs, so the other can neither fail the call nor
// put NaN into a gradient. Both callbacks are called once, and are like the body of a [Scan].
func Cond(pred *graph.Node, then, otherwise func() []*graph.Node) []*graph.Node {
	c := beginLoop("Cond", then != nil && otherwise != nil, []node{pred})
	pred = c.condition(pred)
	var bodies []*tape
	// A branch is a loop of one step or none.
	branch := func(taken node, build func() []node) []node {
		_, out := graphs.Loop(pred.Graph(), bridge.Loop[node]{Name: c.name, Steps: 1, Count: Cast(taken, storage.Int64), Body: func(_, _ []node) (_, out []node) {
			out = c.body(&bodies, nil, build)
			graphs.Check(c.name, append(c.in[:1:1], out...)...)
			return nil, out
		}})
		for i, n := range out {
			out[i] = Squeeze(n, 0)
		}
		return out
	}
	out, others := branch(pred, then), branch(Not(pred), otherwise)
	c.alike("the first branch", out, "the second", others)
	for i := range out {
		out[i] = Where(pred, out[i], others[i])
	}
	return c.note(note{Name: c.name, Out: out, Bodies: bodies})
}

func beginLoop(name string, hasCallbacks bool, in []node) call {
	if len(in) == 0 {
		call{name: name}.fail("it needs at least one node")
	}
	c := begin(name, in...)
	if !hasCallbacks {
		c.fail("a callback is nil")
	}
	return c
}

// condition returns n as a scalar, if it is one Bool.
func (c call) condition(n node) node {
	if graphs.Check(c.name, c.in[0], n); n.DataType() != storage.Bool || layout.Count(shapeOf(n)) != 1 {
		c.fail("the condition must be one bool, not %v; see Any and All", n)
	}
	return Reshape(n)
}

// alike requires two lists of nodes with the same shapes and types.
func (c call) alike(name string, nodes []node, otherName string, others []node) {
	if graphs.Check(c.name, append(c.in[:1:1], others...)...); len(others) != len(nodes) {
		c.fail("%s has %d nodes, but %s has %d", name, len(nodes), otherName, len(others))
	}
	for i, n := range nodes {
		if n.DataType() != others[i].DataType() || !slices.Equal(shapeOf(n), shapeOf(others[i])) {
			c.fail("node %d of %s is %v, but that of %s is %v", i, name, n, otherName, others[i])
		}
	}
}
