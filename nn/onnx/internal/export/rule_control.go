package export

import (
	"cmp"
	"slices"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/storage"
)

func init() {
	rules["Scan"], rules["While"], rules["Cond"] = scan, while, cond
	rules["LSTM"] = recurrent("LSTM", []int{0, 3, 1, 2})
	rules["GRU"] = recurrent("GRU", []int{1, 0, 2}, attr{"linear_before_reset", 1})
}

// body returns b as a graph, which may take more inputs than b does.
func (c *call) body(b *block, unused ...*value) *subgraph {
	return c.graph(slices.Concat(b.in, unused), func(in []*tensor) []*tensor { return c.block(b, in) }, b.out)
}

// scan has the numbers of steps and of carries as its settings.
func scan(c *call) []*tensor {
	var counter []*value
	if len(c.args) == c.int(1) { // ONNX takes the number of steps from an input
		c.args, counter = append(c.args, c.arange(c.settings[0])), []*value{{dt: storage.Int64}}
	}
	return c.many("Scan", typesOf(c.out), c.args, attr{"body", c.body(c.bodies[0], counter...)}, attr{"num_scan_inputs", len(c.args) - c.int(1)})
}

// while writes the test twice, since ONNX has it before the loop and at the end of each step.
func while(c *call) []*tensor {
	test, step := c.bodies[0], c.bodies[1]
	var limit *tensor
	if !c.settings[0].is(bridge.Unbounded) {
		limit = c.scalar(c.settings[0], storage.Int64)
	}
	body := c.graph(append([]*value{{dt: storage.Int64}, {dt: storage.Bool}}, step.in...), func(in []*tensor) []*tensor {
		next := c.block(step, in[2:])
		return append(c.block(test, next), next...)
	}, slices.Concat(test.out, step.out))
	return c.many("Loop", typesOf(c.out), []*tensor{limit}, c.block(test, c.args), c.args, attr{"body", body})
}

func cond(c *call) []*tensor {
	return c.many("If", typesOf(c.out), c.args[0], attr{"then_branch", c.body(c.bodies[0])}, attr{"else_branch", c.body(c.bodies[1])})
}

// recurrent writes one direction of one layer. Its inputs are x, two weights, two biases, the mask of the
// real steps, and the states. gates has the place in PyTorch's weights of each of ONNX's gates.
func recurrent(op string, gates []int, settings ...any) func(*call) []*tensor {
	return func(c *call) []*tensor {
		x, hidden := c.args[0], c.static(c.shape()[2])[0]
		lift := func(t *tensor) *tensor { return c.op("Unsqueeze", t, []int{0}) }
		ordered := func(t *tensor) *tensor {
			var parts []*tensor
			for _, gate := range gates {
				parts = append(parts, c.op("Slice", t, []int{gate * hidden}, []int{(gate + 1) * hidden}))
			}
			return c.concat(0, parts...)
		}
		in := []*tensor{x, lift(ordered(c.args[1])), lift(ordered(c.args[2])), nil, nil}
		if c.args[3] != nil || c.args[4] != nil {
			zeros := c.filled(c.zero(x.dt), c.in[1].shape[0])
			in[3] = lift(c.concat(0, ordered(cmp.Or(c.args[3], zeros)), ordered(cmp.Or(c.args[4], zeros))))
		}
		if c.args[5] != nil {
			in[4] = c.op("ReduceSum", c.args[5], []int{0, 2}, attr{"keepdims", 0})
		}
		for _, state := range c.args[6:] {
			in = append(in, lift(state))
		}
		args := append([]any{in, attr{"hidden_size", hidden}, attr{"direction", []string{"forward", "reverse"}[c.int(0)]}}, settings...)
		all := c.many(op, slices.Repeat([]storage.DataType{x.dt}, len(c.out)), args...)
		out := []*tensor{c.op("Squeeze", all[0], []int{1})}
		for i, state := range all[1:] {
			if state = c.op("Squeeze", state, []int{0}); in[4] != nil { // ONNX Runtime gives zeros for an empty sequence
				state = c.op("Where", c.op("Unsqueeze", c.op("Equal", in[4], 0.0), []int{1}), c.args[6+i], state)
			}
			out = append(out, state)
		}
		return out
	}
}
