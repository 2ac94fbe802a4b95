package cpu

import (
	"bytes"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

// narrowRequire leaves a Require as ir.Below makes it with its end, and with the indices as its only argument.
func (o *op) narrowRequire(instrs []plan.Instr) {
	both := &instrs[o.Args[0]]
	if both.Fn != ir.And {
		return
	}
	low, high := &instrs[both.Args[0]], &instrs[both.Args[1]]
	if low.Fn != ir.LessEqual || high.Fn != ir.Less || low.Args[1] != o.Args[1] || high.Args[0] != o.Args[1] {
		return
	}
	if zero, end := &instrs[low.Args[0]], &instrs[high.Args[1]]; zero.Op == ir.Const && zero.Bits == 0 && end.Op == ir.Const && int64(end.Bits) > 0 {
		o.end, o.Args = int64(end.Bits), o.Args[1:]
	}
}

// require returns where its results are, which may be the buffer that it has checked.
func (m *machine) require(o *op) unsafe.Pointer {
	dst, ok, values := kernel.Slice[int64](m.args.Dst, m.args.N), m.args.Src[0], m.args.Src[len(o.Args)-1]
	if x := values.Ptr; values.Mask != 0 {
		switch arg := &m.ops[o.Args[0]]; {
		case o.end > 0 && !kernel.Within(kernel.Slice[int64](x, len(dst)), 0, o.end-1):
		case o.end == 0 && (ok.Mask == 0 || bytes.IndexByte(kernel.Slice[byte](ok.Ptr, len(dst)), 0) >= 0):
		case o.end > 0 && arg.Op == ir.Param && x != unsafe.Add(m.memory, arg.place):
			return x
		default:
			copy(dst, kernel.Slice[int64](x, len(dst)))
			return m.args.Dst
		}
	}
	for i := range dst {
		dst[i] = *(*int64)(unsafe.Add(values.Ptr, 8*(i&values.Mask)))
		if o.end > 0 && uint64(dst[i]) >= uint64(o.end) || o.end == 0 && !*(*bool)(unsafe.Add(ok.Ptr, i&ok.Mask)) {
			if m.frame.fault.Load() == nil {
				m.frame.fail(o.Fault(dst[i]))
			}
			dst[i] = 0
		}
	}
	return m.args.Dst
}

// readCheckedInputs has kernels read an input in place of the copy that a Require makes of it.
// The two differ only after a fault, and then no later kernel runs.
func readCheckedInputs(p *plan.Plan) {
	for _, k := range p.Kernels {
		for _, s := range k.Stores {
			if k.Code[s.Instr].Op != ir.Require {
				continue
			}
			load, checked := &k.Code[k.Code[s.Instr].Args[1]], p.Buffers[s.Buffer]
			input := load.Access.Buffer
			if load.Op != ir.Param || checked.Slot != plan.Arena || p.Buffers[input].Slot == plan.Arena ||
				!load.Access.Layout.Covers(checked.Len) || !s.Layout.Covers(checked.Len) {
				continue
			}
			changes := func(other *plan.Kernel) bool {
				written := other.Writes()
				return slices.Contains(written, input) || other != k && slices.Contains(written, s.Buffer)
			}
			if !slices.ContainsFunc(p.Kernels, changes) {
				redirect(p, s.Buffer, input)
			}
		}
	}
}

// redirect has all kernels but groups read one buffer in place of another.
func redirect(p *plan.Plan, from, to int) {
	for _, k := range p.Kernels {
		for i := range k.Code {
			if in := &k.Code[i]; (in.Op == ir.Param || in.Op == ir.Gather) && in.Access.Buffer == from {
				in.Access.Buffer = to
			}
		}
		for i := range k.In {
			if k.In[i].Buffer == from {
				k.In[i].Buffer = to
			}
		}
	}
}

// onlyChecks reports whether a store is that of a Require which nothing reads.
func onlyChecks(p *plan.Plan, k *plan.Kernel, s plan.Store) bool {
	return k.Code[s.Instr].Op == ir.Require && p.Buffers[s.Buffer].Slot == plan.Arena &&
		!slices.ContainsFunc(p.Kernels, func(other *plan.Kernel) bool { return slices.Contains(other.Reads(), s.Buffer) })
}
