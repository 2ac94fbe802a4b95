package kernel

import (
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// AttentionShape has the sizes and settings of Softmax(q·kᵀ·Scale)·v. No size is zero.
type AttentionShape struct {
	Batch, Queries, Keys, Width, ValueWidth int
	// Group neighbouring matrices of queries share their keys and values, whose type is Stored.
	Group  int
	Stored dtype.Type
	// Sequences is the number of Spans, if there are any.
	Sequences int
	// Window, unless it is 0, hides the keys that are so far from a query or further.
	Window int
	Scale  float64
	Causal bool
	// Dropout keeps a weight whose random word is at least Threshold, and multiplies it by Rescale.
	Threshold int64
	Rescale   float64
}

// Attention computes that, and its gradients, one tile of weights at a time: a block of queries by a
// block of keys. How the work is cut depends on the shape alone, so threads do not affect a result.
//
// The matrices of a group count as one, so its Batch is smaller and its Queries larger than those it was given.
type Attention[T float] struct {
	AttentionShape

	t                      dtype.Type
	largest, maxAbs, sum   *Reducer[float64]
	length                 int // the queries of one head
	rows                   int // queries in a block
	period                 int // a multiple of length that no block crosses
	isFew                  bool
	queryBlocks, keyBlocks int
	splits                 int // of the keys, in the forward pass
	gradLanes
}

// AttentionArgs are the arguments of one call, each contiguous.
type AttentionArgs[T float] struct {
	Q    []T
	K, V []byte
	// Spans has three numbers for each sequence: its row of K and V, the position of its first query, and its count of keys.
	Spans []int32
	// Result is the output, and then for each query the shift of its scores and the sum of their exponentials.
	Result []T
	// OutputGrad is read by the backward pass, which writes Grads: those of Q, K and V, one after another.
	OutputGrad, Grads []T
	Mask              Repeated[uint8] // zero forbids
	Bias              Repeated[T]     // -Inf forbids
	Seed, Stream      uint64
	// Shared is working memory for all parts of a pass.
	Shared []T
}

// Repeated is Count matrices with one row, or with one for each query. Matrix i of the batch
// goes with its matrix i / Each % Count. The zero value means that there is none.
type Repeated[T any] struct {
	Data              []T
	Count, Each, Rows int
}

// row takes the number of a query among all of the batch, and the queries of one matrix.
func (r *Repeated[T]) row(query, length, keys int) []T {
	return r.Data[(query/length/r.Each%r.Count*r.Rows+min(query%length, r.Rows-1))*keys:][:keys]
}

func (x *AttentionArgs[T]) isMasked() bool { return x.Mask.Data != nil || x.Bias.Data != nil }

const (
	// A tile stays in the L2 cache, and a strip of its rows in the L1 cache.
	attentionKeys, attentionQueries, stripRows = 256, 192, 12
	// attentionParts is how many parts a pass should have, to occupy the threads of a large machine.
	attentionParts = 64
	// spanSplits is the most shares of a span's keys.
	spanSplits = 8
)

// mayBeEmpty reports whether a query may see no key, and so gives zeros.
func (a *Attention[T]) mayBeEmpty(x *AttentionArgs[T]) bool {
	return x.isMasked() || a.Sequences > 0 || a.Window > 0
}

// NewAttention takes Float32 or Float64, which T must be.
func NewAttention[T float](t dtype.Type, shape AttentionShape) *Attention[T] {
	a := &Attention[T]{AttentionShape: shape, t: t, largest: Largest[t], maxAbs: MaxAbs[t], sum: Sum32}
	if t == dtype.Float64 {
		a.sum = SumTerms
	}
	a.length, a.Batch, a.Queries = a.Queries, a.Batch/a.Group, a.Queries*a.Group
	a.isFew = a.Queries <= fewQueries && a.Width*t.Size()%cacheLine == 0 && a.ValueWidth*t.Size()%cacheLine == 0
	// Tall blocks pack the keys less often, but give fewer parts and compute more of what a causal mask hides.
	const unit = bandRows / 2 // a multiple of every micro-kernel's rows
	most := min(attentionQueries, max(a.Batch*a.Queries/attentionParts, attentionQueries/2))
	if a.Causal && a.Sequences == 0 {
		most = min(most, max(a.length/8, bandRows))
	}
	if a.length <= most {
		a.rows = a.length * min(most/a.length, a.Group)
	} else {
		a.rows = min(pieceOf(a.length, most, unit), a.length)
	}
	a.period = max(a.rows, a.length)
	a.queryBlocks, a.keyBlocks = layout.CeilDiv(a.Queries, a.period)*layout.CeilDiv(a.period, a.rows), layout.CeilDiv(a.Keys, attentionKeys)
	if a.splits = max(attentionParts/(a.Batch*a.queryBlocks), 1); a.Sequences > 0 {
		a.splits = min(a.splits, spanSplits, a.keyBlocks) // the blocks go to the same shares whatever the count of keys
	} else {
		a.splits = max(min(a.splits, a.keyBlocks/2), 1)
	}
	a.gradLanes = newGradLanes(a.Batch, a.queryBlocks, a.keyBlocks)
	return a
}

// interval is the indices from first up to end.
type interval struct{ first, end int }

func (i interval) len() int { return i.end - i.first }

// within returns the part of i that lies in o. Even if that is empty, it is not outside o.
func (i interval) within(o interval) interval {
	first := min(max(i.first, o.first), o.end)
	return interval{first, max(min(i.end, o.end), first)}
}

// span is where the keys of one matrix of queries are.
type span struct{ matrix, start, keys int }

func (a *Attention[T]) spanOf(x *AttentionArgs[T], batch int) span {
	if a.Sequences == 0 {
		return span{batch, 0, a.Keys}
	}
	each := a.Batch / a.Sequences
	own := x.Spans[batch/each*3:]
	return span{int(own[0])*each + batch%each, int(own[1]), int(own[2])}
}

// visible returns the keys that any of the queries may see, masks aside. No other key is read.
func (a *Attention[T]) visible(s span, queries interval) interval {
	first, keys := s.start+queries.first%a.length, interval{0, s.keys}
	last := first + min(queries.len(), a.length) - 1
	if a.Causal {
		keys = interval{0, last + 1}.within(keys)
	}
	if a.Window > 0 {
		keys = interval{first + 1 - a.Window, last + a.Window}.within(keys)
	}
	return keys
}

func (a *Attention[T]) queryBlock(i int) interval {
	blocks := layout.CeilDiv(a.period, a.rows)
	first := i/blocks*a.period + i%blocks*a.rows
	return interval{first, min(first+a.rows, (i/blocks+1)*a.period, a.Queries)}
}

// blocksOf returns the blocks that have some of the keys.
func blocksOf(keys interval) interval {
	return interval{keys.first / attentionKeys, layout.CeilDiv(keys.end, attentionKeys)}
}

func (a *Attention[T]) keyBlock(i int) interval {
	return interval{i * attentionKeys, min((i+1)*attentionKeys, a.Keys)}
}

// rowsOf returns some rows of one matrix in a stack.
func rowsOf[T any](stack []T, matrix, height, width int, rows interval) []T {
	return stack[(matrix*height+rows.first)*width:][:rows.len()*width]
}

// outputs returns the queries' share of a Result, or of a partial one.
func (a *Attention[T]) outputs(result []T, batch int, queries interval) (out, stats []T) {
	return rowsOf(result, batch, a.Queries, a.ValueWidth, queries),
		rowsOf(result[a.Batch*a.Queries*a.ValueWidth:], batch, a.Queries, 2, queries)
}

// compare sets c[i·pitch+j] to the product of row i of x and row j of y. A pair of rows gives the same
// bits in a tile of any size, which the backward pass needs: an exponential magnifies any difference.
func (a *Attention[T]) compare(c []T, pitch int, x, y []T, width int, s *Scratch) {
	if a.isFew {
		a.compareFew(c, pitch, x, floatRows(y, a.t, width), nil, s)
		return
	}
	g := Gemm{
		Type: a.t, TypeA: a.t, TypeB: a.t, Batch: 1, M: len(x) / width, N: len(y) / width, K: width,
		A: Matrix{Ptr: Pointer(x), Row: width, Col: 1}, B: Matrix{Ptr: Pointer(y), Row: 1, Col: width}, C: Matrix{Ptr: Pointer(c), Row: pitch, Col: 1},
	}
	var parts int
	if suitsDots(min(a.Queries, a.Keys), width) {
		parts = g.splitDots(1)
	} else {
		parts = g.splitTiles(1)
	}
	for part := range parts {
		g.Do(part, s)
	}
}

// mix adds weights·y to c. The rows of y and c have the given width.
func (a *Attention[T]) mix(c []T, weights Matrix, y []T, width int, s *Scratch) {
	g := Gemm{
		Type: a.t, Batch: 1, M: len(c) / width, N: width, K: len(y) / width, Accumulate: true,
		A: weights, B: Matrix{Ptr: Pointer(y), Row: width, Col: 1}, C: Matrix{Ptr: Pointer(c), Row: width, Col: 1},
	}
	for part := range g.splitTiles(1) {
		g.Do(part, s)
	}
}
