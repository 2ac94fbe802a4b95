package schedule

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
)

// Pattern is what a task of Maps, Reduces or Products does, apart from which buffers it does it to.
// The layers of a model repeat a few of them.
type Pattern struct {
	Key     []byte // equal for tasks that differ only in their Buffers, and in the errors of their checks
	Buffers []int  // in the order of their first use
	Checks  bool   // whether it has a Require

	all []plan.Buffer
}

// Set describes a task, in the memory that p has.
func (p *Pattern) Set(t *Task, buffers []plan.Buffer) {
	*p = Pattern{Key: p.Key[:0], Buffers: p.Buffers[:0], all: buffers}
	switch {
	case t.Products != nil:
		p.products(t.Products)
	case t.Rows != nil:
		p.rows(t.Rows)
	default:
		p.kernel(t.Kernel, t.Second)
	}
}

func (p *Pattern) products(all *Products) {
	p.add(-2, all.Count, all.Depth, all.Kept, all.Chunk, bit(all.Tiled), bit(all.TF32), bit(all.Conv != nil), bit(all.Before != nil), len(all.Each))
	if p.access(all.Input, true); all.Conv != nil {
		p.Key = fmt.Append(p.Key, *all.Conv)
	}
	if all.Before != nil {
		p.rows(all.Before)
	}
	for _, one := range all.Each {
		p.add(one.Columns, bit(one.AlongDepth), one.Lead)
		p.access(one.Weights, true)
		p.buffer(one.Scales)
		p.buffer(one.Result)
		p.kernel(one.After, nil)
	}
}

func (p *Pattern) rows(r *Rows) {
	p.add(-1, r.Count, r.Len, len(r.Code), len(r.Stores))
	for i := range r.Code {
		in := &r.Code[i]
		if p.instr(&in.Instr, in.PerRow); in.Op == ir.Reduce {
			p.reduction(in.Reduction)
		}
	}
	for _, s := range r.Stores {
		p.store(s.Store, s.PerRow)
	}
}

func (p *Pattern) kernel(k, second *plan.Kernel) {
	if p.add(int(k.Op), bit(k.Commit), bit(k.Undoes != nil), k.N, len(k.Code), len(k.Stores)); k.Op == ir.Reduce {
		p.add(k.Outer, k.Len, k.Inner, bit(second != nil))
		for _, each := range [...]*plan.Kernel{k, second} {
			if each != nil {
				p.add(int(each.Value.Type))
				p.reduction(each.Value.Reduction)
				p.access(each.Out, true)
			}
		}
	}
	for i := range k.Code {
		p.instr(&k.Code[i], false)
	}
	for _, s := range k.Stores {
		p.store(s, false)
	}
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

func (p *Pattern) add(numbers ...int) {
	for _, n := range numbers {
		p.Key = binary.AppendVarint(p.Key, int64(n))
	}
}

func (p *Pattern) reduction(r ir.Reduction) {
	p.add(int(r.Kind))
	p.Key = binary.AppendUvarint(binary.AppendUvarint(p.Key, math.Float64bits(r.P)), math.Float64bits(r.Divisor))
}

func (p *Pattern) instr(in *plan.Instr, perRow bool) {
	p.add(int(in.Op), int(in.Type), bit(perRow), len(in.Args))
	p.add(in.Args...)
	switch in.Op {
	case ir.Const:
		p.Key = binary.AppendUvarint(p.Key, in.Bits)
	case ir.Map:
		p.Key = append(append(p.Key, in.Fn.Name...), 0)
	case ir.Param, ir.Gather, ir.Iota:
		p.access(in.Access, in.Op != ir.Iota)
	case ir.Require:
		p.Checks = true
	}
}

func (p *Pattern) store(s plan.Store, perRow bool) {
	p.add(s.Instr, s.Shift, bit(perRow))
	p.access(s.Access, true)
}

func (p *Pattern) buffer(b int) {
	i := slices.Index(p.Buffers, b)
	if i < 0 {
		i, p.Buffers = len(p.Buffers), append(p.Buffers, b)
	}
	p.add(i, int(p.all[b].Type), p.all[b].Stride%16)
}

func (p *Pattern) access(a plan.Access, hasBuffer bool) {
	if hasBuffer {
		p.buffer(a.Buffer)
	}
	p.add(a.Layout.Offset, len(a.Layout.Shape))
	p.add(a.Layout.Shape...)
	p.add(a.Layout.Strides...)
}
