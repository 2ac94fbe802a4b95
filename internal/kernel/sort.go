package kernel

import (
	"math"
	"sort"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// Item is an element being sorted: its index, and a key that is in the order wanted.
type Item struct {
	Key   uint64
	Index int64
}

// Sorter finds the first K elements of a stable order of Float32, Float64 or Int64
// elements, in which the zeros are equal, and all NaNs are equal and the largest.
type Sorter struct {
	Type       dtype.Type
	Descending bool
	K          int
}

const (
	keyTile      = 256 // keys are made this many at a time
	topBlock     = 16  // elements that are passed over together
	maxInsertion = 48  // the most items that insertion sorts faster than radix passes do
)

// Sort returns, in s, the first K items of the elements of a row from index first up to end.
//
// It collects about twice K of them, sorts these and drops the later half. From
// then on only items that beat the last one kept are collected, and few do.
func (o Sorter) Sort(row unsafe.Pointer, first, end int, s *Scratch) []Item {
	room := min(end-first, o.K+max(o.K, 8))
	memory := Slice[Item](s.Memory((2*room+keyTile/2)*int(unsafe.Sizeof(Item{}))), 2*room+keyTile/2)
	items, spare, keys := memory[:0:room], memory[room:2*room], Slice[uint64](Pointer(memory[2*room:]), keyTile)
	limit, limited, floor := Item{}, false, 0.0
	tops, largest := Slice[float64](Pointer(keys[keyTile-keyTile/topBlock:]), keyTile/topBlock), Largest[o.Type]
	for n := 0; first < end; first += n {
		if s.Stopped() {
			return nil
		}
		// A vector pass finds the blocks in which nothing beats the limit. Their keys leave room for its results.
		block := keyTile
		if n = min(keyTile, end-first); !limited {
			n = min(n, room+1-len(items))
		} else if o.Descending && largest != nil && n >= topBlock {
			n, block = n&^(topBlock-1), topBlock
			Fill(tops, largest.Zero)
			largest.Rows(tops[:n/topBlock], unsafe.Add(row, first*o.Type.Size()), block)
		}
		for b := 0; b*block < n; b++ {
			if block == topBlock && tops[b] <= floor {
				continue
			}
			from, some := first+b*block, keys[:min(block, n)]
			o.keys(some, unsafe.Add(row, from*o.Type.Size()))
			for i, key := range some {
				if limited && key >= limit.Key {
					continue
				}
				if len(items) == room {
					items, spare = sortItems(items, spare, s)
					if s.Stopped() {
						return nil
					}
					items, limit, limited = items[:o.K], items[o.K-1], true
					if largest != nil {
						floor = codecs[o.Type].getFloat(unsafe.Add(row, int(limit.Index)*o.Type.Size()))
					}
				}
				items = append(items, Item{key, int64(from + i)})
			}
		}
	}
	items, _ = sortItems(items, spare, s)
	return items[:min(len(items), o.K)]
}

func (o Sorter) keys(keys []uint64, x unsafe.Pointer) {
	var flip uint64
	if o.Descending {
		flip = math.MaxUint64
	}
	switch o.Type {
	case dtype.Float32:
		for i, bits := range Slice[uint32](x, len(keys)) {
			keys[i] = floatKey(uint64(bits)<<32, 0x7f800000<<32) ^ flip
		}
	case dtype.Float64:
		for i, bits := range Slice[uint64](x, len(keys)) {
			keys[i] = floatKey(bits, 0x7ff<<52) ^ flip
		}
	default:
		for i, bits := range Slice[uint64](x, len(keys)) {
			keys[i] = bits ^ 1<<63 ^ flip
		}
	}
}

// floatKey takes the bits of a float and of infinity, aligned to the top. Low bits that are zero stay so.
func floatKey(bits, inf uint64) uint64 {
	magnitude, negative := bits&^(1<<63), uint64(int64(bits)>>63)
	if magnitude > inf {
		return inf + 1<<32 + 1<<63
	}
	return (magnitude ^ negative) - negative + 1<<63
}

// sortItems sorts stably. The result is in the memory of items or in that of spare, and it returns the other too.
func sortItems(items, spare []Item, s *Scratch) (sorted, free []Item) {
	if len(items) <= maxInsertion {
		for i, item := range items {
			for ; i > 0 && items[i-1].Key > item.Key; i-- {
				items[i] = items[i-1]
			}
			items[i] = item
		}
		return items, spare
	}
	var varying uint64
	for first, end := range s.Stretches(len(items)) {
		for _, item := range items[first:end] {
			varying |= item.Key ^ items[0].Key
		}
	}
	spare = spare[:len(items)]
	for shift := uint(0); shift < 64; shift += 8 {
		if uint8(varying>>shift) == 0 {
			continue
		}
		var next [256]int
		for first, end := range s.Stretches(len(items)) {
			for _, item := range items[first:end] {
				next[uint8(item.Key>>shift)]++
			}
		}
		place := 0
		for digit := range next {
			next[digit], place = place, place+next[digit]
		}
		for first, end := range s.Stretches(len(items)) {
			for _, item := range items[first:end] {
				digit := uint8(item.Key >> shift)
				spare[next[digit]] = item
				next[digit]++
			}
		}
		items, spare = spare, items
	}
	return items, spare
}

// MergeItems fills dst with the items from number first on of the stable merge of a and b.
func MergeItems(dst, a, b []Item, first int) {
	least := max(first-len(b), 0)
	i := least + sort.Search(min(first, len(a))-least, func(n int) bool { return b[first-least-n-1].Key < a[least+n].Key })
	j := first - i
	for n := range dst {
		if j == len(b) || i < len(a) && a[i].Key <= b[j].Key {
			dst[n], i = a[i], i+1
		} else {
			dst[n], j = b[j], j+1
		}
	}
}
