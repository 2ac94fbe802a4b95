package model

import (
	"math"
	"slices"
)

// longWord is the number of symbols from which a heap alone is slower than buckets.
const longWord = 2048

// queue yields merges by rank, and then by position. For a long word, those of later ranks wait in a bucket each, so
// that the cost of a merge does not grow with the word.
type queue struct {
	rank    int32   // the greatest that has left its bucket
	run     []int32 // the positions from that bucket, sorted
	due     heap    // merges pushed with at most that rank
	ranks   heap    // of the buckets
	buckets map[int32]*[]int32
}

func entry(rank, position int32) uint64 { return uint64(rank)<<32 | uint64(position) }

// reset readies an empty queue for a word.
func (q *queue) reset(symbols int) {
	if q.rank = math.MaxInt32; symbols >= longWord {
		q.rank, q.buckets = -1, map[int32]*[]int32{}
	}
}

func (q *queue) push(rank, position int32) {
	if rank <= q.rank {
		q.due.push(entry(rank, position))
	} else if bucket := q.buckets[rank]; bucket != nil {
		*bucket = append(*bucket, position)
	} else {
		q.buckets[rank] = &[]int32{position}
		q.ranks.push(uint64(rank))
	}
}

func (q *queue) pop() (rank, position int32, ok bool) {
	if len(q.run) == 0 && len(q.due) == 0 {
		if len(q.ranks) == 0 {
			return 0, 0, false
		}
		q.rank = int32(q.ranks.pop())
		q.run = *q.buckets[q.rank]
		delete(q.buckets, q.rank)
		slices.Sort(q.run)
	}
	if len(q.run) > 0 && (len(q.due) == 0 || entry(q.rank, q.run[0]) < q.due[0]) {
		position, q.run = q.run[0], q.run[1:]
		return q.rank, position, true
	}
	e := q.due.pop()
	return int32(e >> 32), int32(e), true
}

// heap has its least element first.
type heap []uint64

func (h *heap) push(x uint64) {
	s := append(*h, x)
	i := len(s) - 1
	for ; i > 0 && x < s[(i-1)/2]; i = (i - 1) / 2 {
		s[i] = s[(i-1)/2]
	}
	s[i], *h = x, s
}

func (h *heap) pop() uint64 {
	s, n := *h, len(*h)-1
	least, x, i := s[0], s[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && s[child+1] < s[child] {
			child++
		}
		if x <= s[child] {
			break
		}
		s[i], i = s[child], child
	}
	s[i], *h = x, s[:n]
	return least
}
