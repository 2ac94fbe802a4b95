package graph

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// call is the working state of one run of a Func. It is reused, so that a warm call allocates nothing.
type call struct {
	space mem.Space
	refs  []mem.Ref
	held  []heldBlock
	// A tensor that a program cannot use where it lies goes through its slot's stand-in, and so does a feed.
	standIns []mem.Temporary
	aliases  mem.Aliases
	pending  []int // outputs that are still in their stand-ins
}

type heldBlock struct {
	*mem.Block
	isOutput bool
}

// Release gives the memory of a surplus call back.
func (c *call) Release() {
	for i := range c.standIns {
		c.standIns[i].Release()
	}
}

// run shows the taps after its turn has ended, since they may call any Func.
func (f *Func) run(ctx context.Context, p *program, out, in []*storage.Tensor) error {
	all := slices.Clip(out)
	for i := range p.taps {
		all = append(all, newResult(&p.taps[i].view))
	}
	taps, err := all[len(out):], f.runInto(ctx, p, all, in)
	if failed, ok := errors.AsType[*examined](err); ok {
		taps, err = failed.taps, failed.error
	} else if err != nil {
		return err
	}
	for i, t := range taps {
		if t != nil {
			p.taps[i].show(t)
		}
	}
	return err
}

func (f *Func) runInto(ctx context.Context, p *program, out, in []*storage.Tensor) error {
	var t turn
	defer t.end()
	if err := t.await(ctx, f, p); err != nil {
		if t.end(); p.group != nil {
			return p.group.Agree("beginning a step", err)
		}
		return err
	}
	if err := p.assumptions.confirm(); err != nil {
		return err
	}
	c := f.idle.Take()
	defer f.idle.Put(c)
	c.reset(mem.SpaceOf(f.device), len(p.buffers))
	if err := c.execute(ctx, p, out, in); err != nil {
		return err
	}
	t.unlockVariables()
	return c.deliver(p, out)
}

func (c *call) reset(space mem.Space, slots int) {
	if more := slots - len(c.refs); more > 0 {
		c.refs, c.standIns = make([]mem.Ref, slots), append(c.standIns, make([]mem.Temporary, more)...)
	}
	c.space, c.pending = space, c.pending[:0]
}

// deliver copies the outputs that are still in their stand-ins.
func (c *call) deliver(p *program, out []*storage.Tensor) error {
	for _, i := range c.pending {
		view, space := viewOf(out[i]), c.space
		if view.Block.Status().Shared {
			space = nil
		}
		if err := mem.Copy(space, view, &c.standIns[len(p.sources)+i].View); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) execute(ctx context.Context, p *program, out, in []*storage.Tensor) (err error) {
	var outcome mem.Outcome
	defer func() {
		c.release(0, outcome)
		clear(c.refs)
	}()
	for slot := range p.sources {
		if p.buffers[slot] == nil {
			continue
		}
		if err := c.bindSource(ctx, p, slot, in); err != nil {
			return err
		}
	}
	for _, tensors := range [2][]*storage.Tensor{out, in} {
		for _, t := range tensors {
			c.aliases.Add(viewOf(t))
		}
	}
	for i, aliased := range c.aliases.Find()[:len(out)] {
		if p.buffers[len(p.sources)+i] == nil {
			continue
		}
		if err := c.bindOutput(len(p.sources)+i, i, viewOf(out[i]), aliased); err != nil {
			return fmt.Errorf("graph: result %d: %w", i, err)
		}
	}
	if outcome, err = p.Run(ctx, c.refs); p.postmortem != nil {
		return c.examine(ctx, p, outcome, err)
	}
	return err
}

// release lets go of the held blocks from first on.
func (c *call) release(first int, outcome mem.Outcome) {
	for _, b := range c.held[first:] {
		if b.isOutput {
			b.Release(outcome)
		} else {
			b.Release(nil)
		}
	}
	c.held = slices.Delete(c.held, first, len(c.held))
}

func (c *call) bindSource(ctx context.Context, p *program, slot int, in []*storage.Tensor) error {
	switch source := p.sources[slot].(type) {
	case int:
		if err := c.bindInput(slot, viewOf(in[source])); err != nil {
			return fmt.Errorf("graph: input %d: %w", source, err)
		}
		return nil
	case *variableUse:
		if source.assigned {
			return c.bind(slot, viewOf(source.tensor), mem.Update)
		}
		return c.bindConstant(slot, viewOf(source.tensor))
	case bridge.Literal:
		return c.bindConstant(slot, source)
	case *hostCall:
		if p.group != nil {
			ctx = context.Background() // only Run can tell the other ranks
		}
		return c.runOnHost(ctx, source, slot, len(p.sources))
	case drawFeed:
		return c.bindFeed(slot, p.buffers[slot], source)
	default:
		return c.bindFeed(slot, p.buffers[slot], source.(bridge.Feed))
	}
}

func (c *call) bindFeed(slot int, buffer *plan.Buffer, feed func([]byte)) error {
	view := c.standIns[slot].Recycle(buffer.Type, []int{buffer.Len})
	ref, err := view.Acquire(nil, mem.Overwrite)
	if err != nil {
		return err
	}
	feed(kernel.Slice[byte](ref.Host, buffer.Bytes()))
	view.Block.Release(nil)
	return c.bind(slot, view, mem.Read)
}

// isDirect reports whether a program can use the view where it lies. A small part
// of a large tensor, such as a batch, is not worth moving all of it for.
func (c *call) isDirect(view *mem.View) bool {
	if !view.Layout.IsContiguous() {
		return false
	}
	status := view.Block.Status()
	if c.space == nil {
		return status.OnHost || status.Device == nil || view.IsWhole(status.Size)
	}
	first, _ := view.Span()
	return !status.Shared && first%mem.Alignment == 0 && (status.Device == c.space || status.Device == nil && view.IsWhole(status.Size))
}

func (c *call) standIn(slot int, view *mem.View) *mem.View {
	return c.standIns[slot].Recycle(view.Type, view.Layout.Shape)
}

func (c *call) bindInput(slot int, view *mem.View) error {
	if c.isDirect(view) {
		return c.bind(slot, view, mem.Read)
	}
	standIn := c.standIn(slot, view)
	if err := mem.Copy(c.space, standIn, view); err != nil {
		return err
	}
	return c.bind(slot, standIn, mem.Read)
}

// bindConstant binds a tensor that is likely to be the same in the next call.
func (c *call) bindConstant(slot int, view *mem.View) error {
	err := c.bindInput(slot, view)
	if err == nil && c.space == nil {
		c.refs[slot].Forms = c.held[len(c.held)-1].Forms()
	}
	return err
}

func (c *call) bindOutput(slot, index int, view *mem.View, aliased bool) error {
	if aliased || !c.isDirect(view) {
		// An unusable tensor must fail the call before it commits anything.
		if err := view.Check(); err != nil {
			return err
		}
		view, c.pending = c.standIn(slot, view), append(c.pending, index)
	}
	return c.bind(slot, view, mem.Overwrite)
}

func (c *call) bind(slot int, view *mem.View, mode mem.Mode) error {
	ref, err := view.Acquire(c.space, mode)
	if err != nil {
		return err
	}
	first, _ := view.Span()
	c.refs[slot], c.held = ref.Add(first), append(c.held, heldBlock{view.Block, mode == mem.Overwrite})
	return nil
}
