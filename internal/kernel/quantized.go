package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// Group is how many four-bit weights share a scale.
const Group = 32

// Quantized is the product of Float32 X [M,K] with the transpose of a matrix [N,K] in a format of ir.Quantized,
// or if Transposed, of X [M,N] with the matrix. No size is zero. The bits do not depend on how the parts are shared out.
type Quantized struct {
	M, N, K    int
	Nibbles    bool
	Transposed bool
	ScaleType  dtype.Type
}

// QuantizedOperands are the contiguous tensors of a Quantized.
type QuantizedOperands struct {
	Y, X, Codes, Scales unsafe.Pointer
	Finisher            Finisher // or nil
}

// codeKernels widen the codes of one format. Strides are in bytes, a depth is a positive multiple of Group, and scales are Float32.
type codeKernels struct {
	// dots[r] multiplies r+1 rows of x with four rows of weights after another, and gives each row of y four results for those.
	// Bytes have four neighbouring scales for them, whatever the stride.
	dots []func(y, x, codes, scales unsafe.Pointer, yRow, xRow, codesRow, scalesRow, depth, quads int)
	// unpack writes rows of weights as Float32.
	unpack func(dst, codes, scales unsafe.Pointer, dstRow, codesRow, scalesRow, depth, rows int)
}

var byteCodes, nibbleCodes = portableCodes(false), portableCodes(true)

// Up to maxWidenedRows rows multiply weights that are widened in registers. More repay
// unpacking blocks of the weights, which stay in the L2 cache, for a Gemm.
const maxWidenedRows, unpackedRows, unpackedCols, unpackedDepth = 16, 256, 192, 512

func (q *Quantized) widens() bool { return q.M <= maxWidenedRows && q.K >= Group && !q.Transposed }

func (q *Quantized) format() (kernels *codeKernels, rowBytes, groups int) {
	if q.Nibbles {
		return &nibbleCodes, q.K / 2, q.K / Group
	}
	return &byteCodes, q.K, 1
}

// blocks returns the size of a part of Y, and Y's columns. That of a Gemm does not depend on the threads, as its bits might.
func (q *Quantized) blocks(threads int) (rows, cols, width int) {
	switch {
	case q.widens():
		parts := threads * min(ceilDiv(q.N*q.K, threads<<19), 16)
		return q.M, ceilDiv(ceilDiv(q.N, parts), Lanes) * Lanes, q.N
	case q.Transposed:
		return pieceOf(q.M, unpackedRows, 1), pieceOf(ceilDiv(q.K, 2), unpackedCols, Group), q.K
	}
	return pieceOf(q.M, unpackedRows, 1), pieceOf(ceilDiv(q.N, 2), unpackedCols, Lanes), q.N
}

// Parts returns how many parts there are for some threads.
func (q *Quantized) Parts(threads int) int {
	rows, cols, width := q.blocks(threads)
	return ceilDiv(q.M, rows) * ceilDiv(width, cols)
}

// Do computes one of the Parts.
func (q *Quantized) Do(o *QuantizedOperands, part, threads int, s *Scratch) {
	rows, cols, width := q.blocks(threads)
	across := ceilDiv(width, cols)
	top, left := part/across*rows, part%across*cols
	rows, cols = min(rows, q.M-top), min(cols, width-left)
	if q.widens() {
		q.widened(o, left, left+cols, s)
	} else {
		q.unpacked(o, top, left, rows, cols, s)
	}
	if o.Finisher != nil && !s.Stopped() {
		o.Finisher.Finish(top*width+left, rows, cols, width, s)
	}
}

// floatScales casts the scales of some rows to dst.
func (q *Quantized) floatScales(dst unsafe.Pointer, o *QuantizedOperands, first, rows int, s *Scratch) {
	_, _, groups := q.format()
	s.Args = Args{Dst: dst, N: rows * groups, Src: [3]Operand{{unsafe.Add(o.Scales, first*groups*q.ScaleType.Size()), Varying}}}
	Cast(dtype.Float32, q.ScaleType)(&s.Args)
}

// widened computes some columns of Y.
func (q *Quantized) widened(o *QuantizedOperands, first, end int, s *Scratch) {
	kernels, rowBytes, groups := q.format()
	const spareBytes = 4 * 4 * maxWidenedRows
	// Each few rows of X read the weights again, which must then be in the cache.
	block, rows, depth := max(32<<10/rowBytes&^(Lanes-1), Lanes), pieceOf(q.M, len(kernels.dots), 1), q.K&^(Group-1)
	spare := s.Memory(spareBytes + 4*(block*groups+4))
	scales := unsafe.Add(spare, spareBytes)
	for ; first < end && !s.Stopped(); first += block {
		n, codes := min(block, end-first), unsafe.Add(o.Codes, first*rowBytes)
		q.floatScales(scales, o, first, n, s)
		Prefetch(o.Scales, (first+n)*groups*q.ScaleType.Size(), n*groups*q.ScaleType.Size())
		for top := 0; top < q.M; top += rows {
			m := min(rows, q.M-top)
			dots, x, y := kernels.dots[m-1], unsafe.Add(o.X, 4*top*q.K), unsafe.Add(o.Y, 4*(top*q.N+first))
			if n >= 4 {
				dots(y, x, codes, scales, 4*q.N, 4*q.K, rowBytes, 4*groups, depth, n/4)
			}
			for col := n &^ 3; col < n; col++ { // each as four equal rows
				dots(spare, x, unsafe.Add(codes, col*rowBytes), unsafe.Add(scales, 4*col*groups), 16, 4*q.K, 0, 0, depth, 1)
				for r := range m {
					*at[float32](y, r*q.N+col) = *at[float32](spare, 4*r)
				}
			}
		}
		for i := 0; i < q.M*n && depth < q.K; i++ {
			r, col, sum := i/n, i%n, float32(0)
			for k := depth; k < q.K; k++ {
				sum += *at[float32](o.X, r*q.K+k) * float32(*at[int8](codes, col*q.K+k))
			}
			*at[float32](o.Y, r*q.N+first+col) += sum * *at[float32](scales, col)
		}
	}
}

// unpacked computes a block of Y.
func (q *Quantized) unpacked(o *QuantizedOperands, top, left, rows, cols int, s *Scratch) {
	inner, width := q.K, q.N
	if q.Transposed {
		inner, width = q.N, q.K
	}
	_, _, groups := q.format()
	step := pieceOf(inner, unpackedDepth, Group)
	floats := s.Panels(4 * ((step+Lanes)*(cols+Lanes) + max(step, cols)*groups))
	scales := unsafe.Add(floats, 4*(step+Lanes)*(cols+Lanes))
	if !q.Transposed {
		q.floatScales(scales, o, left, cols, s)
	}
	for k := 0; k < inner && !s.Stopped(); k += step {
		g := Gemm{
			Type: dtype.Float32, Batch: 1, M: rows, N: cols, K: min(step, inner-k), Accumulate: k > 0,
			A: Matrix{Ptr: unsafe.Add(o.X, 4*(top*inner+k)), Row: inner, Col: 1},
			C: Matrix{Ptr: unsafe.Add(o.Y, 4*(top*width+left)), Row: width, Col: 1},
		}
		// The rows are padded, so that they fall into different sets of the cache.
		if q.Transposed {
			g.B = Matrix{Ptr: floats, Row: cols + Lanes, Col: 1}
			q.floatScales(scales, o, k, g.K, s)
			q.unpack(floats, g.B.Row, o.Codes, scales, k, g.K, left, cols)
		} else {
			g.B = Matrix{Ptr: floats, Row: 1, Col: step + Lanes}
			q.unpack(floats, g.B.Col, o.Codes, scales, left, cols, k, g.K)
		}
		for part := range g.Split(1) {
			g.Do(part, s)
		}
	}
}

// unpack writes a block of the matrix as floats. The scales are those of its rows.
func (q *Quantized) unpack(dst unsafe.Pointer, stride int, codes, scales unsafe.Pointer, top, rows, left, cols int) {
	kernels, rowBytes, groups := q.format()
	if q.Nibbles {
		left, scales = left/2, unsafe.Add(scales, 4*(left/Group))
	}
	codes = unsafe.Add(codes, top*rowBytes+left)
	whole := cols &^ (Group - 1)
	if whole > 0 {
		kernels.unpack(dst, codes, scales, 4*stride, rowBytes, 4*groups, whole, rows)
	}
	for r := 0; r < rows && whole < cols; r++ {
		for k := whole; k < cols; k++ {
			*at[float32](dst, r*stride+k) = float32(*at[int8](codes, r*rowBytes+k)) * *at[float32](scales, r)
		}
	}
}

// levels sets those of a row's group at k, and returns their scale.
func levels(nibbles bool, w *[Group]float32, codes, scales unsafe.Pointer, k int) float32 {
	if !nibbles {
		for i, code := range (*[Group]int8)(unsafe.Add(codes, k)) {
			w[i] = float32(code)
		}
		return *(*float32)(scales)
	}
	for i, code := range (*[Group / 2]byte)(unsafe.Add(codes, k/2)) {
		w[i], w[i+Group/2] = float32(int(code&15)-8), float32(int(code>>4)-8)
	}
	return *at[float32](scales, k/Group)
}

func portableCodes(nibbles bool) codeKernels {
	kernels := codeKernels{unpack: func(dst, codes, scales unsafe.Pointer, dstRow, codesRow, scalesRow, depth, rows int) {
		for r := range rows {
			for k := 0; k < depth; k += Group {
				w := (*[Group]float32)(unsafe.Add(dst, r*dstRow+4*k))
				scale := levels(nibbles, w, unsafe.Add(codes, r*codesRow), unsafe.Add(scales, r*scalesRow), k)
				for i := range w {
					w[i] *= scale
				}
			}
		}
	}}
	for last := range 4 {
		kernels.dots = append(kernels.dots, func(y, x, codes, scales unsafe.Pointer, yRow, xRow, codesRow, scalesRow, depth, quads int) {
			for col := range 4 * quads {
				var sums [4]float32
				for k := 0; k < depth; k += Group {
					var w [Group]float32
					scale := levels(nibbles, &w, unsafe.Add(codes, col*codesRow), unsafe.Add(scales, col*scalesRow), k)
					for r := range last + 1 {
						var s0, s1, s2, s3 float32
						for i, v := 0, (*[Group]float32)(unsafe.Add(x, r*xRow+4*k)); i < Group; i += 4 {
							s0, s1, s2, s3 = s0+w[i]*v[i], s1+w[i+1]*v[i+1], s2+w[i+2]*v[i+2], s3+w[i+3]*v[i+3]
						}
						sums[r] += (s0 + s1 + (s2 + s3)) * scale
					}
				}
				for r, sum := range sums[:last+1] {
					*(*float32)(unsafe.Add(y, r*yRow+4*col)) = sum
				}
			}
		})
	}
	return kernels
}
