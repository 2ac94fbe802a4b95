package onnx

import (
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	defineMany(map[string]func(*call) []node{
		"RNN":  func(c *call) []node { return c.recur(c.floatWeights, 1, 1, cell.rnn, "Tanh") },
		"GRU":  func(c *call) []node { return c.recur(c.floatWeights, 3, 1, cell.gru, "Sigmoid", "Tanh") },
		"LSTM": func(c *call) []node { return c.lstm(c.floatWeights) },
	})
}

func (c *call) lstm(weights func(i int) gateWeights) []node {
	return c.recur(weights, 4, 2, cell.lstm, "Sigmoid", "Tanh", "Tanh")
}

// gateWeights is an input of a recurrent op that multiplies its inputs or its state.
type gateWeights struct {
	shape []int // directions, units of all gates, depth
	// times multiplies x by the weights of a direction, for the units from first up to end.
	times func(x node, direction, first, end int) node
}

func (c *call) floatWeights(i int) gateWeights {
	all := unhalved(c.in(i))
	return gateWeights{all.Shape(), func(x node, direction, first, end int) node {
		return ops.MatMul(x, ops.Transpose(ops.Slice(ofDirection(all, direction), 0, first, end)))
	}}
}

func ofDirection(all node, d int) node { return ops.Squeeze(ops.Slice(all, 0, d, d+1), 0) }

// cell is one direction of a recurrent op.
type cell struct {
	*call
	hidden, direction int
	weights           gateWeights // of the recurrence
	bias, peepholes   node        // the same; peepholes may be nil
	activations       []func(node) node
}

// gates cuts the last axis into parts of the hidden size.
func (l cell) gates(x node) []node {
	return ops.Split(x, -1, slices.Repeat([]int{l.hidden}, size(x, -1)/l.hidden)...)
}

// recurred applies the recurrent weights of the gates from first up to end.
func (l cell) recurred(h node, first, end int) node {
	first, end = first*l.hidden, end*l.hidden
	return ops.Add(l.weights.times(h, l.direction, first, end), ops.Slice(l.bias, 0, first, end))
}

// activate clips x and applies activation i.
func (l cell) activate(i int, x node) node {
	if l.hasAttr("clip") {
		x = ops.Clamp(x, -l.float("clip", 0), l.float("clip", 0))
	}
	return l.activations[i](x)
}

func (l cell) rnn(x node, state []node) []node {
	return []node{l.activate(0, ops.Add(x, l.recurred(state[0], 0, 1)))}
}

func (l cell) gru(x node, state []node) []node {
	h, in, isLinear := state[0], l.gates(x), l.flag("linear_before_reset")
	together := 2
	if isLinear {
		together = 3
	}
	own := l.gates(l.recurred(h, 0, together))
	update, reset := l.activate(0, ops.Add(in[0], own[0])), l.activate(0, ops.Add(in[1], own[1]))
	if isLinear {
		own[2] = ops.Mul(reset, own[2])
	} else {
		own = append(own, l.recurred(ops.Mul(reset, h), 2, 3))
	}
	return []node{ops.Add(ops.Mul(ops.Sub(1, update), l.activate(1, ops.Add(in[2], own[2]))), ops.Mul(update, h))}
}

// lstm has its gates in the order input, output, forget, cell.
func (l cell) lstm(x node, state []node) []node {
	gates := l.gates(ops.Add(x, l.recurred(state[0], 0, 4)))
	gate := func(i int, memory node) node {
		if l.peepholes == nil {
			return l.activate(0, gates[i])
		}
		return l.activate(0, ops.Add(gates[i], ops.Mul(l.gates(l.peepholes)[i], memory)))
	}
	input, forget := gate(0, state[1]), gate(2, state[1])
	if l.flag("input_forget") {
		forget = ops.Sub(1, input)
	}
	memory := ops.Add(ops.Mul(forget, state[1]), ops.Mul(input, l.activate(1, gates[3])))
	return []node{ops.Mul(gate(1, memory), l.activations[2](memory)), memory}
}

// cellActivations returns those of all directions. Each takes the next alpha and beta if it has a use for them.
func (c *call) cellActivations(defaults []string) (list []func(node) node) {
	names, given := c.strings("activations", defaults...), [][]float64{c.floats("activation_alpha"), c.floats("activation_beta")}
	c.require(len(names) >= len(defaults), "it needs %d activations, not %d", len(defaults), len(names))
	for _, name := range names[:len(defaults)] {
		a, ok := activations[name]
		c.require(ok, "its activation %q is not supported", name)
		settings := slices.Clone(a.defaults)
		for i := range settings {
			if len(given[i]) > 0 {
				settings[i], given[i] = given[i][0], given[i][1:]
			}
		}
		list = append(list, func(x node) node { return a.apply(x, at(settings, 0), at(settings, 1)) })
	}
	return list
}

// recur returns the outputs of all steps, and then the last states.
func (c *call) recur(weights func(i int) gateWeights, gates, states int, step func(l cell, x node, state []node) []node, defaults ...string) []node {
	backwards := choice(c, "direction", "forward", map[string][]bool{"forward": {false}, "reverse": {true}, "bidirectional": {false, true}})
	functions, batchFirst := c.cellActivations(slices.Repeat(defaults, len(backwards))), c.flag("layout")
	ofInputs, ofState := weights(1), weights(2)
	hidden := at(ofState.shape, 2)
	c.require(rank(c.in(0)) == 3 && hidden > 0 && c.int("hidden_size", hidden) == hidden, "it takes an input of three axes, and weights of its hidden_size")
	laidOut := func(x node) node {
		if batchFirst {
			return ops.SwapAxes(x, 0, 1)
		}
		return x
	}
	x := laidOut(unhalved(c.in(0)))
	time, batch, rows := size(x, 0), size(x, 1), gates*hidden
	c.require(slices.Equal(ofInputs.shape, []int{len(backwards), rows, size(x, 2)}) && slices.Equal(ofState.shape, []int{len(backwards), rows, hidden}),
		"its weights must take %d inputs and %d of state to %d units, in %d directions", size(x, 2), hidden, rows, len(backwards))
	results := make([][]node, 1+states)
	for d, isBackward := range backwards {
		part := func(i int, shape ...int) node { // of an input, for this direction
			if !c.has(i) {
				return ops.Zeros(c.g, x.DataType(), shape...)
			}
			all := unhalved(c.in(i))
			if i == 5 || i == 6 {
				all = laidOut(all)
			}
			c.require(slices.Equal(all.Shape(), append([]int{len(backwards)}, shape...)), "its input %d must have a shape of %v for each direction", i, shape)
			return ofDirection(all, d)
		}
		inOrder := func(steps node) node {
			if isBackward {
				return ops.Flip(steps, 0)
			}
			return steps
		}
		biases := ops.Split(part(3, 2*rows), 0, rows, rows)
		l := cell{c, hidden, d, ofState, biases[1], nil, functions[d*len(defaults):]}
		if c.has(7) {
			l.peepholes = part(7, 3*hidden)
		}
		xs := []node{ops.Add(ofInputs.times(inOrder(x), d, 0, rows), biases[0])}
		if c.has(4) {
			xs = append(xs, inOrder(ops.Less(c.steps(time, 1, 0, 3), ops.Reshape(ops.Cast(c.in(4), storage.Int64), batch, 1))))
		}
		first := []node{part(5, batch, hidden), part(6, batch, hidden)}[:states]
		last, ys := ops.Scan(time, first, xs, func(state, x []node) (next, y []node) {
			if next = step(l, x[0], state); !c.has(4) {
				return next, next[:1]
			}
			for i := range next {
				next[i] = ops.Where(x[1], next[i], state[i])
			}
			return next, []node{ops.Where(x[1], next[0], 0)}
		})
		for i, n := range append([]node{inOrder(ys[0])}, last...) {
			results[i] = append(results[i], ops.Cast(n, c.in(0).DataType()))
		}
	}
	out := []node{ops.Stack(1, results[0]...)}
	if batchFirst {
		out[0] = ops.Transpose(out[0], 2, 0, 1, 3)
	}
	for _, state := range results[1:] {
		out = append(out, laidOut(ops.Stack(0, state...)))
	}
	return out
}
