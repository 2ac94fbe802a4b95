package codegen

import (
	"slices"
	"strconv"
	"strings"

	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/layout"
)

// rowWriter writes the method run for rows.cu. A value is a scalar if it is PerRow,
// and otherwise the thread's Part of a row. The code between two folds is one loop.
type rowWriter struct {
	*functor
	*schedule.Rows
	folds strings.Builder // the settings of the reducers
	// The loop that is being written: what it does to each pack first, to each element, and to each pack last.
	loads, elements, stores strings.Builder
}

// eachPack begins a loop over the packs that a thread holds.
const eachPack = "    UNROLL for (int u = 0; u < Unroll; u++) if (u < Loads) "

// accessesOfRows returns all that the code reaches through an index, and of that what has the index of an element.
func accessesOfRows(r *schedule.Rows) (all, ofElements []plan.Access) {
	var ofRows []plan.Access
	note := func(a plan.Access, perRow bool) {
		if perRow {
			ofRows = append(ofRows, a)
		} else {
			ofElements = append(ofElements, a)
		}
	}
	for _, in := range r.Code {
		if in.Op == ir.Param || in.Op == ir.Iota {
			note(accessOf(in.Instr), in.PerRow)
		}
	}
	for _, s := range r.Stores {
		note(s.Access, s.PerRow)
	}
	return append(ofRows, ofElements...), ofElements
}

// Rows returns the kernel that keeps each row in registers.
func (g *Generator) Rows(r *schedule.Rows) Kernel {
	accesses, ofElements := accessesOfRows(r)
	t := g.tileHeldRows(r, ofElements)
	if !g.General {
		return g.writeRows(r, accesses, t, keepsNothing)
	}
	vector := g.widestVector(ofElements)
	return g.either(t.vector == vector && takesPacks(ofElements, vector), func(g *Generator, packs bool) Kernel {
		return g.writeRows(r, accesses, tileAnyHeldRows(t, heldElements(r), packsOf(packs, vector)), keepsNothing)
	})
}

// keptRows returns the code by which a block of products puts its chunk of the input at kept. Only if writes is set does it store anything else.
func (g *Generator) keptRows(p *schedule.Products) Kernel {
	accesses, ofElements := accessesOfRows(p.Before)
	t := tiling{vector: dividing(p.Depth, g.widestVector(ofElements)), lanes: blockThreads / p.Chunk, threads: blockThreads}
	for t.vector > 1 && (p.Depth/t.vector <= t.lanes/2 || !takesPacks(ofElements, t.vector)) {
		t.vector /= 2
	}
	t.unroll = layout.CeilDiv(p.Depth/t.vector, t.lanes)
	t.loads = t.unroll
	return g.writeRows(p.Before, accesses, t, p.Kept)
}

const keepsNothing = -1

// writeRows takes the instruction whose results go to shared memory.
func (g *Generator) writeRows(r *schedule.Rows, accesses []plan.Access, t tiling, kept int) Kernel {
	given, taken := "block, true", "u32 block, bool writes"
	if kept != keepsNothing {
		given, taken = "block, writes, kept", taken+", T* kept"
	}
	w := rowWriter{functor: g.newFunctor(r.Count*r.Len, accesses, t), Rows: r}
	w.Size("Index", "Count", r.Count)
	w.Size("Index", "Len", r.Len)
	w.writeLanes(t)
	w.write("  INLINE void run(", taken, ") const {\n    const Row<K> row(*this, block);\n")
	for i, in := range r.Code {
		if !in.PerRow {
			w.write("    Part<K, ", TypeName(in.Type), "> ", variable(i), ";\n")
		}
		if in.Streams() { // all of these are in flight together
			w.write(eachPack, w.load(i), "\n")
		}
	}
	for i := range r.Code {
		if w.writeInstr(i); i == kept {
			write(&w.stores, "      row.keep(kept, u, ", w.part(i), "[u]);\n")
		}
		for _, s := range r.Stores {
			if s.Instr == i {
				w.writeStore(s)
			}
		}
	}
	w.endLoop()
	w.write("  }\n")
	out, value := w.finish("rows.cu", t)
	out.Declarations, out.Body = w.folds.String()+out.Declarations, value+".run("+given+");"
	return out
}

// value returns the expression for an instruction's result, at element j of pack u if it has many.
func (w *rowWriter) value(i int) string {
	if w.Code[i].PerRow {
		return variable(i)
	}
	return variable(i) + "[u][j]"
}

// part returns the expression for an instruction's results as a Part.
func (w *rowWriter) part(i int) string {
	if w.Code[i].PerRow {
		return "repeat<K>(" + variable(i) + ")"
	}
	return variable(i)
}

func (w *rowWriter) load(i int) string {
	a := w.Code[i].Access
	return variable(i) + "[u] = load<V>(" + w.layout(a.Layout) + ", " + w.pointer(a.Buffer) + ", row.index(u));"
}

// ofRow returns the element of a buffer that belongs to the row.
func (w *rowWriter) ofRow(a plan.Access) string {
	return w.pointer(a.Buffer) + "[" + w.layout(a.Layout) + ".at(row.number)]"
}

func (w *rowWriter) writeInstr(i int) {
	switch in, t := w.Code[i], TypeName(w.Code[i].Type); {
	case in.Op == ir.Reduce:
		w.endLoop()
		fold := "Fold" + strconv.Itoa(i)
		write(&w.folds, "struct ", fold, " {\n", reducerSettings(in.Reduction, in.Type), "};\n")
		w.write("    const ", t, " ", variable(i), " = row.fold<", reducers[in.Reduction.Kind], "<", TypeName(w.Code[in.Args[0]].Type), ", ", fold, ">, ", t,
			">(", w.part(in.Args[0]), ", ", w.divisorOf(in.Reduction), ");\n")
	case in.PerRow && in.Op == ir.Param:
		w.write("    const ", t, " ", variable(i), " = ", w.ofRow(in.Access), ";\n")
	case in.PerRow:
		w.write("    ", t, " ", variable(i), "; ", w.statement(i, in.Instr, w.value, "at(row.number)"), "\n")
	case in.Op != ir.Param:
		write(&w.elements, "        ", w.statement(i, in.Instr, w.value, "at<V>(row.index(u), j)"), "\n")
	case !in.Streams():
		write(&w.loads, "      ", w.load(i), "\n")
	}
}

func (w *rowWriter) writeStore(s schedule.Store) {
	if s.PerRow {
		w.write("    if (writes && row.leads()) ", w.ofRow(s.Access), " = ", variable(s.Instr), ";\n")
	} else {
		write(&w.stores, "      if (writes && row.owns(u)) store(", w.layout(s.Layout), ", ", w.pointer(s.Buffer), ", row.index(u), ", w.part(s.Instr), "[u]);\n")
	}
}

func (w *rowWriter) endLoop() {
	parts := []*strings.Builder{&w.loads, &w.elements, &w.stores}
	if slices.ContainsFunc(parts, func(b *strings.Builder) bool { return b.Len() > 0 }) {
		w.write(eachPack, "{\n", w.loads.String(), "      UNROLL for (int j = 0; j < V; j++) {\n", w.elements.String(), "      }\n", w.stores.String(), "    }\n")
	}
	for _, b := range parts {
		b.Reset()
	}
}
