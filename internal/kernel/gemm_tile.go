package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// gemmState is what a product hands to its kernels.
type gemmState struct {
	tile        tileArgs
	pack        packArgs
	dots        dotArgs
	next, nextA fetcher
}

// tiling is the kernels of products for one width of vectors. All tilings do the same operations on each
// element of a tile, so they give the same bits, but for the portable one where Go does not fuse them.
type tiling struct {
	rows, bytes   int // of a whole tile, and of one of its rows
	vector, shift int // the bytes of a vector, and their logarithm
	// kernels are keyed on the stored type of B, and on the tile's vectors less one. The twin of those for halves is pack.
	kernels [dtype.End][]func(*tileArgs)
	// These are keyed on the stored type. Where there is none, pack's own loops serve.
	packRows, packColumns [dtype.End]func(*packArgs)
	// dots are keyed on the stored type of the long operand, and take up to dotRows of the other.
	dots    [dtype.End]func(*dotArgs)
	dotRows int
	// sums are keyed on the stored type of B.
	sums [dtype.End]func(*tileArgs)
}

var (
	portableTiles = &tiling{
		rows: 6, bytes: 64, vector: 32, shift: 5, dotRows: 1,
		kernels: [dtype.End][]func(*tileArgs){
			dtype.Float32: {portableTile[float32](8), portableTile[float32](16)},
			dtype.Float64: {portableTile[float64](4), portableTile[float64](8)},
		},
		dots: portableDotKernels, sums: portableSumKernels,
	}
	tiles = portableTiles
	// tilings are all that this processor can run.
	tilings = []*tiling{portableTiles}
)

// tileUnroll is how far along K one round of a micro-kernel goes.
const tileUnroll = 4

// tileArgs describe one call of a micro-kernel. Strides are in bytes.
type tileArgs struct {
	a, b, c                unsafe.Pointer
	aRow, aCol, bRow, cRow int
	rows, depth            int
	accumulate             int // if zero, C is overwritten
	ahead                  *lookahead
	// So many more tiles follow the first, each these steps further on. The kernel leaves the arguments at the last.
	more, aStep, bStep, cStep int
}

func portableTile[T float](width int) func(*tileArgs) {
	tile := func(t *tileArgs) {
		for r := 0; r < t.rows; r += 2 {
			other := min(r+1, t.rows-1)
			for col := 0; col < width; col += 4 {
				var s0, s1, s2, s3, z0, z1, z2, z3 T
				for k := range t.depth {
					x, y := *(*T)(unsafe.Add(t.a, r*t.aRow+k*t.aCol)), *(*T)(unsafe.Add(t.a, other*t.aRow+k*t.aCol))
					b := (*[4]T)(unsafe.Pointer(at[T](unsafe.Add(t.b, k*t.bRow), col)))
					s0, s1, s2, s3 = s0+x*b[0], s1+x*b[1], s2+x*b[2], s3+x*b[3]
					z0, z1, z2, z3 = z0+y*b[0], z1+y*b[1], z2+y*b[2], z3+y*b[3]
				}
				sums := [2][4]T{{s0, s1, s2, s3}, {z0, z1, z2, z3}}
				for i, sum := range sums[:other-r+1] {
					c := (*[4]T)(unsafe.Pointer(at[T](unsafe.Add(t.c, (r+i)*t.cRow), col)))
					if t.accumulate != 0 {
						sum = [4]T{c[0] + sum[0], c[1] + sum[1], c[2] + sum[2], c[3] + sum[3]}
					}
					*c = sum
				}
			}
		}
	}
	return inStrips(tile)
}

// inStrips makes a micro-kernel of the code for one tile.
func inStrips(tile func(*tileArgs)) func(*tileArgs) {
	return func(t *tileArgs) {
		for tile(t); t.more > 0; tile(t) {
			t.more, t.a, t.b, t.c = t.more-1, unsafe.Add(t.a, t.aStep), unsafe.Add(t.b, t.bStep), unsafe.Add(t.c, t.cStep)
		}
	}
}

// MultiplyInCache spends about that many Float32 operations in the micro-kernel,
// on operands that stay in the L1 cache. Its time shows the processor's peak rate.
func MultiplyInCache(flops float64) {
	rows, bytes, kernels := tiles.rows, tiles.bytes, tiles.kernels[dtype.Float32]
	const depth = 256 // of which B repeats one row
	data := Slice[float32](Pointer(Aligned(4*rows*depth+(1+rows)*bytes)), rows*depth+(1+rows)*bytes/4)
	Fill(data, 0x1p-10)
	t := tileArgs{
		a: Pointer(data), b: Pointer(data[rows*depth:]), c: Pointer(data[rows*depth+bytes/4:]),
		aRow: 4, aCol: 4 * rows, cRow: bytes, rows: rows, depth: depth, ahead: new(lookahead),
	}
	const strip = 16
	for range int(flops) / (2 * strip * depth * rows * bytes / 4) {
		t.more = strip - 1
		kernels[len(kernels)-1](&t)
	}
}
