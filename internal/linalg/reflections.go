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

// reflections has a vector in each row of v, which is zero before the diagonal. Their product is applied to no more columns than v has rows.
type reflections struct {
	v, y      matrix // y is for one block
	tau, room []float64
	hasLast   bool // whether y is that of the last block
}

func newReflections(v matrix) reflections {
	k := min(reflectors, v.rows)
	memory := kernel.Make[float64]((1 + k) * v.rows)
	return reflections{v: v, y: newMatrix(k, v.cols), tau: memory[:v.rows], room: memory[v.rows:]}
}

// block is a product of reflections, as I + yᵀ·v.
type block struct {
	v, y matrix
	room []float64 // for as many rows of what it is applied to
}

// from returns the block that begins at a reflection, whose y is yet to be made.
func (h reflections) from(first int) block {
	v := h.v.block(first, min(first+reflectors, h.v.rows), first, h.v.cols)
	return block{v, h.y.block(0, v.rows, 0, v.cols), h.room}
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
	if a.cols > groupCols {
		v, y, room := b.v, b.y, b.room
		inColumns(a.cols, s, func(left, right int, s *kernel.Scratch) {
			block{v, y, room[v.rows*left:]}.applyAtOnce(a.block(0, a.rows, left, right), s)
		})
	} else if a.cols > 0 {
		b.applyAtOnce(a, s)
	}
}

func (b block) applyAtOnce(a matrix, s *kernel.Scratch) {
	projected := matrixAt(b.room, 0, b.v.rows, a.cols)
	clear(projected.data)
	projected.addProduct(b.v, a, s)
	a.addProduct(b.y.transposed(), projected, s)
}

// expand sets q, which is no block of another, to the first columns of the product of the reflections. If
// they have one element less than its columns, they leave the first axis alone.
func (h reflections) expand(q matrix, s *kernel.Scratch) {
	clear(q.data)
	for i := range q.cols {
		q.row(i)[i] = 1
	}
	for first := (h.v.rows - 1) / reflectors * reflectors; first >= 0 && !s.Stopped(); first -= reflectors {
		b, corner := h.from(first), first+q.rows-h.v.cols
		for j := 0; j < b.v.rows && !h.hasLast; j++ {
			b.extend(j, h.tau[first+j])
		}
		b.apply(q.block(corner, q.rows, corner, q.cols), s)
		h.hasLast = false
	}
}
