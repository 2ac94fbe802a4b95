package cpu

import (
	"context"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// newBands runs each band as a small program, on a frame that its thread keeps for a run of them.
func (e *executor) newBands(ctx context.Context, p *plan.Plan, b *bands) (_ step, err error) {
	s := &bandStep{bands: b, bandPrograms: b.programs, outer: p, total: b.Count, isFirst: b.programs.body == nil}
	if s.isFirst {
		if s.body, err = e.compile(ctx, b.Body, &e.bandFrames); err == nil && b.Last != nil {
			s.last, err = e.compile(ctx, b.Last, &e.bandFrames)
		}
	}
	if b.Last != nil {
		s.total++
	}
	s.chunk = layout.CeilDiv(s.total, 8*kernel.Threads())
	return s, err
}

type bandPrograms struct{ body, last *program }

type bandStep struct {
	*bands
	*bandPrograms
	outer        *plan.Plan
	total, chunk int
	isFirst      bool // of those that share the programs
}

func (b *bandStep) tableBytes() (bytes int) {
	if b.isFirst {
		bytes = b.body.Bytes() + b.Body.Bytes()
	}
	if b.last != nil {
		bytes *= 2
	}
	return bytes + cap(b.Windows)*int(unsafe.Sizeof(plan.Window{}))
}

func (b *bandStep) run(f *frame) { f.parallel(b, layout.CeilDiv(b.total, b.chunk)) }

func (b *bandStep) do(f *frame, part int, scratch *kernel.Scratch) {
	own := b.body.takeFrame(scratch.Stop)
	defer b.body.returnFrame(own)
	var slots [maxWindows]mem.Ref
	for band := part * b.chunk; band < min((part+1)*b.chunk, b.total) && !scratch.Stopped(); band++ {
		for i, w := range b.Windows {
			slots[i].Host = unsafe.Add(f.buffers[w.Buffer], band*w.Step*b.outer.Buffers[w.Buffer].Type.Size())
		}
		p := b.body
		if band == b.Count {
			p = b.last
		}
		p.bind(own, slots[:])
		for _, s := range p.steps {
			s.run(own)
		}
	}
}
