package codegen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// rowWriter writes the method run for rows.cu. A value is a scalar if it is PerRow,
// and otherwise the thread's Part of a row. The code between two folds is one loop.
type rowWriter struct {
	functor
	*schedule.Rows
	folds strings.Builder // the settings of the reducers
	// The loop that is being written: what it does to each pack first, to each element, and to each pack last.
	loads, elements, stores strings.Builder
}

// Rows returns the kernel that keeps each row in registers.
func (g *Generator) Rows(r *schedule.Rows) Kernel {
	w, t := rowWriter{functor: functor{Generator: g}, Rows: r}, g.tileHeldRows(r)
	w.printf("  static constexpr i64 Count = %d, Len = %d;\n", r.Count, r.Len)
	w.printf("  static constexpr int V = %d, Unroll = %d, Lanes = %d, Threads = %d;\n", t.vector, t.unroll, t.lanes, t.threads)
	w.printf("  INLINE void run(const Row<K>& row) const {\n")
	var layouts []layout.Layout
	for i, in := range r.Code {
		if layouts = append(layouts, in.Access.Layout); !in.PerRow {
			w.printf("    Part<K, %s> v%d;\n", TypeName(in.Type), i)
		}
		if in.Streams() { // all of these are in flight together
			w.printf("    UNROLL for (int u = 0; u < Unroll; u++) %s\n", w.load(i))
		}
	}
	for i := range r.Code {
		w.writeInstr(i)
		for _, s := range r.Stores {
			if s.Instr == i {
				w.writeStore(s)
				layouts = append(layouts, s.Layout)
			}
		}
	}
	w.endLoop()
	w.printf("  }\n")
	declaration, value := w.declaration(indexType(r.Count*r.Len, layouts))
	return Kernel{"rows.cu", w.folds.String() + declaration, value + ".run(Row<K>(block));", w.params, t.tiles, t.threads, t.resident}
}

// value returns the expression for an instruction's result, at element j of pack u if it has many.
func (w *rowWriter) value(i int) string {
	if w.Code[i].PerRow {
		return fmt.Sprint("v", i)
	}
	return fmt.Sprintf("v%d[u][j]", i)
}

// part returns the expression for an instruction's results as a Part.
func (w *rowWriter) part(i int) string {
	if w.Code[i].PerRow {
		return fmt.Sprintf("repeat<K>(v%d)", i)
	}
	return fmt.Sprint("v", i)
}

func (w *rowWriter) load(i int) string {
	a := w.Code[i].Access
	return fmt.Sprintf("v%d[u] = load<%s, V>(%s, row.index(u));", i, layoutType(a.Layout), w.pointer(a.Buffer))
}

func (w *rowWriter) writeInstr(i int) {
	switch in, t := w.Code[i], TypeName(w.Code[i].Type); {
	case in.Op == ir.Reduce:
		w.endLoop()
		fmt.Fprintf(&w.folds, "struct Fold%d {\n%s};\n", i, reducerSettings(in.Reduction, in.Type))
		w.printf("    const %s v%d = row.fold<%s<%s, Fold%d>, %s>(%s);\n",
			t, i, reducers[in.Reduction.Kind], TypeName(w.Code[in.Args[0]].Type), i, t, w.part(in.Args[0]))
	case in.PerRow && in.Op == ir.Param:
		w.printf("    const %s v%d = %s[%s::at(row.number)];\n", t, i, w.pointer(in.Access.Buffer), layoutType(in.Access.Layout))
	case in.PerRow:
		w.printf("    %s v%d; %s\n", t, i, w.statement(i, in.Instr, w.value, "at(row.number)"))
	case in.Op != ir.Param:
		fmt.Fprintf(&w.elements, "        %s\n", w.statement(i, in.Instr, w.value, "at<V>(row.index(u), j)"))
	case !in.Streams():
		fmt.Fprintf(&w.loads, "      %s\n", w.load(i))
	}
}

func (w *rowWriter) writeStore(s schedule.Store) {
	if to := layoutType(s.Layout); s.PerRow {
		w.printf("    if (row.leads()) %s[%s::at(row.number)] = v%d;\n", w.pointer(s.Buffer), to, s.Instr)
	} else {
		fmt.Fprintf(&w.stores, "      if (row.owns(u)) store<%s>(%s, row.index(u), %s[u]);\n", to, w.pointer(s.Buffer), w.part(s.Instr))
	}
}

func (w *rowWriter) endLoop() {
	parts := []*strings.Builder{&w.loads, &w.elements, &w.stores}
	if slices.ContainsFunc(parts, func(b *strings.Builder) bool { return b.Len() > 0 }) {
		w.printf("    UNROLL for (int u = 0; u < Unroll; u++) {\n%s      UNROLL for (int j = 0; j < V; j++) {\n%s      }\n%s    }\n", &w.loads, &w.elements, &w.stores)
	}
	for _, b := range parts {
		b.Reset()
	}
}
