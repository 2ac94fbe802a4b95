// Package batching has what the sources of batches in several packages share.
package batching

import (
	"fmt"
	"slices"

	"github.com/reef-ml/reef/internal/layout"
)

// CheckIndices returns an error unless each is that of one of n examples.
func CheckIndices(indices []int, n int) error {
	if i := slices.IndexFunc(indices, func(i int) bool { return i < 0 || i >= n }); i >= 0 {
		return fmt.Errorf("index %d is out of range for %d examples", indices[i], n)
	}
	return nil
}

// PaddedLength returns the length to which a batch of sequences is padded, given its longest. Four lengths
// for each doubling waste at most a fifth, and keep the compiled programs few.
func PaddedLength(longest int) int {
	return layout.RoundUp(longest, max(8, layout.CeilPow2(longest)/8))
}
