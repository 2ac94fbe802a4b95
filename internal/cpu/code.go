package cpu

import (
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// A fused expression runs over one tile at a time, with one kernel call per
// instruction, so that intermediate values stay in the L1 cache.
const tile = 1024

// code is the compiled form of a kernel's instructions.
type code struct {
	ops     []op
	once    []int // those that have the same result everywhere
	perTile []int
	distant []int // contiguous loads that are too large for the core's own caches
	ahead   int   // how far ahead to ask for them: a tile, or a band
	bytes   int   // of scratch memory
	cost    int
	width   int // if not zero, tiles that stay within rows of this length need no copies
}

type op struct {
	plan.Instr
	size     int
	kernel   kernel.Map
	constant kernel.Operand
	place    int         // of its results in the scratch memory
	direct   *plan.Store // that may take its results instead
	stream   bool        // whether they go there past the caches
	uniform  bool        // whether it has the same result everywhere
	isArg    bool        // of another instruction
	lastUse  int         // the last that needs its results, or one past all
}

func newCode(p *plan.Plan, instrs []plan.Instr, stores []plan.Store) code {
	c, uniforms := code{ops: make([]op, len(instrs))}, 0
	for i := range instrs {
		in, o := &instrs[i], &c.ops[i]
		o.Instr, o.size, o.lastUse = *in, in.Type.Size(), len(instrs)
		o.uniform = !slices.ContainsFunc(in.Args, func(a int) bool { return !c.ops[a].uniform })
		cost := 1
		switch in.Op {
		case ir.Const:
			o.constant = ir.Uniform(in.Type, in.Bits)
		case ir.Param, ir.Iota:
			l := in.Access.Layout
			o.uniform = len(l.Shape) == 1 && (l.Strides[0] == 0 || l.Shape[0] == 1)
			if width := l.Shape[len(l.Shape)-1]; len(l.Shape) > 1 && width >= tile/4 && width%kernel.Lanes == 0 {
				c.width = width
			}
			if in.Op == ir.Param && l.IsContiguous() && p.Buffers[in.Access.Buffer].Bytes() >= 1<<20 && len(instrs) > 3 {
				if c.distant, c.ahead = append(c.distant, i), tile; p.IsBody {
					c.ahead = l.Len()
				}
			}
		case ir.Cast:
			o.kernel = kernel.Cast(in.Type, instrs[in.Args[0]].Type)
		case ir.Map:
			o.kernel, cost = in.Fn.Kernels[instrs[in.Args[len(in.Args)-1]].Type], in.Fn.Cost
		}
		if o.uniform {
			uniforms++
		} else {
			c.cost += cost
		}
		for _, a := range in.Args {
			c.ops[a].lastUse, c.ops[a].isArg = i, true
		}
	}
	order := make([]int, len(instrs))
	c.once, c.perTile = order[:0], order[uniforms:uniforms]
	for i := range c.ops {
		if c.ops[i].uniform {
			c.once = append(c.once, i)
		} else {
			c.perTile = append(c.perTile, i)
		}
	}
	c.cost++
	for _, s := range stores {
		c.ops[s.Instr].lastUse = len(instrs)
	}
	for i, s := range stores {
		if s.Shift > 0 {
			c.ops[s.Shift-1].lastUse = len(instrs)
			continue
		}
		stillRead := false
		for j := range c.ops {
			load := &c.ops[j]
			stillRead = stillRead || load.Op == ir.Param && load.Access.Buffer == s.Buffer && load.lastUse > s.Instr
		}
		o := &c.ops[s.Instr]
		if stream := streams(p, s); !stillRead && (!stream || o.Op == ir.Map && dtype.IsFloat(o.Type) && !o.isArg) {
			o.direct, o.stream = &stores[i], stream
		}
	}
	c.placeResults()
	return c
}

// streams reports whether a store is better written past the caches.
func streams(p *plan.Plan, s plan.Store) bool {
	return p.Buffers[s.Buffer].Bytes() >= kernel.StreamBytes && !slices.ContainsFunc(p.Kernels, func(k *plan.Kernel) bool {
		return (p.IsBody || k.Commit) && slices.Contains(k.Reads(), s.Buffer) // it is in the cache already, or needed there
	})
}

// uniformBytes is the room that each instruction has, at the start of the scratch
// memory, for a result that is the same all over a tile.
const uniformBytes = kernel.Lanes * 8

// placeResults lets a map overwrite an operand that is no longer needed, which keeps
// the tiles few. They lie whole pages apart: at any small offset from that, each
// load would wait for an earlier store whose address ends in the same 12 bits.
func (c *code) placeResults() {
	c.bytes = len(c.ops) * uniformBytes
	free := [2][]int{make([]int, 0, 16), make([]int, 0, 16)} // tiles for elements of up to 4 bytes, and of 8
	for _, i := range c.perTile {
		o := &c.ops[i]
		release := func(inPlace bool) {
			for j, a := range o.Args {
				arg := &c.ops[a]
				if arg.lastUse == i && !arg.uniform && !slices.Contains(o.Args[:j], a) && inPlace == (o.Op == ir.Map && arg.Type == o.Type) {
					free[arg.size/8] = append(free[arg.size/8], arg.place)
				}
			}
		}
		release(true)
		if places := free[o.size/8]; len(places) > 0 {
			o.place, free[o.size/8] = places[len(places)-1], places[:len(places)-1]
		} else {
			o.place = c.bytes
			c.bytes += tile * max(o.size, 4)
		}
		release(false)
	}
}

// machine runs code on one goroutine.
type machine struct {
	*code
	frame   *frame
	args    *kernel.Args
	results []kernel.Operand
	memory  unsafe.Pointer
	extra   unsafe.Pointer // for the caller's use
}

func (c *code) start(f *frame, s *kernel.Scratch, extraBytes int) machine {
	if len(s.Operands) < len(c.ops) {
		s.Operands = make([]kernel.Operand, len(c.ops))
	}
	m := machine{code: c, frame: f, args: &s.Args, results: s.Operands, memory: s.Memory(c.bytes + extraBytes + 1)}
	m.extra = unsafe.Add(m.memory, c.bytes)
	for _, i := range c.once {
		if o := &c.ops[i]; o.Op == ir.Const {
			m.results[i] = o.constant
		} else {
			m.execute(i, 0, 1)
		}
	}
	return m
}

// next returns the length of the tile that begins at start.
func (c *code) next(start, end int) int {
	if c.width > 0 {
		end = min(end, start+c.width-start%c.width)
	}
	return min(end-start, tile)
}

// evaluate computes every instruction for n indices from start on.
func (m *machine) evaluate(start, n int) {
	// The first instruction to touch a tile would wait for memory while the others
	// leave it idle, so each asks for a share of what comes next.
	share := ceilDiv(n, kernel.Lanes*max(len(m.perTile), 1)) * kernel.Lanes
	for j, i := range m.perTile {
		for _, load := range m.distant {
			if o := &m.ops[load]; j*share < n {
				kernel.Prefetch(m.frame.buffers[o.Access.Buffer], (o.Access.Layout.Offset+start+m.ahead+j*share)*o.size, share*o.size)
			}
		}
		m.execute(i, start, n)
	}
}

func (m *machine) execute(i, start, n int) {
	o := &m.ops[i]
	dst, uniform := unsafe.Add(m.memory, o.place), unsafe.Add(m.memory, i*uniformBytes)
	switch o.Op {
	case ir.Param:
		m.results[i] = m.load(o, dst, uniform, start, n)
		return
	case ir.Iota:
		m.results[i] = indices(&o.Access.Layout, dst, uniform, start, n)
		return
	}
	mask := 0
	m.args.Src, m.args.Stream = [3]kernel.Operand{}, false
	for j, a := range o.Args {
		m.args.Src[j] = m.results[a]
		mask |= m.results[a].Mask
	}
	if mask == 0 {
		dst, n = uniform, kernel.Lanes
	} else if o.direct != nil && n%kernel.Lanes == 0 {
		if p, stride, ok := m.view(&o.direct.Access, o.size).Run(start, n); ok && stride == 1 {
			dst, m.args.Stream = p, o.stream && kernel.OnLine(p)
		}
	}
	m.args.Dst, m.args.N = dst, n
	switch o.Op {
	case ir.Require:
		m.require(o.Fault)
	case ir.Gather:
		kernel.Gather(dst, m.frame.buffers[o.Access.Buffer], o.size, kernel.Slice[int64](m.args.Src[0].Ptr, n))
	default:
		o.kernel(m.args)
	}
	m.results[i] = kernel.Operand{Ptr: dst, Mask: mask}
}

// call runs one map on the side, and returns dst.
func (m *machine) call(fn kernel.Map, dst unsafe.Pointer, n int, src ...kernel.Operand) unsafe.Pointer {
	*m.args = kernel.Args{Dst: dst, N: n}
	copy(m.args.Src[:], src)
	fn(m.args)
	return dst
}

func varying(p unsafe.Pointer) kernel.Operand { return kernel.Operand{Ptr: p, Mask: kernel.Varying} }

func (m *machine) view(a *plan.Access, size int) kernel.View {
	return kernel.View{Base: m.frame.buffers[a.Buffer], Layout: &a.Layout, Size: size}
}

func (m *machine) load(o *op, dst, uniform unsafe.Pointer, start, n int) kernel.Operand {
	view := m.view(&o.Access, o.size)
	p, stride, ok := view.Run(start, n)
	switch {
	case ok && (stride == 0 || n == 1):
		kernel.Splat(uniform, p, o.size, kernel.Lanes)
		return kernel.Operand{Ptr: uniform}
	case ok && stride == 1 && n%kernel.Lanes == 0: // maps read whole vectors
		return varying(p)
	}
	view.Read(dst, start, n)
	return varying(dst)
}

func (m *machine) require(fault ir.Fault) {
	ok, values := m.args.Src[0], m.args.Src[1]
	dst := kernel.Slice[int64](m.args.Dst, m.args.N)
	for i := range dst {
		dst[i] = *(*int64)(unsafe.Add(values.Ptr, 8*(i&values.Mask)))
		if !*(*bool)(unsafe.Add(ok.Ptr, i&ok.Mask)) {
			if m.frame.fault.Load() == nil {
				m.frame.fail(fault(dst[i]))
			}
			dst[i] = 0
		}
	}
}

// result returns the n results of an instruction, spread out into spare if they are uniform.
func (m *machine) result(i, n int, spare unsafe.Pointer) unsafe.Pointer {
	if r := m.results[i]; r.Mask != 0 || n <= kernel.Lanes {
		return r.Ptr
	}
	kernel.Splat(spare, m.results[i].Ptr, m.ops[i].size, n)
	return spare
}
