package codegen

import (
	"strconv"

	"github.com/reef-ml/reef/internal/compile/plan"
)

// Map returns the kernel of a plan's Map.
func (g *Generator) Map(k *plan.Kernel) Kernel {
	accesses := accessesOf(k)
	if !g.General {
		return g.writeMap(k, accesses, g.tileMap(k, accesses))
	}
	vector := g.widestVector(accesses)
	return g.either(k.N%vector == 0 && takesPacks(accesses, vector), func(g *Generator, packs bool) Kernel {
		return g.writeMap(k, accesses, g.tileAnyMap(k, packsOf(packs, vector)))
	})
}

func (g *Generator) writeMap(k *plan.Kernel, accesses []plan.Access, t tiling) Kernel {
	f, function := g.newFunctor(k.N, accesses, t), "map<InOrder>"
	f.Size("Index", "N", k.N)
	if m := t.matrix; m.warpRows > 0 {
		function = "map<InTiles<" + strconv.Itoa(m.warpRows) + ">>"
		f.Size("Index", "Rows", m.rows)
		f.Size("Index", "Packs", m.packs)
		f.Divisor("Across", m.across)
		f.Divisor("Down", m.down)
	}
	if t.inStep {
		function, f.step = "map_in_step", t.threads*t.vector
	}
	f.writeFetch(k)
	f.writeApply(k)

	guard := ""
	if k.Undoes != nil {
		guard = "if (" + f.pointer(Faults) + "->failed) "
	} else if k.Commit && !g.InLoop && len(g.Faults) > 0 {
		guard = "if (!" + f.pointer(Faults) + "->failed) "
	}
	out, value := f.finish("map.cu", t)
	out.Body = guard + function + "(" + value + ", block);"
	return out
}
