package linalg

import (
	"math"
	"math/cmplx"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// transform is a complex Fourier transform of one length. Its caller puts each element where
// the first pass wants it, and takes it from where the last leaves it, so nothing is reordered.
type transform struct {
	signals         int   // that it takes at once
	size            int   // of the memory
	places, results []int // of the first signal
	run             func(x kernel.Points, s *kernel.Scratch)
}

// inPieces shares a loop over the elements of a long signal among the threads.
func inPieces(n int, s *kernel.Scratch, do func(first, end int)) {
	const piece = 1 << 13
	if 0 < n && n <= piece {
		do(0, n)
		return
	}
	kernel.Run(job(func(part int, _ *kernel.Scratch) { do(part*piece, min((part+1)*piece, n)) }), layout.CeilDiv(n, piece), s)
}

func newTransform(n int, s *kernel.Scratch) *transform {
	const longest = 1 << 12 // of which several stay in the L2 cache
	switch _, rest := radicesOf(n, kernel.Radices[:]); {
	case rest > 1:
		return newChirp(n, s)
	case n > longest:
		return newLong(n)
	}
	return newShort(n)
}

// radicesOf returns the factors of n that are among some, and the product of the others.
func radicesOf(n int, among []int) (radices []int, rest int) {
	for _, radix := range among {
		for ; n%radix == 0; n /= radix {
			radices = append(radices, radix)
		}
	}
	return radices, n
}

// newShort is Cooley and Tukey's transform, for a product of kernel.Radices.
func newShort(n int) *transform {
	t := &transform{signals: kernel.Signals, size: n * kernel.PointSize, places: make([]int, n), results: make([]int, n)}
	radices, _ := radicesOf(n, kernel.Radices[:])
	passes, span := make([]kernel.Butterflies, len(radices)), 1
	for i, radix := range radices {
		passes[i] = kernel.NewButterflies(radix, span)
		for j := range n {
			t.places[j] += j / (n / span / radix) % radix * span * kernel.PointSize
		}
		span *= radix
	}
	for k := range n {
		t.results[k] = k * kernel.PointSize
	}
	t.run = func(x kernel.Points, _ *kernel.Scratch) {
		for i := range passes {
			passes[i].Run(x.Data[:t.size])
		}
	}
	return t
}

// side is some short transforms, each in a lane of its own.
type side struct {
	*transform
	count, start int
}

// lane returns where a transform begins. The gap between groups keeps them from competing for the same places in the cache.
func (d side) lane(i int) int {
	return d.start + i/kernel.Signals*(d.size+kernel.PointSize) + i%kernel.Signals
}

func (d side) end() int { return d.lane((d.count + kernel.Signals - 1) &^ (kernel.Signals - 1)) }

// runAll calls finish for each group of transforms, while that is in the cache.
func (d side) runAll(x kernel.Points, s *kernel.Scratch, finish func(first, end int)) {
	ranges(layout.CeilDiv(d.count, kernel.Signals), float64(16*d.size), s, func(first, end int, s *kernel.Scratch) {
		for i := first * kernel.Signals; i < end*kernel.Signals; i += kernel.Signals {
			d.run(kernel.Points{Data: x.Data[d.lane(i):], Lanes: kernel.Signals}, s)
			finish(i, min(i+kernel.Signals, d.count))
		}
	})
}

// newLong takes one signal as a matrix. It transforms the columns, twiddles, and transforms the rows.
func newLong(n int) *transform {
	height := int(math.Sqrt(float64(n)))
	for n%height != 0 {
		height--
	}
	width := n / height
	columns := side{newShort(height), width, 0}
	rows := side{newShort(width), height, columns.end()}
	t := &transform{signals: 1, size: rows.end(), places: kernel.Make[int](n), results: kernel.Make[int](n)}
	twiddles := kernel.Make[complex128](n)
	for i := range height {
		for j := range width {
			t.places[i*width+j] = columns.lane(j) + columns.places[i]
			t.results[j*height+i] = rows.lane(i) + rows.results[j]
			twiddles[j*height+i] = kernel.Root(i*j, n)
		}
	}
	t.run = func(x kernel.Points, s *kernel.Scratch) {
		columns.runAll(x, s, func(first, end int) {
			for j := first; j < end; j++ {
				from, to := columns.lane(j), rows.places[j]
				for i, w := range twiddles[j*height:][:height] {
					x.Set(to+rows.lane(i), w*x.At(from+i*kernel.PointSize))
				}
			}
		})
		rows.runAll(x, s, func(int, int) {})
	}
	return t
}

// newChirp is Bluestein's transform for any length: a convolution, which can be padded to an easy one.
func newChirp(n int, s *kernel.Scratch) *transform {
	padded := math.MaxInt
	for _, odd := range []int{1, 3, 5, 7, 9, 15, 25} {
		for odd < 2*n-1 {
			odd *= 2
		}
		padded = min(padded, odd)
	}
	inner, phases, filter := newTransform(padded, s), kernel.Make[complex128](n), kernel.Make[complex128](padded)
	first := kernel.Points{Data: kernel.Make[float64](inner.size), Lanes: inner.signals}
	for k, square := 0, 0; k < n; k, square = k+1, (square+2*k+1)%(2*n) {
		phases[k] = kernel.Root(square, 2*n)
		first.Set(inner.places[k], cmplx.Conj(phases[k]))
		first.Set(inner.places[(padded-k)%padded], cmplx.Conj(phases[k]))
	}
	inner.run(first, s)
	for k := range filter {
		filter[k] = first.At(inner.results[k]) * complex(1/float64(padded), 0)
	}
	t := &transform{signals: inner.signals, size: 2 * inner.size, places: inner.places[:n], results: kernel.Make[int](n)}
	for k := range n { // a second transform is the inverse, in reverse order
		t.results[k] = inner.results[(padded-k)%padded]
	}
	t.run = func(x kernel.Points, s *kernel.Scratch) {
		other := kernel.Points{Data: x.Data[inner.size:t.size], Lanes: x.Lanes}
		multiply := func(dst kernel.Points, to []int, src kernel.Points, from []int, factors []complex128) {
			inPieces(len(factors), s, func(first, end int) { dst.Multiply(to[first:], src, from[first:], factors[first:end]) })
		}
		inPieces(inner.size, s, func(first, end int) { clear(other.Data[first:end]) })
		multiply(other, t.places, x, t.places, phases)
		inner.run(other, s)
		multiply(x, inner.places, other, inner.results, filter)
		inner.run(x, s)
		multiply(x, t.results, x, t.results, phases)
	}
	return t
}
