// Package resample resizes images to the bytes that Pillow gives, which is what pretrained models learnt from.
package resample

import (
	"context"
	"image"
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
		centre := (float64(start+i) + 0.5) * scale
		first, end := max(int(centre-radius[f]*width+0.5), 0), min(int(centre+radius[f]*width+0.5), from)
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

func toByte(sum int32) uint8 { return uint8(min(max((sum+half)>>fraction, 0), 255)) }

// Window returns the rows of RGB triples of a window of img, as it would be once resized to size. It reads and computes
// only what the window needs, which must lie within the size and not be empty. Alpha is dropped, as Pillow does.
func (f Filter) Window(ctx context.Context, img image.Image, size image.Point, window image.Rectangle) ([]uint8, error) {
	bounds := img.Bounds()
	across := f.spans(bounds.Dx(), size.X, window.Min.X, window.Max.X)
	down := f.spans(bounds.Dy(), size.Y, window.Min.Y, window.Max.Y)
	end := func(spans []span) int { return spans[len(spans)-1].first + len(spans[len(spans)-1].weights) }
	left, top, stride := across[0].first, down[0].first, 3*len(across)

	narrow := make([]uint8, (end(down)-top)*stride)
	row := rows(img, bounds.Min.X+left, bounds.Min.X+end(across))
	for y := top; y < end(down); y++ {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		shrink(narrow[(y-top)*stride:], row(bounds.Min.Y+y), across, left)
	}

	out, sums := make([]uint8, len(down)*stride), make([]int32, stride)
	for y, s := range down {
		clear(sums)
		for j, w := range s.weights {
			for x, v := range narrow[(s.first+j-top)*stride:][:len(sums)] {
				sums[x] += w * int32(v)
			}
		}
		for x, sum := range sums {
			out[y*stride+x] = toByte(sum)
		}
	}
	return out, nil
}

// shrink resizes a row of four bytes a pixel, which begins at pixel left, to one of three.
func shrink(out, row []uint8, across []span, left int) {
	for x, s := range across {
		var r, g, b int32
		pixels := row[4*(s.first-left):]
		for j, w := range s.weights {
			p := pixels[4*j : 4*j+3 : 4*j+3]
			r, g, b = r+w*int32(p[0]), g+w*int32(p[1]), b+w*int32(p[2])
		}
		out[3*x], out[3*x+1], out[3*x+2] = toByte(r), toByte(g), toByte(b)
	}
}
