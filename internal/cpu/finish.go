package cpu

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

// finishers tell, by the name of a routine, whether the step for a kernel hands all of its result to frame.Finish.
var finishers = map[string]func(k *plan.Kernel) bool{}

// finished is a product or a routine with a Map that reads its result in
// order, and so can run on each block of that while it is in the cache.
type finished struct{ Main, Map *plan.Kernel }

// maxDelay is how many kernels a product may wait for its Map, which keeps its operands alive.
const maxDelay = 8

// joinMaps joins each Map with the latest kernel that it can finish.
func joinMaps(p *plan.Plan) {
	reads, writes, lastRead := make([]int, len(p.Buffers)), make([]int, len(p.Buffers)), make([]int, len(p.Buffers))
	for i, k := range p.Kernels {
		for _, b := range k.Reads() {
			reads[b], lastRead[b] = reads[b]+1, i
		}
		for _, b := range k.Writes() {
			writes[b]++
		}
	}
	done := p.Kernels[:0]
	for at, k := range p.Kernels {
		// More than one result would raise the peak of memory, if it could have taken the place of an operand.
		hasOne := func(main *plan.Kernel) bool { return len(k.Stores) == 1 && lastRead[main.Out.Buffer] == at }
		ends := func(a plan.Access) bool { return p.Buffers[a.Buffer].Slot == plan.Arena && lastRead[a.Buffer] < at }
		if i := mainOf(k, done); i >= 0 && (hasOne(done[i]) || !slices.ContainsFunc(done[i].In, ends)) {
			group := &finished{done[i], k}
			group.workInPlace(p, reads, writes)
			done, k = slices.Delete(done, i, i+1), &plan.Kernel{Op: plan.Grouped, Group: group}
		}
		done = append(done, k)
	}
	p.Kernels = done
}

// mainOf returns which of the earlier kernels can be put off until m, and then be finished by it, or -1.
func mainOf(m *plan.Kernel, earlier []*plan.Kernel) int {
	if m.Op != ir.Map || m.Commit || m.Updates || len(m.Code) == 1 ||
		slices.ContainsFunc(m.Code, func(in plan.Instr) bool { return in.Op == ir.Iota || in.Op == ir.Require }) {
		return -1
	}
	for i := len(earlier) - 1; i >= max(len(earlier)-maxDelay, 0); i-- {
		k := earlier[i]
		if canFinish(k) && k.Out.Layout.Len() == m.N && loadsInOrder(m, k.Out.Buffer) > 0 && canWait(k, m, earlier[i+1:]) {
			return i
		}
	}
	return -1
}

func canFinish(k *plan.Kernel) bool {
	if k.Op != ir.Call {
		return k.Op == ir.MatMul
	}
	can := finishers[k.Value.Routine.Name()]
	return can != nil && can(k)
}

// loadsInOrder counts the loads of a buffer, unless one takes it in another order.
func loadsInOrder(m *plan.Kernel, buffer int) (count int) {
	for i := range m.Code {
		if in := &m.Code[i]; (in.Op == ir.Param || in.Op == ir.Gather) && in.Access.Buffer == buffer {
			if in.Op == ir.Gather || !in.Access.Layout.Covers(m.N) {
				return 0
			}
			count++
		}
	}
	return count
}

func canWait(k, m *plan.Kernel, between []*plan.Kernel) bool {
	touches := func(b int) bool {
		return b == k.Out.Buffer || slices.ContainsFunc(k.In, func(a plan.Access) bool { return a.Buffer == b })
	}
	return !slices.ContainsFunc(m.Writes(), touches) && !slices.ContainsFunc(between, func(o *plan.Kernel) bool {
		return slices.Contains(o.Reads(), k.Out.Buffer) || slices.ContainsFunc(o.Writes(), touches)
	})
}

// workInPlace has the main kernel write where the Map will, if nothing else needs its result.
func (g *finished) workInPlace(p *plan.Plan, reads, writes []int) {
	own, code := g.Main.Out.Buffer, g.Map.Code
	if p.Buffers[own].Slot != plan.Arena || reads[own] != loadsInOrder(g.Map, own) ||
		slices.ContainsFunc(g.Map.Stores, func(s plan.Store) bool { return code[s.Instr].Op == ir.Param }) {
		return
	}
	for _, s := range g.Map.Stores {
		if p.Buffers[s.Buffer].Type != p.Buffers[own].Type || !s.Layout.Covers(g.Map.N) || writes[s.Buffer] > 1 {
			continue
		}
		g.Main.Out.Buffer = s.Buffer
		for i := range code {
			if code[i].Op == ir.Param && code[i].Access.Buffer == own {
				code[i].Access.Buffer = s.Buffer
			}
		}
		return
	}
}

func (g *finished) Reads() []int  { return append(g.Main.Reads(), g.Map.Reads()...) }
func (g *finished) Writes() []int { return append(g.Main.Writes(), g.Map.Writes()...) }

func (g *finished) String() string { return g.Main.String() + " then " + g.Map.String() }

func (g *finished) Listing(outer *plan.Plan) (text string) {
	for line := range strings.Lines((&plan.Plan{Buffers: outer.Buffers, Kernels: []*plan.Kernel{g.Main, g.Map}}).String()) {
		if code, ok := strings.CutPrefix(line, "    "); ok {
			text += code
		}
	}
	return text
}

// finishedStep runs its main step, whose parts call the epilogue.
type finishedStep struct {
	main step
	epilogue
	bytes int
}

// epilogue is a Map that runs on blocks. It has other code for those that are no single run, which stores nothing directly.
type epilogue struct {
	runs   *mapStep
	blocks code
	affine *affine // or nil
}

func newFinished(p *plan.Plan, g *finished, main step) step {
	m := newMap(p, g.Map).(*mapStep)
	clear(m.streams) // a block's lines are in the cache, or only partly its own
	m.isNear = true
	blocks := m.code
	blocks.ops = slices.Clone(m.ops)
	for i := range m.ops {
		m.ops[i].stream, blocks.ops[i].direct = false, nil
	}
	bytes := (&plan.Plan{Kernels: []*plan.Kernel{g.Main, g.Map}}).Bytes() + 2*len(m.ops)*int(unsafe.Sizeof(op{})) + m.tableBytes()
	return &finishedStep{main, epilogue{m, blocks, affineOf(g.Map)}, bytes}
}

func (s *finishedStep) tableBytes() int {
	if main, ok := s.main.(interface{ tableBytes() int }); ok {
		return s.bytes + main.tableBytes()
	}
	return s.bytes
}

func (s *finishedStep) run(f *frame) {
	f.epilogue = &s.epilogue
	s.main.run(f)
	f.epilogue = nil
}

// Finish runs the Map that was joined to the current step, if any, on a block of the step's result.
func (f *frame) Finish(first, rows, cols, stride int, s *kernel.Scratch) {
	switch e := f.epilogue; {
	case e == nil || e.affine != nil && e.affine.run(f, first, rows, cols, stride, s):
	case cols == stride:
		e.runs.over(f, first, first+rows*cols, s.Aside())
	case rows == 1 || 2*cols > tile:
		for r := range rows {
			e.runs.over(f, first+r*stride, first+r*stride+cols, s.Aside())
		}
	default:
		vm, height := e.blocks.start(f, s.Aside(), 8*tile), tile/cols
		for r := 0; r < rows; r += height {
			e.gathered(&vm, kernel.Rectangle{First: first + r*stride, Rows: min(height, rows-r), Cols: cols, Stride: stride}, r > 0)
		}
	}
}

// gathered treats some short rows as one tile. If they follow others, what is equal in all rows is still in place.
func (e *epilogue) gathered(vm *machine, r kernel.Rectangle, follows bool) {
	n := r.Rows * r.Cols
	for _, i := range vm.perTile {
		if o := &vm.ops[i]; o.Op == ir.Param {
			vm.results[i] = varying(unsafe.Add(vm.memory, o.place))
			if !follows || !o.period.isRow || uint32(r.Stride)%o.period.length != 0 {
				vm.view(&o.Access, o.size).ReadRectangle(vm.results[i].Ptr, r)
			}
		} else {
			vm.execute(i, 0, n)
		}
	}
	for i := range e.runs.stores {
		s := &e.runs.stores[i]
		vm.view(&s.Access, vm.ops[s.Instr].size).WriteRectangle(vm.result(s.Instr, n, vm.extra), r)
	}
}
