package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// A product with few rows or columns would spend its time packing the other operand,
// to use it just once or twice. If both operands are contiguous along K, as in a linear
// layer on one example, it is computed as dot products.
const maxDotRows, minDotDepth = 4, 32

// fourDots multiply x with four vectors that lie stride bytes apart, over a positive multiple of 64 bytes.
var fourDots = [dtype.End]func(dst, x, y unsafe.Pointer, stride, bytes int){dtype.Float32: portableDots[float32], dtype.Float64: portableDots[float64]}

func portableDots[T float](dst, x, y unsafe.Pointer, stride, bytes int) {
	n := bytes / int(unsafe.Sizeof(T(0)))
	a, b, c, d := Slice[T](y, n), Slice[T](unsafe.Add(y, stride), n), Slice[T](unsafe.Add(y, 2*stride), n), Slice[T](unsafe.Add(y, 3*stride), n)
	var s0, s1, s2, s3 T
	for k, v := range Slice[T](x, n) {
		s0, s1, s2, s3 = s0+v*a[k], s1+v*b[k], s2+v*c[k], s3+v*d[k]
	}
	*(*[4]T)(dst) = [4]T{s0, s1, s2, s3}
}

// splitDots turns the product so that A has the few rows, and is Split for it.
func (g *Gemm) splitDots(threads int) int {
	if g.M > g.N {
		turn := func(m Matrix) Matrix { return Matrix{m.Ptr, m.Batch, m.Col, m.Row} }
		g.M, g.N, g.A, g.B, g.C = g.N, g.M, turn(g.B), turn(g.A), turn(g.C)
	}
	g.tile, g.cols = nil, ceilDiv(g.N, 4*ceilDiv(threads, g.Batch))*4
	return g.Batch * ceilDiv(g.N, g.cols)
}

func dots[T float](g *Gemm, part int, s *Scratch) {
	across, size := ceilDiv(g.N, g.cols), g.Type.Size()
	batch, left := part/across, part%across*g.cols
	body, sums := g.K*size&^63/size, (*[4]T)(s.Memory(4*size))
	for col, end := left, min(left+g.cols, g.N); col < end && !s.Stopped(); {
		// The last columns go one by one, each as four equal vectors.
		n, stride := 4, g.B.Col
		if end-col < 4 {
			n, stride = 1, 0
		}
		y := unsafe.Pointer(at[T](g.B.Ptr, batch*g.B.Batch+col*g.B.Col))
		for row := range g.M {
			x := unsafe.Slice(at[T](g.A.Ptr, batch*g.A.Batch+row*g.A.Row), g.K)
			fourDots[g.Type](unsafe.Pointer(sums), Pointer(x), y, stride*size, body*size)
			for i, sum := range sums[:n] {
				for k := body; k < g.K; k++ {
					sum += x[k] * *at[T](y, i*stride+k)
				}
				c := at[T](g.C.Ptr, batch*g.C.Batch+row*g.C.Row+(col+i)*g.C.Col)
				if g.Accumulate {
					sum += *c
				}
				*c = sum
			}
		}
		col += n
	}
	if n := min(g.cols, g.N-left); g.Finisher != nil && !s.Stopped() {
		if first := batch*g.C.Batch + left*g.C.Col; g.C.Col == 1 && (g.M == 1 || g.C.Row > 1) {
			g.Finisher.Finish(first, g.M, n, g.C.Row, s)
		} else {
			g.Finisher.Finish(first, n, g.M, g.C.Col, s)
		}
	}
}
