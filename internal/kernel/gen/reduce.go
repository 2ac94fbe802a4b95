package main

import (
	"math"
	"strings"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// reducer describes a fold into float64 accumulators, or into int64 ones if its name ends in Int.
type reducer struct {
	name    string
	size    int       // of an element
	lanes   precision // of the work inside one call: float32 if that is exact
	neutral float64   // as an element and as an accumulator
	term    func(p precision, x vec) vec
	merge   func(p precision, x, acc vec) vec
}

// Rows are fetched so far ahead into the L2 cache, which can have more requests in flight than the L1.
const prefetchBytes = 8192

func reducers() {
	same := func(_ precision, x vec) vec { return x }
	square := func(p precision, x vec) vec { x = load(x); return p.mul(x, x) }
	nonZero := func(p precision, x vec) vec { return and(p.compare(cmpNE, x, p.constant(0)), p.constant(1)) }
	larger := func(p precision, x, acc vec) vec { return p.extreme(p.vmax, x, acc) }
	smaller := func(p precision, x, acc vec) vec { return p.extreme(p.vmin, x, acc) }
	largerAbs := func(p precision, x, acc vec) vec {
		if p.size == 4 { // as integers, magnitudes keep their order and NaN comes last
			return binary(build.VPMAXUD, x, acc)
		}
		return larger(p, x, acc)
	}

	// A product that has lost bits by underflow becomes zero, and stays so.
	times := func(p precision, x, acc vec) vec {
		y := p.mul(x, acc)
		return unless(p.compare(cmpLT, p.abs(y), p.constant(0x1p-1022)), y)
	}

	// Loading at masks+32-4n sets the first n 32-bit lanes.
	const all = math.MaxUint64
	masks := table("tailMasks", all, all, all, all, 0, 0, 0, 0)
	for _, r := range []reducer{
		{"sum", 4, f64, 0, same, precision.add},
		{"sumAbs", 4, f64, 0, precision.abs, precision.add},
		{"sumSquares", 4, f64, 0, square, precision.add},
		{"sumTerms", 8, f64, 0, same, precision.add},
		{"sumAbsTerms", 8, f64, 0, precision.abs, precision.add},
		{"sumSquareTerms", 8, f64, 0, square, precision.add},
		{"product", 4, f64, 1, same, times},
		{"product64", 8, f64, 1, same, times},
		{"nonZeros", 4, f32, 0, nonZero, precision.add},
		{"largest", 4, f32, math.Inf(-1), same, larger},
		{"smallest", 4, f32, math.Inf(1), same, smaller},
		{"maxAbs", 4, f32, 0, precision.abs, largerAbs},
		{"minAbs", 4, f32, math.Inf(1), precision.abs, smaller},
		{"largest64", 8, f64, math.Inf(-1), same, larger},
		{"smallest64", 8, f64, math.Inf(1), same, smaller},
		{"maxAbs64", 8, f64, 0, precision.abs, larger},
		{"sumInt", 8, f64, 0, same, func(_ precision, x, acc vec) vec { return binary(build.VPADDQ, x, acc) }},
		{"largestInt", 8, f64, math.Float64frombits(1 << 63), same, largerInt},
		{"smallestInt", 8, f64, math.Float64frombits(1<<63 - 1), same, smallerInt},
	} {
		r.rows(masks)
		r.fourRows(masks)
		r.cols("Cols", 1)
		r.cols("FourCols", 4)
	}
}

// function starts one of its kernels.
func (r reducer) function(suffix, sizes string) {
	acc := "float64"
	if strings.HasSuffix(r.name, "Int") {
		acc = "int64"
	}
	function(r.name+suffix, "func(acc *"+acc+", x pointer, "+sizes+" int)")
}

func (r reducer) perVector() int { return 32 / r.size }

// terms returns the terms of one vector of elements: in two registers if they are widened.
func (r reducer) terms(x op) vec {
	if r.size == r.lanes.size {
		return r.term(r.lanes, vec{x})
	}
	return r.term(f64, widen(x))
}

func (r reducer) join(p precision, a, b op) op { return r.merge(p, vec{a}, vec{b})[0] }

// mergeFew merges terms that have up to four elements in all. A product of so few float32s cannot underflow.
func (r reducer) mergeFew(a, b vec) vec {
	if r.name == "product" {
		return f64.mul(a, b)
	}
	return r.merge(r.lanes, a, b)
}

// take folds one vector of elements into sum.
func (r reducer) take(x, sum op) {
	terms := r.terms(x)
	if terms[1] != nil {
		terms[0] = r.mergeFew(vec{terms[0]}, vec{terms[1]})[0]
	}
	build.VMOVAPS(r.join(r.lanes, terms[0], sum), sum)
}

func (r reducer) newSum() op { return inRegister(r.lanes.constant(r.neutral)[0]) }

func (r reducer) neutralElements() vec {
	return map[int]precision{4: f32, 8: f64}[r.size].constant(r.neutral)
}

// wide turns a sum into four float64 lanes.
func (r reducer) wide(sum op) op {
	if r.lanes.size == 8 {
		return sum
	}
	both := widen(sum)
	return r.join(f64, both[0], both[1])
}

// tail returns the bytes that are left of a row after its whole vectors, and the loader of those.
func (r reducer) tail(masks operand.Mem, cols reg.Register) (bytes reg.Register, read func(operand.Mem) op) {
	bytes, table, mask := copyOf(cols), build.GP64(), build.YMM()
	build.ANDQ(operand.U8(r.perVector()-1), bytes)
	build.IMUL3Q(operand.U8(r.size), bytes, bytes)
	if isNEON {
		return bytes, func(x operand.Mem) op { return r.inPieces(x, bytes) }
	}
	build.LEAQ(masks.Offset(32), table)
	build.SUBQ(bytes, table)
	build.VMOVUPS(operand.Mem{Base: table}, mask)
	return bytes, func(x operand.Mem) op {
		rest := build.YMM()
		build.VMASKMOVPS(x, mask, rest)
		if math.Float64bits(r.neutral) != 0 {
			build.VBLENDVPS(mask, rest, inRegister(r.neutralElements()[0]), rest)
		}
		return rest
	}
}

// inPieces loads less than a vector without a masked load. The elements are in no order, among neutral ones.
func (r reducer) inPieces(x operand.Mem, bytes reg.Register) op {
	from, parts := build.GP64(), load(r.neutralElements())
	lower, upper, at := low(parts[0]), low(parts[1]), operand.Mem{Base: from}
	build.LEAQ(x, from)
	for size := 16; size >= r.size; size /= 2 {
		skip := newLabel("skip")
		build.TESTQ(operand.U32(size), bytes)
		build.JZ(operand.LabelRef(skip))
		switch size {
		case 16:
			build.VMOVUPS(at, upper)
		case 8:
			build.VPINSRQ(operand.U8(1), at, lower, lower)
		default:
			build.VPINSRD(operand.U8(0), at, lower, lower)
		}
		build.ADDQ(operand.U8(size), from)
		build.Label(skip)
	}
	build.VINSERTF128(operand.U8(1), upper, parts[0], parts[0])
	return parts[0]
}

// while repeats body as long as left is at least step, and takes step off each time.
func while(label string, left reg.Register, step int, body func()) {
	build.CMPQ(left, operand.U8(step))
	build.JL(operand.LabelRef(label + "End"))
	loopHead(label)
	body()
	build.SUBQ(operand.U8(step), left)
	build.CMPQ(left, operand.U8(step))
	build.JGE(operand.LabelRef(label))
	build.Label(label + "End")
}

func copyOf(r reg.Register) reg.Register {
	out := build.GP64()
	build.MOVQ(r, out)
	return out
}

// rows takes one row after another.
func (r reducer) rows(masks operand.Mem) {
	r.function("Rows", "rows, cols")
	acc, x, rows, cols := param(0, "acc"), param(1, "x"), param(2, "rows"), param(3, "cols")
	tail, readTail := r.tail(masks, cols)

	build.Label("row")
	sums, left := [4]op{r.newSum(), r.newSum(), r.newSum(), r.newSum()}, copyOf(cols)
	if r.lanes.size == 8 {
		r.widestRun(x, left, sums[0])
	}
	r.quarters(x, left, sums)
	while("wide", left, 4*r.perVector(), func() {
		build.PREFETCHT2(operand.Mem{Base: x, Disp: prefetchBytes})
		build.PREFETCHT2(operand.Mem{Base: x, Disp: prefetchBytes + 64})
		for i, sum := range sums {
			r.take(operand.Mem{Base: x, Disp: 32 * i}, sum)
		}
		build.ADDQ(operand.U32(128), x)
	})
	while("narrow", left, r.perVector(), func() {
		r.take(operand.Mem{Base: x}, sums[0])
		build.ADDQ(operand.U8(32), x)
	})
	build.TESTQ(tail, tail)
	build.JZ(operand.LabelRef("across"))
	r.take(readTail(operand.Mem{Base: x}), sums[1])
	build.ADDQ(tail, x)

	build.Label("across")
	pairs := r.merge(r.lanes, vec{sums[0], sums[1]}, vec{sums[2], sums[3]})
	total, other := r.wide(r.join(r.lanes, pairs[0], pairs[1])), build.YMM()
	build.VPERM2F128(operand.U8(1), total, total, other)
	total = r.join(f64, other, total)
	build.VPERMILPD(operand.U8(1), total, other)
	total = r.join(f64, other, total)
	build.VBROADCASTSD(operand.Mem{Base: acc}, other)
	build.VMOVSD(low(r.join(f64, other, total)), operand.Mem{Base: acc})
	build.ADDQ(operand.U8(8), acc)
	build.DECQ(rows)
	build.JNZ(operand.LabelRef("row"))
	finish()
}

// quarters takes most of a long row as four streams, for which the hardware has more lines in flight than for one.
func (r reducer) quarters(x, left reg.Register, sums [4]op) {
	build.CMPQ(left, operand.U32(16384/r.size))
	build.JL(operand.LabelRef("quartersSkipped"))
	stride := copyOf(left)
	build.ANDQ(operand.I8(-4*r.perVector()), stride)
	build.SUBQ(stride, left)
	if r.size == 8 { // a quarter then has two bytes for each element of the whole
		build.SHLQ(operand.U8(1), stride)
	}
	in, bytes := newStrided(x, stride), copyOf(stride)
	while("quarters", bytes, 32, func() {
		for i, sum := range sums {
			r.take(in.row(i), sum)
		}
		build.ADDQ(operand.U8(32), x)
	})
	build.ADDQ(in.triple, x)
	build.Label("quartersSkipped")
}

// widestRun takes the start of a long row with AVX-512. Half the instructions for each
// cache line let the core have twice as many lines in flight.
func (r reducer) widestRun(x, left reg.Register, into op) {
	unlessAVX512("widestSkipped")
	build.CMPQ(left, operand.U32(16*r.perVector()))
	build.JL(operand.LabelRef("widestSkipped"))
	vectorBytes = 64
	sums := [4]op{r.newSum(), r.newSum(), r.newSum(), r.newSum()}
	while("widest", left, 8*r.perVector(), func() {
		for i, sum := range sums {
			r.take(operand.Mem{Base: x, Disp: 64 * i}, sum)
		}
		build.ADDQ(operand.U32(256), x)
	})
	pairs := r.merge(f64, vec{sums[0], sums[1]}, vec{sums[2], sums[3]})
	both := halves(r.join(f64, pairs[0], pairs[1]))
	vectorBytes = 32
	build.VMOVAPS(r.join(f64, both[0], both[1]), into)
	build.Label("widestSkipped")
}

// fourRows takes four rows side by side, so that short ones share the work of folding their lanes.
func (r reducer) fourRows(masks operand.Mem) {
	r.function("FourRows", "rows, cols")
	acc, x, rows, cols := param(0, "acc"), param(1, "x"), param(2, "rows"), param(3, "cols")
	tail, readTail := r.tail(masks, cols)
	stride, ahead := build.GP64(), build.GP64()
	build.IMUL3Q(operand.U8(r.size), cols, stride)
	in := newStrided(x, stride)

	build.Label("group")
	sums, left := [4]op{r.newSum(), r.newSum(), r.newSum(), r.newSum()}, copyOf(cols)
	build.LEAQ(operand.Mem{Base: x, Disp: prefetchBytes}, ahead)
	while("vectors", left, r.perVector(), func() {
		build.PREFETCHT2(operand.Mem{Base: ahead})
		build.PREFETCHT2(operand.Mem{Base: ahead, Disp: 64})
		for i, sum := range sums {
			r.take(in.row(i), sum)
		}
		build.ADDQ(operand.U8(32), x)
		build.ADDQ(operand.U32(128), ahead)
	})
	build.TESTQ(tail, tail)
	build.JZ(operand.LabelRef("across"))
	for i, sum := range sums {
		r.take(readTail(in.row(i)), sum)
	}
	build.ADDQ(tail, x)

	build.Label("across")
	even, odd := vec{r.wide(sums[0]), r.wide(sums[2])}, vec{r.wide(sums[1]), r.wide(sums[3])}
	pairs := r.merge(f64, binary(build.VUNPCKLPD, even, odd), binary(build.VUNPCKHPD, even, odd))
	lows, highs := build.YMM(), build.YMM()
	build.VPERM2F128(operand.U8(0x20), pairs[1], pairs[0], lows)
	build.VPERM2F128(operand.U8(0x31), pairs[1], pairs[0], highs)
	build.VMOVUPS(r.join(f64, r.join(f64, lows, highs), operand.Mem{Base: acc}), operand.Mem{Base: acc})
	build.ADDQ(in.triple, x)
	build.ADDQ(operand.U8(32), acc)
	build.SUBQ(operand.U8(4), rows)
	build.JG(operand.LabelRef("group"))
	finish()
}

// cols folds one or four rows, which lie stride bytes apart, into a row of accumulators.
func (r reducer) cols(name string, rows int) {
	r.function(name, "n, stride")
	acc, n := param(0, "acc"), param(2, "n")
	in := newStrided(param(1, "x"), param(3, "stride"))
	loopHead("loop")
	for offset := 0; offset < lanes*r.size; offset += 32 {
		var sum vec
		for i := range rows {
			if offset%64 == 0 && rows > 1 {
				build.PREFETCHT2(in.row(i + 4).Offset(offset))
			}
			if terms := r.terms(in.row(i).Offset(offset)); i == 0 {
				sum = terms
			} else {
				sum = r.mergeFew(sum, terms)
			}
		}
		if r.lanes.size == 4 {
			sum = widen(inRegister(sum[0]))
		}
		sums := pair(acc, offset*8/r.size, 32)
		for i, v := range r.merge(f64, sum, sums) {
			if v != nil {
				build.VMOVUPS(v, sums[i])
			}
		}
	}
	in.advance(operand.U32(lanes * r.size))
	build.ADDQ(operand.U32(lanes*8), acc)
	build.SUBQ(operand.U8(lanes), n)
	build.JG(operand.LabelRef("loop"))
	finish()
}
