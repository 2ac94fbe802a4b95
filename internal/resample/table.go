package resample

import "slices"

// Table is a sparse matrix, in the form that Axis.Taps returns.
type Table struct {
	In, Out  int
	Indices  []int64
	Weights  []float64
	IsRagged bool // whether a weight of zero stands for no tap, whatever its index reads
}

// entries calls f for each element of the input that counts for an element of the result.
func (t Table) entries(f func(from int64, to int, weight float64)) {
	for to := range t.Out {
		weight := 0.0
		for at := to; at < len(t.Indices); at += t.Out {
			if t.Weights == nil {
				weight++
			} else {
				weight += t.Weights[at]
			}
			if next := at + t.Out; next >= len(t.Indices) || t.Indices[next] != t.Indices[at] {
				if weight != 0 {
					f(t.Indices[at], to, weight)
				}
				weight = 0
			}
		}
	}
}

// readers returns the most results that one element of the input counts for, and at least 1.
func (t Table) readers() int {
	counts := make([]int, t.In)
	t.entries(func(from int64, _ int, _ float64) { counts[from]++ })
	return max(slices.Max(counts), 1)
}

// Transposes reports whether the transposed table is not much larger.
func (t Table) Transposes() bool {
	return t.In <= 3*len(t.Indices) && t.readers() <= 3*len(t.Indices)/t.In
}

// TransposedBytes bounds the memory that Transposed takes, if the table Transposes.
func (t Table) TransposedBytes() int { return 16 * (3*len(t.Indices) + t.In) }

// Transposed returns the table that takes the gradient of the result to that of the input.
func (t Table) Transposed() Table {
	n, used := t.readers()*t.In, make([]int, t.In)
	back := Table{In: t.Out, Out: t.In, Indices: make([]int64, n), Weights: make([]float64, n), IsRagged: true}
	t.entries(func(from int64, to int, weight float64) {
		at := used[from]*t.In + int(from)
		back.Indices[at], back.Weights[at] = int64(to), weight
		used[from]++
	})
	return back
}
