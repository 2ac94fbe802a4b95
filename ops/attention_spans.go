package ops

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// KeyLengths hides the keys from a length on. They are not read, so the time follows the length and not
// the size of the axis, and a new length needs no new compilation. lengths is Int32 or Int64: a scalar,
// or one for each index of the first axis, the batch. One that is negative or above the keys fails the call.
func KeyLengths(lengths *graph.Node) AttentionOption {
	return AttentionOption{func(a *attention) { a.lengths = append(a.lengths, lengths) }}
}

// QueryStarts sets the position of the first query among the keys, for [Causal] and
// [SlidingWindow]. It is 0 by default. starts is like the argument of [KeyLengths].
func QueryStarts(starts *graph.Node) AttentionOption {
	return AttentionOption{func(a *attention) { a.starts = append(a.starts, starts) }}
}

// KeyRows makes row i of the batch attend to row rows[i] of the keys and values, which may then have any
// number of rows. It is [IndexSelect] on their first axis, without the copy.
func KeyRows(rows *graph.Node) AttentionOption {
	return AttentionOption{func(a *attention) { a.rows = append(a.rows, rows) }}
}

// The columns of the spans.
const (
	spanRow = iota
	spanStart
	spanLength
)

func (a attention) variesByRow() bool {
	return a.rows != nil || slices.ContainsFunc(slices.Concat(a.starts, a.lengths), func(n node) bool { return rank(n) > 0 })
}

// checkSpans returns the spans that the options give, or nil.
func (a attention) checkSpans(c call) node {
	if a.rows == nil && a.starts == nil && a.lengths == nil {
		return nil
	}
	g, keys, sequences := c.in[0].Graph(), a.shape[len(a.shape)-1], 1
	if keys > math.MaxInt32 {
		c.fail("KeyLengths, QueryStarts and KeyRows take at most %d keys", math.MaxInt32)
	}
	if a.variesByRow() {
		if len(a.shape) < 3 {
			c.fail("there is no axis for the batch, so lengths and starts must be scalars")
		}
		sequences = a.shape[0]
	}
	column := func(what string, given []node, otherwise node, end int, format string, limit int) node {
		if given != nil {
			n := given[len(given)-1]
			c := begin(c.name, append(slices.Clip(c.in), n)...)
			if dt := n.DataType(); dt != storage.Int32 && dt != storage.Int64 || !layout.Broadcasts(shapeOf(n), []int{sequences}) {
				c.fail("%s must be int32 or int64, and a scalar or of shape [%d]", what, sequences)
			}
			otherwise = c.within(n, end, format, limit)
		}
		return Unsqueeze(Broadcast(Cast(otherwise, storage.Int32), sequences), 1)
	}
	rows := shapeOf(c.in[1])[0]
	if a.rows != nil && rows == 0 && sequences > 0 {
		c.fail("the keys have no rows")
	}
	return Concat(1,
		column("KeyRows", a.rows, Arange(g, storage.Int64, sequences), rows, "row %d is out of range for %d rows of keys", rows),
		column("QueryStarts", a.starts, Zeros(g, storage.Int64), keys+1, "start %d is out of range for %d keys", keys),
		column("KeyLengths", a.lengths, Full(g, storage.Int64, keys), keys+1, "length %d is out of range for %d keys", keys))
}

// span returns a column of the spans as Int64, with the rank of the scores.
func (a attention) span(column int) node {
	shape := slices.Repeat([]int{1}, len(a.shape))
	shape[0] = shapeOf(a.spans)[0]
	return Reshape(Cast(Slice(a.spans, 1, column, column+1), storage.Int64), shape...)
}
