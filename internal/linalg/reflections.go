package linalg

import (
	"math"

	"github.com/reef-ml/reef/internal/kernel"
)

// reflectors is how many Householder reflections are applied at once.
const reflectors = 32

// householder finds the reflection I - tau·v·vᵀ that takes x to beta times the first axis, with LAPACK's signs. It replaces x by v.
func householder(x []float64) (beta, tau float64) {
	alpha, rest := x[0], x[1:]
	x[0] = 1
	squares := dot(rest, rest)
	if !(squares > 0x1p-900 && squares+alpha*alpha < 0x1p1000) {
		return lapack.Dlarfg(len(x), alpha, rest, 1) // which scales
	}
	beta = -math.Copysign(math.Sqrt(squares+alpha*alpha), alpha)
	kernel.Divide(rest, alpha-beta)
	return beta, (beta - alpha) / beta
}

// reflections has a vector in each row of v, which is zero before the diagonal.
type reflections struct {
	v   matrix
	tau []float64
}

// block is a product of reflections, as I + yᵀ·v.
type block struct {
	v, y matrix
	room []float64 // for reflectors rows of what it is applied to
}

// newBlock returns the memory for the blocks of h, and for applying them to so many columns.
func (h reflections) newBlock(cols int) block {
	k := min(reflectors, h.v.rows)
	return block{y: newMatrix(k, h.v.cols), room: kernel.Make[float64](k * max(cols, 1))}
}

// from returns the block that begins at a reflection, with no rows of y made yet.
func (h reflections) from(first int, memory block) block {
	v := h.v.block(first, min(first+reflectors, h.v.rows), first, h.v.cols)
	return block{v, memory.y.block(0, v.rows, 0, v.cols), memory.room}
}

// extend makes row j of y, given those before it.
func (b block) extend(j int, tau float64) {
	y := b.y.row(j)
	copy(y, b.v.row(j))
	b.v.dense(0, j, 0).MulVec(b.room, y)
	b.y.dense(0, j, 0).AddRows(y, b.room, 1)
	if tau == 0 {
		clear(y)
	} else {
		kernel.Divide(y, -1/tau)
	}
}

func (b block) transposed() block { return block{b.y, b.v, b.room} }

// apply multiplies a by the block, from the left.
func (b block) apply(a matrix, s *kernel.Scratch) {
	inColumns(a.cols, s, func(left, right int, s *kernel.Scratch) {
		k, part := b.v.rows, a.block(0, a.rows, left, right)
		projected := matrixAt(b.room[k*left:], 0, k, part.cols)
		clear(projected.data)
		projected.addProduct(b.v, part, s)
		part.addProduct(b.y.transposed(), projected, s)
	})
}

// expand sets q to the first columns of the product of the reflections.
func (h reflections) expand(q matrix, s *kernel.Scratch) {
	for i := range q.rows {
		if clear(q.row(i)); i < q.cols {
			q.row(i)[i] = 1
		}
	}
	memory := h.newBlock(q.cols)
	for first := (h.v.rows - 1) / reflectors * reflectors; first >= 0 && !s.Stopped(); first -= reflectors {
		b := h.from(first, memory)
		for j := range b.v.rows {
			b.extend(j, h.tau[first+j])
		}
		b.apply(q.block(first, q.rows, first, q.cols), s)
	}
}

// expandInside is expand for reflections that leave the first axis alone, and so have one element less.
func (h reflections) expandInside(q matrix, s *kernel.Scratch) {
	for i := range q.rows {
		q.row(i)[0] = 0
	}
	clear(q.row(0))
	q.row(0)[0] = 1
	h.expand(q.block(1, q.rows, 1, q.cols), s)
}
