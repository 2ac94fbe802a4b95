package neon

import (
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
)

// reservedWords are R16 and R17, which the linker uses, R18, which macOS and Windows do, and Go's own from R26 on.
const reservedWords = 0b111<<16 | 0b111111<<26

type set = map[register]bool

// sweep goes backwards through the code, and visits each instruction that matters with the registers that are needed after it.
// It adds to those that are needed at each label, and reports whether it found new ones.
func (f *function) sweep(needed map[string]set, visit func(in *instruction, live set)) (grew bool) {
	live := set{}
	for _, in := range slices.Backward(f.code) {
		if in.leaves {
			clear(live)
		}
		if maps.Copy(live, needed[in.target]); in.label != "" && len(live) > len(needed[in.label]) {
			needed[in.label], grew = maps.Clone(live), true
		}
		written := in.regs[:in.writes]
		if len(written) > 0 && !in.signals && !slices.ContainsFunc(written, func(r register) bool { return live[r] }) {
			continue
		}
		visit(in, live)
		for _, r := range written {
			delete(live, r)
		}
		for i, r := range in.regs {
			if i >= in.writes || in.updates {
				live[r] = true
			}
		}
	}
	return grew
}

// conflicts drops the instructions that do not matter, and returns for each register those that cannot share its place.
func (f *function) conflicts() []set {
	needed := map[string]set{}
	for grew := true; grew; {
		grew = f.sweep(needed, func(*instruction, set) {})
	}
	conflicts, kept := make([]set, len(f.isVector)), []*instruction(nil)
	for r := range conflicts {
		conflicts[r] = set{}
	}
	f.sweep(needed, func(in *instruction, live set) {
		kept = append(kept, in)
		for _, w := range in.regs[:in.writes] {
			for _, r := range append(slices.Collect(maps.Keys(live)), in.regs[:in.writes]...) {
				if r != w && f.isVector[r] == f.isVector[w] && (!in.copies || r != in.regs[1]) {
					conflicts[w][r], conflicts[r][w] = true, true
				}
			}
		}
	})
	slices.Reverse(kept)
	f.code = kept
	return conflicts
}

// merge gives both sides of each copy one register, unless they conflict.
func (f *function) merge() {
	conflicts, merged := f.conflicts(), map[register]register{}
	find := func(r register) register {
		for into, ok := merged[r]; ok; into, ok = merged[r] {
			r = into
		}
		return r
	}
	for _, in := range f.code {
		if !in.copies {
			continue
		}
		if dst, src := find(in.regs[0]), find(in.regs[1]); dst != src && !conflicts[dst][src] {
			merged[dst] = src
			for r := range conflicts[dst] {
				conflicts[src][find(r)], conflicts[find(r)][src] = true, true
			}
		}
	}
	for _, in := range f.code {
		for i, r := range in.regs {
			in.regs[i] = find(r)
		}
	}
	f.code = slices.DeleteFunc(f.code, func(in *instruction) bool { return in.copies && in.regs[0] == in.regs[1] })
}

// allocate numbers the registers. Where the vectors are too many, it moves some to the frame.
func (f *function) allocate() ([]int, error) {
	f.merge()
	for original := register(len(f.isVector)); ; {
		conflicts := f.conflicts()
		numbers, stuck := f.number(conflicts)
		if numbers != nil {
			return numbers, nil
		}
		idlest, longest := stuck, 0
		for _, r := range slices.Sorted(maps.Keys(conflicts[stuck])) {
			if idle := f.idleAt(stuck, r); r < original && idle > longest {
				idlest, longest = r, idle
			}
		}
		if !f.isVector[stuck] || idlest == stuck {
			return nil, errors.New("too few registers")
		}
		f.spill(idlest)
	}
}

// number takes the registers as they come. If it finds no number for one, it returns only that.
func (f *function) number(conflicts []set) (numbers []int, stuck register) {
	numbers = slices.Repeat([]int{-1}, len(conflicts))
	for _, in := range f.code {
		for _, r := range in.regs {
			if numbers[r] >= 0 {
				continue
			}
			var taken uint32
			if !f.isVector[r] {
				taken = reservedWords
			}
			for other := range conflicts[r] {
				if numbers[other] >= 0 {
					taken |= 1 << numbers[other]
				}
			}
			if numbers[r] = bits.TrailingZeros32(^taken); numbers[r] == 32 {
				return nil, r
			}
		}
	}
	return numbers, 0
}

// idleAt returns how many instructions do without r around the first that names another register, or 0 if r comes only later.
func (f *function) idleAt(other, r register) int {
	names := func(r register) func(*instruction) bool {
		return func(in *instruction) bool { return slices.Contains(in.regs, r) }
	}
	at := slices.IndexFunc(f.code, names(other))
	next := slices.IndexFunc(f.code[at:], names(r))
	for before := at - 1; before >= 0 && next != 0; before-- {
		if names(r)(f.code[before]) {
			return at - before + max(next, 0)
		}
	}
	return 0
}

// spill keeps a vector in the frame, and gives each instruction that names it a register of its own.
func (f *function) spill(r register) {
	code, slot := f.code, fmt.Sprintf("%d(RSP)", 16+f.frame)
	f.code, f.frame = nil, f.frame+16
	for _, in := range code {
		at := slices.Index(in.regs, r)
		if at < 0 {
			f.code = append(f.code, in)
			continue
		}
		own := f.newRegister(true)
		if in.updates || slices.Contains(in.regs[in.writes:], r) {
			f.emit(instruction{text: "FMOVQ " + slot + ", F%d", regs: []register{own}, writes: 1})
		}
		for i := range in.regs {
			if in.regs[i] == r {
				in.regs[i] = own
			}
		}
		if f.code = append(f.code, in); at < in.writes {
			f.emit(instruction{text: "FMOVQ F%d, " + slot, regs: []register{own}})
		}
	}
}
