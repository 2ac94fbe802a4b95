package graph

// Recompute calls build once, and marks the nodes that it makes as a part whose activations
// are not kept for gradients: each later [Grad] or [VJP] computes those that it needs again,
// from what the part took in. That trades memory for about one more forward pass of the part.
//
// build takes and returns nodes through the variables that it captures. Those that later
// code uses are kept. Parts may nest. Random ops give the same numbers again, and assignments,
// taps, checks of data and ops on the host happen once. Results and gradients
// stay the same, except that a GPU may round a sum differently.
//
// In the body of an ops.Scan or ops.While, a part's activations are not kept for each step.
// If the whole body is one, only the carries are, and the gradients of rows that it selects from outside.
//
// The mark has no effect without gradients, or under [Extend].
func (g *Graph) Recompute(build func()) {
	if g.check("Recompute"); build == nil {
		panic(newError("Recompute", nil, "the callback is nil"))
	}
	if b := g.body; b != nil {
		defer func(was bool) { b.recomputing = was }(b.recomputing)
		b.recomputing, b.thrifty = true, true
	}
	first := g.builder.NextID()
	build()
	g.builder.EndPart(first)
}
