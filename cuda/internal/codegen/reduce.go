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

// reducers has the struct of reducers.cu for each ir.Reducer.
var reducers = [...]string{
	ir.Sum: "Sum", ir.SumAbs: "SumAbs", ir.RootSquare: "RootSquare", ir.RootPower: "RootPower", ir.NonZeros: "NonZeros",
	ir.Product: "Product", ir.Largest: "Largest", ir.Smallest: "Smallest", ir.MaxAbs: "MaxAbs", ir.MinAbs: "MinAbs",
}

// maxStateBytes is the size of the largest State of a reducer.
const maxStateBytes = 24

// longWave is the elements from which an even spread of blocks repays the time of a launch.
const longWave = 1 << 26

// reducerSettings returns the members that reducers.cu takes from its K.
func reducerSettings(r ir.Reduction, result dtype.Type) string {
	text := "  using Out = " + TypeName(result) + ";\n"
	if r.Kind == ir.RootPower {
		text += "  static constexpr double P = " + strconv.FormatFloat(r.P, 'x', -1, 64) + ";\n"
	}
	return text
}

func (f *functor) divisorOf(r ir.Reduction) string {
	return f.constant(dtype.Float64, math.Float64bits(r.Divisor))
}

// writeLanes writes the numbers of a tiling that reduce.cu and rows.cu share.
func (f *functor) writeLanes(t tiling) {
	if t.vector == 1 && t.template != columns {
		f.Size("int", "Shift", t.shift)
	} else {
		f.Fixed("int", "Shift", 0)
	}
	f.Size("int", "Loads", t.loads)
	f.Divisor("Lanes", t.lanes)
	f.Divisor("Teams", t.threads/t.lanes)
}

// Reduce returns the kernel of a plan's Reduce. It rounds each result to the type of
// the kernel's Value, and casts that if the output has another. Unless the kernel
// will run alone, it does not split, which takes scratch memory and a counter. second is as in a schedule.Task.
func (g *Generator) Reduce(k, second *plan.Kernel, alone bool) Kernel {
	accesses := accessesOf(k)
	t := g.tileReduce(k, accesses)
	if !alone {
		t.splits = 1
	}
	if !g.General {
		return g.writeReduce(k, second, accesses, t)
	}
	vector, packed := g.widestVector(accesses), accesses
	if t.template == columns {
		vector, packed = min(vector, maxStrip), append(slices.Clip(accesses), k.Out)
	}
	packs := t.vector == vector && takesPacks(packed, vector)
	if own := g.tileAnyReduce(k, t, vector, packs); own.loads > own.unroll {
		panic("codegen: a batch has more loads than places")
	}
	return g.either(packs, func(g *Generator, packs bool) Kernel {
		return g.writeReduce(k, second, accesses, g.tileAnyReduce(k, t, vector, packs))
	})
}

func (g *Generator) writeReduce(k, second *plan.Kernel, accesses []plan.Access, t tiling) Kernel {
	f := g.newFunctor(k.N, append(slices.Clip(accesses), k.Out), t)
	settings, reducer := f.writeFolds(k, second)
	f.Size("Index", "Outer", k.Outer)
	f.Size("Index", "Len", k.Len)
	f.writeLanes(t)
	f.Divisor("Splits", t.splits)
	f.Fixed("int", "MaxTiles", max(t.maxTiles, 1))
	switch t.template {
	case shortRows:
		f.Fixed("int", "Rows", t.rows)
	case columns:
		f.Divisor("Strips", layout.CeilDiv(k.Inner, t.vector))
		f.Divisor("Tiles", t.tiles)
	}
	f.writeFetch(k)
	f.writeApply(k)

	out, args := f.finish("reduce.cu", t)
	// Blocks that start early crowd onto the multiprocessors that come free first, which slows a long single wave by up to a sixth.
	out.StartsLate = t.template == columns && t.splits > 1 && k.N >= longWave
	if args += ", block"; t.template != shortRows {
		partials := Param{Type: "void", Buffer: k.Out.Buffer} // not used unless it splits
		if t.splits > 1 {
			partials.Buffer = g.Scratch(dtype.Uint8, t.tiles*t.splits*t.threads/t.lanes*t.vector*maxStateBytes)
		}
		args, out.Params = args+", p"+strconv.Itoa(len(out.Params)), append(out.Params, partials)
	}
	out.Declarations, out.Body = settings+out.Declarations, t.template+"<"+reducer+">("+args+");"
	return out
}

// writeFolds writes the members that deal with results. It returns the reducer, and the structs that this needs.
func (f *functor) writeFolds(k, second *plan.Kernel) (settings, reducer string) {
	fold := func(name string, r *plan.Kernel) string {
		settings += "struct " + name + " {\n" + reducerSettings(r.Value.Reduction, r.Value.Type) + "};\n"
		return reducers[r.Value.Reduction.Kind] + "<" + TypeName(k.Code[len(k.Code)-1].Type) + ", " + name + ">"
	}
	put := func(r *plan.Kernel, results string) string {
		return "store(" + f.layout(r.Out.Layout) + ", " + f.pointer(r.Out.Buffer) + ", i, convert_all<" + TypeName(f.g.Buffers[r.Out.Buffer].Type) + ">(" + results + ")); "
	}
	reducer = fold("First", k)
	out, divisor, stores := "First::Out", "double("+f.divisorOf(k.Value.Reduction)+")", put(k, "y")
	if f.paired = second != nil; f.paired {
		reducer, out = "Both<"+reducer+", "+fold("Second", second)+", K>", "Two<First::Out, Second::Out>"
		divisor, stores = "Two<double, double>{"+divisor+", "+f.divisorOf(second.Value.Reduction)+"}", put(k, "firsts(y)")+put(second, "seconds(y)")
	}
	f.write("  using Out = ", out, ";\n  INLINE auto divisor() const { return ", divisor, "; }\n",
		"  template <int V> INLINE void put(Index i, const Pack<Out, V>& y) const { ", stores, "}\n")
	return settings, reducer
}

// staysInColumn reports whether a load of a Reduce gives all elements of a column the same value.
func staysInColumn(k *plan.Kernel, l layout.Layout) bool {
	inside := 1
	for axis, size := range slices.Backward(l.Shape) {
		if k.Op == ir.Reduce && k.Inner > 1 && l.Strides[axis] == 0 && k.Inner%inside == 0 && inside*size%(k.Inner*k.Len) == 0 {
			return true
		}
		inside *= size
	}
	return false
}
