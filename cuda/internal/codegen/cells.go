package codegen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// The numbers of cells.cu.
const (
	teamRows, teamUnits = 8, 16
	teamSums            = 4 * teamRows * (teamUnits + 4) * 4 // bytes for each part of a product
	maxTeams            = 4
)

// CellTiling is how the Cells of a loop are dealt out to blocks. With products, each block has a multiprocessor to itself.
type CellTiling struct {
	tiles, teams, blocks int
	parts                int   // the most that a product has
	held                 []int // where each of the weights begins in shared memory, and where they end, in bytes
	words                []int // the same for each product's input in the exchange of a step, in words
}

// TileCells reports false if the device cannot hold all cells and their weights at once.
func (g *Generator) TileCells(c *schedule.Cells, sharedBytes int) (CellTiling, bool) {
	t := CellTiling{tiles: layout.CeilDiv(c.Units, teamUnits), held: []int{0}, words: []int{0}}
	if len(c.Weights) == 0 {
		t.teams, t.blocks = 1, layout.CeilDiv(c.Rows*c.Units, teamRows*teamUnits)
		return t, true
	}
	if t.tiles > g.Multiprocessors {
		return t, false
	}
	groups := layout.CeilDiv(c.Rows, teamRows)
	t.teams = layout.CeilDiv(groups, g.Multiprocessors/t.tiles)
	t.blocks = t.tiles * layout.CeilDiv(groups, t.teams)
	depthBytes := func(w plan.Access) int {
		return w.Layout.Shape[0] / c.Units * t.tiles * teamUnits * g.Buffers[w.Buffer].Type.Size()
	}
	for i, w := range c.Weights {
		parts := w.Layout.Shape[1] / c.Units
		t.parts, t.held = max(t.parts, parts), append(t.held, t.held[i]+depthBytes(w)*parts*teamUnits)
	}
	for _, in := range c.Code {
		if in.Op == ir.MatMul && in.Bits == 0 {
			t.words = append(t.words, lastOf(t.words)+depthBytes(in.Access)/4*teamRows)
		}
	}
	return t, t.teams <= maxTeams && t.sharedBytes() <= sharedBytes
}

func lastOf(s []int) int { return s[len(s)-1] }

func (t CellTiling) sharedBytes() int { return lastOf(t.held) + t.teams*t.parts*teamSums }

// Exchange returns how many Int64 zeros the kernel needs.
func (t CellTiling) Exchange() int { return t.blocks / t.tiles * t.teams * 2 * lastOf(t.words) }

// cellWriter writes the K of cells.cu.
type cellWriter struct {
	*functor
	*schedule.Cells
	loop *plan.Loop
}

// Cells returns the kernel of cells.cu, for a Generator with the buffers of the loop's body. If it Cooperates,
// its last Param is the exchange, whose Buffer is left to the caller.
func (g *Generator) Cells(l *plan.Loop, c *schedule.Cells, t CellTiling) Kernel {
	own := tiling{vector: 1, unroll: 1, threads: t.teams * teamRows * teamUnits, tiles: t.blocks}
	w := cellWriter{g.newFunctor(c.Rows*c.Units, accessesOf(&plan.Kernel{Code: c.Code, Stores: c.Stores}), own), c, l}
	w.Size("u32", "Steps", l.Steps)
	w.Printf("  static constexpr bool Reverse = %t;\n", l.Reverse)
	if len(c.Weights) == 0 {
		w.Size("Index", "N", c.Rows*c.Units)
	} else {
		w.writeWeights(t)
	}
	w.writeCarries()
	w.writeInputs()
	w.writeStep(t)
	out, value := w.finish("cells.cu", own)
	if out.Body = "const auto k = " + value + ";\n  "; len(c.Weights) == 0 {
		out.Body += "cells(k, Loner<K>(k, block));"
		return out
	}
	out.Body += fmt.Sprintf("cells(k, Team<K>(k, block, reinterpret_cast<u64*>(p%d)));", len(out.Params))
	out.Params, out.Resident = append(out.Params, Param{Type: TypeName(dtype.Int64)}), 1
	out.SharedBytes, out.Cooperates = t.sharedBytes(), true
	out.Follows = true // it never starts early, and the next kernel should not wait beside it
	return out
}

// element returns that of cell i in the step that has the row.
func (w cellWriter) element(a plan.Access) string {
	base := w.pointer(a.Buffer)
	if step := w.loop.Windows[w.g.Buffers[a.Buffer].Slot].Step; step != 0 {
		base = "(" + base + " + row * i64(" + w.number(uint64(step)) + "))"
	}
	return base + "[" + w.layout(a.Layout) + ".at(i)]"
}

func (w cellWriter) writeWeights(t CellTiling) {
	w.Size("u32", "Rows", w.Rows)
	w.Printf("  static constexpr int Units = %d, Teams = %d, Parts = %d, Held = %d, Words = %d;\n", w.Units, t.teams, t.parts, lastOf(t.held)/16, lastOf(t.words))
	var hold strings.Builder
	for i, a := range w.Weights {
		l, name := a.Layout, TypeName(w.g.Buffers[a.Buffer].Type)
		w.Printf("  using W%d = Weights<%s, Units, %d, %d, %d>;\n", i, name, l.Shape[0]/w.Units, l.Shape[1]/w.Units, t.held[i]/16)
		fmt.Fprintf(&hold, "    team.template hold<W%d>(%s + %s, %d, %d);\n", i, w.pointer(a.Buffer), w.number(uint64(l.Offset)), l.Strides[0], l.Strides[1])
	}
	w.write("  template <class Team> INLINE void hold(const Team& team) const {\n", hold.String(), "  }\n")
}

func (w cellWriter) writeCarries() {
	var fields, start, finish strings.Builder
	for _, c := range w.Carries {
		load := w.Code[c.Load]
		write(&fields, " ", TypeName(load.Type), " ", variable(c.Load), ";")
		write(&start, w.element(load.Access), ", ")
		write(&finish, " ", w.element(load.Access), " = c.", variable(c.Load), ";")
	}
	w.write("  struct Carries {", fields.String(), " };\n  INLINE Carries start(Index i) const { return {", start.String(), "}; }\n",
		"  INLINE void finish(Index i, const Carries& c) const {", finish.String(), " }\n")
}

func (w cellWriter) isCarried(instr int) bool {
	return slices.ContainsFunc(w.Carries, func(c schedule.Carry) bool { return c.Load == instr })
}

func (w cellWriter) writeInputs() {
	var fields, loads strings.Builder
	for i, in := range w.Code {
		if in.Op == ir.Param && !w.isCarried(i) {
			write(&fields, " ", TypeName(in.Type), " ", variable(i), ";")
			write(&loads, "      ", w.element(in.Access), ",\n")
		}
	}
	w.write("  struct Inputs {", fields.String(), " };\n  INLINE Inputs fetch(Index i, i64 row) const {\n    return {\n", loads.String(), "    };\n  }\n")
}

func (w cellWriter) writeStep(t CellTiling) {
	w.write("  template <class Team> INLINE void step(const Team& team, i64 row, const Inputs& in, Carries& c) const {\n    const Index i = team.index;\n")
	products := 0
	for i, in := range w.Code {
		declared := "    " + TypeName(in.Type) + " " + variable(i)
		switch {
		case w.isCarried(i):
			w.write(declared, " = c.", variable(i), ";\n")
		case in.Op == ir.Param:
			w.write(declared, " = in.", variable(i), ";\n")
		case in.Op == ir.MatMul:
			if in.Bits == 0 {
				weights := slices.IndexFunc(w.Weights, func(a plan.Access) bool { return a.Buffer == in.Access.Buffer && a.Layout.Equal(in.Access.Layout) })
				w.Printf("    const auto y%d = team.template multiply<W%d, %d>({{", products, weights, t.words[products])
				for _, arg := range in.Args {
					w.write(variable(arg), ", ")
				}
				w.write("}});\n")
				products++
			}
			w.Printf("%s = convert<%s>(y%d[%d]);\n", declared, TypeName(in.Type), products-1, in.Bits)
		default:
			w.write(declared, "; ", w.statement(i, in, variable, "at(i)"), "\n")
		}
	}
	for _, c := range w.Carries {
		w.write("    c.", variable(c.Load), " = ", variable(c.Next), ";\n")
	}
	w.write("    if (!team.exists) return;\n")
	for _, s := range w.Stores {
		w.write("    ", w.element(s.Access), " = ", variable(s.Instr), ";\n")
	}
	w.write("  }\n")
}
