package linalg

import (
	lapackapi "gonum.org/v1/gonum/lapack"

	"github.com/reef-ml/reef/internal/kernel"
)

// QR takes [M,N] with M at least N, and returns the [M,N] with orthonormal columns and then the upper triangle [N,N].
type QR struct{ M, N int }

// Name implements ir.Computer.
func (QR) Name() string { return "qr" }

// Work implements ir.Computer.
func (f QR) Work() float64 { return 4 * float64(f.N) }

// reflectors is how many Householder reflections are applied at once.
const reflectors = 16

// Compute implements ir.Computer.
func (f QR) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	m, n := f.M, f.N
	return each(len(in[0])/(m*n), 4*volume(m, n, n), s, func(i int, s *kernel.Scratch) error {
		both := matrixAt(out, i, m+n, n)
		copy(both.data, item(in[0], i, m*n))
		orthogonalise(both.block(0, m, 0, n), both.block(m, m+n, 0, n), s)
		return nil
	})
}

// orthogonalise replaces a contiguous matrix by its Q, and sets r.
func orthogonalise(q, r matrix, s *kernel.Scratch) {
	m, n := q.rows, q.cols
	var blocks []reflection
	for first := 0; first < n; first += reflectors {
		end := min(first+reflectors, n)
		h := reduce(q.block(first, m, first, end))
		h.apply(h.t.transposed(), q.block(first, m, end, n), s)
		blocks = append(blocks, h)
	}
	for k := range n {
		clear(r.row(k)[:k])
		copy(r.row(k)[k:], q.row(k)[k:])
	}
	clear(q.data[:m*n])
	for k := range n {
		q.row(k)[k] = 1
	}
	for b := len(blocks) - 1; b >= 0; b-- {
		blocks[b].apply(blocks[b].t, q.block(b*reflectors, m, b*reflectors, n), s)
	}
}

// reflection is a product of Householder reflections, as I + vᵀ·t·v.
type reflection struct{ v, t matrix }

// reduce makes the upper triangle of a panel that of its R. It factorises the transpose, whose vectors are contiguous.
func reduce(panel matrix) reflection {
	m, k := panel.rows, panel.cols
	memory := kernel.Make[float64](k*m + k*k + 2*k)
	v, t, tau, work := matrixAt(memory, 0, k, m), matrixAt(memory[k*m:], 0, k, k), memory[k*m+k*k:][:k], memory[k*m+k*k+k:]
	v.set(1, panel.transposed())
	lapack.Dgelq2(k, m, v.data, m, tau, work)
	panel.block(0, k, 0, k).set(1, v.block(0, k, 0, k).transposed())
	for j := range k {
		clear(v.row(j)[:j])
		v.row(j)[j] = 1
	}
	lapack.Dlarft(lapackapi.Forward, lapackapi.RowWise, m, k, v.data, m, tau, t.data, k)
	t.set(-1, t)
	return reflection{v, t}
}

// apply multiplies a by the reflection, given its t, or by its transpose, given that of t.
func (h reflection) apply(t, a matrix, s *kernel.Scratch) {
	if a.cols == 0 {
		return
	}
	memory := kernel.Make[float64](2 * t.rows * a.cols)
	projected, scaled := matrixAt(memory, 0, t.rows, a.cols), matrixAt(memory, 1, t.rows, a.cols)
	projected.addProduct(h.v, a, s)
	scaled.addProduct(t, projected, s)
	a.addProduct(h.v.transposed(), scaled, s)
}
