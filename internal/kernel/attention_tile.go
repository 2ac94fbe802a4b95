package kernel

import (
	"bytes"
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// weightTile is one thread's state for the weights of some queries and keys in one matrix of the batch.
type weightTile[T float] struct {
	*Attention[T]
	x AttentionArgs[T]
	s *Scratch

	batch         int
	span          span
	queries, keys interval
	pitch         int // of the rows below, a multiple of Lanes

	weights, slopes []T     // slopes are the gradients of the weights, and then of the scores
	allowed         []uint8 // if there are masks
	kept            []uint8 // by dropout, in a strip
	seen, flags     []uint8 // for each key: whether any of the queries may see it, and room for another row
	bias            []T     // a row, copied since a Map may read past its end
	spareK, spareV  []T     // see seenRows
	uniforms        []T     // Lanes copies of each of some numbers

	// The forward pass keeps these for each query.
	peaks, sums []float64
	mixed       []T // the weighted sum of the values
}

// carver hands out consecutive pieces of memory. Without any, it only counts the bytes.
type carver struct {
	memory unsafe.Pointer
	used   int
}

func carve[E any](c *carver, n int) (piece []E) {
	if c.memory != nil {
		piece = Slice[E](unsafe.Add(c.memory, c.used), n)
	}
	c.used += wholeLanes(n)*int(unsafe.Sizeof(*new(E)))&^(cacheLine-1) + cacheLine
	return piece
}

func wholeLanes(n int) int { return layout.RoundUp(n, Lanes) }

// newTile takes its memory from s.
func (a *Attention[T]) newTile(x AttentionArgs[T], batch int, s *Scratch) weightTile[T] {
	t := weightTile[T]{Attention: a, x: x, s: s, batch: batch, span: a.spanOf(&x, batch)}
	t.layOut(s.Panels(t.layOut(nil)))
	return t
}

// layOut returns the bytes that it takes.
func (t *weightTile[T]) layOut(memory unsafe.Pointer) int {
	c, cols := &carver{memory: memory}, wholeLanes(min(t.Keys, attentionKeys))
	t.weights, t.uniforms, t.kept = carve[T](c, t.rows*cols), carve[T](c, stripRows*Lanes), carve[uint8](c, stripRows*cols)
	if t.x.Grads != nil {
		t.slopes = carve[T](c, t.rows*cols)
	} else {
		t.peaks, t.sums, t.mixed = carve[float64](c, t.rows), carve[float64](c, t.rows), carve[T](c, t.rows*t.ValueWidth)
	}
	if t.x.isMasked() {
		t.allowed, t.seen, t.flags, t.bias = carve[uint8](c, t.rows*cols), carve[uint8](c, cols), carve[uint8](c, cols), carve[T](c, cols)
	}
	if t.x.isMasked() || t.Stored != t.t {
		t.spareK, t.spareV = carve[T](c, cols*t.Width), carve[T](c, cols*t.ValueWidth)
	}
	return c.used
}

// moveTo makes t the tile of its queries and a block of keys. It reports whether they may see any of them.
func (t *weightTile[T]) moveTo(keyBlock int) bool {
	t.keys = t.visible(t.span, t.queries).within(t.keyBlock(keyBlock))
	t.pitch = wholeLanes(t.keys.len())
	if t.keys.len() > 0 && t.x.isMasked() {
		t.readMasks()
		t.keys.end = t.keys.first + bytes.LastIndexByte(t.seen[:t.pitch], 1) + 1
	}
	return t.keys.len() > 0
}

// columns returns those of a row of the tile that its query may see, masks aside.
func (t *weightTile[T]) columns(row int) interval {
	query := t.queries.first + row
	keys := t.visible(t.span, interval{query, query + 1}).within(t.keys)
	return interval{keys.first - t.keys.first, keys.end - t.keys.first}
}

// readMasks sets allowed and seen.
func (t *weightTile[T]) readMasks() {
	seen, flags, forbidding := t.seen[:t.pitch], t.flags[:t.pitch], t.uniform(T(math.Inf(-1)))
	clear(seen)
	for r := range t.queries.len() {
		allowed, columns := t.allowed[r*t.pitch:][:t.pitch], t.columns(r)
		if t.x.Mask.Data != nil {
			copy(allowed, t.x.Mask.row(t.batch*t.Queries+t.queries.first+r, t.length, t.Keys)[t.keys.first:t.keys.end])
		} else {
			Fill(allowed, 1)
		}
		clear(allowed[:columns.first])
		clear(allowed[columns.end:])
		if t.x.Bias.Data != nil {
			apply(t.s, Equal[t.t], flags, each(t.biasRow(r)), forbidding)
			apply(t.s, And[dtype.Bool], flags, each(flags), each(allowed))
			apply(t.s, Xor[dtype.Bool], allowed, each(allowed), each(flags))
		}
		apply(t.s, Or[dtype.Bool], seen, each(seen), each(allowed))
	}
}

func (t *weightTile[T]) biasRow(r int) []T {
	copy(t.bias, t.x.Bias.row(t.batch*t.Queries+t.queries.first+r, t.length, t.Keys)[t.keys.first:t.keys.end])
	return t.bias
}

// storedRows returns the bytes of some keys or values.
func (t *weightTile[T]) storedRows(stack []byte, width int, keys interval) []byte {
	return rowsOf(stack, t.span.matrix, t.Keys, width*t.Stored.Size(), keys)
}

// keyRows returns the tile's keys or values, in spare if they must be converted.
func (t *weightTile[T]) keyRows(stack []byte, width int, spare []T) []T {
	rows, n := t.storedRows(stack, width, t.keys), t.keys.len()*width
	if t.Stored == t.t {
		return Slice[T](Pointer(rows), n)
	}
	apply(t.s, Cast(t.t, t.Stored), spare[:n], each(rows), Operand{})
	return spare[:n]
}

// seenRows is keyRows with zeros for those that none of the queries may see, since a weight of zero does not hide a NaN.
func (t *weightTile[T]) seenRows(stack []byte, width int, spare []T) []T {
	rows := t.keyRows(stack, width, spare)
	if !t.x.isMasked() || bytes.IndexByte(t.seen[:t.keys.len()], 0) < 0 {
		return rows
	}
	copy(spare, rows)
	for key, seen := range t.seen[:t.keys.len()] {
		if seen == 0 {
			clear(spare[key*width:][:width])
		}
	}
	return spare[:len(rows)]
}

// fewRows is seenRows for the kernels of few queries, which need no conversion.
func (t *weightTile[T]) fewRows(stack []byte, width int, spare []T) keyMatrix {
	if t.t == dtype.Float32 && tiles.kernels[t.Stored] != nil && t.Stored.Size() == 2 && width*2%cacheLine == 0 && !t.x.isMasked() {
		return keyMatrix{t.storedRows(stack, width, t.keys), t.Stored, width}
	}
	return floatRows(t.seenRows(stack, width, spare), t.t, width)
}

// multiply sets the weights to q·kᵀ.
func (t *weightTile[T]) multiply() {
	q := rowsOf(t.x.Q, t.batch, t.Queries, t.Width, t.queries)
	if t.isFew {
		t.compareFew(t.weights, t.pitch, q, t.fewRows(t.x.K, t.Width, t.spareK), t.storedRows(t.x.V, t.ValueWidth, t.keys), t.s)
	} else {
		t.compare(t.weights, t.pitch, q, t.keyRows(t.x.K, t.Width, t.spareK), t.Width, t.s)
	}
}

// strip returns the rows of the strip that begins at top.
func (t *weightTile[T]) strip(top int) interval {
	return interval{top, min(top+stripRows, t.queries.len())}
}

// scores scales and masks a strip of the products, and returns it. What is hidden or padding becomes -Inf.
func (t *weightTile[T]) scores(rows interval) []T {
	strip := rowsOf(t.weights, 0, 0, t.pitch, rows)
	apply(t.s, Mul[t.t], strip, each(strip), t.uniform(T(t.Scale)))
	for r := rows.first; r < rows.end && t.x.Bias.Data != nil; r++ {
		row := t.weights[r*t.pitch:][:t.pitch]
		apply(t.s, Add[t.t], row, each(row), each(t.biasRow(r)))
	}
	t.hide(strip, rows, T(math.Inf(-1)))
	return strip
}

// hide sets what the queries of a strip may not see, and its padding, to v.
func (t *weightTile[T]) hide(strip []T, rows interval, v T) {
	if t.x.isMasked() {
		t.keepWhere(t.allowed[rows.first*t.pitch:], strip, v)
		return
	}
	for r := range rows.len() {
		if row, columns := strip[r*t.pitch:][:t.pitch], t.columns(rows.first+r); columns.len() < t.pitch {
			Fill(row[:columns.first], v)
			Fill(row[columns.end:], v)
		}
	}
}

// draw sets kept for a strip. Each weight has the random word of its place among all, in row-major order.
func (t *weightTile[T]) draw(rows interval) {
	var run philoxRun
	for r := range rows.len() {
		index := (uint64(t.batch)*uint64(t.Queries)+uint64(t.queries.first+rows.first+r))*uint64(t.Keys) + uint64(t.keys.first)
		for kept := t.kept[r*t.pitch:][:t.pitch]; len(kept) > 0; {
			words := run[index%4 : run.fill(t.x.Seed, t.x.Stream, index/4, len(kept)+int(index%4))]
			words = words[:min(len(words), len(kept))]
			for i, least := 0, t.Threshold; i < len(words); i++ {
				kept[i] = uint8(uint64(least-1-int64(words[i])) >> 63)
			}
			kept, index = kept[len(words):], index+uint64(len(words))
		}
	}
}

// drop applies what draw drew to a strip.
func (t *weightTile[T]) drop(strip []T) {
	apply(t.s, Mul[t.t], strip, each(strip), t.uniform(T(t.Rescale)))
	t.keepWhere(t.kept, strip, 0)
}

func (t *weightTile[T]) keepWhere(flags []uint8, strip []T, otherwise T) {
	t.s.Args = Args{Dst: Pointer(strip), N: len(strip), Src: [3]Operand{each(flags), each(strip), t.uniform(otherwise)}}
	Where[t.t](&t.s.Args)
}

// byRow sets each element of row r of a strip to f(element, numbers[r·stride]).
func (t *weightTile[T]) byRow(f *Family, strip, numbers []T, stride int) {
	rows := len(strip) / t.pitch
	for r := range rows {
		splat(t.uniforms[r*Lanes:], numbers[r*stride])
	}
	for r := range rows {
		row := strip[r*t.pitch:][:t.pitch]
		apply(t.s, f[t.t], row, each(row), Operand{Ptr: Pointer(t.uniforms[r*Lanes:])})
	}
}

// uniform returns an operand that lasts until the next, or until byRow.
func (t *weightTile[T]) uniform(v T) Operand {
	splat(t.uniforms, v)
	return Operand{Ptr: Pointer(t.uniforms)}
}

func splat[T float](dst []T, v T) {
	*(*[Lanes]T)(dst) = [Lanes]T{v, v, v, v, v, v, v, v, v, v, v, v, v, v, v, v}
}

func each[E any](s []E) Operand { return Operand{Pointer(s), Varying} }

func apply[E any](s *Scratch, m Map, dst []E, x, y Operand) {
	args := &s.Args
	args.Dst, args.N, args.Src[0], args.Src[1], args.Stream = Pointer(dst), len(dst), x, y, false
	m(args)
}
