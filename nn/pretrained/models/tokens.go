package models

import (
	"fmt"
	"runtime"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
)

// refuse fails a build as a misused op does.
func refuse(model, format string, args ...any) {
	_, file, line, _ := runtime.Caller(1)
	panic(&graph.Error{Op: model, Reason: fmt.Sprintf(format, args...), File: file, Line: line})
}

// tokens checks a batch of texts, and returns its time axis.
func (in Input) tokens(model string, positions int) int {
	if in.IDs == nil || len(in.IDs.Shape()) != 2 {
		refuse(model, "Input.IDs must be [batch, time], but is %v", in.IDs)
	}
	time := in.IDs.Shape()[1]
	if time < 1 || time > positions {
		refuse(model, "the texts have %d tokens, but the model takes from 1 to %d", time, positions)
	}
	return time
}

// splitHeads maps [batch, time, heads·size] to [batch, heads, time, size].
func splitHeads(x *graph.Node, heads int) *graph.Node {
	s := x.Shape()
	return ops.SwapAxes(ops.Reshape(x, s[0], s[1], heads, s[2]/heads), 1, 2)
}

// joinHeads undoes splitHeads.
func joinHeads(x *graph.Node) *graph.Node { return ops.Flatten(ops.SwapAxes(x, 1, 2), 2) }

// firstToken maps [batch, time, size] to [batch, size].
func firstToken(x *graph.Node) *graph.Node { return ops.Squeeze(ops.Slice(x, 1, 0, 1), 1) }

// lastToken is firstToken for the last real token. The lengths may be nil, and one of 0 counts as 1.
func lastToken(x, lengths *graph.Node) *graph.Node {
	s := x.Shape()
	if lengths == nil {
		return ops.Squeeze(ops.Slice(x, 1, s[1]-1, s[1]), 1)
	}
	last := ops.Reshape(ops.Maximum(ops.Sub(lengths, 1), 0), s[0], 1, 1)
	return ops.Squeeze(ops.Gather(x, 1, ops.Broadcast(last, s[0], 1, s[2])), 1)
}

// weightDropout drops the weights of attention in training.
type weightDropout struct {
	RNG *graph.RNG

	p float64
}

func (m *maker) weightDropout(key string, p float64) *weightDropout {
	if m.dropout(key, p) == nil {
		return nil
	}
	return &weightDropout{graph.NewRNG(m.rng.Uint64()), p}
}

// options returns those of ops.Attention for the dropout, which may be nil, and for the lengths of the keys, which may too.
func (d *weightDropout) options(lengths *graph.Node, opts ...ops.AttentionOption) []ops.AttentionOption {
	if d != nil {
		opts = append(opts, ops.DropWeights(d.p, d.RNG))
	}
	if lengths != nil {
		opts = append(opts, ops.KeyLengths(lengths))
	}
	return opts
}
