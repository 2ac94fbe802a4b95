package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Const returns a node with a copy of t, taken as the graph is built.
func Const(g *graph.Graph, t *storage.Tensor) *graph.Node {
	own, err := t.To(graph.CPU())
	call{name: "Const"}.check(err)
	view := mem.ViewOf(own)
	y := graphs.Apply(g, op{Name: "Const", Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value {
		return b.Param(view, view.Type, view.Layout.Shape)
	}})
	return call{name: "Const"}.note(note{Name: "Const", Out: []node{y}, Held: own})[0]
}

// Full returns a constant with one value everywhere. With no shape it is a scalar.
func Full[N Number](g *graph.Graph, dt storage.DataType, value N, shape ...int) *graph.Node {
	c := call{name: "Full"}
	c.dataType(dt)
	c.check(layout.Check(shape, dt.Size()))
	return c.fill(g, dt, value, slices.Clone(shape))
}

// Zeros returns a constant of zeros.
func Zeros(g *graph.Graph, dt storage.DataType, shape ...int) *graph.Node {
	return Full(g, dt, 0, shape...)
}

// Ones returns a constant of ones.
func Ones(g *graph.Graph, dt storage.DataType, shape ...int) *graph.Node {
	return Full(g, dt, 1, shape...)
}

// Arange returns the vector 0, 1, ..., n-1. Scale and shift it with Mul and Add.
func Arange(g *graph.Graph, dt storage.DataType, n int) *graph.Node {
	c := call{name: "Arange"}
	c.dataType(dt)
	c.check(layout.Check([]int{n}, dt.Size()))
	if !dt.IsFloat() {
		c.integer(dt, max(n-1, 0)) // the type must hold the last one
	}
	return c.is(graphs.Apply(g, op{Name: c.name, Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Iota(n).Cast(dtype.Type(dt)) }}))
}

// Linspace returns n evenly spaced floats, of which the first is start and the last is stop.
func Linspace(g *graph.Graph, dt storage.DataType, start, stop float64, n int) *graph.Node {
	c := call{name: "Linspace"}
	if c.dataType(dt); !dt.IsFloat() {
		c.fail("it makes floats, not %v; use Arange", dt)
	}
	c.check(layout.Check([]int{n}, storage.Float64.Size()))
	halfStep := Div(Full(g, storage.Float64, stop/2-start/2), max(n-1, 1)) // a whole one may overflow
	// Each half counts from its own end, so both ends are exact.
	away := func(steps node) node { return Mul(Mul(steps, 2), halfStep) }
	fromStart, fromStop := Arange(g, storage.Float64, n-n/2), Sub(n/2-1, Arange(g, storage.Float64, n/2))
	return Concat(0, Cast(Add(away(fromStart), start), dt), Cast(Sub(stop, away(fromStop)), dt))
}

// Eye returns the identity matrix of n rows.
func Eye(g *graph.Graph, dt storage.DataType, n int) *graph.Node {
	c := call{name: "Eye"}
	c.dataType(dt)
	c.check(layout.Check([]int{n, n}, dt.Size()))
	i := Arange(g, storage.Int64, n)
	if n <= 1<<24 {
		i = Cast(i, storage.Float32) // exact, and quicker to compare
	}
	return Cast(Equal(Unsqueeze(i, 1), i), dt)
}

// Diag returns the square matrix that has the vector x on its diagonal. Given matrices, in the last two axes, it returns their diagonals.
func Diag(x *graph.Node) *graph.Node {
	switch c := begin("Diag", x); rank(x) {
	case 0:
		c.fail("it takes a vector or matrices, not a scalar")
	case 1:
		return Where(Eye(x.Graph(), storage.Bool, shapeOf(x)[0]), x, 0)
	}
	_, rows, cols := matrices(x)
	return indexSelect(Flatten(x, -2), rank(x)-2, Mul(Arange(x.Graph(), storage.Int64, min(rows, cols)), cols+1))
}

// OneHot returns, for each of the Int32 or Int64 indices, a vector of the given
// length and type that is 1 at that index and 0 elsewhere. The vectors are on a
// new last axis. An index outside [0, classes) fails the call.
func OneHot(indices *graph.Node, classes int, dt storage.DataType) *graph.Node {
	c := begin("OneHot", indices)
	if c.dataType(dt); classes < 1 {
		c.fail("there must be at least one class, not %d", classes)
	}
	c.check(layout.Check(append(indices.Shape(), classes), dt.Size()))
	checked := c.within(indices, classes, "index %d is out of range for %d classes", classes)
	return Cast(Equal(Unsqueeze(checked, -1), Arange(indices.Graph(), storage.Int64, classes)), dt)
}

// Tril returns x with zeros above a diagonal of its last two axes. Diagonal 0 is
// the main one, and positive ones lie above it. Tril of Bool ones is a causal mask.
func Tril(x *graph.Node, diagonal int) *graph.Node {
	return triangle(begin("Tril", x), diagonal, LessEqual)
}

// Triu is Tril with zeros below the diagonal.
func Triu(x *graph.Node, diagonal int) *graph.Node {
	return triangle(begin("Triu", x), diagonal, GreaterEqual)
}

func triangle(c call, diagonal int, keeps func(col, edge node) node) node {
	x := c.in[0]
	if rank(x) < 2 {
		c.fail("it takes matrices, of rank 2 or more")
	}
	rows, cols := shapeOf(x)[rank(x)-2], shapeOf(x)[rank(x)-1]
	edge := Add(Arange(x.Graph(), storage.Int64, rows), min(max(diagonal, -rows), cols))
	return c.is(Where(keeps(Arange(x.Graph(), storage.Int64, cols), Unsqueeze(edge, 1)), x, 0), diagonal)
}
