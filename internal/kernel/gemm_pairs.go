package kernel

import (
	"cmp"
	"sync/atomic"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Pairing speeds up a product of two BFloat16 operands, on processors that multiply a pair of them in the time of one Float32.
// Two neighbours along K are one element to the Gemm, which goes its usual ways with other tiles.
//
// The instruction rounds as two multiply-adds do, the later element's first, but it takes subnormal
// operands and sums as zero. So a product in which those could occur stays as it is.
type Pairing struct {
	a, b pairedOperand
}

// pairKernelSet has no tiles if the processor has no use for pairs. The others take rows of at least leastPaired halves.
type pairKernelSet struct {
	tiles []func(*tileArgs)
	// least returns the least of the magnitudes' bits less one, in which a zero is the greatest.
	least func(x unsafe.Pointer, rowBytes, rows, n int) uint16
	// zip writes x[0], y[0], x[1], y[1] and so on.
	zip func(dst, x, y unsafe.Pointer, n int)
}

var pairKernels pairKernelSet

const leastPaired, mostZipped, pairedPart = 32, 128 << 20, 1 << 16

// pairedOperand is batches of rows, which hold pairs as they lie, or are zipped two by two.
type pairedOperand struct {
	from, to           unsafe.Pointer
	isZipped           bool
	batches, rows, n   int
	batch, row, height int // two strides, and the rows of a part
	least              atomic.Uint32
	exponent           uint32 // the biased one of the least magnitude but zero, plus one; zero until it is known
}

// describe takes a matrix of so many lines along K, which each meet the others, and reports whether to pair it.
func (o *pairedOperand) describe(m Matrix, batches, lines, line, depth, step, others int) bool {
	*o = pairedOperand{from: m.Ptr, batches: batches, batch: m.Batch, rows: lines, n: depth, row: line, isZipped: step != 1}
	if m.Batch == 0 {
		o.batches = 1
	}
	if o.isZipped {
		o.rows, o.n, o.row = depth, lines, step
	}
	o.height = layout.RoundUp(layout.CeilDiv(pairedPart, o.n), 2)
	o.least.Store(1<<16 - 1)
	if o.isZipped {
		most := mostZipped
		if others < 64 { // too few to repay a copy that leaves the cache
			most = cachedBytes
		}
		return line == 1 && lines >= leastPaired && o.rows <= most/2/o.n/o.batches
	}
	return line&1 == 0 && (o.batches == 1 || o.batch&1 == 0)
}

func (o *pairedOperand) zippedBytes() int {
	return flag(o.isZipped) * o.batches * o.rows * o.n * 2
}

func (o *pairedOperand) parts() int {
	return flag(o.isZipped || o.exponent == 0) * o.batches * layout.CeilDiv(o.rows, o.height)
}

func (o *pairedOperand) do(part int) {
	down := layout.CeilDiv(o.rows, o.height)
	batch, top := part/down, part%down*o.height
	from, rows := unsafe.Add(o.from, 2*(batch*o.batch+top*o.row)), min(o.height, o.rows-top)
	for r := 0; r < rows && o.isZipped; r += 2 {
		pairKernels.zip(unsafe.Add(o.to, 2*(batch*o.rows+top+r)*o.n), unsafe.Add(from, 2*r*o.row), unsafe.Add(from, 2*(r+1)*o.row), o.n)
	}
	if o.exponent != 0 {
		return
	}
	least := uint32(pairKernels.least(from, 2*o.row, rows, o.n))
	for old := o.least.Load(); least < old && !o.least.CompareAndSwap(old, least); {
		old = o.least.Load()
	}
}

// settle notes what the parts have found, and returns the exponent itself.
func (o *pairedOperand) settle() uint32 {
	o.exponent = cmp.Or(o.exponent, (o.least.Load()+1)>>7+1)
	return o.exponent - 1
}

// matrix has a row for each line, and a column for each pair.
func (o *pairedOperand) matrix() Matrix {
	if o.isZipped {
		return Matrix{o.to, min(o.batches-1, 1) * o.rows / 2 * o.n, 1, o.n}
	}
	return Matrix{o.from, o.batch / 2, o.row / 2, 1}
}

// Do is for Run.
func (p *Pairing) Do(part int, _ *Scratch) {
	if first := p.a.parts(); part < first {
		p.a.do(part)
	} else {
		p.b.do(part - first)
	}
}

// RepaysPairing reports whether a product of M×K by K×N would gain by Pair. It never suits dots or sums.
func RepaysPairing(m, k, n int) bool {
	return pairKernels.tiles != nil && min(m, n) > 12 && k >= 96 && k%2 == 0
}

// SuitsPairs reports whether the product has the types and sizes for Pair.
func (g *Gemm) SuitsPairs() bool {
	return g.TypeA == dtype.BFloat16 && g.TypeB == dtype.BFloat16 && RepaysPairing(g.M, g.K, g.N)
}

// Pair turns g into a product of pairs, if that is faster and as exact. It may use the threads, and the Panels of s, which g then reads.
// It needs SuitsPairs. A memo, if any, starts at zero and spares later calls a pass over the same B.
func (p *Pairing) Pair(g *Gemm, memo *atomic.Uint32, s *Scratch) {
	defer func() { *p = Pairing{} }()
	if !p.a.describe(g.A, g.Batch, g.M, g.A.Row, g.K, g.A.Col, g.N) || !p.b.describe(g.B, g.Batch, g.N, g.B.Col, g.K, g.B.Row, g.M) {
		return
	}
	if memo != nil {
		if p.b.exponent = memo.Load(); p.b.exponent == 1 { // a subnormal
			return
		}
	}
	room := layout.RoundUp(p.a.zippedBytes(), cacheLine)
	p.a.to = s.Panels(room + p.b.zippedBytes() + cacheLine)
	p.b.to = unsafe.Add(p.a.to, room)
	if parts := p.a.parts() + p.b.parts(); g.Batch*(g.M+g.N)*g.K >= 2*pairedPart {
		Run(p, parts, s)
	} else {
		for part := range parts {
			p.Do(part, s)
		}
	}
	a, b := p.a.settle(), p.b.settle()
	if memo != nil && !s.Stopped() {
		memo.Store(p.b.exponent)
	}
	// An element is a multiple of 2^(exponent-134), and every sum must be one of the least normal number, 2⁻¹²⁶.
	if min(a, b) == 0 || a+b < 2*134-126 {
		return
	}
	g.A, g.B = p.a.matrix(), p.b.matrix().turned()
	g.TypeA, g.TypeB, g.K, g.isPaired = g.Type, g.Type, g.K/2, true
}
