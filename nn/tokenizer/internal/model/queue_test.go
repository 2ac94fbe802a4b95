package model

import (
	"math/rand/v2"
	"testing"
)

func TestBucketsKeepTheHeapsOrder(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var short, long queue
	short.reset(1)
	long.reset(longWord)
	for i := range 20000 {
		if i < 2000 || i < 10000 && r.IntN(2) == 0 {
			rank, position := r.Int32N(50), r.Int32N(1000)
			short.push(rank, position)
			long.push(rank, position)
			continue
		}
		rank, position, ok := short.pop()
		if a, b, c := long.pop(); a != rank || b != position || c != ok {
			t.Fatalf("step %d gives %d at %d, want %d at %d", i, a, b, rank, position)
		}
	}
}
