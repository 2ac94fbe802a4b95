package lower

import (
	"fmt"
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

// items returns how many there are in runs of the given span.
func (s sorting) items(span int) int {
	return s.rows * (s.n/span*min(span, s.k) + min(s.n%span, s.k))
}

// sort returns the buffer that has the result.
func (b *builder) sort(s sorting, x int) int {
	span, words := min(ceilPow2(s.n), maxSortTile), 2
	if s.narrow {
		words = 1
	}
	var spare []int // the steps write to these two in turn
	step := func() (out int, template string) {
		final := span >= s.n && s.indices != nil
		switch {
		case final:
			out = s.indices.Buffer
		case len(spare) < 2:
			out = b.scratch(dtype.Int64, words*s.items(span))
			spare = append(spare, out)
		default:
			out, spare[0], spare[1] = spare[0], spare[1], spare[0]
		}
		return out, fmt.Sprintf("Sorting<%t, %d, %d, %d, %d, %t>", s.narrow, s.rows, s.n, s.k, span, final)
	}
	out, template := step()
	if runs, tile := s.rows*((s.n+span-1)/span), max(span, minSortTile); s.k <= 32 && s.n > 64 {
		b.each("sort.cu", fmt.Sprintf("%s::select<%s>", template, s.order), 32*runs, out, x)
	} else {
		tiles := fmt.Sprintf("%s::tiles<%s, %d>", template, s.order, tile)
		b.launch(codegen.Call("sort.cu", tiles, (runs*span+tile-1)/tile, tile/2, b.Pointer(out), b.Pointer(x)))
	}
	for span < s.n {
		in, items := out, s.items(span)
		span *= 2
		out, template = step()
		b.each("sort.cu", template+"::merge", items, out, in)
	}
	return out
}
