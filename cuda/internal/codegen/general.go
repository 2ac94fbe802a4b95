package codegen

import (
	"math/bits"
	"slices"

	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/layout"
)

// The tilings of the general form. What they leave in the source depends on a kernel's code and not
// on its sizes. Those of reductions start from the exact form's, and keep all that decides the bits.

// takesPacks reports whether each pack stays within the innermost axis of each access, and is aligned if it is contiguous.
func takesPacks(accesses []plan.Access, vector int) bool {
	odd := func(n int) bool { return n%vector != 0 }
	return !slices.ContainsFunc(accesses, func(a plan.Access) bool {
		l, last := a.Layout, len(a.Layout.Shape)-1
		return last > 0 && odd(l.Shape[last]) || l.Strides[last] == 1 && (odd(l.Offset) || slices.ContainsFunc(l.Strides[:last], odd))
	})
}

func packsOf(packs bool, vector int) int {
	if packs {
		return vector
	}
	return 1
}

func (g *Generator) tileAnyMap(k *plan.Kernel, vector int) tiling {
	t := tiling{vector: vector, unroll: 1, threads: blockThreads}
	loads := transposingLoads(k)
	if vector == 1 || len(loads) > 0 {
		t.unroll = unrolling(k, 4)
	}
	t.tiles = layout.CeilDiv(k.N, vector*t.threads*t.unroll)
	if len(loads) > 0 {
		if m := matrixOf(loads[0]); m.isLarge(k, vector) {
			t.setMatrix(k, m)
		} else {
			t.matrix.warpRows = m.warpRows
		}
	}
	return t
}

// regroup makes a thread load the exact form's packs, or their elements one by one, into so many places.
func (t *tiling) regroup(vector, unroll int) {
	if vector == 1 {
		t.shift, t.loads = bits.TrailingZeros(uint(t.vector)), t.loads*t.vector
	}
	t.vector, t.unroll = vector, unroll
}

// tileAnyReduce takes the widest vector that the exact form may have.
func (g *Generator) tileAnyReduce(k *plan.Kernel, t tiling, widest int, packs bool) tiling {
	// The most tiles that are split: half of rowBlocks for rows, and as many for single columns.
	t.maxThreads, t.maxTiles, t.resident = blockThreads, g.Multiprocessors*max(rowBlocks, maxStrip*columnBlocks)/2, 0
	packs = packs && widest > 1 // single elements have more loads in flight
	switch {
	case t.template == columns && packs:
		t.vector, t.unroll = widest, unrolling(k, 8)
		t.resident = residentColumns(k, t.unroll)
	case t.template == columns:
		t.vector, t.unroll = 1, unrolling(k, 16)
	case packs:
		t.regroup(widest, unrolling(k, 4))
	default:
		t.regroup(1, max(widest*unrolling(k, 4), unrolling(k, 16)))
	}
	if teams := t.threads / t.lanes; t.template == columns {
		t.tiles = layout.CeilDiv(k.Outer*k.Inner/t.vector, teams)
	} else {
		t.template, t.tiles = longRows, layout.CeilDiv(k.Outer, teams)
	}
	return t
}

// tileAnyHeldRows has further sources only for rows of thousands of elements, which take more registers or threads.
func tileAnyHeldRows(t tiling, held, vector int) tiling {
	t.maxThreads = max(t.threads, blockThreads)
	t.regroup(vector, max(held, layout.CeilPow2(t.vector*t.unroll))/vector)
	return t
}
