package plan

import (
	"strconv"
	"strings"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// listing is text about a plan. It goes without fmt, which would take longer than planning does.
type listing struct {
	*Plan
	text []byte
}

func (l *listing) say(words ...string) *listing {
	for _, w := range words {
		l.text = append(l.text, w...)
	}
	return l
}

func (l *listing) number(n int) *listing {
	l.text = strconv.AppendInt(l.text, int64(n), 10)
	return l
}

func (l *listing) list(numbers ...int) *listing {
	l.say("[")
	for i, n := range numbers {
		if i > 0 {
			l.say(" ")
		}
		l.number(n)
	}
	return l.say("]")
}

// String lists the kernels with their code.
func (p *Plan) String() string {
	l := listing{p, make([]byte, 0, 256*len(p.Kernels))}
	l.number(len(p.Kernels)).say(" kernels, ").number(p.Arena).say(" bytes of intermediate values\n")
	for i, k := range p.Kernels {
		l.number(i).say(": ").name(k).say("\n")
		if k.Op == Grouped {
			for line := range strings.Lines(k.Group.Listing(p)) {
				l.say("    ", line)
			}
			continue
		}
		for j := range k.Code {
			l.say("    %").number(j).say(" ", k.Code[j].Type.String(), " = ").instr(&k.Code[j]).say("\n")
		}
		for _, in := range k.In {
			l.say("    read ").access(in).say("\n")
		}
		for _, s := range k.Stores {
			if l.say("    write ").access(s.Access); s.Shift > 0 {
				l.say(" + %").number(s.Shift - 1)
			}
			l.say(" = %").number(s.Instr).say("\n")
		}
		if k.Op != ir.Map {
			l.say("    write ").access(k.Out).say("\n")
		}
	}
	return string(l.text)
}

// String names the kernel in one line.
func (k *Kernel) String() string { return string(new(listing).name(k).text) }

func (l *listing) name(k *Kernel) *listing {
	switch {
	case k.Op == Grouped:
		return l.say(k.Group.String())
	case k.Undoes != nil:
		l.say("undo ").list(k.N)
	case k.Commit:
		l.say("assign ").list(k.N)
	case k.Updates:
		l.say("update ").list(k.N)
	case k.Op == ir.Reduce:
		l.say(k.Value.Reduction.Kind.String(), " ").list(k.Outer, k.Len, k.Inner)
	case k.Op == ir.MatMul:
		l.say("matmul ").list(k.In[0].Layout.Shape...).say(" ").list(k.In[1].Layout.Shape...)
	case k.Op == ir.Call:
		l.routine(k.Value)
	default:
		l.say("map ").list(k.N)
	}
	fns := make([]string, 0, 16)
	for i := range k.Code {
		if fn := k.Code[i].Fn; fn != nil {
			fns = append(fns, fn.Name)
		}
	}
	if len(fns) > 6 {
		fns = append(fns[:5], "and "+strconv.Itoa(len(fns)-5)+" more")
	}
	for _, name := range fns {
		l.say(" ", name)
	}
	return l
}

func (l *listing) routine(v *ir.Value) {
	switch r := v.Routine.(type) {
	case ir.Conv:
		l.say("conv", [...]string{ir.ConvInput: " input gradient", ir.ConvWeight: " weight gradient", ir.ConvOutput: ""}[r.Result])
		if l.say(" ").list(r.Batch, r.Groups*r.In, r.H.In, r.W.In).say(" to ").list(r.Batch, r.Groups*r.Out, r.H.Out, r.W.Out).window(r.H, r.W); r.Groups > 1 {
			l.say(" groups ").number(r.Groups)
		}
	case ir.Pool:
		l.say("pool ", r.Kind.String(), " ").list(r.Planes, r.H.In, r.W.In).say(" to ").list(r.Planes, r.H.Out, r.W.Out).window(r.H, r.W)
	case ir.Host:
		l.say("host ", r.Computer.Name(), " ").list(v.Shape...)
	default:
		l.say(r.Name(), " ").list(v.Shape...)
	}
}

// window leaves out the settings that are as usual.
func (l *listing) window(h, w layout.Window) {
	setting := func(name string, h, w, usual int) {
		if h != usual || w != usual {
			l.say(" ", name, " ").number(h).say("×").number(w)
		}
	}
	setting("window", h.Size, w.Size, 0)
	setting("stride", max(h.Stride, 1), max(w.Stride, 1), 1)
	setting("padding", h.Padding, w.Padding, 0)
	setting("dilation", h.Dilation, w.Dilation, 1)
}

func (l *listing) instr(in *Instr) *listing {
	switch in.Op {
	case ir.Param:
		return l.access(in.Access)
	case ir.Const:
		if in.Type == dtype.Int64 {
			return l.say(strconv.FormatInt(int64(in.Bits), 10))
		}
		number, _ := (&ir.Value{Op: ir.Const, Type: in.Type, Bits: in.Bits}).Number()
		return l.say(strconv.FormatFloat(number, 'g', 7, 64))
	case ir.Iota:
		return l.say("index ").layout(in.Access)
	case ir.Cast:
		l.say("cast")
	case ir.Require:
		l.say("require")
	case ir.Gather:
		l.say("gather ").buffer(in.Access.Buffer)
	default:
		l.say(in.Fn.Name)
	}
	for _, a := range in.Args {
		l.say(" %").number(a)
	}
	return l
}

// BufferName returns what a listing calls a buffer.
func (p *Plan) BufferName(b int) string { return string((&listing{Plan: p}).buffer(b).text) }

func (l *listing) buffer(b int) *listing {
	if slot := l.Buffers[b].Slot; slot != Arena {
		return l.say("tensor").number(slot)
	}
	return l.say("temp").number(b)
}

func (l *listing) access(a Access) *listing {
	if l.buffer(a.Buffer); a.Layout.Covers(l.Buffers[a.Buffer].Len) {
		return l
	}
	return l.say(" ").layout(a)
}

func (l *listing) layout(a Access) *listing {
	return l.list(a.Layout.Shape...).say("*").list(a.Layout.Strides...).say("+").number(a.Layout.Offset)
}
