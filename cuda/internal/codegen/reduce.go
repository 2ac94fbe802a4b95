package codegen

import (
	"math"
	"slices"
	"strconv"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

// reducers has the struct of reducers.cu for each ir.Reducer.
var reducers = [...]string{
	ir.Sum: "Sum", ir.SumAbs: "SumAbs", ir.RootSquare: "RootSquare", ir.RootPower: "RootPower", ir.NonZeros: "NonZeros",
	ir.Product: "Product", ir.Largest: "Largest", ir.Smallest: "Smallest", ir.MaxAbs: "MaxAbs", ir.MinAbs: "MinAbs",
}

// maxStateBytes is the size of the largest State of a reducer.
const maxStateBytes = 24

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
// will run alone, it does not split, which takes scratch memory and a counter.
func (g *Generator) Reduce(k *plan.Kernel, alone bool) Kernel {
	accesses := accessesOf(k)
	t := g.tileReduce(k, accesses)
	if !alone {
		t.splits = 1
	}
	if !g.General {
		return g.writeReduce(k, accesses, t)
	}
	vector, packed := g.widestVector(accesses), accesses
	if t.template == columns {
		vector, packed = min(vector, maxStrip), append(slices.Clip(accesses), k.Out)
	}
	return g.either(t.vector == vector && takesPacks(packed, vector), func(g *Generator, packs bool) Kernel {
		return g.writeReduce(k, accesses, g.tileAnyReduce(k, t, vector, packs))
	})
}

func (g *Generator) writeReduce(k *plan.Kernel, accesses []plan.Access, t tiling) Kernel {
	f, r := g.newFunctor(k.N, append(slices.Clip(accesses), k.Out), t), k.Value.Reduction
	f.write(reducerSettings(r, k.Value.Type), "  INLINE double divisor() const { return ", f.divisorOf(r), "; }\n")
	f.Size("Index", "Outer", k.Outer)
	f.Size("Index", "Len", k.Len)
	f.writeLanes(t)
	f.Divisor("Splits", t.splits)
	f.Fixed("int", "MaxTiles", max(t.maxTiles, 1))
	switch t.template {
	case shortRows:
		f.Fixed("int", "Rows", t.rows)
	case columns:
		f.Divisor("Strips", ceilDiv(k.Inner, t.vector))
		f.Divisor("Tiles", t.tiles)
	}
	f.writeFetch(k)
	f.writeApply(k)
	f.write("  template <int V> INLINE void put(Index i, const Pack<Out, V>& y) const { store(", f.layout(k.Out.Layout), ", ",
		f.pointer(k.Out.Buffer), ", i, convert_all<", TypeName(g.Buffers[k.Out.Buffer].Type), ">(y)); }\n")

	out, args := f.finish("reduce.cu", t)
	if args += ", block"; t.template != shortRows {
		partials := Param{Type: "void", Buffer: k.Out.Buffer} // not used unless it splits
		if t.splits > 1 {
			partials.Buffer = g.Scratch(dtype.Uint8, t.tiles*t.splits*t.threads/t.lanes*t.vector*maxStateBytes)
		}
		args, out.Params = args+", p"+strconv.Itoa(len(out.Params)), append(out.Params, partials)
	}
	out.Body = t.template + "<" + reducers[r.Kind] + "<" + TypeName(k.Code[len(k.Code)-1].Type) + ", K>>(" + args + ");"
	return out
}
