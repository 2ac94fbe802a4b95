package kernel

import (
	"math/bits"
	"unsafe"
)

// ByteWeights is the right-hand operand of a ByteProduct: a matrix [K,N] of bytes, where 4 divides K.
//
// Packed, it is panels of a tile's columns. A panel has the negated sum of each column, and then a step
// for each four rows, in which each column has its four bytes side by side.
//
// Without VNNI the processor adds the products of two neighbouring bytes in 16 bits, which saturates if the weights'
// sum is past ±128. The second weight of such a pair moves to an extra step of the panel. So all sums are exact, and
// weights that have few such pairs lose no speed. The extra steps of all panels lie behind the panels.
type ByteWeights struct {
	K, N                 int
	Transposed, Unsigned bool // the bytes lie as [N,K]; they are Uint8
}

// byteTiling is a set of kernels for tiles of 1, 2, 4 and so on rows, with strides in bytes. They subtract each row's Float32 zero from a,
// and write Int32 sums, or Float32 unless toFloat is 0. An extra step has a cache line that begins with the Int32 index of its first row.
type byteTiling struct {
	cols      int
	saturates bool
	kernels   []func(y, a, zeros, panel, extra unsafe.Pointer, yRow, aRow, steps, extras, toFloat int)
}

var byteTiles = portableByteTiles()

func (w *ByteWeights) panelBytes() int { return (w.K + 4) * byteTiles.cols }

// extraBytes is the room for those of a panel: a line for their count, and the steps.
func (w *ByteWeights) extraBytes() int {
	if !byteTiles.saturates {
		return cacheLine
	}
	return cacheLine + w.K/4*(cacheLine+4*byteTiles.cols)
}

// Panels returns how many there are to Pack.
func (w *ByteWeights) Panels() int { return ceilDiv(w.N, byteTiles.cols) }

// PackedBytes returns the size of the packed form, of which only what is needed is touched.
func (w *ByteWeights) PackedBytes() int {
	return w.Panels()*(w.panelBytes()+w.extraBytes()) + cacheLine
}

func (w *ByteWeights) panel(packed unsafe.Pointer, i int) (steps, extra unsafe.Pointer) {
	return unsafe.Add(packed, i*w.panelBytes()), unsafe.Add(packed, w.Panels()*w.panelBytes()+i*w.extraBytes())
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
	steps, extra := w.panel(packed, panel)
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
					entry := unsafe.Add(extra, cacheLine+extras*(cacheLine+4*width))
					*(*int32)(entry), moved, extras = int32(k), Slice[[4]int8](unsafe.Add(entry, cacheLine), width), extras+1
					clear(moved)
				}
				moved[c][j], four[j] = four[j], 0
			}
		}
	}
	*(*int32)(extra) = int32(extras)
}

// ByteProduct is ir.ByteProduct for M rows. No size is zero.
type ByteProduct struct {
	ByteWeights
	M     int
	Float bool // the result is Float32
}

// ByteOperands are the contiguous tensors of a ByteProduct.
type ByteOperands struct {
	Y, A, AZeros, Packed unsafe.Pointer
	WZeros               []float32 // or nil
	Finisher             Finisher  // or nil
}

// A part of the result stays in the cache until it is finished.
const byteRows, byteCols = 64, 192

func (p *ByteProduct) blocks() (rows, cols int) {
	return evenBlock(p.M, byteRows, 8), evenBlock(ceilDiv(p.N, 2), byteCols, 32)
}

// Parts returns how many there are.
func (p *ByteProduct) Parts() int {
	rows, cols := p.blocks()
	return ceilDiv(p.M, rows) * ceilDiv(p.N, cols)
}

// Do computes one of the Parts.
func (p *ByteProduct) Do(o *ByteOperands, part int, s *Scratch) {
	rows, cols := p.blocks()
	across, width := ceilDiv(p.N, cols), byteTiles.cols
	top, left := part/across*rows, part%across*cols
	rows, cols = min(rows, p.M-top), min(cols, p.N-left)
	edge := s.Memory(4 * (8*width + cols))
	shifts, shifted, toFloat := Slice[int32](unsafe.Add(edge, 4*8*width), cols), false, 0
	for c := 0; c < cols && (p.Unsigned || o.WZeros != nil); c++ {
		if shifts[c] = 0; o.WZeros != nil {
			shifts[c] = int32(o.WZeros[left+c])
		}
		if p.Unsigned {
			shifts[c] -= 128
		}
		shifted = shifted || shifts[c] != 0
	}
	if p.Float && !shifted {
		toFloat = 1
	}
	for col := left; col < left+cols && !s.Stopped(); col += width {
		panel, extra := p.panel(o.Packed, col/width)
		for r, tall := top, 0; r < top+rows; r += 1 << tall {
			tall = min(bits.Len(uint(top+rows-r)), len(byteTiles.kernels)) - 1
			y := unsafe.Add(o.Y, 4*(r*p.N+col))
			to, toRow := y, p.N
			if col+width > p.N {
				to, toRow = edge, width
			}
			byteTiles.kernels[tall](to, unsafe.Add(o.A, r*p.K), unsafe.Add(o.AZeros, 4*r), panel, unsafe.Add(extra, cacheLine),
				4*toRow, p.K, p.K/4, int(*(*int32)(extra)), toFloat)
			if to != y {
				move(4, y, p.N, 1, edge, width, 1, 1<<tall, p.N-col)
			}
		}
	}
	for r := top; r < top+rows && shifted; r++ {
		p.shift(o, r, left, shifts)
	}
	if o.Finisher != nil && !s.Stopped() {
		o.Finisher.Finish(top*p.N+left, rows, cols, p.N, s)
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
	one := func(y, a, zero, panel, _ unsafe.Pointer, _, _, steps, _, toFloat int) {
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
		for c := 0; c < width && toFloat != 0; c++ {
			*at[float32](y, c) = float32(sums[c])
		}
	}
	t := &byteTiling{cols: width}
	t.kernels = append(t.kernels, one)
	return t
}
