package graph

import (
	"context"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/stock"
	"github.com/reef-ml/reef/storage"
)

// hostCall is a source that a stock op's Do computes. Its arguments come from a plan
// of their own, which needs only earlier slots, so no device has to know of it.
type hostCall struct {
	// While the graph is built:
	node   *gorgonia.Node
	args   []*Node
	always bool // whether it runs even if its result is not used

	// Once it is compiled:
	op      gorgonia.Op
	in      []form
	out     form
	program backend.Program // nil if there are no arguments
}

// form is a stock.Form that does not keep the graph of its node alive.
type form struct {
	dtype tensor.Dtype
	shape tensor.Shape
	view  mem.View // of an argument, without a block
}

func (f form) Dtype() tensor.Dtype { return f.dtype }
func (f form) Shape() tensor.Shape { return slices.Clone(f.shape) }

func newHostCall(n *Node) *hostCall { return &hostCall{node: n.stock, args: n.in} }

// keepHostCall makes n run before its gradient does, which may rely on state that n's op keeps.
func (n *Node) keepHostCall() {
	if n.value.Op == ir.Param {
		if h, ok := n.graph.root.Sources[n.value.Slot].(*hostCall); ok && h.node == n.stock {
			h.always = true
		}
	}
}

func (f *Func) compileHostCalls(ctx context.Context, p *program, target ir.Target) (err error) {
	for slot, source := range slices.Backward(p.sources) {
		h, ok := source.(*hostCall)
		if !ok || p.buffers[slot] == nil && !h.always {
			continue
		}
		if p.usesHost = true; p.buffers[slot] == nil {
			p.buffers[slot] = new(plan.Buffer)
		}
		var args []plan.Binding
		for i, n := range h.args {
			args = append(args, plan.Binding{Slot: len(p.sources) + i, Value: n.value})
			h.in = append(h.in, form{dtype: n.stock.Dtype(), view: blank(n.value)})
		}
		h.op, h.out = h.node.Op(), form{dtype: h.node.Dtype(), shape: h.node.Shape()}
		if h.node, h.args = nil, nil; len(args) == 0 {
			continue
		}
		if h.program, err = f.compilePlan(ctx, p, plan.Build(target, args, nil), len(p.sources)); err != nil {
			return err
		}
		for len(p.buffers) < len(p.sources)+len(args) {
			p.buffers = append(p.buffers, nil)
		}
	}
	return nil
}

// runOnHost binds the result of h to its slot. Its arguments borrow the slots of the outputs, from first on.
func (c *call) runOnHost(ctx context.Context, h *hostCall, slot, first int) error {
	args, held := make([]*storage.Tensor, len(h.in)), len(c.held)
	for i := range h.in {
		args[i] = newLike(&h.in[i].view)
		if err := c.bind(first+i, viewOf(args[i]), mem.Overwrite); err != nil {
			return err
		}
	}
	if h.program != nil {
		outcome, err := h.program.Run(ctx, c.refs)
		if c.release(held, outcome); err != nil {
			return err
		}
		clear(c.refs[first:])
	}
	result, err := h.do(args)
	if err != nil {
		return fmt.Errorf("graph: %v: %w", h.op, err)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.bindInput(slot, viewOf(result))
}

func (h *hostCall) do(args []*storage.Tensor) (result *storage.Tensor, err error) {
	values := make([]gorgonia.Value, len(args))
	for i, in := range h.in {
		if values[i], err = stock.Value(in, args[i]); err != nil {
			return nil, err
		}
	}
	v, err := stock.Do(h.op, values)
	if err == nil {
		result, err = stock.Tensor(h.out, v)
	}
	if err != nil {
		return nil, err
	}
	return snapshot(result) // an op that is used twice may write both results to one buffer
}
