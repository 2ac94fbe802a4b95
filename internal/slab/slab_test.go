package slab

import (
	"slices"
	"testing"
)

func TestPartsDoNotShareMemory(t *testing.T) {
	var s Of[int]
	var parts [][]int
	for n := range 300 {
		parts = append(parts, s.Clone(slices.Repeat([]int{n}, n)))
	}
	for _, part := range parts {
		_ = append(part, -1)
	}
	for n, part := range parts {
		if !slices.Equal(part, slices.Repeat([]int{n}, n)) {
			t.Fatalf("part %d is %v", n, part)
		}
	}
}
