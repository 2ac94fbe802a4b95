package plan

import (
	"cmp"
	"slices"

	"github.com/reef-ml/reef/internal/layout"
)

const alignment = 256

// Step is work that touches buffers, such as a Kernel.
type Step interface {
	Reads() []int
	Writes() []int
}

// Place gives each intermediate buffer that the steps write the smallest gap in the arena
// that holds it from its first write to its last read. It returns the arena's bytes.
func Place[S Step](buffers []Buffer, steps []S) (arena int) {
	lastUse, writes := make([]int, len(buffers)), make([][]int, len(steps))
	for i, k := range steps {
		writes[i] = k.Writes()
		for _, used := range [2][]int{k.Reads(), writes[i]} {
			for _, b := range used {
				lastUse[b] = i
			}
		}
	}
	var free gaps
	size := func(b int) int { return layout.RoundUp(buffers[b].Bytes(), alignment) }
	// The buffers that die at each step are a list, whose links count from 1.
	placed, dying, next := make([]bool, len(buffers)), make([]int, len(steps)), make([]int, len(buffers))
	for i := range steps {
		for _, b := range writes[i] {
			if buffers[b].Slot == Arena && !placed[b] && size(b) > 0 {
				buffers[b].Offset, placed[b] = free.take(size(b)), true
				next[b], dying[lastUse[b]] = dying[lastUse[b]], b+1
			}
		}
		arena = max(arena, free.top)
		for b := dying[i] - 1; b >= 0; b = next[b] - 1 {
			free.give(gap{buffers[b].Offset, size(b)})
		}
	}
	return arena
}

type gap struct{ offset, size int }

// gaps is the free part of an arena: all from top on, and stretches below it that do not touch.
type gaps struct {
	top              int
	bySize, byOffset []gap
}

func (f *gaps) find(g gap) int {
	i, _ := slices.BinarySearchFunc(f.bySize, g, func(a, b gap) int { return cmp.Or(a.size-b.size, a.offset-b.offset) })
	return i
}

func (f *gaps) findOffset(offset int) int {
	i, _ := slices.BinarySearchFunc(f.byOffset, offset, func(g gap, offset int) int { return g.offset - offset })
	return i
}

func (f *gaps) remove(g gap) {
	i, j := f.find(g), f.findOffset(g.offset)
	f.bySize, f.byOffset = slices.Delete(f.bySize, i, i+1), slices.Delete(f.byOffset, j, j+1)
}

func (f *gaps) take(size int) (offset int) {
	i := f.find(gap{0, size})
	if i == len(f.bySize) {
		f.top += size
		return f.top - size
	}
	g := f.bySize[i]
	if f.remove(g); g.size > size {
		f.give(gap{g.offset + size, g.size - size})
	}
	return g.offset
}

func (f *gaps) give(g gap) {
	i := f.findOffset(g.offset)
	if i < len(f.byOffset) && f.byOffset[i].offset == g.offset+g.size {
		g.size += f.byOffset[i].size
		f.remove(f.byOffset[i])
	}
	if i > 0 && f.byOffset[i-1].offset+f.byOffset[i-1].size == g.offset {
		i--
		g = gap{f.byOffset[i].offset, f.byOffset[i].size + g.size}
		f.remove(f.byOffset[i])
	}
	if g.offset+g.size == f.top {
		f.top = g.offset
		return
	}
	f.bySize, f.byOffset = slices.Insert(f.bySize, f.find(g), g), slices.Insert(f.byOffset, i, g)
}
