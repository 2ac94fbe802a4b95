package plan

import (
	"fmt"
	"strings"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
)

// String lists the kernels with their code.
func (p *Plan) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%d kernels, %d bytes of intermediate values\n", len(p.Kernels), p.Arena)
	for i, k := range p.Kernels {
		fmt.Fprintf(&out, "%d: %v\n", i, k)
		if k.Op == Grouped {
			for line := range strings.Lines(k.Group.Listing(p)) {
				out.WriteString("    " + line)
			}
			continue
		}
		for j, in := range k.Code {
			fmt.Fprintf(&out, "    %%%d %v = %s\n", j, in.Type, p.instr(in))
		}
		for _, in := range k.In {
			fmt.Fprintf(&out, "    read %s\n", p.access(in))
		}
		for _, s := range k.Stores {
			fmt.Fprintf(&out, "    write %s = %%%d\n", p.access(s.Access), s.Instr)
		}
		if k.Op != ir.Map {
			fmt.Fprintf(&out, "    write %s\n", p.access(k.Out))
		}
	}
	return out.String()
}

// String names the kernel in one line.
func (k *Kernel) String() string {
	var fns []string
	for _, in := range k.Code {
		if in.Fn != nil {
			fns = append(fns, in.Fn.Name)
		}
	}
	if len(fns) > 6 {
		fns = append(fns[:5], fmt.Sprintf("and %d more", len(fns)-5))
	}
	name := fmt.Sprintf("map [%d]", k.N)
	switch {
	case k.Op == Grouped:
		return k.Group.String()
	case k.Commit:
		name = fmt.Sprintf("assign [%d]", k.N)
	case k.Op == ir.Reduce:
		name = fmt.Sprintf("%v [%d %d %d]", k.Value.Reduction.Kind, k.Outer, k.Len, k.Inner)
	case k.Op == ir.MatMul:
		name = fmt.Sprintf("matmul %v %v", k.In[0].Layout.Shape, k.In[1].Layout.Shape)
	case k.Op == ir.Call:
		name = fmt.Sprintf("%s %v", k.Value.Routine.Name(), k.Value.Shape)
	}
	return strings.Join(append([]string{name}, fns...), " ")
}

func (p *Plan) instr(in Instr) string {
	args := ""
	for _, a := range in.Args {
		args += fmt.Sprintf(" %%%d", a)
	}
	switch in.Op {
	case ir.Param:
		return p.access(in.Access)
	case ir.Const:
		if in.Type == dtype.Int64 {
			return fmt.Sprint(int64(in.Bits))
		}
		number, _ := (&ir.Value{Op: ir.Const, Type: in.Type, Bits: in.Bits}).Number()
		return fmt.Sprintf("%.7g", number)
	case ir.Iota:
		return fmt.Sprintf("index %v*%v+%d", in.Access.Layout.Shape, in.Access.Layout.Strides, in.Access.Layout.Offset)
	case ir.Cast:
		return "cast" + args
	case ir.Require:
		return "require" + args
	case ir.Gather:
		return "gather " + p.BufferName(in.Access.Buffer) + args
	}
	return in.Fn.Name + args
}

// BufferName returns what a listing calls a buffer.
func (p *Plan) BufferName(b int) string {
	if slot := p.Buffers[b].Slot; slot != Arena {
		return fmt.Sprint("tensor", slot)
	}
	return fmt.Sprint("temp", b)
}

func (p *Plan) access(a Access) string {
	if a.Layout.Covers(p.Buffers[a.Buffer].Len) {
		return p.BufferName(a.Buffer)
	}
	return fmt.Sprintf("%s %v*%v+%d", p.BufferName(a.Buffer), a.Layout.Shape, a.Layout.Strides, a.Layout.Offset)
}
