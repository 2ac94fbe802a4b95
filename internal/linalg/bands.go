package linalg

import "github.com/reef-ml/reef/internal/kernel"

// bandRows is how many rows go through the steps of a pass together, while they are in the cache.
const bandRows = 8

// passes goes over the last rows of a matrix, on all threads. Each band may add to a sum, whose
// order depends on the sizes alone. A band stays with one part, and so tends to stay with one core.
type passes struct {
	rows   int
	sums   matrix // one for each part
	parts  int
	first  int
	onBand func(top, bottom int, sum []float64)
}

func newPasses(rows, cols int) *passes {
	return &passes{rows: rows, sums: newMatrix(partsOf(rows*cols), cols)}
}

// partsOf returns a power of two for a pass over so many elements.
func partsOf(elements int) int {
	const most, each = 16, 1 << 13
	parts := 1
	for parts < most && elements >= each*parts*parts*2 {
		parts *= 2
	}
	return parts
}

// run takes the rows from first on, which have about so many elements. It returns the sum, which is valid until the next pass.
func (p *passes) run(first, elements int, s *kernel.Scratch, onBand func(top, bottom int, sum []float64)) []float64 {
	p.first, p.parts, p.onBand = first, partsOf(elements), onBand
	kernel.Run(p, p.parts, s)
	for part := 1; part < p.parts; part++ {
		addScaled(p.sums.row(0), 1, p.sums.row(part))
	}
	return p.sums.row(0)
}

// Do implements kernel.Job.
func (p *passes) Do(part int, _ *kernel.Scratch) {
	sum := p.sums.row(part)
	clear(sum)
	for top := part * bandRows; top < p.rows; top += p.parts * bandRows {
		if bottom := min(top+bandRows, p.rows); bottom > p.first {
			p.onBand(max(top, p.first), bottom, sum)
		}
	}
}
