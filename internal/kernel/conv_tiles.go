package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// convArgs describe a column of tiles of C, each of which sums in registers over some runs. A table
// gives the addresses of the runs, so the operand is read where it lies. B is packed: one row,
// as wide as the tile, for each step. Sizes are in bytes. A kernel leaves the arguments at the next tile.
type convArgs struct {
	table         uintptr
	runs, runStep int // the entries of a run are runStep behind those of the one before
	shift         int // is added to each address
	length        int // of a run, in elements
	b, c          uintptr
	cRow, tiles   int
	accumulate    bool
	// If finishes, Float32 tiles that are not across end in a TileAffine, whose rows begin at their first column.
	finishes          bool
	mean, scale, bias uintptr
	factor, low, high float32
	zero              float32 // is added to the bias
	// Now and then the kernels ask for the line at ahead, and move it on. See requests.
	ahead     uintptr
	aheadStep int
}

// tileKind is the way in which a tile reads through the table.
type tileKind int

const (
	along    tileKind = iota // each row has an entry, and takes length steps through the elements there
	across                   // a run is one step with one entry, and the rows take the elements there
	lanewise                 // a run is one step; each row has an entry, and its columns take the elements there
)

// tileHeights are the rows of the tiles.
var tileHeights = [...]int{6, 5, 3, 1}

// tileSet has the kernels of one type and one size of vector, by kind, by vectors less one, and by height.
type tileSet struct {
	size, lanes             int
	winogradIn, winogradOut func(*winogradArgs)
	kernels                 [3][][len(tileHeights)]func(*convArgs)
	slides                  map[[2]int]slides // by the width of the window and its stride
}

// All sets do the same operations on each element, so those in assembly give the same bits.
var (
	convTiles     = [dtype.End]*tileSet{dtype.Float32: portableConvTiles[float32](), dtype.Float64: portableConvTiles[float64]()}
	wideConvTiles *tileSet // for Float32, if there is AVX-512
)

// tilesFor returns the set for rows of the given number of elements.
func tilesFor(t dtype.Type, columns int) *tileSet {
	if t == dtype.Float32 && wideConvTiles != nil && columns > convTiles[t].lanes {
		return wideConvTiles
	}
	return convTiles[t]
}

// tileBytes is the size of a row of the widest tile.
func (t *tileSet) tileBytes() int { return len(t.kernels[along]) * t.lanes * t.size }

// multiply computes rows of C that have the given number of elements, a multiple of the lanes.
func (t *tileSet) multiply(kind tileKind, a *convArgs, rows, width int) {
	fives := (6 - rows%6) % 6
	counts := [...]int{(rows - 5*fives) / 6, fives, 0, 0}
	if 5*fives > rows {
		counts = [...]int{rows / 6, 0, rows % 6 / 3, rows % 3}
	}
	kernels := &t.kernels[kind][uint32(width)/uint32(t.lanes)-1]
	for i, n := range counts {
		if a.tiles = n; n > 0 {
			kernels[i](a)
		}
	}
}

// requests returns about how many lines the tiles ask for, for so many rows and steps of the given elements.
func (t *tileSet) requests(kind tileKind, rows, steps, width int) int {
	return max(rows/tileHeights[0]*steps*width*t.size/[...]int{along: 256, across: t.tileBytes(), lanewise: cacheLine}[kind], 1)
}

// panels cuts the columns of each of some groups into nearly equal panels, none wider than a tile.
type panels struct {
	*tileSet
	columns, vectors, each int // of a group
	least, wider           int // the vectors of a panel, and how many have one more
}

func (t *tileSet) panels(columns int) panels {
	vectors := layout.CeilDiv(columns, t.lanes)
	each := layout.CeilDiv(vectors, len(t.kernels[along]))
	return panels{t, columns, vectors, each, vectors / each, vectors % each}
}

// panel is some columns of one group.
type panel struct {
	group, first  int
	count, width  int // the width is the count in whole vectors
	column, start int // where it begins among the columns of all groups, and among their widths
}

func (p *panels) at(i int) panel {
	group := 0
	if i >= p.each {
		group, i = i/p.each, i%p.each
	}
	first := (i*p.least + min(i, p.wider)) * p.lanes
	end := first + (p.least+flag(i < p.wider))*p.lanes
	return panel{group, first, min(end, p.columns) - first, end - first, group*p.columns + first, group*p.vectors*p.lanes + first}
}

// widest is the width that no panel exceeds.
func (p *panels) widest() int { return (p.least + min(p.wider, 1)) * p.lanes }

func addressOf[T any](s []T) uintptr { return uintptr(Pointer(s)) }

// pointerTo is the reverse of addressOf, for memory that something else keeps alive. Tables
// hold no pointers, since they lie in memory that the garbage collector must not read.
func pointerTo(address uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&address)) }

func portableConvTiles[T float]() *tileSet {
	size := int(unsafe.Sizeof(T(0)))
	t := &tileSet{size: size, lanes: 8, winogradIn: winogradInGo, winogradOut: winogradOutGo}
	for kind := range t.kernels {
		t.kernels[kind] = make([][len(tileHeights)]func(*convArgs), 16/size/2)
		for last := range t.kernels[kind] {
			for i, rows := range tileHeights {
				t.kernels[kind][last][i] = func(a *convArgs) { convTile[T](a, tileKind(kind), rows, 8*(last+1)) }
			}
		}
	}
	if size == 4 {
		t.slides = portableSlides()
	}
	return t
}

func convTile[T float](a *convArgs, kind tileKind, rows, width int) {
	size := int(unsafe.Sizeof(T(0)))
	for range rows * a.tiles {
		c := Slice[T](pointerTo(a.c), width)
		if !a.accumulate {
			clear(c)
		}
		for col := 0; col < width; col += 8 {
			for i, sum := range eightSums[T](a, kind, col, width) {
				c[col+i] += sum
			}
		}
		if a.finishes {
			a.finish(Slice[float32](Pointer(c), width))
		}
		if a.c += uintptr(a.cRow); kind == across {
			a.shift += size
		} else {
			a.table += unsafe.Sizeof(a.table)
		}
	}
}

func eightSums[T float](a *convArgs, kind tileKind, col, width int) [8]T {
	var s0, s1, s2, s3, s4, s5, s6, s7 T
	length, weights := 1, pointerTo(a.b)
	if kind == along {
		length = a.length
	}
	for run := range a.runs {
		x := unsafe.Add(*(*unsafe.Pointer)(unsafe.Add(pointerTo(a.table), run*a.runStep)), a.shift)
		if kind == lanewise {
			v, b := (*[8]T)(unsafe.Pointer(at[T](x, col))), (*[8]T)(unsafe.Pointer(at[T](weights, run*width+col)))
			s0, s1, s2, s3 = s0+v[0]*b[0], s1+v[1]*b[1], s2+v[2]*b[2], s3+v[3]*b[3]
			s4, s5, s6, s7 = s4+v[4]*b[4], s5+v[5]*b[5], s6+v[6]*b[6], s7+v[7]*b[7]
			continue
		}
		for k, v := range Slice[T](x, length) {
			b := (*[8]T)(unsafe.Pointer(at[T](weights, (run*length+k)*width+col)))
			s0, s1, s2, s3 = s0+v*b[0], s1+v*b[1], s2+v*b[2], s3+v*b[3]
			s4, s5, s6, s7 = s4+v*b[4], s5+v*b[5], s6+v*b[6], s7+v*b[7]
		}
	}
	return [8]T{s0, s1, s2, s3, s4, s5, s6, s7}
}
