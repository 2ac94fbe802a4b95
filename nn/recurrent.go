package nn

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// LSTM is a stack of long short-term memory layers over [batch, time, features].
// Its steps are an [ops.Scan], so a long sequence compiles as quickly as a short one.
type LSTM struct {
	// Weights has PyTorch's names: weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0,
	// weight_ih_l0_reverse and so on. Each stacks the input, forget, cell and output gates.
	Weights map[string]*graph.Variable `nn:",inline"`
	Dropout *Dropout                   // between the layers, or nil

	recurrence recurrence
}

// NewLSTM draws all parameters uniformly from ±1/√hidden. It takes [Layers],
// [Bidirectional], [NoBias] and, with more than one layer, [DropoutRate].
func NewLSTM(rng *rand.Rand, in, hidden int, opts ...LayerOption) (layer *LSTM) {
	defer keepFailure(&layer)
	return new(LSTM(newRecurrent(rng, recurrence{name: "LSTM", gates: 4, step: lstmStep, in: in, hidden: hidden}, opts)))
}

// Forward maps [batch, time, in] to [batch, time, directions·hidden], from a state of zeros.
func (l *LSTM) Forward(x *graph.Node) *graph.Node {
	y, _ := recurrent(*constructed(l)).run(x, nil, nil, nil)
	return y
}

// ForwardWith is Forward from an initial state, and also returns the final one.
// Each state is [layers·directions, batch, hidden]; nil stands for zeros.
//
// lengths is nil, or a vector of integers that says how many steps of each sequence
// are real. One that is negative or longer than the time axis fails the call. The
// padding after them affects no result and no gradient, whatever it holds: the
// output there is zero, and the final state is that after the last real step.
func (l *LSTM) ForwardWith(x, lengths, h0, c0 *graph.Node) (y, h, c *graph.Node) {
	y, final := recurrent(*constructed(l)).run(x, lengths, h0, c0)
	return y, ops.Stack(0, final[0]...), ops.Stack(0, final[1]...)
}

func lstmStep(input, recurred *graph.Node, state []*graph.Node) []*graph.Node {
	gates := split(ops.Add(input, recurred), 4)
	c := ops.Add(ops.Mul(ops.Sigmoid(gates[1]), state[1]), ops.Mul(ops.Sigmoid(gates[0]), ops.Tanh(gates[2])))
	return []*graph.Node{ops.Mul(ops.Sigmoid(gates[3]), ops.Tanh(c)), c}
}

// GRU is a stack of gated recurrent units, and otherwise like [LSTM].
type GRU struct {
	// Weights are named as those of an LSTM. Each stacks the reset, update and new gates.
	Weights map[string]*graph.Variable `nn:",inline"`
	Dropout *Dropout                   // between the layers, or nil

	recurrence recurrence
}

// NewGRU is like [NewLSTM].
func NewGRU(rng *rand.Rand, in, hidden int, opts ...LayerOption) (layer *GRU) {
	defer keepFailure(&layer)
	return new(GRU(newRecurrent(rng, recurrence{name: "GRU", gates: 3, step: gruStep, in: in, hidden: hidden}, opts)))
}

// Forward maps [batch, time, in] to [batch, time, directions·hidden], from a state of zeros.
func (l *GRU) Forward(x *graph.Node) *graph.Node {
	y, _ := recurrent(*constructed(l)).run(x, nil, nil)
	return y
}

// ForwardWith is like [LSTM.ForwardWith], with one state.
func (l *GRU) ForwardWith(x, lengths, h0 *graph.Node) (y, h *graph.Node) {
	y, final := recurrent(*constructed(l)).run(x, lengths, h0)
	return y, ops.Stack(0, final[0]...)
}

func gruStep(input, recurred *graph.Node, state []*graph.Node) []*graph.Node {
	x, h := split(input, 3), split(recurred, 3)
	reset, update := ops.Sigmoid(ops.Add(x[0], h[0])), ops.Sigmoid(ops.Add(x[1], h[1]))
	candidate := ops.Tanh(ops.Add(x[2], ops.Mul(reset, h[2])))
	return []*graph.Node{ops.Add(ops.Mul(ops.Sub(1, update), candidate), ops.Mul(update, state[0]))}
}

// split cuts the second axis into equal parts.
func split(x *graph.Node, parts int) []*graph.Node {
	return ops.Split(x, 1, slices.Repeat([]int{sizeOf(x, 1) / parts}, parts)...)
}

// recurrent has the fields that LSTM and GRU share, so each converts to and from it.
type recurrent LSTM

type recurrence struct {
	name  string
	gates int
	// step gets the projections of the input and of state[0], which is also the output.
	step                           func(input, recurred *graph.Node, state []*graph.Node) []*graph.Node
	in, hidden, layers, directions int
}

// suffix ends the names of one cell's parameters. The cells are numbered as the rows of a state are.
func (r recurrence) suffix(cell int) string {
	return fmt.Sprint("_l", cell/r.directions, []string{"", "_reverse"}[cell%r.directions])
}

func newRecurrent(rng *rand.Rand, r recurrence, opts []LayerOption) recurrent {
	m := construct("New"+r.name, layerOptions{layers: 1, directions: 1}, opts, "Layers", "Bidirectional", "DropoutRate", "NoBias")
	m.atLeast("the hidden size", r.hidden, 1)
	m.atLeast("Layers", m.layers, 1)
	m.require(m.layers <= 1<<18, "Layers is above the limit of 262,144, which no graph could hold")
	m.require(m.dropout == 0 || m.layers > 1, "DropoutRate applies between layers, but there is only one")
	r.layers, r.directions = m.layers, m.directions
	weights, rows := map[string]*graph.Variable{}, r.gates*r.hidden
	for cell := range r.layers * r.directions {
		in, suffix := r.in, r.suffix(cell)
		if cell >= r.directions {
			in = r.directions * r.hidden
		}
		weights["weight_ih"+suffix], weights["weight_hh"+suffix] = m.weight(rng, r.hidden, rows, in), m.weight(rng, r.hidden, rows, r.hidden)
		if !m.noBias {
			weights["bias_ih"+suffix], weights["bias_hh"+suffix] = m.bias(rng, r.hidden, rows), m.bias(rng, r.hidden, rows)
		}
	}
	return recurrent{weights, m.innerDropout(rng), r}
}

// run returns the output, and each final state as a row for each cell.
func (l recurrent) run(x, lengths *graph.Node, initial ...*graph.Node) (y *graph.Node, final [][]*graph.Node) {
	r := l.recurrence
	u := begin(r.name, x)
	u.floats(x)
	u.require(len(x.Shape()) == 3 && sizeOf(x, 1) > 0, "the input must be [batch, time, features], with at least one step")
	u.features("the input", x, r.in)
	cells := r.layers * r.directions
	for i, state := range initial {
		if state == nil {
			initial[i] = ops.Zeros(u.g, x.DataType(), cells, sizeOf(x, 0), r.hidden)
			continue
		}
		u.with(state).floats(x, state)
		u.with(state).shaped("the initial state", state, cells, sizeOf(x, 0), r.hidden)
	}

	// With time first, each step is one block of memory.
	y = ops.SwapAxes(x, 0, 1)
	var isReal *graph.Node // nil if there is no padding
	if lengths != nil {
		isReal = realSteps(u.with(lengths), lengths)
	}
	y = unlessPadding(isReal, y)
	final = make([][]*graph.Node, len(initial))
	for layer := range r.layers {
		if layer > 0 {
			y = l.Dropout.Forward(y)
		}
		var outputs []*graph.Node
		for cell := layer * r.directions; cell < (layer+1)*r.directions; cell++ {
			var state []*graph.Node
			for _, all := range initial {
				state = append(state, ops.Squeeze(ops.Slice(all, 0, cell, cell+1), 0))
			}
			outputs = append(outputs, l.scan(u, cell, y, isReal, state))
			for i := range state {
				final[i] = append(final[i], state[i])
			}
		}
		y = unlessPadding(isReal, ops.Concat(-1, outputs...))
	}
	return ops.SwapAxes(y, 0, 1), final
}

// unlessPadding puts zeros in the padding. The mask is nil if all steps are real.
func unlessPadding(isReal, x *graph.Node) *graph.Node {
	if isReal == nil {
		return x
	}
	return ops.Where(isReal, x, 0)
}

// realSteps checks the lengths, and returns the mask of the steps before them, as [time, batch, 1].
func realSteps(u use, lengths *graph.Node) *graph.Node {
	batch, steps := sizeOf(u.in[0], 0), sizeOf(u.in[0], 1)
	u.require(!lengths.DataType().IsFloat() && lengths.DataType() != storage.Bool, "the lengths must be integers; use Cast")
	u.shaped("the lengths", lengths, batch)
	lengths = u.below(lengths, steps+1, u.fault("length %d is out of range for %d steps", steps))
	return ops.Unsqueeze(ops.Less(ops.Unsqueeze(ops.Arange(u.g, storage.Int64, steps), -1), lengths), -1)
}

// scan runs one cell over x, and leaves the final state in state. Padding keeps the
// state as it is, so a backward cell starts at the last real step.
func (l recurrent) scan(u use, cell int, x, isReal *graph.Node, state []*graph.Node) *graph.Node {
	r, suffix := l.recurrence, l.recurrence.suffix(cell)
	inOrder := func(steps *graph.Node) *graph.Node {
		if cell%r.directions == 1 {
			return ops.Flip(steps, 0)
		}
		return steps
	}
	xs := []*graph.Node{project(inOrder(x), u.read(l.Weights["weight_ih"+suffix]), u.optional(l.Weights["bias_ih"+suffix]))}
	if isReal != nil {
		xs = append(xs, inOrder(isReal))
	}
	weight, bias := u.read(l.Weights["weight_hh"+suffix]), u.optional(l.Weights["bias_hh"+suffix])
	final, outputs := ops.Scan(sizeOf(x, 0), state, xs, func(state, x []*graph.Node) (next, y []*graph.Node) {
		if next = r.step(x[0], project(state[0], weight, bias), state); isReal != nil {
			for i := range next {
				next[i] = ops.Where(x[1], next[i], state[i])
			}
		}
		return next, next[:1]
	})
	out := append([]*graph.Node{inOrder(outputs[0])}, final...)
	if graphs.IsRecorded(x) && x.DataType() != storage.Float64 { // for those, ONNX Runtime has only the Scan
		in := append([]*graph.Node{x, u.read(l.Weights["weight_ih"+suffix]), weight, u.optional(l.Weights["bias_ih"+suffix]), bias, isReal}, state...)
		out = graphs.Note(r.name, bridge.Call[*graph.Node]{Name: r.name, In: in, Out: out, Ints: []int{cell % r.directions}})
	}
	copy(state, out[1:])
	return out[0]
}
