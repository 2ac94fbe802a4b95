package onnx

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	register("If", operator{values: ifOp, eager: eagerIf})
	register("Loop", operator{values: loopOp, eager: eagerLoop})
	register("Scan", operator{values: scanOp})
}

func (c *call) body(name string) *block {
	c.require(c.hasAttr(name) && c.attributes[name].graph != nil, "it has no graph %s", name)
	return c.attributes[name].graph
}

func (c *call) branch(taken bool) *block {
	if taken {
		return c.body("then_branch")
	}
	return c.body("else_branch")
}

func valuesOf(lists ...[]node) (values []*value) {
	for _, n := range slices.Concat(lists...) {
		values = append(values, &value{node: n})
	}
	return values
}

func (c *call) nodesOf(values []*value) (nodes []node) {
	for _, v := range values {
		c.require(v.isTensor(), "only Run can carry sequences and optionals through it")
		nodes = append(nodes, c.nodeOf(v))
	}
	return nodes
}

func ifOp(c *call) []*value {
	if c.arg(0).static {
		return c.block(c.branch(c.knownInt(0, 0) != 0), nil)
	}
	branch := func(taken bool) func() []node {
		return func() []node { return c.nodesOf(c.block(c.branch(taken), nil)) }
	}
	return valuesOf(ops.Cond(c.in(0), branch(true), branch(false)))
}

// number returns the one element of a value of an execution.
func (c *call) number(v *value) int64 {
	c.require(v.isTensor() && v.elements().Len() == 1, "its condition and its count must have one element")
	return elements[int64](v.elements())[0]
}

// eagerIf allows branches of different shapes.
func eagerIf(e *execution, c *call) []*value {
	return e.block(c.branch(c.number(at(c.args, 0)) != 0), nil)
}

// loopOp traces a loop whose carries keep their shapes. With outputs for each step, it must also know how many there are.
func loopOp(c *call) []*value {
	given := c.args[min(2, len(c.args)):]
	if slices.ContainsFunc(given, func(v *value) bool { return !v.isTensor() }) {
		return unrolledLoop(c)
	}
	body, carry := c.body("body"), c.nodesOf(given)
	run := func(i node, carry []node) []*value {
		return c.block(body, append([]*value{{node: i}, constantOf(storage.Scalar(true))}, valuesOf(carry)...))
	}
	if len(body.outputs) > 1+len(carry) {
		steps := max(c.knownInt(0, math.MaxInt), 0)
		if c.knownInt(1, 1) == 0 {
			steps = 0
		}
		return valuesOf(ops.Scan(steps, carry, []node{ops.Arange(c.g, storage.Int64, steps)}, func(carry, i []node) (next, y []node) {
			out := run(i[0], carry)
			c.require(!c.has(1) || elements[bool](c.know(out[0]))[0], "only Run can end it early")
			return c.nodesOf(out[1 : 1+len(carry)]), c.nodesOf(out[1+len(carry):])
		}))
	}
	limit, goesOn := -1, ops.Ones(c.g, storage.Bool)
	if c.has(0) && c.arg(0).static {
		limit = max(c.knownInt(0, 0), 0)
	}
	if c.has(1) {
		goesOn = ops.Reshape(c.in(1))
	}
	return valuesOf(ops.While(limit, append([]node{ops.Zeros(c.g, storage.Int64), goesOn}, carry...), func(state []node) node {
		if c.has(0) {
			return ops.And(state[1], ops.Less(state[0], ops.Reshape(c.in(0))))
		}
		return state[1]
	}, func(state []node) []node {
		out := c.nodesOf(run(state[0], state[2:]))
		if !c.has(1) {
			out[0] = state[1]
		}
		return append([]node{ops.Add(state[0], 1), ops.Reshape(out[0])}, out[1:]...)
	})[2:])
}

// maxUnrolled bounds the steps of all loops of a trace.
const maxUnrolled = 256

// unrolledLoop traces each step, so that a sequence can grow.
func unrolledLoop(c *call) []*value {
	return c.iterate(func(v *value) int64 { return c.number(constantOf(c.know(v))) }, func(i int64, in []*value) []*value {
		c.unrolled++
		c.require(c.unrolled <= maxUnrolled, "only Run can carry a sequence through more than %d steps", maxUnrolled)
		return c.block(c.body("body"), slices.Insert(in, 0, constantOf(storage.Scalar(i))))
	}, func(rows []*value) *value { return &value{node: ops.Stack(0, c.nodesOf(rows)...)} })
}

// eagerLoop runs a program for each step.
func eagerLoop(e *execution, c *call) []*value {
	return c.iterate(c.number, func(i int64, in []*value) []*value {
		refuseIf(e.ctx.Err())
		return e.block(c.body("body"), slices.Insert(in, 0, &value{tensor: storage.Scalar(i)}))
	}, func(rows []*value) *value {
		var list []*storage.Tensor
		for _, v := range rows {
			list = append(list, v.elements())
		}
		stacked, err := graph.Eval(e.device, func(_ *graph.Graph, in []node) []node { return []node{ops.Stack(0, in...)} }, list...)
		raise(err)
		return &value{tensor: stacked[0], isFresh: true}
	})
}

// maxRows bounds the tensors that a Loop on the host keeps until it ends.
const maxRows = 1 << 20

// iterate is a Loop on the host.
func (c *call) iterate(number func(*value) int64, step func(i int64, in []*value) []*value, stack func([]*value) *value) []*value {
	carry := c.args[min(2, len(c.args)):]
	steps, goesOn := int64(math.MaxInt64), !c.has(1) || number(c.args[1]) != 0
	if c.has(0) {
		steps = number(c.args[0])
	}
	c.require(len(c.body("body").outputs) > len(carry), "its body has too few outputs")
	rows := make([][]*value, len(c.body("body").outputs)-1-len(carry))
	for i := int64(0); i < steps && goesOn; i++ {
		out := step(i, append([]*value{constantOf(storage.Scalar(true))}, carry...))
		goesOn, carry = !c.has(1) || number(out[0]) != 0, out[1:1+len(carry)]
		for j, v := range out[1+len(carry):] {
			c.require(v.isTensor(), "its outputs for each step must be tensors")
			c.require(i < int64(maxRows/len(rows)), "its outputs for each step are above the limit of %d in all", maxRows)
			rows[j] = append(rows[j], v)
		}
	}
	out := slices.Clone(carry)
	for _, list := range rows {
		c.require(len(list) > 0, "it took no step, so the shapes of its outputs are not known")
		out = append(out, stack(list))
	}
	return out
}

func scanOp(c *call) []*value {
	in := c.all()
	states := len(in) - c.int("num_scan_inputs", 0)
	c.require(states >= 0 && states < len(in), "it needs an input to scan")
	directed := func(x node, directions string, i int) node {
		if at(c.ints(directions), i) != 0 {
			return ops.Flip(x, 0)
		}
		return x
	}
	xs := in[states:]
	for i, x := range xs {
		axis := c.axis(at(c.ints("scan_input_axes"), i), rank(x))
		xs[i] = directed(ops.Transpose(x, slices.Concat([]int{axis}, span(0, axis), span(axis+1, rank(x)))...), "scan_input_directions", i)
	}
	final, ys := ops.Scan(size(xs[0], 0), in[:states], xs, func(carry, x []node) (next, y []node) {
		out := c.nodesOf(c.block(c.body("body"), valuesOf(carry, x)))
		return out[:states], out[states:]
	})
	for i, y := range ys {
		axis := c.axis(at(c.ints("scan_output_axes"), i), rank(y))
		ys[i] = ops.Transpose(directed(y, "scan_output_directions", i), slices.Insert(span(1, rank(y)), axis, 0)...)
	}
	return valuesOf(final, ys)
}
