package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// rowsStep runs a convChain.
type rowsStep struct {
	*convChain
	convs          []*convStep
	epilogues      [maxLinks]*epilogue
	frames         *mem.Idle[frame]
	height         int           // of a band of the last result
	rows, offsets  [maxLinks]int // of the rings
	memory, tables int
}

func (e *executor) newConvChain(p *plan.Plan, c *convChain) step {
	s := &rowsStep{convChain: c, frames: &e.bandFrames}
	for i, l := range c.links {
		conv := newConvStep(l.main, kernel.NewConvOfRows(l.main.Value.Type, l.Conv, i > 0), 0)
		s.convs, s.tables = append(s.convs, conv), s.tables+conv.tableBytes()
		if g, ok := l.whole.Group.(*finished); ok {
			finished := newFinished(p, g, nil).(*finishedStep)
			s.epilogues[i], s.tables = &finished.epilogue, s.tables+finished.bytes
		}
	}
	height := layout.CeilDiv(bandPixels, c.last().W.Out)
	for height < c.last().H.Out && s.layOut(height+1) <= ringBytes {
		height++
	}
	s.height, s.memory = height, s.layOut(height)
	return s
}

// layOut places the rings for bands of a height, and returns their bytes.
func (s *rowsStep) layOut(rows int) (bytes int) {
	for i := len(s.links) - 1; i > 0; i-- {
		h := &s.links[i].H
		rows = min((rows-1)*h.Stride+(h.Size-1)*h.Dilation+1, h.In)
		s.rows[i-1], s.offsets[i-1] = rows, bytes
		bytes += (rows*s.links[i-1].rowBytes()/64 + 4) * 64 // kernels may read a little further
	}
	return bytes
}

func (s *rowsStep) tableBytes() int { return s.tables }

func (s *rowsStep) run(f *frame) {
	var offsets [maxLinks + 1]int
	for i, c := range s.convs {
		if f.filters[i], offsets[i+1] = f.kept(c.weight, c.key, c.bytes, c), offsets[i]; f.filters[i] == nil {
			offsets[i+1] += layout.RoundUp(c.bytes, 64)
		}
	}
	for i, c := range s.convs {
		if f.filters[i] == nil {
			f.filters[i] = unsafe.Add(f.forms.Memory(offsets[len(s.convs)]), offsets[i])
			c.fill(f, f.filters[i])
		}
	}
	f.parallel(s, s.parts)
}

// do gives the Maps a frame whose buffers for the inner images are the rings.
func (s *rowsStep) do(f *frame, part int, scratch *kernel.Scratch) {
	own := s.frames.Take()
	defer func() {
		clear(own.buffers)
		own.epilogue = nil
		s.frames.Put(own)
	}()
	own.buffers = append(own.buffers[:0], f.buffers...)
	last := len(s.links) - 1
	for i, l := range s.links[:last] {
		own.buffers[l.result()] = unsafe.Add(scratch.Panels(s.memory), s.offsets[i])
	}
	s.eachImage(part, func(image, top, bottom int) {
		var rings [maxLinks + 1]kernel.Ring // for the source of each link
		var done [maxLinks]int
		for i, first := last, top; i > 0; i-- {
			first, _ = s.links[i].reach(first, bottom)
			rings[i] = kernel.Ring{First: image*s.links[i].H.In + first, Rows: s.rows[i-1]}
		}
		for height := layout.CeilDiv(bottom-top, layout.CeilDiv(bottom-top, s.height)); top < bottom; top += height {
			var rows [maxLinks][2]int
			rows[last] = [2]int{top, min(top+height, bottom)}
			for i := last; i > 0 && rows[i][0] < rows[i][1]; i-- {
				first, end := s.links[i].reach(rows[i][0], rows[i][1])
				rows[i-1], done[i-1] = [2]int{max(first, done[i-1]), end}, end
			}
			for i := range s.links {
				l, operands := &s.links[i], kernel.ConvOperands{Packed: f.filters[i], Finisher: own}
				operands.Source, operands.Result, own.epilogue = own.buffers[l.source()], own.buffers[l.result()], s.epilogues[i]
				s.convs[i].absorb(own, &operands)
				s.convs[i].DoRows(image*l.H.Out+rows[i][0], image*l.H.Out+rows[i][1], &operands, rings[i], rings[i+1], scratch)
			}
		}
	})
}
