package codegen

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Generator writes the kernels of one plan.
type Generator struct {
	Buffers         []plan.Buffer
	Multiprocessors int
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

// functor is the struct K that the templates take, while it is being written.
type functor struct {
	*Generator
	kernel  *plan.Kernel
	params  []Param
	members strings.Builder
}

func (f *functor) printf(format string, args ...any) { fmt.Fprintf(&f.members, format, args...) }

// pointer returns the name of the member that points at a buffer.
func (f *functor) pointer(buffer int) string { return f.member(f.Pointer(buffer)) }

func (f *functor) member(p Param) string {
	i := slices.Index(f.params, p)
	if i < 0 {
		i, f.params = len(f.params), append(f.params, p)
	}
	return fmt.Sprint("p", i)
}

// declaration returns the finished struct, and the expression that makes one from the parameters.
func (f *functor) declaration(index string) (declaration, value string) {
	var out strings.Builder
	fmt.Fprintf(&out, "struct K {\n  using Index = %s;\n", index)
	for i, p := range f.params {
		fmt.Fprintf(&out, "  %s* p%d;\n", p.Type, i)
	}
	return out.String() + f.members.String() + "};\n", "K{" + paramNames(len(f.params)) + "}"
}

// indexType leaves half of u32's range free, because threads count past the end.
func indexType(n int, layouts []layout.Layout) string {
	for _, l := range layouts {
		_, hi := l.Span()
		n = max(n, hi)
	}
	if n > math.MaxInt32 {
		return "u64"
	}
	return "u32"
}

func indexTypeOf(k *plan.Kernel) string {
	layouts := []layout.Layout{k.Out.Layout}
	for _, in := range k.Code {
		layouts = append(layouts, in.Access.Layout)
	}
	for _, s := range k.Stores {
		layouts = append(layouts, s.Layout)
	}
	return indexType(k.N, layouts)
}

func layoutType(l layout.Layout) string {
	text := fmt.Sprint("Layout<", l.Offset)
	for axis, size := range slices.Backward(l.Shape) {
		text += fmt.Sprintf(", %d, %d", size, l.Strides[axis])
	}
	return text + ">"
}

// writeFetch writes Inputs and the method that loads them.
func (f *functor) writeFetch() {
	var loads []string
	f.printf("  template <int V> struct Inputs {\n")
	for i, in := range f.kernel.Code {
		if in.Op != ir.Param {
			continue
		}
		p, l := f.Pointer(in.Access.Buffer), in.Access.Layout
		if lo, hi := l.Span(); hi-lo == 1 { // so that kernels that each take their own entry of a table have one source
			p.Offset, l = lo*in.Type.Size(), layout.Layout{Shape: []int{l.Len()}, Strides: []int{0}}
		}
		f.printf("    Pack<%s, V> x%d;\n", TypeName(in.Type), i)
		loads = append(loads, fmt.Sprintf("\n      load<%s, V>(%s, i),", layoutType(l), f.member(p)))
	}
	f.printf("  };\n  template <int V> INLINE Inputs<V> fetch(Index i) const {\n    return {%s\n    };\n  }\n", strings.Join(loads, ""))
}

// writeApply writes the method that computes and stores a pack. That of a Reduce returns the pack to fold.
func (f *functor) writeApply() {
	k, returns := f.kernel, "void"
	var results []int
	for _, s := range k.Stores {
		results = append(results, s.Instr)
	}
	if last := len(k.Code) - 1; k.Op == ir.Reduce {
		results, returns = append(results, last), fmt.Sprintf("Pack<%s, V>", TypeName(k.Code[last].Type))
	}
	f.printf("  template <int V> INLINE %s apply(Index i, const Inputs<V>& in) const {\n", returns)
	for n, instr := range results {
		f.printf("    Pack<%s, V> y%d;\n", TypeName(k.Code[instr].Type), n)
	}
	f.printf("    UNROLL for (int j = 0; j < V; j++) {\n")
	for i, in := range k.Code {
		f.printf("      %s v%d; %s\n", TypeName(in.Type), i, f.statement(i, in, func(i int) string { return fmt.Sprint("v", i) }, "at<V>(i, j)"))
	}
	for n, instr := range results {
		f.printf("      y%d[j] = v%d;\n", n, instr)
	}
	f.printf("    }\n")
	for n, s := range k.Stores {
		f.printf("    store<%s>(%s, i, y%d);\n", layoutType(s.Layout), f.pointer(s.Buffer), n)
	}
	if k.Op == ir.Reduce {
		f.printf("    return y%d;\n", len(k.Stores))
	}
	f.printf("  }\n")
}

// statement sets the variable of instruction i. position is the call of a Layout that an Iota makes.
func (f *functor) statement(i int, in plan.Instr, variable func(instr int) string, position string) string {
	var value string
	switch in.Op {
	case ir.Param:
		value = fmt.Sprintf("in.x%d[j]", i)
	case ir.Const:
		value = constant(in.Type, in.Bits)
	case ir.Iota:
		value = layoutType(in.Access.Layout) + "::" + position
	case ir.Cast:
		value = fmt.Sprintf("convert<%s>(%s)", TypeName(in.Type), variable(in.Args[0]))
	case ir.Gather:
		value = fmt.Sprintf("%s[%s]", f.pointer(in.Access.Buffer), variable(in.Args[0]))
	case ir.Require:
		f.Faults = append(f.Faults, in.Fault)
		value = fmt.Sprintf("require(%s, %s, %s, %d)", variable(in.Args[0]), variable(in.Args[1]), f.pointer(Faults), len(f.Faults))
	default:
		operands := ""
		for n, arg := range in.Args {
			operands += fmt.Sprintf("const auto %c = %s; ", 'a'+n, variable(arg))
		}
		return fmt.Sprintf("{ %s%s = %s; }", operands, variable(i), in.Fn.CUDA)
	}
	return fmt.Sprintf("%s = %s;", variable(i), value)
}

func constant(t dtype.Type, bits uint64) string {
	switch t {
	case dtype.Float32:
		return fmt.Sprintf("__uint_as_float(%#x)", bits)
	case dtype.Float64:
		return fmt.Sprintf("__longlong_as_double(%#xull)", bits)
	case dtype.Float16, dtype.BFloat16:
		return fmt.Sprintf("%s{%#x}", TypeName(t), bits)
	}
	return fmt.Sprintf("%s(%#xull)", TypeName(t), bits)
}

// Map returns the kernel of a plan's Map.
func (g *Generator) Map(k *plan.Kernel) Kernel {
	f, t := functor{Generator: g, kernel: k}, g.tileMap(k)
	f.printf("  static constexpr i64 N = %d;\n", k.N)
	f.printf("  static constexpr int V = %d, Unroll = %d, Threads = %d;\n", t.vector, t.unroll, t.threads)
	f.writeFetch()
	f.writeApply()

	guard := ""
	if k.Commit && len(g.Faults) > 0 {
		guard = fmt.Sprintf("if (!%s->failed) ", f.pointer(Faults))
	}
	declaration, value := f.declaration(indexTypeOf(k))
	return Kernel{"map.cu", declaration, fmt.Sprintf("%smap<%s>(%s, block);", guard, t.template, value), f.params, t.tiles, t.threads, t.resident}
}

// reducers has the struct of reducers.cu for each ir.Reducer.
var reducers = [...]string{
	ir.Sum: "Sum", ir.SumAbs: "SumAbs", ir.RootSquare: "RootSquare", ir.RootPower: "RootPower", ir.NonZeros: "NonZeros",
	ir.Product: "Product", ir.Largest: "Largest", ir.Smallest: "Smallest", ir.MaxAbs: "MaxAbs", ir.MinAbs: "MinAbs",
}

// maxStateBytes is the size of the largest State of a reducer.
const maxStateBytes = 24

// reducerSettings returns the members that reducers.cu takes from its K.
func reducerSettings(r ir.Reduction, result dtype.Type) string {
	text := fmt.Sprintf("  using Out = %s;\n", TypeName(result))
	if r.Kind == ir.RootPower {
		text += fmt.Sprintf("  static constexpr double P = %x;\n", r.P)
	}
	return text + fmt.Sprintf("  static INLINE double divisor() { return %s; }\n", constant(dtype.Float64, math.Float64bits(r.Divisor)))
}

// Reduce returns the kernel of a plan's Reduce. It rounds each result to the type of
// the kernel's Value, and casts that if the output has another. Unless the kernel
// will run alone, it does not split, which takes scratch memory and a counter.
func (g *Generator) Reduce(k *plan.Kernel, alone bool) Kernel {
	f, t, r := functor{Generator: g, kernel: k}, g.tileReduce(k), k.Value.Reduction
	if !alone {
		t.splits = 1
	}
	element := TypeName(k.Code[len(k.Code)-1].Type)
	f.printf("%s  static constexpr i64 Outer = %d, Len = %d, Inner = %d;\n", reducerSettings(r, k.Value.Type), k.Outer, k.Len, k.Inner)
	f.printf("  static constexpr int V = %d, Unroll = %d, Lanes = %d, Rows = %d, Threads = %d, Tiles = %d, Splits = %d;\n",
		t.vector, t.unroll, t.lanes, t.rows, t.threads, t.tiles, t.splits)
	f.writeFetch()
	f.writeApply()
	f.printf("  template <int V> INLINE void put(Index i, const Pack<Out, V>& y) const { store<%s>(%s, i, convert_all<%s>(y)); }\n",
		layoutType(k.Out.Layout), f.pointer(k.Out.Buffer), TypeName(g.Buffers[k.Out.Buffer].Type))

	declaration, args := f.declaration(indexTypeOf(k))
	if args += ", block"; t.splits > 1 {
		args += fmt.Sprint(", p", len(f.params))
		f.params = append(f.params, Param{Type: "void", Buffer: g.Scratch(dtype.Uint8, t.tiles*t.splits*t.threads/t.lanes*t.vector*maxStateBytes)})
	} else if t.template != shortRows {
		args += ", nullptr"
	}
	body := fmt.Sprintf("%s<%s<%s, K>>(%s);", t.template, reducers[r.Kind], element, args)
	return Kernel{"reduce.cu", declaration, body, f.params, t.tiles * t.splits, t.threads, t.resident}
}
