package graph

import (
	"slices"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/storage"
)

type tape = bridge.Tape[*Node]

func (internals) Record(build func(g *Graph, in []*Node) []*Node, types []storage.DataType, shapes [][]int, locate bool) (*tape, error) {
	g, t := newGraph(backend.Of(CPU()).Target(), nil), new(tape)
	g.tapes, g.locates = []*tape{t}, locate
	return t, g.build(func() {
		for i, dt := range types {
			t.In = append(t.In, g.given("input", g.root.Param(i, dtype.Type(dt), slices.Clone(shapes[i]))))
		}
		t.Out = build(g, slices.Clone(t.In))
		g.check("the results of build", t.Out...)
	})
}

func (internals) IsRecorded(n *Node) bool { return n.graph.tapes != nil }

func (internals) Note(op string, c bridge.Call[*Node]) []*Node {
	g := c.Out[0].graph
	c.In, c.Out = slices.Clone(c.In), slices.Clone(c.Out)
	for i, n := range c.Out {
		if slices.Contains(c.In, n) { // for other sizes the op may have something to do
			c.Out[i] = g.add(bridge.Op[*Node]{Name: op, Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return in[0] }, Grad: passGrad}, n)
		}
	}
	g.record(op, c)
	return slices.Clone(c.Out)
}

func (internals) Body(g *Graph, in []*Node, build func() []*Node) *tape {
	t := &tape{In: slices.Clone(in)}
	g.tapes = append(g.tapes, t)
	defer func() { g.tapes = g.tapes[:len(g.tapes)-1] }()
	t.Out = slices.Clone(build())
	return t
}

// record adds a call to the innermost tape, or to the outermost if its result belongs to no body.
func (g *Graph) record(op string, c bridge.Call[*Node]) {
	t := g.tapes[0]
	if len(c.Out) > 0 && c.Out[0].body != nil {
		t = g.tapes[len(g.tapes)-1]
	}
	if g.locates {
		at := siteOf(op, c.In)
		c.Fail = func(reason string) error { return at.error(reason) }
	}
	t.Calls = append(t.Calls, c)
}
