package kernel

import (
	"cmp"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// suitsDots reports whether a product would spend its time packing one operand, to use it for just a few
// rows. If both operands are contiguous along K, as in a linear layer on a few examples, it is computed
// as dot products. Its time is then the memory's, which is fastest on several long streams.
func suitsDots(rows, depth int) bool { return rows <= 4 && depth >= 32 || rows <= 12 && depth >= 256 }

// dotAhead is how many bytes ahead each stream is fetched.
const dotAhead = 1024

// dotArgs describe the products of some rows of x with four vectors y, of a positive multiple of 64 bytes. Strides are in bytes.
type dotArgs struct {
	x, y, c     unsafe.Pointer
	xRow, yStep int
	cRow, cStep int
	rows, bytes int
	// A kernel goes on with the vectors that follow each of y, and the next elements of c, until it has done count.
	count int
	// For each 64 bytes of y, a kernel fetches four addresses yStep apart from ahead on, and adds step to that.
	ahead uintptr
	step  int
}

var portableDotKernels = [dtype.End]func(*dotArgs){
	dtype.Float32: portableDots(floatDots[float32]), dtype.Float64: portableDots(floatDots[float64]),
	dtype.BFloat16: portableDots(halfDots(BF16Value)), dtype.Float16: portableDots(halfDots(F16Value)),
}

func portableDots[T float](four func(x, y unsafe.Pointer, stride, bytes int) [4]T) func(*dotArgs) {
	return func(a *dotArgs) {
		for n := range a.count {
			for r := range a.rows {
				for i, sum := range four(unsafe.Add(a.x, r*a.xRow), unsafe.Add(a.y, n*a.bytes), a.yStep, a.bytes) {
					*at[T](unsafe.Add(a.c, r*a.cRow+i*a.cStep), n) = sum
				}
			}
		}
	}
}

func floatDots[T float](x, y unsafe.Pointer, stride, bytes int) [4]T {
	n := bytes / int(unsafe.Sizeof(T(0)))
	a, b, c, d := Slice[T](y, n), Slice[T](unsafe.Add(y, stride), n), Slice[T](unsafe.Add(y, 2*stride), n), Slice[T](unsafe.Add(y, 3*stride), n)
	var s0, s1, s2, s3 T
	for k, v := range Slice[T](x, n) {
		s0, s1, s2, s3 = s0+v*a[k], s1+v*b[k], s2+v*c[k], s3+v*d[k]
	}
	return [4]T{s0, s1, s2, s3}
}

func halfDots(value func(uint16) float64) func(x, y unsafe.Pointer, stride, bytes int) [4]float32 {
	return func(x, y unsafe.Pointer, stride, bytes int) (sums [4]float32) {
		for i := range sums {
			for k, h := range Slice[uint16](unsafe.Add(y, i*stride), bytes/2) {
				sums[i] += *at[float32](x, k) * float32(value(h))
			}
		}
		return sums
	}
}

// splitDots turns the product so that A has the few rows, and is Split for it.
func (g *Gemm) splitDots(threads int) int {
	g.way, g.TypeA, g.TypeB = byDots, cmp.Or(g.TypeA, g.Type), cmp.Or(g.TypeB, g.Type)
	if g.M > g.N {
		g.M, g.N, g.A, g.B, g.C, g.TypeA, g.TypeB = g.N, g.M, g.B.turned(), g.A.turned(), g.C.turned(), g.TypeB, g.TypeA
	}
	const partElements = 1 << 19
	across := layout.CeilDiv(threads, g.Batch)
	g.cols = layout.RoundUp(layout.CeilDiv(g.N, across*layout.CeilDiv(g.N*g.K, across*partElements)), Lanes)
	return g.Batch * layout.CeilDiv(g.N, g.cols)
}

func (g *Gemm) dots(part int, s *Scratch) {
	across := layout.CeilDiv(g.N, g.cols)
	batch, left := part/across, part%across*g.cols
	a, b, c := g.A.operand(g.TypeA, batch), g.B.operand(g.TypeB, batch).from(0, left), g.C.operand(g.Type, batch).from(0, left)
	const sumBytes = 4 * 8 * 8
	sums, cols := s.Memory(sumBytes), min(g.cols, g.N-left)
	if a.t != g.Type {
		sums = s.Memory(sumBytes + 4*g.M*g.K)
		widenRows(unsafe.Add(sums, sumBytes), g.K, a.ptr, a.row, a.t, g.M, g.K, s)
		a = operand{unsafe.Add(sums, sumBytes), g.K, 1, 4, g.Type}
	}
	args, multiply, passes := &s.gemm.dots, tiles.dots[b.t], layout.CeilDiv(g.M, tiles.dotRows)
	height, quarter := layout.CeilDiv(g.M, passes), cols/4
	args.count, args.xRow, args.bytes, args.step = 1, a.row*a.size, g.K*b.size&^(cacheLine-1), layout.CeilDiv(cacheLine, passes)
	body, distance := args.bytes/b.size, dotAhead
	if passes > 1 {
		distance += min(args.bytes, 16<<10)
	}
	// A call takes one column from each quarter. The last columns go one by one, each as four equal vectors.
	for col, step := 0, quarter; col < cols && !s.Stopped(); col++ {
		if col == quarter {
			if col, step = 4*quarter, 0; col == cols {
				break
			}
		}
		args.y, args.yStep = b.at(0, col), step*b.col*b.size
		args.ahead = uintptr(args.y) + uintptr(distance)
		for row := 0; row < g.M; row += height {
			args.x, args.rows = a.at(row, 0), min(height, g.M-row)
			if body == g.K && !g.Accumulate {
				args.c, args.cRow, args.cStep = c.at(row, col), c.row*c.size, step*c.col*c.size
				multiply(args)
				continue
			}
			if args.c, args.cRow, args.cStep = sums, 4*c.size, c.size; body > 0 {
				multiply(args)
			} else {
				clear(Slice[byte](sums, sumBytes))
			}
			if g.Type == dtype.Float32 {
				completeDots[float32](g, args, c.from(row, col), step, body)
			} else {
				completeDots[float64](g, args, c.from(row, col), step, body)
			}
		}
	}
	switch first := batch*g.C.Batch + left*g.C.Col; {
	case g.Finisher == nil || s.Stopped():
	case g.C.Col == 1 && (g.M == 1 || g.C.Row > 1):
		g.Finisher.Finish(first, g.M, cols, g.C.Row, s)
	default:
		g.Finisher.Finish(first, cols, g.M, g.C.Col, s)
	}
}

// completeDots adds the terms from k on to the sums of a call, and puts those in columns of c that lie step apart.
func completeDots[T float](g *Gemm, a *dotArgs, c operand, step, k int) {
	for r := range a.rows {
		for i := range max(4*min(step, 1), 1) {
			sum, x, y := *at[T](a.c, 4*r+i), unsafe.Add(a.x, r*a.xRow), unsafe.Add(a.y, i*a.yStep)
			for k := k; k < g.K; k++ {
				switch g.TypeB {
				case dtype.BFloat16:
					sum += *at[T](x, k) * T(BF16Value(*at[uint16](y, k)))
				case dtype.Float16:
					sum += *at[T](x, k) * T(F16Value(*at[uint16](y, k)))
				default:
					sum += *at[T](x, k) * *at[T](y, k)
				}
			}
			to := (*T)(c.at(r, i*step))
			if g.Accumulate {
				sum += *to
			}
			*to = sum
		}
	}
}
