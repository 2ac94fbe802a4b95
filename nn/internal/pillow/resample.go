// Package pillow turns images into the inputs of a model, with the bytes that Pillow gives, which is what pretrained models learnt from.
package pillow

import (
	"context"
	"encoding/binary"
	"math"
)

// Filter has the number that Pillow gives it.
type Filter int

// The filters.
const (
	Nearest Filter = iota
	Lanczos
	Bilinear
	Bicubic
	Box
	Hamming
)

var radius = [...]float64{Lanczos: 3, Bilinear: 1, Bicubic: 2, Box: 0.5, Hamming: 1}

func (f Filter) at(x float64) float64 {
	sinc := func(x float64) float64 { return math.Sin(math.Pi*x) / (math.Pi * x) }
	switch d := math.Abs(x); {
	case x == 0 || f == Box && -0.5 < x && x <= 0.5:
		return 1
	case d >= radius[f]:
		return 0
	case f == Lanczos:
		return sinc(d) * sinc(d/3)
	case f == Hamming:
		return sinc(d) * (0.54 + 0.46*math.Cos(math.Pi*d))
	case f == Bilinear:
		return 1 - d
	case d < 1:
		return (1.5*d-2.5)*d*d + 1
	default:
		return -0.5 * (((d-5)*d+8)*d - 4)
	}
}

// Weights are in fixed point, with room for a byte and for overshoot.
const (
	fraction = 22
	half     = 1 << (fraction - 1)
)

// span has the weights of the pixels from first on, which make one pixel of the result.
type span struct {
	first   int
	weights []int32
}

// spans returns those of the pixels from start to stop of an axis whose size goes from one number to another.
func (f Filter) spans(from, to, start, stop int) []span {
	scale := float64(from) / float64(to)
	width := max(scale, 1)
	spans, exact := make([]span, stop-start), []float64{}
	if f == Nearest || from == to {
		// The rounding of this sum is what decides Pillow's ties.
		for i, centre := 0, scale/2; i < stop; i, centre = i+1, centre+scale {
			if i >= start {
				spans[i-start] = span{min(int(centre), from-1), []int32{1 << fraction}}
			}
		}
		return spans
	}
	for i := range spans {
		// The conversions round the products. Fused into the sums below, they would decide ties in different ways.
		centre, reach := float64((float64(start+i)+0.5)*scale), float64(radius[f]*width)
		first, end := max(int(centre-reach+0.5), 0), min(int(centre+reach+0.5), from)
		sum := 0.0
		exact = exact[:0]
		for x := first; x < end; x++ {
			exact = append(exact, f.at((float64(x)-centre+0.5)*(1/width)))
			sum += exact[x-first]
		}
		spans[i] = span{first, make([]int32, len(exact))}
		for j, w := range exact {
			spans[i].weights[j] = int32(math.Round(w / sum * (1 << fraction)))
		}
	}
	return spans
}

// pack returns the word of a pixel, with each channel clamped to a byte.
func pack(r, g, b int32) uint32 {
	if uint32(r|g|b) > 255 {
		r, g, b = min(max(r, 0), 255), min(max(g, 0), 255), min(max(b, 0), 255)
	}
	return uint32(r | g<<8 | b<<16)
}

// resized returns the pixels that a view shows, in rows, at four bytes each. It reads and computes only what they need.
func (v *View) resized(ctx context.Context) ([]uint8, error) {
	across := v.Filter.spans(v.from.Dx(), v.size.X, v.shown.Min.X, v.shown.Max.X)
	down := v.Filter.spans(v.from.Dy(), v.size.Y, v.shown.Min.Y, v.shown.Max.Y)
	end := func(spans []span) int { return spans[len(spans)-1].first + len(spans[len(spans)-1].weights) }
	left, top, width := across[0].first, down[0].first, len(across)

	narrow, sums := make([]uint8, 4*(end(down)-top)*width), make([]pair, width)
	row, wide := rows(v.image, v.from.Min.X+left, v.from.Min.X+end(across)), make([]pair, end(across)-left)
	for y := top; y < end(down); y++ {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if out := narrow[4*(y-top)*width:][:4*width]; v.size.X == v.from.Dx() {
			copy(out, row(v.from.Min.Y+y))
		} else {
			spread(wide, row(v.from.Min.Y+y))
			shrink(sums, wide, across, left)
			round(out, sums)
		}
	}
	if v.size.Y == v.from.Dy() {
		return narrow, nil
	}
	out := make([]uint8, 4*len(down)*width)
	for y, s := range down {
		clear(sums)
		for j, w := range s.weights {
			accumulate(sums, narrow[4*(s.first+j-top)*width:], int64(w))
		}
		round(out[4*y*width:], sums)
	}
	return out, nil
}

// pair is a pixel, or a weighted sum of some. Red and blue lie 32 bits apart, so that one multiplication serves both.
type pair struct{ redBlue, green int64 }

func pairOf(pixel []uint8) pair {
	p := int64(binary.LittleEndian.Uint32(pixel))
	return pair{p&0xff | p&0xff0000<<16, p >> 8 & 0xff}
}

// round turns sums of weighted pixels into pixels.
func round(out []uint8, sums []pair) {
	for x, p := range sums {
		redBlue := p.redBlue + (half<<32 + half)
		red := int32(redBlue)
		blue := int32((redBlue - int64(red)) >> 32)
		binary.LittleEndian.PutUint32(out[4*x:4*x+4], pack(red>>fraction, int32(p.green+half)>>fraction, blue>>fraction))
	}
}

func spread(wide []pair, row []uint8) {
	for x := range wide {
		wide[x] = pairOf(row[4*x : 4*x+4])
	}
}

func accumulate(sums []pair, row []uint8, weight int64) {
	for x := range sums {
		p := pairOf(row[4*x : 4*x+4])
		sums[x].redBlue += weight * p.redBlue
		sums[x].green += weight * p.green
	}
}

// shrink resizes a row that begins at pixel left.
func shrink(sums, row []pair, across []span, left int) {
	for x, s := range across {
		var sum pair
		for j, p := range row[s.first-left:][:len(s.weights)] {
			w := int64(s.weights[j])
			sum = pair{sum.redBlue + w*p.redBlue, sum.green + w*p.green}
		}
		sums[x] = sum
	}
}
