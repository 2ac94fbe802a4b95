package onnx

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type node = *graph.Node

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

// value is a tensor or a sequence. An absent input or an empty optional is nil.
type value struct {
	node     node            // in the graph being traced; made on demand from the tensor or the variable
	tensor   *storage.Tensor // its elements, if they are at hand
	variable *graph.Variable
	isFresh  bool // whether a program has just made the tensor, so that Run may give it away

	// A static value follows from constants and shapes alone, so tracing can know it. One with neither
	// a tensor nor a variable is an output of origin.
	static bool
	origin *call
	curve  *curve // if it is such a function of another value

	isSequence bool
	items      []*value
}

func (v *value) isTensor() bool { return v != nil && !v.isSequence }

func isDynamic(v *value) bool { return v != nil && !v.static }

func constantOf(t *storage.Tensor) *value { return &value{tensor: t, static: true} }

// unknown is the panic of an op that needs the elements of a value that is not static.
type unknown struct{ *value }

// tracer adds a model's steps to one graph.
type tracer struct {
	model     *Model
	g         *graph.Graph
	ctx       context.Context // of Run, for an eager op, which has no graph
	rng       *graph.RNG
	values    []*value // by id
	isForward bool
	isExport  bool // so it takes no shortcut that holds only for some sizes
	unrolled  int  // steps of loops
	sequenced int  // tensors in all the sequences that it has made

	// Layers repeat their arithmetic on shapes. With one node for equal constants, the compiler sees that, and each is computed once.
	literals map[string]node
	derived  map[derivation]*storage.Tensor
}

// derivation names a function of a static value. That with no sizes is the value itself.
type derivation struct {
	value *ir.Value
	sizes [2]int
}

func (m *Model) tracer(g *graph.Graph) *tracer {
	return &tracer{model: m, g: g, rng: m.rng, literals: map[string]node{}, derived: map[derivation]*storage.Tensor{}}
}

// context returns that of the work in hand, and gives that work up if it has ended.
func (t *tracer) context() context.Context {
	if t.g != nil {
		return graphs.Context(t.g)
	}
	refuseIf(t.ctx.Err())
	return t.ctx
}

// own returns the value of a weight or a constant, or else nil.
func (m *Model) own(v id) *value {
	if t := m.constants[v]; t != nil {
		return constantOf(t)
	} else if variable := m.variables[v]; variable != nil {
		_, static := slices.BinarySearch(m.fixed, v)
		return &value{variable: variable, static: static}
	}
	return nil
}

func (t *tracer) value(v id) *value {
	if at(t.values, int(v)) == nil {
		t.set(v, t.model.own(v))
	}
	return t.values[v]
}

func (t *tracer) set(name id, v *value) {
	if t.values == nil {
		t.values = make([]*value, t.model.last+1)
	}
	t.values[name] = v
}

func (t *tracer) nodeOf(v *value) node {
	switch {
	case v.node != nil:
	case v.variable != nil:
		v.node = t.g.Read(v.variable)
	case v.tensor.Len() > smallConstant || t.isExport && v.tensor.Len() != 1:
		v.node = ops.Const(t.g, v.tensor)
	case v.tensor.Len() != 1:
		var key strings.Builder
		if describe(&key, v.tensor, true); t.literals[key.String()] == nil {
			t.literals[key.String()] = ops.Const(t.g, v.tensor)
		}
		v.node = t.literals[key.String()]
	case v.tensor.DataType() == storage.Int64: // as a number, which the compiler folds
		v.node = ops.Full(t.g, storage.Int64, elements[int64](v.tensor)[0], v.tensor.Shape()...)
	case v.tensor.DataType() == storage.Float32:
		v.node = ops.Full(t.g, storage.Float32, elements[float32](v.tensor)[0], v.tensor.Shape()...)
	default:
		v.node = ops.Full(t.g, v.tensor.DataType(), elements[float64](v.tensor)[0], v.tensor.Shape()...)
	}
	return v.node
}

// block traces b, and returns its outputs.
func (t *tracer) block(b *block, in []*value) (out []*value) {
	bind(t.set, b.inputs, in)
	for _, s := range b.steps {
		t.step(s)
	}
	for _, v := range b.outputs {
		out = append(out, t.value(v))
	}
	return out
}

func bind(set func(id, *value), names []id, given []*value) {
	if len(given) != len(names) {
		panic(graphs.Error("onnx", nil, "a graph takes or gives %d values where %d are needed", len(given), len(names)))
	}
	for i, v := range names {
		if v != 0 {
			set(v, given[i])
		}
	}
}

func (t *tracer) step(s *step) {
	c := &call{tracer: t, step: s, args: make([]*value, len(s.inputs))}
	for i, v := range s.inputs {
		c.args[i] = t.value(v)
	}
	bind(t.set, s.outputs, c.apply())
}

// apply runs an op, and returns a value for each output of its node.
func (c *call) apply() (out []*value) {
	c.explain(catch(func() { out = c.trace() }))
	return out
}

// as applies another op in the node's name.
func (c *call) as(op string, attributes map[string]*attribute, args ...*value) *value {
	s := &step{op: op, name: c.name, opset: newestOpset, outputs: []id{-1}, attributes: attributes}
	return (&call{tracer: c.tracer, step: s, args: args}).trace()[0]
}

func intAttribute(name string, n int) map[string]*attribute {
	return map[string]*attribute{name: {ints: []int{n}}}
}

func (c *call) trace() []*value {
	op := operators[c.op]
	if op.values != nil {
		return c.fit(op.values(c))
	}
	static := !op.isRandom && !slices.ContainsFunc(c.args, isDynamic)
	for i, n := range op.nodes(c) {
		c.require(n != nil || !c.wants(i), "its output %d is not supported", i)
		c.results = append(c.results, &value{node: n, static: static, origin: c})
	}
	if len(c.results) == 1 && len(c.args) > 0 && !op.isRandom && !c.isExport {
		// An op that changes nothing must not hide its argument's origin.
		if y := c.results[0]; c.args[0].is(y.node) && !slices.ContainsFunc(c.args[1:], isDynamic) {
			return c.fit(c.args[:1:1])
		} else if !static && y.node.DataType().IsFloat() {
			c.fuse(y)
		}
	}
	return c.fit(c.results)
}

func (c *call) fit(out []*value) []*value {
	for i := len(out); i < len(c.outputs); i++ {
		c.require(!c.wants(i), "it has no output %d", i)
		out = append(out, nil)
	}
	return out[:len(c.outputs)]
}

// catch returns the panic of f. An error that is made after that, and not while panicking, names the user's line.
func catch(f func()) (r any) {
	defer func() { r = recover() }()
	f()
	return nil
}

// explain panics again, with an error that names the node.
func (c *call) explain(r any) {
	switch r := r.(type) {
	case nil:
	case *graph.Error:
		r.Reason = fmt.Sprintf("%v: %s", c.step, r.Reason)
		panic(r)
	case runtime.Error, string: // such as an attribute with too few elements; package slices panics with strings
		panic(graphs.Error(c.op, nil, "%v: its inputs or attributes are malformed: %v", c.step, r))
	case unknown:
		if c.isForward {
			panic(graphs.Error(c.op, nil, "%v: its shapes depend on values that are not known while tracing; use Run, or cut the model before it", c.step))
		}
		panic(r)
	default:
		panic(r)
	}
}

// know returns the elements of a static value.
func (t *tracer) know(v *value) *storage.Tensor {
	switch {
	case !v.static:
		panic(unknown{v})
	case v.tensor != nil:
	case v.variable != nil:
		v.tensor = must(v.variable.Value())
	default:
		v.tensor = t.derive(v, [2]int{}, func(x node) node { return x })
	}
	return v.tensor
}

// derive returns f of a static value. The ops that lead to it are traced again, in a graph of their own on the host.
func (t *tracer) derive(v *value, sizes [2]int, f func(node) node) *storage.Tensor {
	key := derivation{graphs.Value(t.nodeOf(v)), sizes}
	if t.derived[key] == nil {
		out, err := graph.NewFunc(graph.CPU(), func(g *graph.Graph, _ []node) []node {
			host := t.model.tracer(g)
			return []node{f(host.nodeOf(host.repeat(v, map[*call][]*value{})))}
		}).CallContext(t.context())
		t.context() // whose end is no fault of the node
		raise(err)
		t.derived[key] = out[0]
	}
	return t.derived[key]
}

// repeat returns t's twin of a static value of another tracer.
func (t *tracer) repeat(v *value, done map[*call][]*value) *value {
	if v == nil {
		return nil
	} else if v.tensor != nil {
		return constantOf(v.tensor)
	} else if v.variable != nil {
		return constantOf(t.know(v))
	}
	if done[v.origin] == nil {
		c := &call{tracer: t, step: v.origin.step}
		for _, arg := range v.origin.args {
			c.args = append(c.args, t.repeat(arg, done))
		}
		done[v.origin] = c.apply()
	}
	return done[v.origin][slices.Index(v.origin.results, v)]
}

// raise fails the trace if there is an error.
func raise(err error) {
	if e, ok := errors.AsType[*graph.Error](err); ok {
		panic(e)
	} else if err != nil {
		panic(graphs.Error("onnx", nil, "%v", err))
	}
}

// converted returns a copy of t on the host, in a type.
func converted(t *storage.Tensor, dt storage.DataType) (*storage.Tensor, error) {
	out, err := storage.New(dt, t.Shape()...)
	if err == nil {
		err = storage.Copy(out, t)
	}
	return out, err
}

// elements returns those of t as Ts.
func elements[T storage.Element](t *storage.Tensor) (list []T) {
	if t.DataType() != storage.DataTypeOf[T]() {
		t = must(converted(t, storage.DataTypeOf[T]()))
	}
	if t.IsContiguous() && t.Len() > 0 && t.Storage().Len() <= smallConstant { // a trace reads hundreds, and a general copy takes long to plan
		raise(storage.Read(t.Storage(), func(all []T) { list = slices.Clone(all[t.Offset():][:t.Len()]) }))
		return list
	}
	list, err := storage.ToSlice[T](t)
	raise(err)
	return list
}

// must is for the functions of package storage.
func must(t *storage.Tensor, err error) *storage.Tensor {
	raise(err)
	return t
}
