package kernel

import (
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// RandomWord takes a seed, a stream and an index, and returns word index%4 of
// the Philox block whose key is the seed and whose counter is stream<<64 | index/4.
var RandomWord = &Family{dtype.Int64: randomWords}

// philoxRun is a run of consecutive blocks.
type philoxRun [32 * 4]uint32

func randomWords(a *Args) {
	var run philoxRun
	var first, known uint64 // the words in run
	dst, indices := Slice[uint64](a.Dst, a.N), a.Src[2]
	for i := 0; i < len(dst); {
		index := element[uint64](indices, i)
		if index-first >= known {
			seed, stream := element[uint64](a.Src[0], i), element[uint64](a.Src[1], i)
			first, known = index&^3, 0
			if a.Src[0].Mask|a.Src[1].Mask == 0 && i+1 < len(dst) && element[uint64](indices, i+1)-index <= 4 {
				known = run.fill(seed, stream, index/4, len(dst)-i)
			} else {
				run[0], run[1], run[2], run[3] = philox(seed, stream, index/4)
			}
		}
		dst[i] = uint64(run[(index-first)%uint64(len(run))])
		i += 1 + run.pick(dst[i+1:], indices, i+1, first, known)
	}
}

// pick fills dst with the words at the indices from the given one on, as long as the run has them. It returns how many it had.
func (r *philoxRun) pick(dst []uint64, indices Operand, from int, first, known uint64) int {
	if indices.Mask == 0 {
		return 0
	}
	for i, index := range Slice[uint64](indices.Ptr, from+len(dst))[from:] {
		if index-first >= known {
			return i
		}
		dst[i] = uint64(r[(index-first)%uint64(len(r))])
	}
	return len(dst)
}

// fill computes blocks from low on, for about the wanted number of words, and returns the number of words.
func (r *philoxRun) fill(key, high, low uint64, wanted int) uint64 {
	blocks := min(layout.CeilDiv(wanted, 32)*8, len(r)/4)
	if !vectorPhilox(r, key, high, low, blocks) {
		for b := range blocks {
			r[4*b], r[4*b+1], r[4*b+2], r[4*b+3] = philox(key, high, low+uint64(b))
		}
	}
	return uint64(4 * blocks)
}

// philox is Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random
// numbers: as easy as 1, 2, 3" (2011). The counter is high<<64 | low.
func philox(key, high, low uint64) (c0, c1, c2, c3 uint32) {
	k0, k1 := uint32(key), uint32(key>>32)
	c0, c1, c2, c3 = uint32(low), uint32(low>>32), uint32(high), uint32(high>>32)
	for range 10 {
		p, q := 0xd2511f53*uint64(c0), 0xcd9e8d57*uint64(c2)
		c0, c1, c2, c3 = uint32(q>>32)^c1^k0, uint32(q), uint32(p>>32)^c3^k1, uint32(p)
		k0, k1 = k0+0x9e3779b9, k1+0xbb67ae85
	}
	return c0, c1, c2, c3
}
