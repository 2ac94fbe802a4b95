package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Winograd's F(2×2, 3×3) makes a square of four results from 16 products in place of 36. The
// window of 4×4 and the weights are each transformed to 16 positions, each position is a matrix product,
// and the 16 sums are transformed to the square. The factors are ±1 and ½, so whole numbers stay exact.

// leastSquares is the number from which the products saved repay reading 16 weights for 9.
const leastSquares = 32

func suitsWinograd(t dtype.Type, g layout.Conv) bool {
	suits := func(w layout.Window) bool {
		return w.Size == 3 && w.Stride == 1 && w.Dilation == 1 && min(w.In, w.Out) >= 4
	}
	return t == dtype.Float32 && suits(g.H) && suits(g.W) && g.Groups == 1 && (g.In|g.Out)%Lanes == 0 && g.In*g.Out > Lanes*Lanes &&
		g.Batch*layout.CeilDiv(g.H.Out, 2)*layout.CeilDiv(g.W.Out, 2) >= leastSquares
}

// inPairs returns the windows of p for two results at a time, and where those lie.
func (p phase) inPairs() (windows, results phase) {
	pairs := layout.CeilDiv(p.Out, 2)
	return forwardPhase(layout.Window{In: p.In, Out: pairs, Size: 4, Stride: 2, Padding: p.Padding, Dilation: 1}),
		forwardPhase(layout.Window{In: p.Out, Out: pairs, Size: 2, Stride: 2, Dilation: 1})
}

// winogradArgs describe a transform between the runs in a table and memory of its own, for some
// squares and the bytes of each run from shift to end. A kernel spoils them.
type winogradArgs struct {
	upper, lower uintptr // four runs each, which lie runStep apart
	runStep      int
	shift, end   int
	own          uintptr
	step, pitch  int // from one square to the next, and from one position to the next
	squares      int
	sign         float32
}

// winogradInGo writes one row of the positions, from the row of the window that is upper + sign·lower.
func winogradInGo(a *winogradArgs) {
	for square := range a.squares {
		for k := 0; k < a.end-a.shift; k += 4 {
			var t [4]float32
			for j := range t {
				t[j] = *a.element(a.upper, j, square, k) + a.sign**a.element(a.lower, j, square, k)
			}
			for j, v := range [...]float32{t[0] - t[2], t[1] + t[2], t[2] - t[1], t[1] - t[3]} {
				*(*float32)(unsafe.Add(pointerTo(a.own), square*a.step+j*a.pitch+k)) = v
			}
		}
	}
}

// winogradOutGo writes the four results of each square to the upper runs. The pitch must be the bytes of the widest tile.
func winogradOutGo(a *winogradArgs) {
	for square := range a.squares {
		for k := 0; k < a.end-a.shift; k += 4 {
			var rows [2][4]float32
			for i := range 4 {
				m := func(j int) float32 { return *(*float32)(unsafe.Add(pointerTo(a.own), square*a.step+(4*i+j)*a.pitch+k)) }
				rows[0][i], rows[1][i] = m(1)+m(2)+m(0), m(1)-m(2)-m(3)
			}
			for j, m := range rows {
				*a.element(a.upper, j, square, k), *a.element(a.upper, 2+j, square, k) = m[1]+m[2]+m[0], m[1]-m[2]-m[3]
			}
		}
	}
}

func (a *winogradArgs) element(table uintptr, run, square, k int) *float32 {
	return (*float32)(unsafe.Add(*(*unsafe.Pointer)(unsafe.Add(pointerTo(table), run*a.runStep+square*entryBytes)), a.shift+k))
}

// transformRow writes row i of the positions of n windows, for some channels.
func (f *filters) transformRow(i int, t *addresses, n, channel, channels int, dst []byte, step, pitch int, s *Scratch) {
	upper, lower := [...]int{0, 1, 2, 1}[i], [...]int{2, 2, 1, 3}[i]
	s.winograd = winogradArgs{
		addressOf(t.table[4*upper*t.runStep:]), addressOf(t.table[4*lower*t.runStep:]), t.runStep * entryBytes,
		4 * channel, 4 * (channel + channels), addressOf(dst), step, pitch, n, float32(2*flag(i == 1) - 1),
	}
	f.winogradIn(&s.winograd)
}

// The matrices that take 9 taps to 16 positions, the same for taps in reverse, and the positions of a gradient to taps.
var toPositions, toPositionsReversed, toTaps = func() (forward, reversed, back [16 * 9]float32) {
	g, signs := [4][3]float32{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}, [4]float32{-1, 1, 1, -1}
	for position := range 16 {
		for tap := range 9 {
			factor := g[position/4][tap/3] * g[position%4][tap%3]
			forward[position*9+tap], reversed[position*9+8-tap] = factor, factor
			back[tap*16+position] = factor * signs[position/4] * signs[position%4] // see locateSquares
		}
	}
	return forward, reversed, back
}()

// apply multiplies one of those matrices, which has the given rows, with a packed B.
func (f *filters) apply(matrix *[16 * 9]float32, rows int, table []uintptr, c unsafe.Pointer, cRow int, b unsafe.Pointer, width int, s *Scratch) {
	length := len(matrix) / rows
	ramp(table, 1, 0, rows, addressOf(matrix[:]), 4*length)
	s.conv = convArgs{table: addressOf(table), runs: 1, length: length, b: uintptr(b), c: uintptr(c), cRow: cRow, ahead: uintptr(b)}
	f.multiply(along, &s.conv, rows, width)
}

func (f *filters) packTransformed(p panel, packed, weight unsafe.Pointer, s *Scratch) {
	const slice = 16
	m, row := carver{memory: s.Memory(slice*9*4*p.width + 8*cacheLine)}, 4*p.width
	table, temp, matrix := carve[uintptr](&m, 16), carve[byte](&m, slice*9*row), &toPositions
	if f.turned {
		matrix = &toPositionsReversed
	}
	for k := range f.depth {
		if k%slice == 0 {
			f.read(Pointer(temp), weight, p, k, slice, 9)
		}
		f.apply(matrix, 16, table, unsafe.Add(packed, f.place(p, 0)+k*row), f.depth*row, Pointer(temp[k%slice*9*row:]), p.width, s)
	}
}

// squares is the memory of a part that is transformed.
type squares struct {
	windows, results addresses
	rows             addresses // of positions
	positions, sums  []byte    // one row of the windows' positions, and the products
	step             int       // from one square's positions to the next's
}

// layOutSquares has room for n squares and so many channels of the windows.
func (f *filters) layOutSquares(m *carver, in *source, n, channels int) (q squares) {
	q.windows, q.results = in.layOut(m, n, 4, 4), f.resultImage().layOut(m, n, 4, 4)
	q.rows, q.step = addresses{table: carve[uintptr](m, max(n, 16))}, 4*4*channels+cacheLine
	q.positions = carve[byte](m, n*q.step)
	return q
}

func (f *filters) resultImage() source { return source{bytes: 4 * f.columns} }

// sumsStep is from the 16 sums of one square or channel to those of the next. The extra line spreads them over the cache.
func (f *filters) sumsStep() int { return 16*f.tileBytes() + cacheLine }

func (c *Conv) layOutTransformed(m *carver) squares {
	q := c.layOutSquares(m, &c.source, c.block, c.depth)
	q.sums = carve[byte](m, layout.CeilDiv(c.each, c.sets)*c.block*c.sumsStep())
	return q
}

// doTransformed computes the squares from first to end, in the panels between from and to.
func (c *Conv) doTransformed(first, end, from, to int, t *ConvOperands, s *Scratch) {
	q, n := c.layOutTransformed(&carver{memory: s.Memory(c.scratchBytes)}), end-first
	clear(q.windows.zeros)
	c.locate(&q.windows, t.Source, &c.rows[0], &c.cols[0], first, n)
	c.resultImage().locate(&q.results, t.Result, &c.pairs[0], &c.pairs[1], first, n) // what lies outside goes to its zeros
	ramp(q.rows.table, 1, 0, n, addressOf(q.positions), q.step)
	sums := func(i int) []byte { return q.sums[(i-from)*n*c.sumsStep():] }
	for row := range 4 {
		c.transformRow(row, &q.windows, n, 0, c.depth, q.positions, q.step, 4*c.depth, s)
		for i := from; i < to; i++ {
			for p, j := c.at(i), 0; j < 4; j++ {
				b := unsafe.Add(t.Packed, c.place(p, 4*row+j))
				c.sum(Pointer(sums(i)[(4*row+j)*c.tileBytes():]), c.sumsStep()/4, n, p.width, &q.rows, j*c.depth, 1, c.depth, b, s)
			}
		}
	}
	left, right := c.at(from).first, 0
	for i := from; i < to; i++ {
		p := c.at(i)
		right = p.first + p.width
		s.winograd = winogradArgs{
			upper: addressOf(q.results.table), runStep: q.results.runStep * entryBytes, shift: 4 * p.first, end: 4 * right,
			own: addressOf(sums(i)), step: c.sumsStep(), pitch: c.tileBytes(), squares: n,
		}
		c.winogradOut(&s.winograd)
	}
	if t.Finisher != nil {
		c.finishSquares(first, end, left, right, t, s)
	}
}

func (c *Conv) finishSquares(first, end, left, right int, t *ConvOperands, s *Scratch) {
	down, across := c.pairs[0].Out, c.pairs[1].Out
	for n := 0; first < end; first += n {
		col, row, image := first%across, first/across%down, first/across/down
		n = min(end-first, across-col)
		corner, lines, pixels := (image*c.height+2*row)*c.width+2*col, min(2, c.height-2*row), min(2*n, c.width-2*col)
		if n == across {
			lines, pixels = 1, lines*pixels
		}
		for i := range lines {
			t.Finish((corner+i*c.width)*c.columns+left, pixels, right-left, c.columns, s)
		}
	}
}

// layOutTransformed also returns a row of the positions of the result's gradient, and room for the taps of some channels.
func (c *WeightGrad) layOutTransformed(m *carver) (q squares, packed, temp []byte) {
	channels := c.piece()
	q = c.layOutSquares(m, &c.source, c.block, channels)
	q.sums = carve[byte](m, layout.CeilDiv(c.each, c.sets)*channels*c.sumsStep())
	return q, carve[byte](m, 4*c.block*c.tileBytes()), carve[byte](m, Lanes*9*c.tileBytes())
}

// doTransformed is Do for the squares from first to end, the panels between from and to, and the depth from top to bottom.
func (c *WeightGrad) doTransformed(first, end, from, to, top, bottom int, dw, x, y unsafe.Pointer, s *Scratch) {
	q, packed, temp := c.layOutTransformed(&carver{memory: s.Memory(c.scratchBytes)})
	clear(q.windows.zeros)
	clear(q.results.zeros)
	ramp(q.rows.table, 1, 0, c.block, addressOf(q.positions), q.step)
	depth := bottom - top
	sums := func(i int) []byte { return q.sums[(i-from)*depth*c.sumsStep():] }
	for square, block := first, evenly(end-first, c.block); square < end && !s.Stopped(); square += block {
		n := min(block, end-square)
		c.locate(&q.windows, x, &c.rows[0], &c.cols[0], square, n)
		c.locateSquares(&q.results, y, square, n)
		ahead := c.lookAhead(x, y, square+n, n, c.requests(across, 16*depth, n, (to-from)*c.widest()))
		for row := range 4 {
			c.transformRow(row, &q.windows, n, top, depth, q.positions, q.step, 4*depth, s)
			for i := from; i < to; i++ {
				p := c.at(i)
				bytes := 4 * p.width
				c.transformRow(row, &q.results, n, p.first, p.width, packed, bytes, n*bytes, s)
				for j := range 4 {
					s.conv = convArgs{
						table: addressOf(q.rows.table), runs: n, runStep: entryBytes, shift: 4 * j * depth, b: addressOf(packed[j*n*bytes:]),
						c: addressOf(sums(i)[(4*row+j)*bytes:]), cRow: c.sumsStep(), accumulate: square > first,
					}
					ahead.multiply(c, &s.conv, depth, p.width)
				}
			}
		}
	}
	for i := from; i < to && !s.Stopped(); i++ {
		for p, k := c.at(i), 0; k < depth; k++ {
			c.apply(&toTaps, 9, q.rows.table, Pointer(temp[k%Lanes*9*4*p.width:]), 4*p.width, Pointer(sums(i)[k*c.sumsStep():]), p.width, s)
			if k%Lanes == Lanes-1 {
				c.write(dw, Pointer(temp), p, top+k+1-Lanes, Lanes, 9)
			}
		}
	}
}

// locateSquares puts each square of y, in reverse, in the middle of a window of zeros. The transform of
// that is the one that a square needs, but for the sign of the outer rows and columns.
func (c *WeightGrad) locateSquares(t *addresses, y unsafe.Pointer, first, n int) {
	c.resultImage().locate(t, y, &c.pairs[0], &c.pairs[1], first, n)
	middle := [...]int{10, 9, 6, 5}
	for run := 4; run < 16; run++ {
		ramp(t.table[run*t.runStep:], 1, 0, n, addressOf(t.zeros), 0)
	}
	for run, to := range middle {
		copy(t.table[to*t.runStep:][:n], t.table[run*t.runStep:])
		ramp(t.table[run*t.runStep:], 1, 0, n, addressOf(t.zeros), 0)
	}
}
