package graph

import (
	"fmt"
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// WatchNaN fails a call in which an op or a gradient gives a NaN. The [*Error] has the first op
// that made one and your line that led to it, or else the input or variable that it came from.
// The call commits nothing. It is for debugging: each node is read once more, and a GPU is waited for.
//
// Only nodes that a result, an assignment or a tap needs are watched, and those
// inside one call of an op or a layer count only if their NaN comes out of it.
//
// A Machine watches all nodes, and fails a run with the name of the first that has a NaN.
func WatchNaN() Option { return func(o *options) { o.watchNaN = true } }

// WatchInf is [WatchNaN] for infinities. A Func lets pass those that come from a constant, as a mask's do.
func WatchInf() Option { return func(o *options) { o.watchInf = true } }

// A watched program computes the origin of each node, an Int64 scalar. If the node has a symptom, that is the least
// origin of its inputs that have it too, or else the node's own code. So no device has to know of the watch.
const (
	excused = 1 << 40 // the origin of a symptom that is meant, or that enters a body from outside
	healthy = excused + 1
)

// symptom is a kind of element to look for.
type symptom struct {
	name        string
	in          func(floats *ir.Value) *ir.Value
	mayBeWanted bool
}

var (
	nanSymptom = symptom{name: "a NaN", in: func(v *ir.Value) *ir.Value {
		return v.Map(ir.Equal, v).Map(ir.Xor, v.Builder().Int(dtype.Bool, 1))
	}}
	infSymptom = symptom{name: "an infinity", mayBeWanted: true, in: func(v *ir.Value) *ir.Value {
		return v.Map(ir.Abs).Map(ir.Equal, v.Like(math.Inf(1)))
	}}
)

// isIn returns a Bool scalar.
func (s symptom) isIn(v *ir.Value) *ir.Value {
	if !dtype.IsFloat(v.Type) || v.Len() == 0 {
		return v.Builder().Int(dtype.Bool, 0)
	}
	if number, isConst := v.Number(); isConst {
		return s.in(v.Like(number))
	}
	most := s.in(v).Reduce(ir.Reduction{Kind: ir.Largest}, layout.AllAxes(len(v.Shape)), dtype.Float32)
	return most.Like(0).Map(ir.Less, most)
}

// watch is what a graph keeps for WatchNaN and WatchInf.
type watch struct {
	symptoms []symptom
	suspects []suspect     // in the order of their making
	index    map[*Node]int // into those
}

// suspect is what to say of a node.
type suspect struct {
	site
	call uintptr // the place in the user's code
	deed string
}

// newWatch returns nil if there is nothing to watch for.
func newWatch(o *options) *watch {
	var symptoms []symptom
	if o.watchNaN {
		symptoms = append(symptoms, nanSymptom)
	}
	if o.watchInf {
		symptoms = append(symptoms, infSymptom)
	}
	if symptoms == nil {
		return nil
	}
	return &watch{symptoms: symptoms, index: map[*Node]int{}}
}

// note takes in a new node. One of a gradient counts as the work of the node that is differentiated.
func (w *watch) note(n *Node) {
	if w == nil {
		return
	}
	s := suspect{deed: "it made"}
	switch of, isBlamed := w.index[n.graph.differentiating]; {
	case n.op.Name == "input":
		s.site, s.deed = siteOf("Call", []*Node{n}), fmt.Sprintf("input %d has", len(w.suspects)) // they are the first nodes
	case n.op.Name == "variable":
		s.site, s.deed = siteOf("Read", []*Node{n}), "the variable has"
	case isBlamed:
		s = w.suspects[of]
		s.deed = "its gradient made"
	default:
		s.site = siteOf(n.op.Name, n.in)
		s.call = new(Error).locate(s.callers)
	}
	w.index[n], w.suspects = len(w.suspects), append(w.suspects, s)
	if n.graph.body == nil && n.value != nil {
		for _, s := range w.symptoms {
			s.isIn(n.value) // for its place in the plan, so that the node need not be kept until the end
		}
	}
}

// alias makes a stand-in answer as the node that it repeats.
func (w *watch) alias(standIn, n *Node) {
	if w != nil {
		w.index[standIn] = w.index[n]
	}
}

// exposed returns the nodes of a list that are not only used inside the call that made them.
func (w *watch) exposed(nodes, roots []*Node) []*Node {
	isInner := map[*Node]bool{}
	for _, n := range nodes {
		for _, in := range n.in {
			was, seen := isInner[in]
			isInner[in] = (was || !seen) && w.suspects[w.index[in]].call == w.suspects[w.index[n]].call
		}
	}
	for _, n := range roots {
		isInner[n] = false
	}
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return isInner[n] || len(n.in) == 0 || n.isLoop() })
}

// origins returns those of a symptom in nodes, which are in order and belong to b, or with nil to the graph itself.
func (w *watch) origins(g *Graph, b *body, nodes []*Node, which int) map[*Node]*ir.Value {
	s, origins := w.symptoms[which], make(map[*Node]*ir.Value, len(nodes))
	number := func(code int) *ir.Value { return g.builder.Int(dtype.Int64, int64(code)) }
	where := func(v, origin *ir.Value) *ir.Value { return s.isIn(v).Map(ir.Where, origin, number(healthy)) }
	for _, n := range nodes {
		origin := number(healthy)
		for _, in := range n.in {
			if origins[in] == nil { // an input of b
				origins[in] = where(b.valueOf(in), number(excused))
			}
			origin = origin.Map(ir.Min, origins[in])
		}
		switch own := number(w.index[n]*len(w.symptoms) + which); {
		case n.isLoop():
			inside := n.value.Final(n.result.body.watched + which)
			origin = origin.Map(ir.Min, orElse(inside, excused, number(healthy)))
		case hasArbitraryRows(n.value):
		case s.mayBeWanted && len(n.in) == 0 && n.op.Lower != nil:
			origin = where(n.value, number(excused))
		default:
			origin = where(n.value, orElse(origin, healthy, own))
		}
		origins[n] = origin
	}
	return origins
}

// orElse returns origin if that is below a limit.
func orElse(origin *ir.Value, limit float64, other *ir.Value) *ir.Value {
	return origin.Map(ir.Less, origin.Like(limit)).Map(ir.Where, origin, other)
}

// hasArbitraryRows reports whether v has a row for each step of a loop that may leave some out.
func hasArbitraryRows(v *ir.Value) bool {
	for v.Op == ir.View {
		v = v.Args[0]
	}
	r, ok := v.Routine.(ir.Result)
	return ok && r.Stacked && !v.Args[0].Routine.(*ir.Loop).IsStatic()
}

// carry gives the current body a carry for each symptom, with its origin in the first step that has one.
func (w *watch) carry(g *Graph) {
	if w == nil {
		return
	}
	b, nodes := g.body, slices.Clone(g.body.nodes)
	var nexts, carries []*Node
	for _, in := range b.inputs {
		nexts = append(nexts, in.next)
	}
	b.watched = len(b.inputs)
	for range w.symptoms {
		carries = append(carries, b.input(g, ir.Carry, g.constant(dtype.Int64, nil, excused)))
	}
	exposed := w.exposed(nodes, nexts)
	for which, carry := range carries {
		origins, first := w.origins(g, b, nodes, which), carry.value.Like(excused)
		for _, n := range exposed {
			first = first.Map(ir.Min, origins[n])
		}
		b.Inputs[b.watched+which].Next = orElse(carry.value, excused, first)
	}
}

// verdicts returns scalars that fail the call with the first origin. The last one covers all that
// the roots need, and the others only what precedes a check of the data, Go code or a loop, which might fail first.
func (w *watch) verdicts(g *Graph, roots []*Node) (verdicts []*ir.Value) {
	suspects, symptoms := w.suspects, w.symptoms
	fault := func(code int64) error {
		s := suspects[int(code)/len(symptoms)]
		e := s.error(s.deed + " " + symptoms[int(code)%len(symptoms)].name)
		e.watched = true
		return e
	}
	checks := slices.DeleteFunc(slices.Clone(g.root.Since(0)), func(v *ir.Value) bool {
		_, isLoop := v.Routine.(*ir.Loop)
		return !isLoop && !v.CanFail()
	})
	nodes := ancestors(roots, func(*Node) bool { return true })
	var origins []map[*Node]*ir.Value
	for which := range symptoms {
		origins = append(origins, w.origins(g, nil, nodes, which))
	}
	first := g.root.Int(dtype.Int64, excused)
	judge := func() { verdicts = append(verdicts, first.Require(first.Map(ir.Equal, first.Like(excused)), fault)) }
	for _, n := range w.exposed(nodes, roots) {
		if passed := func(check *ir.Value) bool { return check.ID <= n.value.ID }; len(checks) > 0 && passed(checks[0]) {
			checks = slices.DeleteFunc(checks, passed)
			judge()
		}
		for _, of := range origins {
			first = first.Map(ir.Min, of[n])
		}
	}
	judge()
	return verdicts
}
