// Package sparse finds the gradients that are zero outside some rows, and works on those rows alone.
//
// Such a gradient is an ordinary node of its table's shape. Whoever takes it apart here reads
// only what it was made from, so it is never computed, and whoever does not still gets it right.
package sparse

import (
	"math/bits"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type node = *graph.Node

var graphs = bridge.Open[*graph.Graph, node, *graph.Variable, *graph.RNG]()

// Rows is a list of M rows of a table [R,W], which may repeat. A nil list stands for the whole of any tensor.
//
// Values for a list are [M,W] in one of two forms. Packed ones have each row at its first mention and zeros
// at the others, so they have the sum and the norm of the table. Spread ones have it at every mention.
type Rows struct {
	Keys  node // Int64 [M]
	first node // the position of each key's first mention
	used  node // Bool [M,1], or nil for all: false at each mention of a row that is not to be updated
	count int  // R
}

// Split returns the rows of a sparse embedding's gradient, and their packed values. It returns nil and
// grad itself for any other variable, or if it cannot tell that the other rows are zero.
func Split(table *graph.Variable, grad node) (*Rows, node) {
	lookups, shape := graphs.Lookups(grad.Graph(), table), grad.Shape()
	if !lookups.Sparse || lookups.Dense || analyse(graphs.Value(grad)) == nil {
		return nil, grad
	}
	part := func(name string, of func(*analysis) *ir.Value) node {
		return apply(name, func(in []*ir.Value) *ir.Value {
			a := analyse(in[0])
			if a == nil {
				panic(graphs.Error(name, nil, "the update of a sparse embedding runs only in the Func that built it"))
			}
			return of(a)
		}, grad)
	}
	r, values := list(part("RowsOf", (*analysis).keys), shape[0]), part("ValuesOf", (*analysis).values)
	if len(lookups.Paddings) > 0 {
		// A padding row may have a gradient from another lookup.
		r.used = ops.NotEqual(ops.Norm(r.Spread(values), 1, 1), 0)
		isPadding := ops.Zeros(grad.Graph(), storage.Bool)
		for _, padding := range lookups.Paddings {
			isPadding = ops.Or(isPadding, ops.Equal(r.Keys, padding))
		}
		r.used = ops.Unsqueeze(ops.Or(r.used, ops.Not(isPadding)), 1)
	}
	return r, values
}

// Norm is the L2 norm of Float32 or Float64, with the range and type of Float64. It costs only the rows, if there are fewer of those than in the table.
func Norm(grad node) node {
	return graphs.Apply(grad.Graph(), bridge.Op[node]{
		Name: "Norm",
		Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value {
			x := in[0]
			if a := analyse(x); a != nil && a.mentions < x.Shape[0] {
				x = a.values()
			}
			return x.Reduce(ir.Reduction{Kind: ir.RootSquare}, layout.AllAxes(len(x.Shape)), dtype.Float64)
		},
		Grad: func(at bridge.Backward[node], _ int) node {
			unit := ops.Div(ops.Cast(at.In[0], storage.Float64), ops.Where(ops.Equal(at.Out, 0), 1, at.Out))
			return ops.Cast(ops.Mul(unit, at.Grad), at.In[0].DataType())
		},
	}, grad)
}

// Room rounds a number of rows up to a power of two, so that few programs serve all sizes of batch.
func Room(rows int) int { return 1 << bits.Len(uint(max(rows, 1)-1)) }

func list(keys node, count int) *Rows {
	first := apply("FirstOfEach", func(in []*ir.Value) *ir.Value { return ir.FirstOfEach(in[0], count) }, keys)
	return &Rows{Keys: keys, first: first, count: count}
}

// Len returns M.
func (r *Rows) Len() int { return r.Keys.Shape()[0] }

// Take returns the spread values that a table has.
func (r *Rows) Take(table node) node {
	if r == nil {
		return table
	}
	return takeRows(table, r.Keys)
}

// Spread returns packed values in the other form.
func (r *Rows) Spread(packed node) node {
	if r == nil {
		return packed
	}
	return takeRows(packed, r.first)
}

// Put returns the table with spread values in place of its own, in the rows that are to be updated.
func (r *Rows) Put(table, spread node) node {
	if r == nil {
		return spread
	}
	if r.used != nil {
		spread = ops.Where(r.used, spread, r.Take(table))
	}
	return putRows(table, r.Keys, spread)
}

// Dense returns the table of packed values.
func (r *Rows) Dense(packed node) node {
	if r == nil {
		return packed
	}
	return addRows(r.count, r.Keys, packed)
}

// The ops below take indices that are in range, and have no gradients.

func apply(name string, lower func(in []*ir.Value) *ir.Value, in ...node) node {
	return graphs.Apply(in[0].Graph(), bridge.Op[node]{Name: name, Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return lower(in) }}, in...)
}

func takeRows(table, keys node) node {
	return apply("TakeRows", func(in []*ir.Value) *ir.Value { return take(in[0], in[1]) }, table, keys)
}

func putRows(table, keys, rows node) node {
	return apply("PutRows", func(in []*ir.Value) *ir.Value { return in[0].Put(in[1], in[2]) }, table, keys, rows)
}

func addRows(count int, keys, rows node) node {
	return apply("AddRows", func(in []*ir.Value) *ir.Value { return scatter(count, in[0], in[1]) }, keys, rows)
}
