package kernel

import (
	"math"
	"math/bits"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// ByteWeights is the right-hand operand of a ByteProduct: a matrix [K,N] of bytes, where 4 divides K.
//
// Packed, it is panels of a tile's columns. A panel has the negated sum of each column, and then a step
// for each four rows, in which each column has its four bytes side by side.
//
// Without VNNI the processor adds the products of two neighbouring bytes in 16 bits, which saturates if the weights'
// sum is past ±128. The second weight of such a pair moves to an extra step of the panel. So all sums are exact, and
// weights that have few such pairs lose no speed. The extra steps of all panels lie behind the panels, and their counts before.
type ByteWeights struct {
	K, N                 int
	Transposed, Unsigned bool // the bytes lie as [N,K]; they are Uint8
}

// byteTiling is a set of kernels for tiles of 1, 2, 4 and so on rows, with strides in bytes. They subtract each row's Float32 zero from a,
// and write the kind of result that is asked for. An extra step has a cache line that begins with the Int32 index of its first row.
// Meanwhile they fetch memory from an offset ahead of the panel on, at a pace of so many bytes a step.
type byteTiling struct {
	cols      int
	saturates bool
	kernels   []byteTiler
}

type byteTiler = func(y, a, zeros, panel, extra unsafe.Pointer, yRow, aRow, steps, extras, result int, rowScales, colScales unsafe.Pointer, ahead, pace int)

// The kinds of result: Int32, its cast to Float32, and that times the scale of its row and then of its column.
const intSums, floatSums, scaledSums = 0, 1, 2

var byteTiles = portableByteTiles()

func (w *ByteWeights) panelBytes() int { return (w.K + 4) * byteTiles.cols }

// extraBytes is the room for the extra steps of a panel.
func (w *ByteWeights) extraBytes() int {
	if !byteTiles.saturates {
		return 0
	}
	return w.K / 4 * (cacheLine + 4*byteTiles.cols)
}

// Panels returns how many there are to Pack.
func (w *ByteWeights) Panels() int { return layout.CeilDiv(w.N, byteTiles.cols) }

// PackedBytes returns the size of the packed form, of which only what is needed is touched.
func (w *ByteWeights) PackedBytes() int {
	return w.countBytes() + w.Panels()*(w.panelBytes()+w.extraBytes()) + cacheLine
}

func (w *ByteWeights) countBytes() int { return layout.RoundUp(4*w.Panels(), cacheLine) }

func (w *ByteWeights) panel(packed unsafe.Pointer, i int) (steps, extra unsafe.Pointer, extras *int32) {
	first := unsafe.Add(packed, w.countBytes())
	return unsafe.Add(first, i*w.panelBytes()), unsafe.Add(first, w.Panels()*w.panelBytes()+i*w.extraBytes()), at[int32](packed, i)
}

// Pack writes one panel.
func (w *ByteWeights) Pack(packed, src unsafe.Pointer, panel int) {
	width, row, col, flip := byteTiles.cols, w.N, 1, int8(0)
	if w.Transposed {
		row, col = 1, w.K
	}
	if w.Unsigned {
		flip = -128
	}
	steps, extra, count := w.panel(packed, panel)
	clear(Slice[byte](steps, w.panelBytes()))
	sums, from, extras := Slice[int32](steps, width), Slice[int8](src, w.K*w.N), 0
	for k := 0; k < w.K; k += 4 {
		var moved [][4]int8
		step := Slice[[4]int8](unsafe.Add(steps, (k+4)*width), min(width, w.N-panel*width))
		for c := range step {
			i, four := k*row+(panel*width+c)*col, &step[c]
			*four = [4]int8{from[i] ^ flip, from[i+row] ^ flip, from[i+2*row] ^ flip, from[i+3*row] ^ flip}
			for j := 1; j < 4; j += 2 {
				pair := int32(four[j-1]) + int32(four[j])
				if sums[c] -= pair; uint32(pair+128) <= 256 || !byteTiles.saturates {
					continue
				}
				if moved == nil {
					entry := unsafe.Add(extra, extras*(cacheLine+4*width))
					*(*int32)(entry), moved, extras = int32(k), Slice[[4]int8](unsafe.Add(entry, cacheLine), width), extras+1
					clear(moved)
				}
				moved[c][j], four[j] = four[j], 0
			}
		}
	}
	*count = int32(extras)
}

// ByteProduct is ir.ByteProduct for M rows. No size is zero.
type ByteProduct struct {
	ByteWeights
	M     int
	Float bool // the result is Float32
}

// ByteOperands are the contiguous tensors of a ByteProduct. With WScales it Rounds: A is Float32, and there are no zeros.
type ByteOperands struct {
	Y, A, AZeros, Packed unsafe.Pointer
	WZeros, WScales      []float32 // or nil
	Finisher             Finisher  // or nil
}

// A block of the result stays in the cache until it is finished.
const byteRows, byteCols = 64, 192

// blocks returns the size of a part. Parts side by side each round the same rows, so there are few of those.
func (p *ByteProduct) blocks(threads int) (rows, cols int) {
	rows = pieceOf(p.M, byteRows, 8)
	across := threads // so that each reads its own weights
	if down := layout.CeilDiv(p.M, rows); down >= 4 {
		across = layout.CeilDiv(4*threads, down)
	}
	return rows, layout.RoundUp(layout.CeilDiv(p.N, across), 32)
}

// Parts returns how many there are for some threads.
func (p *ByteProduct) Parts(threads int) int {
	rows, cols := p.blocks(threads)
	return layout.CeilDiv(p.M, rows) * layout.CeilDiv(p.N, cols)
}

// byteBand is some rows of the left operand, with a Float32 zero each, and a scale if they were rounded.
type byteBand struct {
	top, count           int
	bytes, zeros, scales unsafe.Pointer
}

// Do computes one of the Parts.
func (p *ByteProduct) Do(o *ByteOperands, part, threads int, s *Scratch) {
	rows, cols := p.blocks(threads)
	down := layout.CeilDiv(p.M, rows)
	top, left := part%down*rows, part/down*cols
	rows, cols = min(rows, p.M-top), min(cols, p.N-left)
	a := byteBand{top: top, count: rows}
	if o.WScales != nil {
		a.round(unsafe.Add(o.A, 4*top*p.K), p.K, s)
	} else {
		a.bytes, a.zeros = unsafe.Add(o.A, top*p.K), unsafe.Add(o.AZeros, 4*top)
	}
	for end, step := left+cols, pieceOf(cols, byteCols, 32); left < end && !s.Stopped(); left += step {
		if p.multiply(o, &a, left, min(step, end-left), s); o.Finisher != nil && !s.Stopped() {
			o.Finisher.Finish(top*p.N+left, rows, min(step, end-left), p.N, s)
		}
	}
}

// round makes the rows from floats. The casts keep each operation apart, as in the composed form.
func (a *byteBand) round(x unsafe.Pointer, k int, s *Scratch) {
	const steps = 255
	n := a.count
	memory := s.Panels(n * (24 + k))
	ends := Slice[float64](memory, 2*n)
	a.zeros, a.scales, a.bytes = unsafe.Add(memory, 16*n), unsafe.Add(memory, 20*n), unsafe.Add(memory, 24*n)
	clear(ends)
	for first, step := 0, max(4096/k, 1); first < n; first += step { // a few rows, which stay in the L1 cache
		end := min(first+step, n)
		Smallest[dtype.Float32].Rows(ends[first:end], unsafe.Add(x, 4*first*k), k)
		Largest[dtype.Float32].Rows(ends[n+first:n+end], unsafe.Add(x, 4*first*k), k)
		for r := first; r < end; r++ {
			low, high := float32(float32(ends[r])*(1.0/steps)), float32(float32(ends[n+r])*(1.0/steps))
			scale := max(high-low, 0x1p-126)
			zero := float32(math.RoundToEven(float64(float32(low / scale * -steps))))
			*at[float32](a.zeros, r), *at[float32](a.scales, r) = zero, scale
			to, from, whole := unsafe.Add(a.bytes, r*k), unsafe.Add(x, 4*r*k), k&^(Lanes-1)
			if whole > 0 {
				toBytes(to, from, whole, 1/scale, zero+0.5)
			}
			portableToBytes(unsafe.Add(to, min(whole, k-1)), unsafe.Add(from, 4*min(whole, k-1)), k-whole, 1/scale, zero+0.5)
		}
	}
}

// toBytes casts x·factor + offset, for a positive multiple of Lanes.
var toBytes = portableToBytes

func portableToBytes(dst, x unsafe.Pointer, n int, factor, offset float32) {
	for i, v := range Slice[float32](x, n) {
		if v = float32(v*factor) + offset; !(v > 0) {
			v = 0
		}
		*at[byte](dst, i) = byte(min(v, 255))
	}
}

// multiply computes some columns for the rows.
func (p *ByteProduct) multiply(o *ByteOperands, a *byteBand, left, cols int, s *Scratch) {
	width := byteTiles.cols
	edge := s.Memory(4 * (9*width + cols))
	each := unsafe.Add(edge, 4*8*width) // a column's shift or its scale
	shifts, shifted, result := Slice[int32](each, cols), false, intSums
	for c := 0; c < cols && (p.Unsigned || o.WZeros != nil); c++ {
		if shifts[c] = 0; o.WZeros != nil {
			shifts[c] = int32(o.WZeros[left+c])
		}
		if p.Unsigned {
			shifts[c] -= 128
		}
		shifted = shifted || shifts[c] != 0
	}
	if o.WScales != nil {
		result = scaledSums
		clear(Slice[float32](each, cols+width)[copy(Slice[float32](each, cols), o.WScales[left:]):])
	} else if p.Float && !shifted {
		result = floatSums
	}
	pace := min(layout.CeilDiv(4*width, layout.CeilDiv(a.count, 1<<(len(byteTiles.kernels)-1))), cacheLine) // the tiles of one panel fetch the next
	for col := left; col < left+cols && !s.Stopped(); col += width {
		panel, extra, extras := p.panel(o.Packed, col/width)
		ahead := p.panelBytes()
		for r, tall := 0, 0; r < a.count; r += 1 << tall {
			tall = min(bits.Len(uint(a.count-r)), len(byteTiles.kernels)) - 1
			y, rowScales := unsafe.Add(o.Y, 4*((a.top+r)*p.N+col)), a.scales
			to, toRow := y, p.N
			if col+width > p.N {
				to, toRow = edge, width
			}
			if rowScales != nil {
				rowScales = unsafe.Add(rowScales, 4*r)
			}
			byteTiles.kernels[tall](to, unsafe.Add(a.bytes, r*p.K), unsafe.Add(a.zeros, 4*r), panel, extra,
				4*toRow, p.K, p.K/4, int(*extras), result, rowScales, unsafe.Add(each, 4*(col-left)), ahead, pace)
			ahead += pace * p.K / 4
			if to != y {
				move(4, y, p.N, 1, edge, width, 1, 1<<tall, p.N-col)
			}
		}
	}
	for r := 0; r < a.count && shifted; r++ {
		p.shift(o, a.top+r, left, shifts)
	}
}

// shift takes the zeros of the weights out of some sums of a row, and gives them their type.
func (p *ByteProduct) shift(o *ByteOperands, row, left int, zeros []int32) {
	total := -int32(p.K) * int32(*at[float32](o.AZeros, row))
	for k := 0; k < p.K; k += 4 {
		four := (*[4]byte)(unsafe.Add(o.A, row*p.K+k))
		total += int32(four[0]) + int32(four[1]) + int32(four[2]) + int32(four[3])
	}
	y := unsafe.Add(o.Y, 4*(row*p.N+left))
	for c, zero := range zeros {
		if sum := *at[int32](y, c) - total*zero; p.Float {
			*at[float32](y, c) = float32(sum)
		} else {
			*at[int32](y, c) = sum
		}
	}
}

func portableByteTiles() *byteTiling {
	const width = 16
	one := func(y, a, zero, panel, _ unsafe.Pointer, _, _, steps, _, result int, rowScale, colScales unsafe.Pointer, _, _ int) {
		sums := *(*[width]int32)(panel)
		for c := range sums {
			sums[c] *= int32(*(*float32)(zero))
		}
		for k, four := range Slice[[4]byte](a, steps) {
			a0, a1, a2, a3 := int32(four[0]), int32(four[1]), int32(four[2]), int32(four[3])
			for c, w := range at[[width][4]int8](panel, k+1) {
				sums[c] += a0*int32(w[0]) + a1*int32(w[1]) + a2*int32(w[2]) + a3*int32(w[3])
			}
		}
		*(*[width]int32)(y) = sums
		for c := 0; c < width && result != intSums; c++ {
			if *at[float32](y, c) = float32(sums[c]); result == scaledSums {
				*at[float32](y, c) = float32(sums[c]) * *(*float32)(rowScale) * *at[float32](colScales, c)
			}
		}
	}
	return &byteTiling{cols: width, kernels: []byteTiler{one}}
}
