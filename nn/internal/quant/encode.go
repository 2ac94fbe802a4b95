package quant

import (
	"errors"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// Encode returns new values for the codes and the scales of w. It never holds the whole
// float matrix: several goroutines have read fill a Float32 view with the rows from first on.
func Encode(w *Weight, read func(to *mem.View, first int) error) ([]*mem.View, error) {
	codeType, scaleType := dtype.Type(w.Codes.DataType()), dtype.Type(w.Scales.DataType())
	n, rowBytes, groups := w.Codes.Shape()[0], w.Codes.Shape()[1], w.Scales.Shape()[1]
	k := rowBytes
	if codeType == dtype.Uint8 {
		k *= 2
	}
	parts := []*mem.View{new(mem.NewView(codeType, w.Codes.Shape())), new(mem.NewView(scaleType, w.Scales.Shape()))}
	var host [2]mem.Ref
	for i, part := range parts {
		var err error
		if host[i], err = part.Block.Acquire(nil, mem.Overwrite, part.Layout.Len()*part.Type.Size()); err != nil {
			return nil, err
		}
		defer part.Block.Release(nil)
	}
	codes, step := kernel.Slice[byte](host[0].Host, n*rowBytes), max(1<<17/k, 1)
	var group errgroup.Group
	for worker, workers := 0, min(kernel.Threads(), layout.CeilDiv(n, step)); worker < workers; worker++ {
		group.Go(func() error {
			floats := make([]float32, min(step, n)*k)
			for first := worker * step; first < n; first += workers * step {
				rows := min(step, n-first)
				view := mem.View{Block: mem.Borrow(kernel.Slice[byte](kernel.Pointer(floats), 4*rows*k)), Type: dtype.Float32, Layout: layout.Contiguous([]int{rows, k})}
				if err := read(&view, first); err != nil {
					return err
				}
				if largest(floats[:rows*k]) > math.MaxFloat32/2 {
					return errors.New("it has a NaN, an infinity or a number past 1e38, which no code can stand for")
				}
				for r := range rows {
					row, to := floats[r*k:][:k], codes[(first+r)*rowBytes:][:rowBytes]
					if codeType == dtype.Int8 {
						kernel.Slice[float32](host[1].Host, n)[first+r] = toBytes(to, row, w.RoundsInput)
						continue
					}
					scales := kernel.Slice[uint16](host[1].Host, n*groups)[(first+r)*groups:]
					for g := range groups {
						scales[g] = toNibbles((*[half]byte)(to[g*half:]), (*[kernel.Group]float32)(row[g*kernel.Group:]))
					}
				}
			}
			return nil
		})
	}
	return parts, group.Wait()
}

const half = kernel.Group / 2

// largest returns the largest magnitude, and +Inf for a NaN.
func largest(x []float32) float32 {
	var bits uint32
	for _, v := range x {
		bits = max(bits, math.Float32bits(v)&^(1<<31))
	}
	return math.Float32frombits(min(bits, 0x7f800000))
}

// nearest rounds a small number. The cast keeps the sum from fusing with a product, so all processors agree.
func nearest(v float32) int32 {
	const shift = 3 << 22
	return int32(math.Float32bits(float32(v)+shift) - math.Float32bits(shift))
}

// tiniest is the least scale. Its inverse is finite.
const tiniest = 0x1p-126

// toBytes returns the scale of a row. With pairs, the sum of each two neighbouring codes fits
// a code too, which spares a product with bytes its slow steps; see kernel.ByteWeights.
func toBytes(codes []byte, row []float32, pairs bool) float32 {
	limit := largest(row)
	for i := 0; pairs && i+1 < len(row); i += 2 {
		limit = max(limit, math.Float32frombits(math.Float32bits(row[i]+row[i+1])&^(1<<31)))
	}
	scale := max(limit/127, tiniest)
	inverse := 1 / scale
	for i, v := range row {
		codes[i] = byte(nearest(v * inverse))
	}
	return scale
}

// toNibbles returns the BFloat16 scale of a group. Its largest element goes to about the level
// -8, which has no opposite. A few such scales are tried, and the one that fits best is refitted by least squares.
func toNibbles(codes *[half]byte, x *[kernel.Group]float32) uint16 {
	peak := largest(x[:])
	if peak < 16*tiniest {
		peak = 16 * tiniest
	}
	var unit [kernel.Group]float32
	for _, v := range x {
		if v == peak {
			peak = -peak
			break
		}
	}
	for i, v := range x {
		unit[i] = v / peak
	}
	level := func(v float32) int32 { return min(max(nearest(v), -8), 7) }
	bestFit, scale := float32(0), float32(0.125)
	for _, steps := range tries {
		var cross float32
		var square int32
		for _, v := range &unit {
			l := level(v * steps)
			cross, square = cross+float32(float32(l)*v), square+l*l
		}
		if fit := cross * cross / float32(square); fit > bestFit {
			bestFit, scale = fit, cross/float32(square)
		}
	}
	bits := kernel.BF16Bits(float64(scale * peak))
	steps := peak / math.Float32frombits(uint32(bits)<<16)
	for i := range codes {
		codes[i] = byte(level(unit[i]*steps)+8) | byte(level(unit[i+half]*steps)+8)<<4
	}
	return bits
}

var tries = []float32{7, 7.5, 8, 8.5}
