package codegen

import (
	"math"
	"slices"
	"strconv"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Generator writes the kernels of one plan.
type Generator struct {
	Buffers         []plan.Buffer
	Multiprocessors int
	// HasTensorCores says that the device has the instructions of tensor_cores.cu.
	HasTensorCores bool
	// General asks for the form of kernels that takes its sizes as parameters.
	General bool
	// InLoop says that commits assign the carries of a loop, whatever has failed.
	InLoop bool
	// Scratch returns the index of a new buffer that lives as long as the current kernel.
	Scratch func(t dtype.Type, n int) int
	// Faults has the errors of the Requires so far. A kernel reports Faults[i] as the code i+1.
	Faults []ir.Fault
}

// Pointer returns the Param for a buffer, or for Faults or Verdicts.
func (g *Generator) Pointer(buffer int) Param {
	switch buffer {
	case Faults:
		return Param{Type: "Faults", Buffer: buffer}
	case Verdicts:
		return Param{Type: "Verdict", Buffer: buffer}
	}
	return Param{Type: TypeName(g.Buffers[buffer].Type), Buffer: buffer}
}

// pointerTo returns the Param for the first element of an access.
func (g *Generator) pointerTo(a plan.Access) Param {
	p := g.Pointer(a.Buffer)
	p.Offset = a.Layout.Offset * g.Buffers[a.Buffer].Type.Size()
	return p
}

// either returns the general kernel that loads packs, or the one that loads single elements, with the
// other as its sibling. Together they serve every shape, so a later one finds its kernel compiled.
func (g *Generator) either(packs bool, write func(g *Generator, packs bool) Kernel) Kernel {
	spare := *g
	spare.Faults, spare.Scratch = slices.Clip(g.Faults), func(dtype.Type, int) int { return 0 }
	k := write(g, packs)
	k.Sibling = func() Kernel { return write(&spare, !packs) }
	return k
}

// functor is the struct K that the templates take, while it is being written.
type functor struct {
	*Sizes
	g       *Generator
	params  []Param
	layouts []layout.Layout // of the general form, each of which is a member
	result  int             // the buffer for whose loads apply takes a value, or noBuffer
	step    int             // how far apart the packs of a thread of a Map are, if it is in step
	paired  bool            // whether it folds its last two instructions
}

// newFunctor takes the number of indices, and all that they address.
func (g *Generator) newFunctor(n int, accesses []plan.Access, t tiling) *functor {
	for _, a := range accesses {
		_, hi := a.Layout.Span()
		n = max(n, hi)
	}
	// Half of u32's range stays free, because threads count past the end, and for Divisor and position.
	f := &functor{Sizes: g.Sizes("u32"), g: g, result: noBuffer}
	if f.members.Grow(4096); n > math.MaxInt32 {
		f.index = "u64"
	}
	f.Fixed("int", "V", t.vector)
	f.Fixed("int", "Unroll", t.unroll)
	f.Fixed("int", "Threads", max(t.maxThreads, t.threads))
	return f
}

// accessesOf returns what a kernel reaches through its index. Those of an Iota have no buffer.
func accessesOf(k *plan.Kernel) []plan.Access {
	all := make([]plan.Access, 0, len(k.Code)+len(k.Stores))
	for _, in := range k.Code {
		if in.Op == ir.Param || in.Op == ir.Iota {
			all = append(all, accessOf(in))
		}
	}
	for _, s := range k.Stores {
		all = append(all, s.Access)
	}
	return all
}

const noBuffer = -1

func accessOf(in plan.Instr) plan.Access {
	if in.Op == ir.Iota {
		in.Access.Buffer = noBuffer
	}
	return in.Access
}

// pointer returns the name of the member that points at a buffer.
func (f *functor) pointer(buffer int) string { return f.member(f.g.Pointer(buffer)) }

func (f *functor) member(p Param) string {
	i := slices.Index(f.params, p)
	if i < 0 {
		i, f.params = len(f.params), append(f.params, p)
	}
	return "p" + strconv.Itoa(i)
}

// layout returns the expression for a layout of access.cu.
func (f *functor) layout(l layout.Layout) string {
	if !f.general {
		text := "Layout<" + strconv.Itoa(l.Offset)
		for axis, size := range slices.Backward(l.Shape) {
			text += ", " + strconv.Itoa(size) + ", " + strconv.Itoa(l.Strides[axis])
		}
		return text + ">{}"
	}
	// Accesses that share a layout share its arithmetic.
	i := slices.IndexFunc(f.layouts, func(o layout.Layout) bool {
		return o.Offset == l.Offset && slices.Equal(o.Strides, l.Strides) && slices.Equal(o.Shape[1:], l.Shape[1:])
	})
	if i < 0 {
		i, f.layouts = len(f.layouts), append(f.layouts, l)
	}
	return "l" + strconv.Itoa(i)
}

// writeLayout keeps strides of 0 and 1 in the source, since they come from the ops and not from the sizes.
func (f *functor) writeLayout(name string, l layout.Layout) {
	rank := len(l.Shape)
	f.write("  const Strided<Index, ", strconv.FormatBool(l.Strides[rank-1] == 1), ", ", strconv.Itoa(rank), "> ", name,
		"{Index(", f.number(uint64(l.Offset)), "), {")
	for _, stride := range slices.Backward(l.Strides) {
		if stride == 0 || stride == 1 {
			f.write(strconv.Itoa(stride), ", ")
		} else {
			f.write("Index(", f.number(uint64(stride)), "), ")
		}
	}
	f.write("}, {")
	for _, size := range slices.Backward(l.Shape[1:]) {
		f.write(f.divisor(size), ", ")
	}
	f.write("}};\n")
}

// finish returns the kernel without its body, and the expression that makes its K.
func (f *functor) finish(header string, t tiling) (k Kernel, value string) {
	for i, l := range f.layouts {
		f.writeLayout("l"+strconv.Itoa(i), l)
	}
	k = Kernel{Header: header, Params: f.params, Numbers: f.numbers, Blocks: t.tiles * max(t.splits, 1), Threads: t.threads, MaxThreads: t.maxThreads, Resident: t.resident}
	k.Declarations, value = f.declaration("K", f.params)
	return k, value
}

func variable(instr int) string { return "v" + strconv.Itoa(instr) }

// writeFetch writes Inputs and the method that loads them.
func (f *functor) writeFetch(k *plan.Kernel) {
	f.write("  template <int V> struct Inputs {\n")
	for i, in := range k.Code {
		if in.Op == ir.Param && in.Access.Buffer != f.result {
			f.write("    Pack<", TypeName(in.Type), ", V> x", strconv.Itoa(i), ";\n")
		}
	}
	f.write("  };\n  template <int V> INLINE Inputs<V> fetch(Index i, Index top = 0) const {\n    return {\n")
	for _, in := range k.Code {
		if in.Op != ir.Param || in.Access.Buffer == f.result {
			continue
		}
		p, l := f.g.Pointer(in.Access.Buffer), in.Access.Layout
		if lo, hi := l.Span(); hi-lo == 1 { // so that kernels that each take their own entry of a table have one source
			p.Offset, l = lo*in.Type.Size(), layout.Layout{Shape: []int{l.Len()}, Strides: []int{0}}
		}
		index := "i"
		if staysInColumn(k, l) || f.step > 0 && l.Strides[0] == 0 && f.step%layout.Count(l.Shape[1:]) == 0 {
			index = "top"
		}
		f.write("      load<V>(", f.layout(l), ", ", f.member(p), ", ", index, "),\n")
	}
	f.write("    };\n  }\n")
}

// writeApply writes the method that computes and stores a pack. That of a Reduce returns the pack to fold.
func (f *functor) writeApply(k *plan.Kernel) {
	returns := "void"
	var types, values []string // of the packs that it fills
	for _, s := range k.Stores {
		types, values = append(types, TypeName(k.Code[s.Instr].Type)), append(values, variable(s.Instr))
	}
	if last := len(k.Code) - 1; k.Op == ir.Reduce {
		t, value := TypeName(k.Code[last].Type), variable(last)
		if f.paired {
			t, value = "Two<"+t+", "+t+">", "{"+value+", "+variable(last-1)+"}"
		}
		types, values, returns = append(types, t), append(values, value), "Pack<"+t+", V>"
	}
	result := ""
	if f.result != noBuffer {
		result = ", const Pack<" + TypeName(f.g.Buffers[f.result].Type) + ", V>& result"
	}
	f.write("  template <int V> INLINE ", returns, " apply(Index i, const Inputs<V>& in", result, ") const {\n")
	for n, t := range types {
		f.write("    Pack<", t, ", V> y", strconv.Itoa(n), ";\n")
	}
	f.write("    UNROLL for (int j = 0; j < V; j++) {\n")
	for i, in := range k.Code {
		f.write("      ", TypeName(in.Type), " ", variable(i), "; ", f.statement(i, in, variable, "at<V>(i, j)"), "\n")
	}
	for n, value := range values {
		f.write("      y", strconv.Itoa(n), "[j] = ", value, ";\n")
	}
	for _, s := range k.Stores {
		if s.Shift > 0 { // which may break the alignment of a pack, or scatter it
			f.write("      ", f.pointer(s.Buffer), "[i64(", f.layout(s.Layout), ".at<V>(i, j)) + ", variable(s.Shift-1), "] = ", variable(s.Instr), ";\n")
		}
	}
	f.write("    }\n")
	for n, s := range k.Stores {
		if s.Shift == 0 {
			f.write("    store(", f.layout(s.Layout), ", ", f.pointer(s.Buffer), ", i, y", strconv.Itoa(n), ");\n")
		}
	}
	if k.Op == ir.Reduce {
		f.write("    return y", strconv.Itoa(len(k.Stores)), ";\n")
	}
	f.write("  }\n")
}

// statement sets the variable of instruction i. position is the call of a layout that an Iota makes.
func (f *functor) statement(i int, in plan.Instr, variable func(instr int) string, position string) string {
	var value string
	switch in.Op {
	case ir.Param:
		if value = "result[j]"; in.Access.Buffer != f.result {
			value = "in.x" + strconv.Itoa(i) + "[j]"
		}
	case ir.Const:
		value = f.constant(in.Type, in.Bits)
	case ir.Iota:
		value = f.layout(in.Access.Layout) + "." + position
	case ir.Cast:
		value = "convert<" + TypeName(in.Type) + ">(" + variable(in.Args[0]) + ")"
	case ir.Gather:
		value = f.pointer(in.Access.Buffer) + "[" + variable(in.Args[0]) + "]"
	case ir.Require:
		f.g.Faults = append(f.g.Faults, in.Fault)
		value = "require(" + variable(in.Args[0]) + ", " + variable(in.Args[1]) + ", " + f.pointer(Faults) + ", " + f.number(uint64(len(f.g.Faults))) + ")"
	default:
		operands := ""
		for n, arg := range in.Args {
			operands += "const auto " + "abc"[n:n+1] + " = " + variable(arg) + "; "
		}
		return "{ " + operands + variable(i) + " = " + in.Fn.CUDA + "; }"
	}
	return variable(i) + " = " + value + ";"
}

// constant is a parameter in the general form, since a mean's factor or an index's bound follows the shapes.
func (f *functor) constant(t dtype.Type, bits uint64) string {
	switch n := f.number(bits); t {
	case dtype.Float32:
		return "__uint_as_float(" + n + ")"
	case dtype.Float64:
		return "__longlong_as_double(" + n + ")"
	case dtype.Float16, dtype.BFloat16:
		return TypeName(t) + "{u16(" + n + ")}"
	default:
		return TypeName(t) + "(" + n + ")"
	}
}
