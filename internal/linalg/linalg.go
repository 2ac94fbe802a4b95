// Package linalg has the factorisations and transforms that run on the host, each an ir.Computer over a
// batch of row-major Float64 matrices. Their loops are package kernel's, and gonum's LAPACK has the small steps.
//
// Nothing here registers itself, so a program links only those that it uses.
package linalg

import (
	"fmt"
	"sync"

	"gonum.org/v1/gonum/lapack/gonum"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// lapack is named directly, since a program may have given lapack64 another.
var lapack gonum.Implementation

// partWork is the least work, in multiplications, that repays handing a part to another thread.
const partWork = 1 << 17

type job func(part int, s *kernel.Scratch)

func (j job) Do(part int, s *kernel.Scratch) { j(part, s) }

// ranges shares a batch among the threads, given the work of one item.
func ranges(count int, work float64, s *kernel.Scratch, do func(first, end int, s *kernel.Scratch)) {
	size := int(partWork/(work+64)) + 1
	kernel.Run(job(func(part int, s *kernel.Scratch) {
		do(part*size, min((part+1)*size, count), s)
	}), layout.CeilDiv(count, size), s)
}

// inColumns shares columns among the threads, in groups that depend on their number alone.
func inColumns(cols int, s *kernel.Scratch, do func(left, right int, s *kernel.Scratch)) {
	parts := layout.CeilDiv(cols, groupCols)
	if parts > 1 {
		parts += parts % 2
	}
	edge := func(part int) int { return min((cols*part/parts+7)&^7, cols) }
	kernel.Run(job(func(part int, s *kernel.Scratch) { do(edge(part), edge(part+1), s) }), parts, s)
}

// groupCols is about the most columns in such a group.
const groupCols = 128

// each calls do for the matrices of a batch, and returns the error of the first that has one. That is worded to follow "the matrix".
func each(count int, work float64, s *kernel.Scratch, do func(i int, s *kernel.Scratch) error) (failure error) {
	var mu sync.Mutex
	failed := count
	ranges(count, work, s, func(first, end int, s *kernel.Scratch) {
		for i := first; i < end; i++ {
			if err := do(i, s); err != nil {
				mu.Lock()
				defer mu.Unlock()
				if i < failed {
					failed, failure = i, err
				}
				return
			}
		}
	})
	switch {
	case failure == nil:
		return nil
	case count == 1:
		return fmt.Errorf("the matrix %w", failure)
	}
	return fmt.Errorf("matrix %d of the batch %w", failed, failure)
}

// item returns the i-th of the items of a size.
func item(batch []float64, i, size int) []float64 { return batch[i*size:][:size] }

func volume(a, b, c int) float64 { return float64(a) * float64(b) * float64(c) }

// floatsOf returns n elements of a Scratch's Memory.
func floatsOf(s *kernel.Scratch, n int) []float64 { return kernel.Slice[float64](s.Memory(8*n), n) }
