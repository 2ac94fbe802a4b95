package plan

import (
	"cmp"
	"slices"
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
	lastUse := make([]int, len(buffers))
	for i, k := range steps {
		for _, b := range append(k.Reads(), k.Writes()...) {
			lastUse[b] = i
		}
	}
	free := gaps{starts: map[int]int{}, ends: map[int]int{}}
	placed, dying := make([]bool, len(buffers)), make([][]gap, len(steps))
	for i, k := range steps {
		for _, b := range k.Writes() {
			if buffer := &buffers[b]; buffer.Slot == Arena && !placed[b] && buffer.Bytes() > 0 {
				size := (buffer.Bytes() + alignment - 1) / alignment * alignment
				buffer.Offset, placed[b] = free.take(size), true
				dying[lastUse[b]] = append(dying[lastUse[b]], gap{buffer.Offset, size})
			}
		}
		arena = max(arena, free.top)
		for _, g := range dying[i] {
			free.give(g)
		}
	}
	return arena
}

type gap struct{ offset, size int }

// gaps is the free part of an arena: all from top on, and stretches below it that do not touch.
type gaps struct {
	top          int
	bySize       []gap
	starts, ends map[int]int // the size of the gap that starts or ends at an offset
}

func (f *gaps) find(g gap) int {
	i, _ := slices.BinarySearchFunc(f.bySize, g, func(a, b gap) int { return cmp.Or(a.size-b.size, a.offset-b.offset) })
	return i
}

func (f *gaps) remove(g gap) {
	i := f.find(g)
	f.bySize = slices.Delete(f.bySize, i, i+1)
	delete(f.starts, g.offset)
	delete(f.ends, g.offset+g.size)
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
	if size := f.starts[g.offset+g.size]; size > 0 {
		f.remove(gap{g.offset + g.size, size})
		g.size += size
	}
	if size := f.ends[g.offset]; size > 0 {
		f.remove(gap{g.offset - size, size})
		g = gap{g.offset - size, g.size + size}
	}
	if g.offset+g.size == f.top {
		f.top = g.offset
		return
	}
	f.bySize = slices.Insert(f.bySize, f.find(g), g)
	f.starts[g.offset], f.ends[g.offset+g.size] = g.size, g.size
}
