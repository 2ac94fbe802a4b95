package lower

import (
	"math"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

func init() {
	routines[ir.ArgSort{}.Name()] = func(b *builder, k *plan.Kernel) error {
		x := k.Value.Args[0]
		s := sorting{order: "Ascending", rows: x.Shape[0], n: x.Shape[1], k: k.Value.Shape[1], indices: &k.Out}
		if k.Value.Routine.(ir.ArgSort).Descending {
			s.order = "Descending"
		}
		s.keyBits = 8 * x.Type.Size()
		b.sort(s, k.In[0].Buffer)
		return nil
	}
	routines[ir.FirstEqual{}.Name()] = func(b *builder, k *plan.Kernel) error {
		rows, n, keys := k.Value.Shape[0], k.Value.Shape[1], k.In[0].Buffer
		s := sorting{order: "AsIndices", keyBits: 64, rows: rows, n: n, k: n}
		if k.Value.Routine.(ir.FirstEqual).Narrow {
			s.keyBits = 32
		}
		sorted, g := b.sort(s, keys), b.Sizes("u64")
		g.Printf("  static constexpr bool Narrow = %t;\n", s.isNarrow())
		g.Divisor("N", n)
		b.launch(g.Each("sort.cu", "first_equal", rows*n, b.pointers(k.Out.Buffer, sorted, keys)...))
		return nil
	}
}

const (
	// A block sorts at most maxSortTile items, and takes several rows to reach minSortTile.
	minSortTile, maxSortTile = 512, 2048
	// These are as in radix.cu. A tile takes 32 KiB.
	digitBits, digits, radixTileWords = 8, 1 << 8, 4096
)

// sorting has the settings of sort.cu.
type sorting struct {
	order               string
	keyBits, rows, n, k int
	indices             *plan.Access // takes the indices; if nil, the result is items in scratch memory
}

// isNarrow reports whether keys and indices each fit half of a word.
func (s sorting) isNarrow() bool { return s.keyBits <= 32 && uint64(s.n) <= math.MaxUint32 }

// words returns the size of an item.
func (s sorting) words() int {
	if s.isNarrow() {
		return 1
	}
	return 2
}

// describe adds what SortStep needs for a step that makes rows of kept items from rows of n.
func (s sorting) describe(g *codegen.Sizes, n, kept int, first, last bool) {
	g.Printf("  using Order = %s;\n  static constexpr bool Narrow = %t;\n", s.order, s.isNarrow())
	g.Flag("First", first)
	g.Flag("Indices", last && s.indices != nil)
	g.Size("u64", "Rows", s.rows)
	g.Size("u64", "N", n)
	g.Size("u64", "Kept", kept)
}

// sort returns the buffer that has the result. For a whole sort, each way has the other as its sibling.
func (b *builder) sort(s sorting, x int) int {
	way, otherWay, other := (*builder).sortRuns, (*builder).sortDigits, s
	if s.n > maxSortTile && s.k > maxSortTile/4 {
		way, otherWay = otherWay, way
	}
	first := len(b.steps)
	out := way(b, s, x)
	if other.n, other.k = maxSortTile, maxSortTile; s.k == s.n {
		b.addSiblings(b.steps[first], func(b *builder) { otherWay(b, other, x) })
	}
	return out
}

// sortRuns keeps the first items of each run of a row, until there is only one.
func (b *builder) sortRuns(s sorting, x int) int {
	for n, in := s.n, x; ; {
		selects, span := s.k <= warp && n > 2*warp, min(layout.CeilPow2(n), maxSortTile)
		if n > maxSortTile && !selects { // short runs take fewer stages
			span = min(max(8*layout.CeilPow2(s.k), minSortTile), maxSortTile)
		}
		count := layout.CeilDiv(n, span)
		kept := (count-1)*s.k + min(n-(count-1)*span, s.k)
		g, out := b.Sizes("u64"), 0
		if count == 1 && s.indices != nil {
			out = s.indices.Buffer
		} else {
			out = b.scratch(dtype.Int64, s.words()*s.rows*kept)
		}
		s.describe(g, n, kept, in == x, count == 1)
		g.Size("u64", "K", s.k)
		g.Divisor("Span", span)
		g.Divisor("Count", count)
		if selects {
			b.launch(g.Each("sort.cu", "Runs<G>::select", warp*s.rows*count, b.pointers(out, x, in)...))
		} else {
			b.launch(b.sortTiles(g, s.rows*count, span, b.pointers(out, x, in)))
		}
		if count == 1 {
			return out
		}
		n, in = kept, out
	}
}

func (b *builder) sortTiles(g *codegen.Sizes, runs, span int, params []codegen.Param) codegen.Kernel {
	const each = 8 // items of a thread
	tile := max(span, minSortTile)
	maxTile := tile
	if b.General {
		maxTile = maxSortTile
	}
	g.Size("u32", "Tile", tile)
	g.Fixed("int", "MaxTile", maxTile)
	k := g.Call("sort.cu", "Runs<G>::sort", layout.CeilDiv(runs*span, tile), tile/each, params...)
	k.MaxThreads = maxTile / each
	return k
}

// sortDigits is the radix sort. Its kernels have only the general form, so that all passes share them.
func (b *builder) sortDigits(s sorting, x int) int {
	tile, passes := radixTileWords/s.words(), max(layout.CeilDiv(s.keyBits, digitBits), 1)
	tiles := layout.CeilDiv(s.n, tile)
	counts := b.scratch(dtype.Int64, s.rows*digits*tiles)
	out, in := b.scratch(dtype.Int64, s.words()*s.rows*s.n), b.scratch(dtype.Int64, s.words()*s.rows*s.n)
	for pass := range passes {
		g, kept, last := (&codegen.Generator{General: true}).Sizes("u64"), s.n, pass == passes-1
		if out, in = in, out; last && s.indices != nil {
			out, kept = s.indices.Buffer, s.k
		}
		s.describe(g, s.n, kept, pass == 0, last)
		g.Fixed("int", "Tile", tile)
		g.Size("int", "Shift", pass*digitBits)
		g.Divisor("Tiles", tiles)
		b.launch(g.Call("radix.cu", "Radix<G>::count", s.rows*tiles, digits, b.pointers(counts, x, in)...))
		b.cumSum(counts, counts, dtype.Int64, "i64", s.rows*digits, tiles, 1)
		b.launch(g.Call("radix.cu", "Radix<G>::move", s.rows*tiles, digits, b.pointers(out, counts, x, in)...))
	}
	return out
}
