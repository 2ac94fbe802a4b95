package kernel

import "github.com/reef-ml/reef/internal/dtype"

// AttentionShape has the sizes and settings of Softmax(q·kᵀ·Scale)·v. No size is zero.
type AttentionShape struct {
	Batch, Queries, Keys, Width, ValueWidth int
	Scale                                   float64
	Causal                                  bool
	// Dropout keeps a weight whose random word is at least Threshold, and multiplies it by Rescale.
	Threshold int64
	Rescale   float64
}

// Attention computes that, and its gradients, one tile of weights at a time: a block of queries by a
// block of keys. How the work is cut depends on the shape alone, so threads do not affect a result.
type Attention[T float] struct {
	AttentionShape

	t                      dtype.Type
	largest, maxAbs, sum   *Reducer[float64]
	rows                   int // queries in a block
	queryBlocks, keyBlocks int
	splits                 int // of the keys, in the forward pass
	gradLanes
}

// AttentionArgs are the arguments of one call, each contiguous.
type AttentionArgs[T float] struct {
	Q, K, V []T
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

func (r *Repeated[T]) row(batch, query, keys int) []T {
	return r.Data[(batch/r.Each%r.Count*r.Rows+min(query, r.Rows-1))*keys:][:keys]
}

func (x *AttentionArgs[T]) isMasked() bool { return x.Mask.Data != nil || x.Bias.Data != nil }

const (
	// A tile stays in the L2 cache, and a strip of its rows in the L1 cache.
	attentionKeys, attentionQueries, stripRows = 256, 192, 12
	// attentionParts is how many parts a pass should have, to occupy the threads of a large machine.
	attentionParts = 64
)

// NewAttention takes Float32 or Float64, which T must be.
func NewAttention[T float](t dtype.Type, shape AttentionShape) *Attention[T] {
	a := &Attention[T]{AttentionShape: shape, t: t, largest: Largest[t], maxAbs: MaxAbs[t], sum: Sum32}
	if t == dtype.Float64 {
		a.sum = SumTerms
	}
	// Tall blocks pack the keys less often, but give fewer parts and compute more of what a causal mask hides.
	const unit = bandRows / 2 // a multiple of every micro-kernel's rows
	most := min(attentionQueries, max(a.Batch*a.Queries/attentionParts, attentionQueries/2))
	if a.Causal {
		most = min(most, max(a.Queries/8, bandRows))
	}
	a.rows = min(ceilDiv(ceilDiv(a.Queries, ceilDiv(a.Queries, most)), unit)*unit, a.Queries)
	a.queryBlocks, a.keyBlocks = ceilDiv(a.Queries, a.rows), ceilDiv(a.Keys, attentionKeys)
	a.splits = max(min(attentionParts/(a.Batch*a.queryBlocks), a.keyBlocks/2), 1)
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

// visible returns the keys that any of the queries may see, masks aside. No other key is read.
func (a *Attention[T]) visible(queries interval) interval {
	if a.Causal {
		return interval{0, min(queries.end, a.Keys)}
	}
	return interval{0, a.Keys}
}

func (a *Attention[T]) queryBlock(i int) interval {
	return interval{i * a.rows, min((i+1)*a.rows, a.Queries)}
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
	g := Gemm{
		Type: a.t, Batch: 1, M: len(x) / width, N: len(y) / width, K: width,
		A: Matrix{Ptr: Pointer(x), Row: width, Col: 1}, B: Matrix{Ptr: Pointer(y), Row: 1, Col: width}, C: Matrix{Ptr: Pointer(c), Row: pitch, Col: 1},
	}
	var parts int
	if min(a.Queries, a.Keys) <= maxDotRows && width >= minDotDepth {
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
