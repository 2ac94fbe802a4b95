package linalg

import "github.com/reef-ml/reef/internal/kernel"

// QR takes [M,N] with M at least N, and returns the [M,N] with orthonormal columns and then the upper triangle [N,N].
type QR struct{ M, N int }

// Name implements ir.Computer.
func (QR) Name() string { return "qr" }

// Work implements ir.Computer.
func (f QR) Work() float64 { return 4 * float64(f.N) }

// Compute implements ir.Computer.
func (f QR) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	m, n := f.M, f.N
	return each(len(in[0])/(m*n), 4*volume(m, n, n), s, func(i int, s *kernel.Scratch) error {
		both := item(out, i, (m+n)*n)
		q, r := matrixAt(both, 0, m, n), matrixAt(both[m*n:], 0, n, n)
		copy(q.data, item(in[0], i, m*n))
		triangulate(q, r, s).expand(q, s)
		return nil
	})
}

// triangulate sets r, and returns the reflections that make Q. It spoils a.
func triangulate(a, r matrix, s *kernel.Scratch) reflections {
	m, n := a.rows, a.cols
	h := newReflections(newMatrix(n, m))
	h.hasLast = true
	for first := 0; first < n && !s.Stopped(); first += reflectors {
		b := h.from(first)
		end := first + b.v.rows
		b.v.set(1, a.block(first, m, first, end).transposed())
		for j := range b.v.rows {
			column, k := b.v.row(j), first+j
			b.y.dense(0, j, 0).MulVec(b.room, column)
			b.v.dense(0, j, 0).AddRows(column, b.room, 1)
			for i, v := range column[:j] {
				a.row(first + i)[k], column[i] = v, 0
			}
			a.row(k)[k], h.tau[k] = householder(column[j:])
			b.extend(j, h.tau[k])
		}
		b.transposed().apply(a.block(first, m, end, n), s)
	}
	for k := range n {
		clear(r.row(k)[:k])
		copy(r.row(k)[k:], a.row(k)[k:])
	}
	return h
}
