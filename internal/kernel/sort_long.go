package kernel

import (
	"math/bits"
	"unsafe"
)

// Buckets is how many ranges of the order a long row is cut into.
const Buckets = 256

// Splitters has the first item of each bucket. Since indices break ties, equal elements spread over buckets too.
type Splitters [Buckets]Item

// items makes those for some indices into a row.
func (o Sorter) items(dst []Item, row unsafe.Pointer, indices []int64) {
	var elements, keys [keyTile]uint64
	for first := 0; first < len(indices); first += keyTile {
		some := indices[first:min(first+keyTile, len(indices))]
		Gather(unsafe.Pointer(&elements), row, o.Type.Size(), some)
		o.keys(keys[:len(some)], unsafe.Pointer(&elements))
		for i, index := range some {
			dst[first+i] = Item{keys[i], index}
		}
	}
}

// Reorder sorts ascending indices into a row by their elements.
func (o Sorter) Reorder(indices []int64, row unsafe.Pointer, s *Scratch) {
	n := len(indices)
	memory := Slice[Item](s.Memory(2*n*int(unsafe.Sizeof(Item{}))+1), 2*n)
	for first, end := range s.Stretches(n) {
		o.items(memory[first:], row, indices[first:end])
	}
	items, _ := sortItems(memory[:n], memory[n:], s)
	for first, end := range s.Stretches(n) {
		for i, item := range items[first:end] {
			indices[first+i] = item.Index
		}
	}
}

// Split chooses splitters from a sample of a row of n elements. It takes room for the sample's indices, of which there are at most n.
func (o Sorter) Split(splitters *Splitters, row unsafe.Pointer, n int, sample []int64, s *Scratch) {
	step := n / len(sample)
	for i := range sample {
		jitter, _ := bits.Mul64(uint64(i)*0x9e3779b97f4a7c15, uint64(step)) // or a row with the sample's period would show one phase
		sample[i] = int64(i*step) + int64(jitter)
	}
	o.Reorder(sample, row, s)
	for b := range splitters {
		o.items(splitters[b:], row, sample[b*len(sample)/Buckets:][:1])
	}
}

// Classify writes the bucket of each element of a row from index first on, and counts them.
func (o Sorter) Classify(buckets []uint8, counts *[Buckets]int, splitters *Splitters, row unsafe.Pointer, first int) {
	var memory [keyTile]uint64
	for done := 0; done < len(buckets); done += keyTile {
		keys, ids := memory[:min(keyTile, len(buckets)-done)], buckets[done:]
		o.keys(keys, unsafe.Add(row, (first+done)*o.Type.Size()))
		clear(ids[:len(keys)])
		for step := uint8(Buckets / 2); step > 0; step /= 2 { // all take each step of the search together, so that none waits
			for i, key := range keys {
				t := &splitters[ids[i]+step]
				_, before := bits.Sub64(uint64(first+done+i), uint64(t.Index), 0)
				_, before = bits.Sub64(key, t.Key, before)
				ids[i] += step & uint8(before-1)
			}
		}
		for _, id := range ids[:len(keys)] {
			counts[id]++
		}
	}
}
