package cpu

import (
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// softmax stands for the five kernels of a Float32 softmax over contiguous rows, and is its own step.
type softmax struct {
	dst, src   plan.Access
	rows, cols int
	factor     float32
}

const softmaxKernels, longestSoftmax = 5, 1 << 14

// joinSoftmaxes leaves a Map before each if its scores are more than a scaled buffer, and one after it if more is done with its result.
func joinSoftmaxes(p *plan.Plan) {
	if !kernel.Vectorized() || !slices.ContainsFunc(p.Kernels, startsSoftmax) {
		return
	}
	uses := make([]int, len(p.Buffers))
	for _, k := range p.Kernels {
		for _, b := range append(k.Reads(), k.Writes()...) {
			uses[b]++
		}
	}
	done := p.Kernels[:0]
	for rest := p.Kernels; len(rest) > 0; {
		if joined := softmaxOf(p, rest, uses); joined != nil {
			done, rest = append(done, joined...), rest[softmaxKernels:]
		} else {
			done, rest = append(done, rest[0]), rest[1:]
		}
	}
	clear(p.Kernels[len(done):])
	p.Kernels = done
}

func foldsRows(k *plan.Kernel, kind ir.Reducer) bool {
	return k.Op == ir.Reduce && k.Value.Reduction.Kind == kind && k.Inner == 1 && k.Out.Layout.Covers(k.Outer) && k.Code[len(k.Code)-1].Type == dtype.Float32
}

func startsSoftmax(k *plan.Kernel) bool {
	return foldsRows(k, ir.Largest) && k.Outer >= 4 && k.Len >= kernel.Lanes && k.Len <= longestSoftmax
}

// softmaxOf returns what replaces the first kernels, or nil if they are no softmax.
func softmaxOf(p *plan.Plan, ks []*plan.Kernel, uses []int) []*plan.Kernel {
	if len(ks) < softmaxKernels || !startsSoftmax(ks[0]) {
		return nil
	}
	peak, terms, sum, inverse, last := ks[0], ks[1], ks[2], ks[3], *ks[4]
	rows, cols, n, scores := peak.Outer, peak.Len, peak.Outer*peak.Len, len(peak.Code)-1
	isPlain := func(k *plan.Kernel, n int) bool {
		return k.Op == ir.Map && k.N == n && !k.Commit && !k.Updates && !k.IsPart && len(k.Stores) == 1 && k.Stores[0].Layout.Covers(n)
	}
	if !isPlain(terms, n) || !foldsRows(sum, ir.Sum) || sum.Len != cols || sum.Value.Reduction.Divisor != 1 || !isPlain(inverse, rows) || last.Op != ir.Map || last.N != n {
		return nil
	}
	exps := terms.Stores[0].Access
	for b, count := range map[int]int{peak.Out.Buffer: 2, exps.Buffer: 3, sum.Out.Buffer: 2, inverse.Stores[0].Buffer: 2} {
		if uses[b] != count || p.Buffers[b].Slot != plan.Arena || p.Buffers[b].Type != dtype.Float32 {
			return nil
		}
	}
	whole, each := loads(func(l layout.Layout) bool { return l.Covers(n) }), loads(func(l layout.Layout) bool { return l.Covers(rows) })
	byRow := loads(func(l layout.Layout) bool {
		return l.Offset == 0 && slices.Equal(l.Shape, []int{rows, cols}) && slices.Equal(l.Strides, []int{1, 0})
	})
	one := func(code []plan.Instr, i int) bool {
		return code[i].Op == ir.Const && code[i].Bits == uint64(math.Float32bits(1))
	}
	areScores := func(code []plan.Instr, i int) bool {
		return i == scores && slices.EqualFunc(code[:i+1], peak.Code, isSameInstr)
	}
	if !applies(ir.Exp, applies(ir.Sub, areScores, byRow(peak.Out.Buffer)))(terms.Code, terms.Stores[0].Instr) ||
		!whole(exps.Buffer)(sum.Code, len(sum.Code)-1) || !applies(ir.Div, one, each(sum.Out.Buffer))(inverse.Code, inverse.Stores[0].Instr) {
		return nil
	}
	result, isResult := 0, applies(ir.Mul, whole(exps.Buffer), byRow(inverse.Stores[0].Buffer))
	for result < len(last.Code) && !isResult(last.Code, result) {
		result++
	}
	if result == len(last.Code) || !isOnlyUser(&last, result) {
		return nil
	}

	s := &softmax{dst: exps, src: exps, rows: rows, cols: cols, factor: 1}
	joined := []*plan.Kernel{{Op: plan.Grouped, Group: s}}
	if !s.readsScores(peak.Code) {
		joined = slices.Insert(joined, 0, &plan.Kernel{Op: ir.Map, N: n, Code: peak.Code, Stores: []plan.Store{{Instr: scores, Access: exps}}})
	}
	if isPlain(&last, n) && len(last.Code) == 3 && last.Stores[0].Instr == result {
		s.dst = last.Stores[0].Access
		return joined
	}
	last.Code = slices.Clone(last.Code)
	args, unused := last.Code[result].Args, plan.Instr{Op: ir.Const, Type: dtype.Float32}
	last.Code[result], last.Code[args[0]], last.Code[args[1]] = last.Code[args[0]], unused, unused
	return append(joined, &last)
}

// readsScores takes the scores from where they lie, if their code is a load and at most a positive factor.
func (s *softmax) readsScores(code []plan.Instr) bool {
	load, factor := code[0], float32(1)
	if len(code) == 3 && code[1].Op == ir.Const && code[2].Fn == ir.Mul && slices.Equal(code[2].Args, []int{0, 1}) {
		factor = math.Float32frombits(uint32(code[1].Bits))
	} else if len(code) > 1 {
		return false
	}
	reads := load.Op == ir.Param && load.Access.Layout.IsContiguous() && factor > 0 && factor <= math.MaxFloat32
	if reads {
		s.src, s.factor = load.Access, factor
	}
	return reads
}

// pattern reports whether an instruction has some form.
type pattern func(code []plan.Instr, i int) bool

func applies(fn *ir.Fn, args ...pattern) pattern {
	return func(code []plan.Instr, i int) bool {
		return code[i].Fn == fn && slices.EqualFunc(code[i].Args, args, func(a int, p pattern) bool { return p(code, a) })
	}
}

func loads(fits func(layout.Layout) bool) func(buffer int) pattern {
	return func(buffer int) pattern {
		return func(code []plan.Instr, i int) bool {
			return code[i].Op == ir.Param && code[i].Access.Buffer == buffer && fits(code[i].Access.Layout)
		}
	}
}

func isSameInstr(a, b plan.Instr) bool {
	return isSameStep(a, b) && a.Access.Buffer == b.Access.Buffer && isSameView(&a.Access, &b.Access)
}

// isOnlyUser reports whether nothing else in a Map takes the arguments of an instruction.
func isOnlyUser(k *plan.Kernel, user int) bool {
	isArg := func(i int) bool { return slices.Contains(k.Code[user].Args, i) }
	for i := range k.Code {
		if i != user && slices.ContainsFunc(k.Code[i].Args, isArg) {
			return false
		}
	}
	return !slices.ContainsFunc(k.Stores, func(s plan.Store) bool { return isArg(s.Instr) })
}

func (s *softmax) Reads() []int   { return []int{s.src.Buffer} }
func (s *softmax) Writes() []int  { return []int{s.dst.Buffer} }
func (s *softmax) String() string { return fmt.Sprintf("softmax [%d %d]", s.rows, s.cols) }

func (s *softmax) Listing(outer *plan.Plan) string {
	return fmt.Sprintf("read %s times %v\nwrite %s\n", outer.BufferName(s.src.Buffer), s.factor, outer.BufferName(s.dst.Buffer))
}

// partRows depends on the shape alone, as the order of a sum may.
func (s *softmax) partRows() int {
	const cost = 8 // of an element, in additions
	rows := kernel.SoftmaxRows(s.cols)
	return rows * layout.CeilDiv(minWork, cost*rows*s.cols)
}

func (s *softmax) run(f *frame) { f.parallel(s, layout.CeilDiv(s.rows, s.partRows())) }

func (s *softmax) do(f *frame, part int, scratch *kernel.Scratch) {
	rows, end := kernel.SoftmaxRows(s.cols), min((part+1)*s.partRows(), s.rows)
	for row := part * s.partRows(); row < end; row += rows {
		at := func(a *plan.Access) unsafe.Pointer {
			return unsafe.Add(f.buffers[a.Buffer], 4*(a.Layout.Offset+row*s.cols))
		}
		kernel.Softmax(at(&s.dst), at(&s.src), min(rows, end-row), s.cols, s.factor, scratch)
	}
}
