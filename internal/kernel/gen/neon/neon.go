// Package neon compiles the generator's kernels for arm64.
//
// A kernel is described with avo's virtual registers and 32-byte vectors. Here each vector becomes two
// registers, so the 16 of AVX2 fill the 32 of NEON, and both take the same tiles and round alike.
// What only NEON can do, a description asks for with Op.
package neon

import (
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/reg"
)

// Op returns the emitter of one of the natives. As in avo the operands come in reverse, with the result last.
func Op(opcode string) func(...operand.Op) {
	return func(operands ...operand.Op) { build.Instruction(&ir.Instruction{Opcode: opcode, Operands: operands}) }
}

// Compile takes the place of avo's own passes. It drops the code that cannot be reached, and then the functions that need AVX-512.
func Compile(file *ir.File) error {
	d := data{tables: map[string]*ir.Global{}, offsets: map[[2]uint64]int{}, pool: ir.NewStaticGlobal("constants")}
	d.pool.Attributes = attr.RODATA | attr.NOPTR
	for _, s := range file.Sections {
		if g, ok := s.(*ir.Global); ok {
			d.tables[g.Symbol.Name] = g
		}
	}
	var sections []ir.Section
	for _, fn := range file.Functions() {
		if fn.Nodes = reachable(fn.Nodes); slices.ContainsFunc(fn.Instructions(), needsAVX512) {
			continue
		}
		if err := compile(fn, &d); err != nil {
			return fmt.Errorf("%s: %w", fn.Name, err)
		}
		sections = append(sections, fn)
	}
	file.Sections = append(append(sections, d.named...), d.pool)
	return pass.IncludeTextFlagHeader(file)
}

func compile(fn *ir.Function, d *data) error {
	for _, prune := range []func(*ir.Function) error{pass.PruneJumpToFollowingLabel, pass.PruneDanglingLabels} {
		if err := prune(fn); err != nil {
			return err
		}
	}
	f := newFunction(d)
	f.frame = (fn.LocalSize + 15) &^ 15
	if err := f.lower(fn.Nodes); err != nil {
		return err
	}
	numbers, err := f.allocate()
	if err != nil {
		return err
	}
	if fn.Nodes = nil; f.frame > 0 {
		fn.LocalSize = f.frame + 8 // it begins 8 bytes above the stack pointer, and the vectors at a multiple of 16
	}
	for _, in := range f.code {
		if node := in.node(numbers); node != nil {
			fn.Nodes = append(fn.Nodes, node)
		}
	}
	return nil
}

func reachable(nodes []ir.Node) (kept []ir.Node) {
	seen := make([]bool, len(nodes))
	var visit func(at int)
	visit = func(at int) {
		for ; at < len(nodes) && !seen[at]; at++ {
			seen[at] = true
			if in, ok := nodes[at].(*ir.Instruction); ok {
				if in.IsBranch {
					visit(slices.Index(nodes, ir.Node(*in.TargetLabel())))
				}
				if in.IsTerminal || in.IsUnconditionalBranch() {
					return
				}
			}
		}
	}
	visit(0)
	for i, node := range nodes {
		if seen[i] {
			kept = append(kept, node)
		}
	}
	return kept
}

func needsAVX512(in *ir.Instruction) bool {
	return slices.ContainsFunc(in.Registers(), func(r reg.Register) bool { return r.Size() == 64 })
}

// data is the read-only memory of a file.
type data struct {
	tables  map[string]*ir.Global
	named   []ir.Section // the tables whose address is taken
	pool    *ir.Global   // of the vectors that are read from the others
	offsets map[[2]uint64]int
}

// vector returns the 16 bytes at an offset from a place in a table.
func (d *data) vector(m operand.Mem, offset int) (bits [2]uint64) {
	for i := range bits {
		bits[i] = uint64(d.tables[m.Symbol.Name].Data[(m.Disp+offset)/8+i].Value.(operand.U64))
	}
	return bits
}

// offset returns where the pool has a vector.
func (d *data) offset(bits [2]uint64) int {
	if _, ok := d.offsets[bits]; !ok {
		d.offsets[bits] = d.pool.Size
		d.pool.Append(operand.U64(bits[0]))
		d.pool.Append(operand.U64(bits[1]))
	}
	return d.offsets[bits]
}

func (d *data) keep(name string) {
	if table := ir.Section(d.tables[name]); !slices.Contains(d.named, table) {
		d.named = append(d.named, table)
	}
}
