package export

import (
	"fmt"
	"maps"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

// tensor is a value of the file.
type tensor struct {
	name   string
	dt     storage.DataType
	from   *node // nil for an input or a weight
	rank   int   // if it stands for a value
	isLive bool
}

// node is one of the file. An absent input is nil.
type node struct {
	op      string
	in, out []*tensor
	attrs   []attr
}

// attr is an attribute: an int, an []int, a float64, a string, a *storage.Tensor or a *subgraph.
type attr struct {
	name  string
	value any
}

// subgraph is a graph of the file. The values give the shapes of its inputs and outputs.
type subgraph struct {
	in, out         []*tensor
	inLike, outLike []*value
	nodes           []*node
}

// scope is what the graph being made can use, also of those around it.
type scope struct {
	nodes  []*node // its own
	shared map[string]*node
	axes   []*axisOf
}

// emitter turns a program into graphs.
type emitter struct {
	*program
	scope     scope
	tensors   map[*value]*tensor
	weights   map[*graph.Variable]*tensor
	variables []*graph.Variable
	all       []*tensor
	opset     int
}

func (e *emitter) newTensor(dt storage.DataType, from *node) *tensor {
	t := &tensor{dt: dt, from: from, isLive: from == nil}
	e.all = append(e.all, t)
	return t
}

// graph returns what build makes of new inputs, without the nodes that its outputs do not need.
func (e *emitter) graph(in []*value, build func(in []*tensor) []*tensor, out []*value) *subgraph {
	g, outer := &subgraph{inLike: in, outLike: out}, e.scope
	defer func() { e.scope = outer }()
	e.scope = scope{shared: map[string]*node{}, axes: slices.Clip(outer.axes)}
	maps.Copy(e.scope.shared, outer.shared)
	for _, v := range in {
		g.in = append(g.in, e.newTensor(v.dt, nil))
	}
	for _, t := range build(g.in) {
		if !slices.Contains(e.scope.nodes, t.from) || slices.Contains(g.out, t) { // an output needs a node of its own here
			t = e.add(&node{op: "Identity", in: []*tensor{t}}, t.dt)[0]
		}
		t.isLive, g.out = true, append(g.out, t)
	}
	for _, n := range slices.Backward(e.scope.nodes) {
		if slices.ContainsFunc(n.out, func(t *tensor) bool { return t.isLive }) {
			for _, t := range slices.Concat(n.in, n.out) {
				if t != nil {
					t.isLive = true
				}
			}
			g.nodes = append(g.nodes, n)
		}
	}
	slices.Reverse(g.nodes)
	return g
}

// block adds the steps of b to the graph being made.
func (e *emitter) block(b *block, in []*tensor) (out []*tensor) {
	e.bind(b.in, in)
	for _, s := range b.steps {
		c := &call{emitter: e, step: s}
		for _, v := range s.in {
			t := e.tensors[v]
			c.require(v == nil || t != nil, "it takes a node from another callback, which cannot be exported")
			if t != nil && wider[t.dt] != 0 && !slices.Contains(untyped, s.name) {
				t = e.cast(t, wider[t.dt])
			}
			c.args = append(c.args, t)
		}
		e.bind(s.out, rules[s.name](c))
	}
	for _, v := range b.out {
		if out = append(out, e.tensors[v]); e.tensors[v] == nil {
			fail("a callback returns a node from another, which cannot be exported")
		}
	}
	return out
}

func (e *emitter) bind(values []*value, tensors []*tensor) {
	for i, v := range values {
		e.tensors[v] = e.cast(tensors[i], v.dt)
		e.tensors[v].rank = len(v.shape)
		e.learn(e.tensors[v], v.shape)
	}
}

// wider has the types that the standard or ONNX Runtime has few ops for, and those that rules compute in instead.
var wider = map[storage.DataType]storage.DataType{
	storage.BFloat16: storage.Float32,
	storage.Bool:     storage.Int32, storage.Uint8: storage.Int32, storage.Int8: storage.Int32, storage.Int16: storage.Int32,
}

// untyped has the rules that get their inputs as they are.
var untyped = []string{
	"Copy", "Reshape", "Transpose", "Slice", "Split", "Flip", "Concat", "IndexSelect", "Gather",
	"and", "or", "xor", "Not", "Any", "All", "Scan", "While", "Cond",
}

func (e *emitter) add(n *node, types ...storage.DataType) []*tensor {
	for _, dt := range types {
		n.out = append(n.out, e.newTensor(dt, n))
	}
	e.scope.nodes = append(e.scope.nodes, n)
	return n.out
}

// resultTypes has the ops whose result is not of the type of their first operand.
var resultTypes = map[string]storage.DataType{
	"Equal": storage.Bool, "Less": storage.Bool, "LessOrEqual": storage.Bool, "Greater": storage.Bool,
	"Shape": storage.Int64, "ArgMax": storage.Int64, "ArgMin": storage.Int64,
}

// op adds a node with one result. An argument is a *tensor, an attr, an []int for a constant
// Int64 vector, or a float64 for a constant scalar with the type of the other operands.
func (e *emitter) op(op string, args ...any) *tensor {
	var dt storage.DataType
	for i, arg := range args {
		if t, ok := arg.(*tensor); ok && dt == 0 && (op != "Where" || i > 0) {
			dt = t.dt
		}
	}
	n := e.node(op, dt, args)
	if resultTypes[op] != 0 {
		dt = resultTypes[op]
	}
	return e.shared(n, fmt.Sprint(n.attrs), dt)
}

// many is op for results of the given types.
func (e *emitter) many(op string, types []storage.DataType, args ...any) []*tensor {
	return e.add(e.node(op, 0, args), types...)
}

func (e *emitter) node(op string, dt storage.DataType, args []any) *node {
	n := &node{op: op}
	for _, arg := range args {
		switch v := arg.(type) {
		case attr:
			n.attrs = append(n.attrs, v)
		case []int:
			n.in = append(n.in, e.ints(v...))
		case float64:
			n.in = append(n.in, e.constant(storage.Scalar(v), dt))
		case []*tensor:
			n.in = append(n.in, v...)
		default:
			n.in = append(n.in, v.(*tensor))
		}
	}
	return n
}

// shared adds n, unless there is a node with its op, inputs and settings.
func (e *emitter) shared(n *node, settings string, dt storage.DataType) *tensor {
	key := fmt.Sprint(n.op, n.in, settings, dt)
	if e.scope.shared[key] == nil {
		e.add(n, dt)
		e.scope.shared[key] = n
	}
	return e.scope.shared[key].out[0]
}

// constant returns a small tensor of Int64s or Float64s, in a type.
func (e *emitter) constant(t *storage.Tensor, dt storage.DataType) *tensor {
	converted := must(storage.New(dt, t.Shape()...))
	check(storage.Copy(converted, t))
	whole, _ := storage.ToSlice[int64](t)
	real, _ := storage.ToSlice[float64](t)
	return e.shared(&node{op: "Constant", attrs: []attr{{"value", converted}}}, fmt.Sprint(t.Shape(), whole, real), dt)
}

func (e *emitter) ints(values ...int) *tensor {
	return e.constant(must(storage.FromInts(values, len(values))), storage.Int64)
}

func (e *emitter) cast(t *tensor, dt storage.DataType) *tensor {
	if t.dt == dt {
		return t
	} else if n := t.from; n != nil && n.op == "Cast" && n.in[0].dt == dt && wider[dt] == t.dt {
		return n.in[0]
	}
	return e.shared(&node{op: "Cast", in: []*tensor{t}, attrs: []attr{{"to", typeCodes[dt]}}}, "", dt)
}
