package cpu

import (
	"math/bits"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// A fused expression runs over one tile at a time, with one kernel call per instruction
// or per chain of them, so that intermediate values stay in the L1 cache.
const tile = 1024

// code is the compiled form of a kernel's instructions.
type code struct {
	ops     []op
	first   *plan.Instr // of the kernel
	once    []int       // those that have the same result everywhere
	perTile []int
	bytes   int // of scratch memory
	cost    int
	width   int  // if not zero, tiles that stay within rows of this length need no copies
	isNear  bool // whether it runs on blocks, beyond which nothing is worth asking for
}

type op struct {
	plan.Instr
	size      int
	kernel    kernel.Map
	constant  kernel.Operand
	chain     *chain       // that it ends
	shifts    *plan.Access // see strideGather
	period    period
	end       int64       // see narrowRequire
	place     int         // of its results in the scratch memory
	direct    *plan.Store // that may take its results instead
	stream    bool        // whether they go there past the caches
	uniform   bool        // whether it has the same result everywhere
	isArg     bool        // of another instruction
	mask      int         // of its results, if it is linked into a chain
	isStrided bool        // see strideGather
	stage     int         // see schedule
	turn      int         // in a tile
	lastUse   int         // the last turn that needs its results, or one past all
}

func newCode(p *plan.Plan, instrs []plan.Instr, stores []plan.Store) code {
	c := code{ops: make([]op, len(instrs)), first: &instrs[0]}
	for i := range instrs {
		c.prepare(instrs, i)
	}
	kept := func(i int) { c.ops[i].lastUse = len(instrs) }
	for _, s := range stores {
		if kept(s.Instr); s.Shift > 0 {
			kept(s.Shift - 1)
		}
	}
	if stores == nil {
		kept(len(instrs) - 1)
	}
	c.listNeeded()
	c.schedule()
	for turn, i := range c.perTile {
		c.ops[i].turn = turn
		for _, a := range c.ops[i].Args {
			c.ops[a].lastUse = max(c.ops[a].lastUse, turn)
		}
	}
	for i, s := range stores {
		o, stillRead := &c.ops[s.Instr], s.Shift > 0
		for j := range c.ops {
			load := &c.ops[j]
			stillRead = stillRead || load.Op == ir.Param && load.Access.Buffer == s.Buffer && load.lastUse > o.turn ||
				load.shifts != nil && load.shifts.Buffer == s.Buffer
		}
		if stream := streams(p, s); !stillRead && (!stream || o.Op == ir.Map && dtype.IsFloat(o.Type) && !o.isArg) {
			o.direct, o.stream = &stores[i], stream
		}
	}
	c.placeResults()
	c.formChains(p)
	return c
}

func (c *code) prepare(instrs []plan.Instr, i int) {
	in, o := &instrs[i], &c.ops[i]
	o.Instr, o.size = *in, in.Type.Size()
	o.uniform = !slices.ContainsFunc(in.Args, func(a int) bool { return !c.ops[a].uniform })
	switch in.Op {
	case ir.Const:
		o.constant = ir.Uniform(in.Type, in.Bits)
	case ir.Param, ir.Iota:
		l := in.Access.Layout
		o.uniform = len(l.Shape) == 1 && (l.Strides[0] == 0 || l.Shape[0] == 1)
		if in.Op == ir.Param {
			o.period = periodOf(l)
		}
		if width := l.Shape[len(l.Shape)-1]; o.period.length == 0 && len(l.Shape) > 1 && width >= tile/4 && width%kernel.Lanes == 0 {
			c.width = width
		}
	case ir.Cast:
		o.kernel = kernel.Cast(in.Type, instrs[in.Args[0]].Type)
	case ir.Map:
		o.kernel = in.Fn.Kernels[instrs[in.Args[len(in.Args)-1]].Type]
	case ir.Require:
		o.narrowRequire(instrs)
	case ir.Gather:
		if !o.uniform {
			o.strideGather(instrs)
		}
	}
}

// listNeeded sorts the instructions that lead to a kept result into those that run once and the others.
func (c *code) listNeeded() {
	order := make([]int, len(c.ops))
	first, last := 0, len(order)
	for i := len(c.ops) - 1; i >= 0; i-- {
		o := &c.ops[i]
		if !o.isArg && o.lastUse == 0 {
			continue
		}
		for _, a := range o.Args {
			c.ops[a].isArg = true
		}
		if o.uniform {
			order[first], first = i, first+1
			continue
		}
		last--
		if order[last], c.cost = i, c.cost+1; o.Fn != nil {
			c.cost += o.Fn.Cost - 1
		}
	}
	c.once, c.perTile = order[:first], order[last:]
	slices.Reverse(c.once)
	c.cost++
}

// tableBytes is the memory of the chains.
func (c *code) tableBytes() (total int) {
	for i := range c.ops {
		if ch := c.ops[i].chain; ch != nil {
			total += int(unsafe.Sizeof(*ch)) + ch.Bytes()
		}
	}
	return total
}

// streams reports whether a store is better written past the caches.
func streams(p *plan.Plan, s plan.Store) bool {
	return p.Buffers[s.Buffer].Bytes() >= kernel.StreamBytes && !slices.ContainsFunc(p.Kernels, func(k *plan.Kernel) bool {
		return (p.IsBody || k.Commit) && slices.Contains(k.Reads(), s.Buffer) // it is in the cache already, or needed there
	})
}

// At the start of the scratch memory each instruction has room for a result that is the same all over a tile, and for its cursor.
const uniformBytes, stateBytes = kernel.Lanes * 8, uniformBytes + 64

// placeResults lets a map overwrite an operand that is no longer needed, which keeps
// the tiles few. They lie whole pages apart: at any small offset from that, each
// load would wait for an earlier store whose address ends in the same 12 bits.
func (c *code) placeResults() {
	c.bytes = len(c.ops) * stateBytes
	var memory [4][8]int
	free := [4][]int{memory[0][:0], memory[1][:0], memory[2][:0], memory[3][:0]} // by the size of the elements, which a chain must not mix
	tiles := func(o *op) *[]int { return &free[bits.Len(uint(o.size))-1] }
	for _, i := range c.perTile {
		o := &c.ops[i]
		if o.period.length > 0 {
			continue
		}
		release := func(inPlace bool) {
			for j, a := range o.Args {
				arg := &c.ops[a]
				if arg.lastUse == o.turn && !arg.uniform && arg.period.length == 0 && !slices.Contains(o.Args[:j], a) && inPlace == (o.Op == ir.Map && arg.Type == o.Type) {
					*tiles(arg) = append(*tiles(arg), arg.place)
				}
			}
		}
		release(true)
		if places := *tiles(o); len(places) > 0 {
			o.place, *tiles(o) = places[len(places)-1], places[:len(places)-1]
		} else {
			o.place = c.bytes
			c.bytes += tile * max(o.size, 4)
		}
		release(false)
	}
	for _, i := range c.perTile {
		if o := &c.ops[i]; o.period.length > 0 {
			o.place, c.bytes = c.bytes, c.bytes+(o.period.elements()+kernel.Lanes)*max(o.size, 4)
		}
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
	for i := range c.ops {
		at := m.cursor(i)
		at.left, at.offset = 0, 0
		if o := &c.ops[i]; o.mask != 0 {
			m.results[i] = kernel.Operand{Ptr: unsafe.Add(m.memory, o.place), Mask: o.mask}
		} else if o.period.length > 0 {
			*m.laidOut(i) = laidOut{}
		}
	}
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
	if c.width > 0 && uint64(start|c.width)>>32 == 0 { // which divides three times as fast
		end = min(end, start+c.width-int(uint32(start)%uint32(c.width)))
	} else if c.width > 0 {
		end = min(end, start+c.width-start%c.width)
	}
	return min(end-start, tile)
}

// evaluate computes every instruction for n indices from start on.
func (m *machine) evaluate(start, n int) {
	for _, i := range m.perTile {
		if o := &m.ops[i]; o.Op == ir.Param {
			m.load(i, start, n)
		} else if o.chain != nil {
			m.runChain(o.chain, start, n)
		} else {
			m.execute(i, start, n)
		}
	}
}

func (m *machine) execute(i, start, n int) {
	o := &m.ops[i]
	dst, uniform := unsafe.Add(m.memory, o.place), unsafe.Add(m.memory, i*stateBytes)
	switch {
	case o.Op == ir.Param:
		m.load(i, start, n)
		return
	case o.chain != nil:
		m.runChain(o.chain, start, n)
		return
	case o.Op == ir.Iota:
		m.results[i] = m.indices(&o.Access.Layout, dst, uniform, start, n)
		return
	case o.isStrided:
		m.results[i] = m.gather(i, start, n)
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
	} else if p, isDirect := m.target(i, start, n); isDirect {
		dst, m.args.Stream = p, o.stream && kernel.OnLine(p)
	}
	m.args.Dst, m.args.N = dst, n
	switch o.Op {
	case ir.Require:
		dst = m.require(o)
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

// result returns the n results of an instruction, spread out into spare if they are uniform.
func (m *machine) result(i, n int, spare unsafe.Pointer) unsafe.Pointer {
	if r := m.results[i]; r.Mask != 0 || n <= kernel.Lanes {
		return r.Ptr
	}
	kernel.Splat(spare, m.results[i].Ptr, m.ops[i].size, n)
	return spare
}
