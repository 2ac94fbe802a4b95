package kernel

import "unsafe"

// slides are the tiles of a Float32 depthwise convolution with a common window, for slidePixels in one row of the image and for one.
// Neighbouring windows share their loads. A run is a row of the window, and a tile goes through length bytes of channels,
// a vector after another, each with its own panel of weights. They give the bits of lanewise tiles.
type slides struct{ many, one func(*convArgs) }

const slidePixels = 7

// slide computes some pixels in some channels.
func (c *Conv) slide(out unsafe.Pointer, pitch, first, end, channel, channels int, table *addresses, packed unsafe.Pointer, a *convArgs) {
	a.runs, a.runStep, a.shift, a.length, a.b, a.cRow = c.h, table.runStep*entryBytes, 4*channel, 4*channels, uintptr(packed), 4*pitch
	if !c.isLight {
		a.ahead, a.aheadStep = a.b, 0
	}
	tiles := func(kernel func(*convArgs), pixel, count int) {
		if a.tiles = count; count > 0 {
			a.table, a.c = addressOf(table.table[pixel-first:]), uintptr(out)+uintptr((pixel-first)*a.cRow)
			kernel(a)
		}
	}
	for pixel, n := first, 0; pixel < end; pixel += n {
		n = min(end-pixel, c.width-pixel%c.width)
		tiles(c.slides.many, pixel, n/slidePixels)
		if left := n % slidePixels; left > 3 && n > slidePixels { // a last tile overlaps the one before it
			tiles(c.slides.many, pixel+n-slidePixels, 1)
		} else {
			tiles(c.slides.one, pixel+n-left, left)
		}
	}
	a.finishes = false
}

func portableSlides() map[[2]int]slides {
	twin := func(size, pixels int) func(*convArgs) {
		return func(a *convArgs) {
			for offset := 0; offset < a.length; offset += 32 {
				t, by := *a, uintptr(offset)
				t.runs, t.shift, t.b, t.c, t.accumulate = a.runs*size, a.shift+offset, a.b+by*uintptr(a.runs*size), a.c+by, false
				t.mean, t.scale, t.bias = a.mean+by, a.scale+by, a.bias+by
				convTile[float32](&t, lanewise, pixels, 8)
			}
		}
	}
	all := map[[2]int]slides{}
	for _, w := range [][2]int{{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}} {
		all[w] = slides{twin(w[0], slidePixels), twin(w[0], 1)}
	}
	return all
}
