package kernel

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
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

// codeKernels read the codes of one format. Strides are in bytes.
type codeKernels struct {
	// dots[r] multiplies r+1 rows of x with the whole groups of four rows of weights, which are so many rows apart,
	// as are their results in y. It goes on with the rows after each until it has done count, since memory
	// is fastest on several long streams. Nibbles have BFloat16 scales, and bytes are taken without theirs.
	dots []codeDots
	// unpack writes rows of weights as Float32. Its depth is a positive multiple of Group, and its scales are Float32.
	unpack func(dst, codes, scales unsafe.Pointer, dstRow, codesRow, scalesRow, depth, rows int)
	// toDigits, if set, writes a row of x as dots want it, in runs of so many groups. That rounds an element
	// by at most 2⁻²³ of the largest in its group, or by 2⁻¹²⁷.
	toDigits func(dst, x unsafe.Pointer, groups int)
	run      int
}

type codeDots = func(y, x, codes, scales unsafe.Pointer, yRow, xRow, codesRow, apart, count int)

// digitBytes is the size of a group after toDigits.
const digitBytes = 14 * 16

var byteCodes, nibbleCodes = portableCodes(false), portableCodes(true)

// Up to maxWidenedRows rows multiply weights that are widened in registers. More repay
// unpacking blocks of the weights, which stay in the L2 cache, for a Gemm.
const maxWidenedRows, unpackedRows, unpackedCols, unpackedDepth = 16, 256, 192, 512

func (q *Quantized) widens() bool {
	return q.M <= maxWidenedRows && q.K >= Group && !q.Transposed && (!q.Nibbles || q.ScaleType == dtype.BFloat16)
}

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
		parts := threads * min(layout.CeilDiv(q.N*q.K, threads<<19), 16)
		return q.M, layout.RoundUp(layout.CeilDiv(q.N, parts), Lanes), q.N
	case q.Transposed:
		return pieceOf(q.M, unpackedRows, 1), pieceOf(layout.CeilDiv(q.K, 2), unpackedCols, Group), q.K
	}
	return pieceOf(q.M, unpackedRows, 1), pieceOf(layout.CeilDiv(q.N, 2), unpackedCols, Lanes), q.N
}

// Parts returns how many parts there are for some threads.
func (q *Quantized) Parts(threads int) int {
	rows, cols, width := q.blocks(threads)
	return layout.CeilDiv(q.M, rows) * layout.CeilDiv(width, cols)
}

// Do computes one of the Parts.
func (q *Quantized) Do(o *QuantizedOperands, part, threads int, s *Scratch) {
	rows, cols, width := q.blocks(threads)
	across := layout.CeilDiv(width, cols)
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
	x, xRow, quarter := o.X, 4*q.K, (end-first)/4
	// The first lines of everything arrive together. Another core has just written X.
	Prefetch(o.X, 0, min(4*q.M*q.K, 8<<10))
	for i := range 4 {
		Prefetch(o.Codes, (first+i*quarter)*rowBytes, 4*cacheLine)
		Prefetch(o.Scales, (first+i*quarter)*groups*q.ScaleType.Size(), 2*cacheLine)
	}
	if kernels.toDigits != nil {
		xRow = layout.RoundUp(groups, kernels.run) * digitBytes
		x = s.Memory(q.M * xRow)
		for r := range q.M {
			if groups%kernels.run != 0 {
				clear(Slice[byte](x, (r+1)*xRow)[(r+1)*xRow-kernels.run*digitBytes:])
			}
			kernels.toDigits(unsafe.Add(x, r*xRow), unsafe.Add(o.X, 4*r*q.K), groups)
		}
	}
	// Each few rows of X read the weights again, which must then be in the cache.
	block, rows := max(32<<10/rowBytes, 1), pieceOf(q.M, len(kernels.dots), 1)
	multiply := func(first, count, apart int) {
		for col := first; col < first+count && !s.Stopped(); col += block {
			for top := 0; top < q.M; top += rows {
				kernels.dots[min(rows, q.M-top)-1](unsafe.Add(o.Y, 4*(top*q.N+col)), unsafe.Add(x, top*xRow), unsafe.Add(o.Codes, col*rowBytes),
					unsafe.Add(o.Scales, 2*col*groups), 4*q.N, xRow, rowBytes, apart, min(block, first+count-col))
			}
		}
	}
	multiply(first, quarter, quarter)
	multiply(first+4*quarter, (end-first)%4, 0) // each as four equal rows
	if !q.Nibbles {
		q.completeBytes(o, first, end-first, s)
	}
}

// completeBytes adds the terms that fill no group to some columns of Y, and scales them.
func (q *Quantized) completeBytes(o *QuantizedOperands, first, cols int, s *Scratch) {
	scales, body := Slice[float32](s.Memory(4*cols), cols), cols&^(Lanes-1)
	q.floatScales(Pointer(scales), o, first, cols, s)
	for r := range q.M {
		y, x := Slice[float32](unsafe.Add(o.Y, 4*(r*q.N+first)), cols), Slice[float32](o.X, (r+1)*q.K)[r*q.K:]
		for k := q.K &^ (Group - 1); k < q.K; k++ {
			for col := range y {
				y[col] += x[k] * float32(*at[int8](o.Codes, (first+col)*q.K+k))
			}
		}
		if body > 0 {
			apply(s, Mul[dtype.Float32], y[:body], each(y), each(scales))
		}
		for col := body; col < cols; col++ {
			y[col] *= scales[col]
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

// levels sets those of a row's group at k.
func levels(nibbles bool, w *[Group]float32, codes unsafe.Pointer, k int) {
	if !nibbles {
		for i, code := range (*[Group]int8)(unsafe.Add(codes, k)) {
			w[i] = float32(code)
		}
		return
	}
	for i, code := range (*[Group / 2]byte)(unsafe.Add(codes, k/2)) {
		w[i], w[i+Group/2] = float32(int(code&15)-8), float32(int(code>>4)-8)
	}
}

func portableCodes(nibbles bool) codeKernels {
	kernels := codeKernels{unpack: func(dst, codes, scales unsafe.Pointer, dstRow, codesRow, scalesRow, depth, rows int) {
		for r := range rows {
			for k := 0; k < depth; k += Group {
				w, scale := (*[Group]float32)(unsafe.Add(dst, r*dstRow+4*k)), *at[float32](unsafe.Add(scales, r*scalesRow), flag(nibbles)*k/Group)
				levels(nibbles, w, unsafe.Add(codes, r*codesRow), k)
				for i := range w {
					w[i] *= scale
				}
			}
		}
	}}
	for last := range 4 {
		kernels.dots = append(kernels.dots, func(y, x, codes, scales unsafe.Pointer, yRow, xRow, codesRow, apart, count int) {
			groups, streams := codesRow<<flag(nibbles)/Group, 1+3*min(apart, 1)
			for n := range streams * count {
				col, scale := n/count*apart+n%count, float32(1)
				var sums [4]float32
				for g := range groups {
					var w [Group]float32
					if levels(nibbles, &w, unsafe.Add(codes, col*codesRow), g*Group); nibbles {
						scale = math.Float32frombits(uint32(*at[uint16](scales, col*groups+g)) << 16)
					}
					for r := range last + 1 {
						var s0, s1, s2, s3 float32
						for i, v := 0, (*[Group]float32)(unsafe.Add(x, r*xRow+4*g*Group)); i < Group; i += 4 {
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
