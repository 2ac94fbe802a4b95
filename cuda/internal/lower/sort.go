package lower

import (
	"math"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

func init() {
	routines[ir.ArgSort{}.Name()] = func(b *builder, k *plan.Kernel) error {
		x := k.Value.Args[0]
		s := sorting{order: "Ascending", rows: x.Shape[0], n: x.Shape[1], k: k.Value.Shape[1], indices: &k.Out}
		if k.Value.Routine.(ir.ArgSort).Descending {
			s.order = "Descending"
		}
		s.narrow = x.Type == dtype.Float32 && isNarrow(s.n)
		b.sort(s, k.In[0].Buffer)
		return nil
	}
	routines[ir.FirstEqual{}.Name()] = func(b *builder, k *plan.Kernel) error {
		rows, n, keys := k.Value.Shape[0], k.Value.Shape[1], k.In[0].Buffer
		s := sorting{order: "AsIndices", narrow: k.Value.Routine.(ir.FirstEqual).Narrow && isNarrow(n), rows: rows, n: n, k: n}
		sorted, g := b.sort(s, keys), b.Sizes("u64")
		g.Printf("  static constexpr bool Narrow = %t;\n", s.narrow)
		g.Divisor("N", n)
		b.launch(g.Each("sort.cu", "first_equal", rows*n, b.pointers(k.Out.Buffer, sorted, keys)...))
		return nil
	}
}

// A block sorts at most maxSortTile items, and takes several rows to reach minSortTile.
const minSortTile, maxSortTile = 512, 2048

// sorting has the settings of sort.cu.
type sorting struct {
	order      string
	narrow     bool
	rows, n, k int
	indices    *plan.Access // takes the indices; if nil, the result is items in scratch memory
}

// isNarrow reports whether the numbers up to n fit half of a narrow item.
func isNarrow(n int) bool { return uint64(n) <= math.MaxUint32 }

// runs returns how many a row has of the given span, and the lengths of a full one and of the last.
func (s sorting) runs(span int) (count, full, last int) {
	count = divideUp(s.n, span)
	return count, min(span, s.k), min(s.n-(count-1)*span, s.k)
}

// items returns how many a row has in runs of the given span.
func (s sorting) items(span int) int {
	count, full, last := s.runs(span)
	return (count-1)*full + last
}

func (s sorting) isFinal(span int) bool { return span >= s.n && s.indices != nil }

// sortSizes returns the struct G of the step that makes runs of the given span.
func (b *builder) sortSizes(s sorting, span int) *codegen.Sizes {
	g, indices := b.Sizes("u64"), 0
	if s.isFinal(span) {
		indices = 1
	}
	count, full, last := s.runs(span)
	g.Printf("  static constexpr bool Narrow = %t;\n", s.narrow)
	g.Size("bool", "Indices", indices)
	g.Size("u64", "Rows", s.rows)
	g.Size("u64", "N", s.n)
	g.Size("u64", "K", s.k)
	g.Divisor("Span", span)
	g.Divisor("Count", count)
	g.Size("u64", "Full", full)
	g.Size("u64", "Last", last)
	return g
}

// makeRuns returns the kernel of the first step.
func (b *builder) makeRuns(s sorting, span, out, x int) codegen.Kernel {
	g, runs := b.sortSizes(s, span), s.rows*divideUp(s.n, span)
	if s.k <= 32 && s.n > 64 {
		return g.Each("sort.cu", "Sorting<G>::select<"+s.order+">", 32*runs, b.pointers(out, x)...)
	}
	tile := max(span, minSortTile)
	maxTile := tile
	if b.General {
		maxTile = maxSortTile
	}
	g.Size("int", "Tile", tile)
	g.Fixed("int", "MaxTile", maxTile)
	k := g.Call("sort.cu", "Sorting<G>::tiles<"+s.order+">", divideUp(runs*span, tile), tile/2, b.pointers(out, x)...)
	k.MaxThreads = maxTile / 2
	return k
}

// mergeRuns returns the kernel that doubles the span of runs.
func (b *builder) mergeRuns(s sorting, span, out, in int) codegen.Kernel {
	g := b.sortSizes(s, 2*span)
	count, full, last := s.runs(span)
	g.Size("u64", "InCount", count)
	g.Size("u64", "InLast", last)
	g.Divisor("InFull", full)
	g.Divisor("InRow", s.items(span))
	return g.Each("sort.cu", "Sorting<G>::merge", s.rows*s.items(span), b.pointers(out, in)...)
}

// sort returns the buffer that has the result.
func (b *builder) sort(s sorting, x int) int {
	words := 2
	if s.narrow {
		words = 1
	}
	var spare []int // the steps write to these two in turn
	next := func(span int) (out int) {
		switch {
		case s.isFinal(span):
			out = s.indices.Buffer
		case len(spare) < 2:
			out = b.scratch(dtype.Int64, words*s.rows*s.items(span))
			spare = append(spare, out)
		default:
			out, spare[0], spare[1] = spare[0], spare[1], spare[0]
		}
		return out
	}
	span := min(ceilPow2(s.n), maxSortTile)
	out := next(span)
	first := b.makeRuns(s, span, out, x)
	first.Sibling = func() codegen.Kernel { return b.mergeRuns(s, maxSortTile, out, out) }
	for b.launch(first); span < s.n; span *= 2 {
		in := out
		out = next(2 * span)
		b.launch(b.mergeRuns(s, span, out, in))
	}
	return out
}
