package cpu

import (
	"sync"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

type mapStep struct {
	code
	stores   []plan.Store
	streams  []bool
	unread   []bool   // of the stores
	line     int      // see lineOf
	rescale  *rescale // or nil
	n, chunk int
}

func newMap(p *plan.Plan, k *plan.Kernel) step {
	if from, to := &k.Code[0], &k.Stores[0]; len(k.Code) == 1 && len(k.Stores) == 1 && from.Op == ir.Param && to.Shift == 0 {
		return newCopy(p, to.Access, from.Access)
	}
	m := &mapStep{code: newCode(p, k.Code, k.Stores), stores: k.Stores, n: k.N}
	for _, s := range k.Stores {
		m.streams, m.unread = append(m.streams, streams(p, s)), append(m.unread, onlyChecks(p, k, s))
	}
	m.line = m.lineOf()
	if s := &k.Stores[0]; len(k.Stores) == 1 && s.Shift == 0 && s.Layout.IsContiguous() && !m.streams[0] {
		m.rescale = m.rescaleOf(s.Instr)
	}
	m.chunk = tile * split(layout.CeilDiv(k.N, tile), tile*m.cost)
	if shift := k.Stores[0].Shift; shift > 0 && !m.ops[shift-1].uniform {
		m.chunk = k.N // two threads could meet in one element
	}
	return m
}

// longTile is the tile of code that needs no scratch memory.
const longTile = 8 * tile

// lineOf returns the length of the rows within which tiles may be long. It is zero unless
// one kernel call takes the operands from their buffers and leaves the results in theirs.
func (m *mapStep) lineOf() (line int) {
	calls, fits := 0, true
	follow := func(l *layout.Layout, leastStride int) {
		size, stride := l.Shape[len(l.Shape)-1], l.Strides[len(l.Shape)-1]
		line, fits = layout.GCD(line, size), fits && stride >= leastStride && stride <= 1
	}
	for _, i := range m.perTile {
		switch o := &m.ops[i]; o.Op {
		case ir.Param:
			follow(&o.Access.Layout, 0)
			fits = fits && o.period.length == 0
		case ir.Map, ir.Cast:
			calls++
		default:
			return 0
		}
	}
	for i := range m.stores {
		s, o := &m.stores[i], &m.ops[m.stores[i].Instr]
		follow(&s.Layout, 1)
		fits = fits && s.Shift == 0 && !m.streams[i] && (o.uniform || o.direct == s && o.Op != ir.Param)
	}
	if !fits || calls > 1 || line <= tile {
		return 0
	}
	return line
}

func (m *mapStep) run(f *frame) { f.parallel(m, layout.CeilDiv(m.n, m.chunk)) }

func (m *mapStep) do(f *frame, part int, s *kernel.Scratch) {
	m.over(f, part*m.chunk, min((part+1)*m.chunk, m.n), s)
}

func (m *mapStep) over(f *frame, start, end int, s *kernel.Scratch) {
	if to := &m.stores[0]; m.rescale != nil && m.rescale.run(f, unsafe.Add(f.buffers[to.Buffer], 4*(to.Layout.Offset+start)), start, end-start, s) {
		return
	}
	vm := m.start(f, s, 8*tile)
	for start < end && !s.Stopped() {
		n := m.next(start, end)
		if m.line > 0 && end-start > tile {
			n = max(n, min(end-start, m.line-start%m.line, longTile)&^(kernel.Lanes-1))
		}
		vm.evaluate(start, n)
		for i := range m.stores {
			store := &m.stores[i]
			if store.Shift > 0 {
				vm.storeShifted(store, start, n)
				continue
			}
			if vm.isStored(store) || m.unread[i] {
				continue
			}
			view := vm.view(&store.Access, m.ops[store.Instr].size)
			switch p, stride, ok := view.Run(start, n); {
			case !ok || stride != 1:
				view.Write(vm.result(store.Instr, n, vm.extra), start, n)
			case p == vm.results[store.Instr].Ptr:
			case m.streams[i]:
				kernel.Stream(p, vm.result(store.Instr, n, vm.extra), n*view.Size)
			case vm.results[store.Instr].Mask == 0:
				kernel.Splat(p, vm.results[store.Instr].Ptr, view.Size, n)
			default:
				copy(kernel.Slice[byte](p, n*view.Size), kernel.Slice[byte](vm.result(store.Instr, n, vm.extra), n*view.Size))
			}
		}
		start += n
	}
}

// copyStep is a map that only moves elements, which a Copier does in cache-sized blocks.
type copyStep struct {
	copier             kernel.Copier
	dst, src           int
	size               int          // of an element
	dstShift, srcShift *plan.Access // of one Int64 that is added to all positions, or nil
}

func newCopy(p *plan.Plan, to, from plan.Access) *copyStep {
	t := p.Buffers[to.Buffer].Type
	return &copyStep{copier: kernel.NewCopier(to.Layout, t, from.Layout, p.Buffers[from.Buffer].Type), dst: to.Buffer, src: from.Buffer, size: t.Size()}
}

func (c *copyStep) run(f *frame) {
	base := func(buffer int, shift *plan.Access) unsafe.Pointer {
		if shift == nil {
			return f.buffers[buffer]
		}
		return unsafe.Add(f.buffers[buffer], c.size*int(*(*int64)(unsafe.Add(f.buffers[shift.Buffer], 8*shift.Layout.Offset))))
	}
	f.copier = c.copier
	f.copier.Dst, f.copier.Src = base(c.dst, c.dstShift), base(c.src, c.srcShift)
	kernel.Run(&f.copier, f.copier.Parts(), &f.scratch)
}

// counting holds its own indices.
var counting = sync.OnceValue(func() []int64 {
	all := kernel.Slice[int64](kernel.Pointer(kernel.Aligned(8*4*tile)), 4*tile)
	count(all, 0, 1)
	return all
})

// indices returns the positions that l gives to n indices from start on.
func (m *machine) indices(l *layout.Layout, dst, uniform unsafe.Pointer, start, n int) kernel.Operand {
	if pos, stride, _, lines := kernel.Lines(l, start, n); lines > 0 && (stride == 0 || stride == 1 || n == 1) {
		if stride == 1 && n > 1 && pos+n+kernel.Lanes <= len(counting()) {
			return varying(kernel.Pointer(counting()[pos:]))
		}
		kernel.Fill(kernel.Slice[int64](uniform, kernel.Lanes), int64(pos))
		if stride == 0 || n == 1 {
			return kernel.Operand{Ptr: uniform}
		}
		return varying(m.call(kernel.Add[dtype.Int64], dst, n, varying(kernel.Pointer(counting())), kernel.Operand{Ptr: uniform}))
	}
	for out := kernel.Slice[int64](dst, n); len(out) > 0; {
		b := kernel.Blocks(l, start+n-len(out), len(out))
		for r := range b.Rows {
			count(out[:b.Cols], int64(b.Pos+r*b.RowStride), int64(b.ColStride))
			out = out[b.Cols:]
		}
	}
	return varying(dst)
}

func count(out []int64, first, step int64) {
	for ; len(out) >= 4; out, first = out[4:], first+4*step {
		out[0], out[1], out[2], out[3] = first, first+step, first+2*step, first+3*step
	}
	for i := range out {
		out[i] = first + int64(i)*step
	}
}
