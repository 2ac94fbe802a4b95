package ops

import (
	"math"
	"reflect"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/storage"
)

// Number is a Go number. Beside integer nodes it must be a whole number that their type holds.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~float32 | ~float64
}

// Operand is a node, or a Go number that takes the type of the node beside it.
type Operand interface{ *graph.Node | Number }

// binary calls f with a number turned into a node. Beside a half, the number
// keeps the precision of a Float32, as it does in PyTorch.
func binary(name string, a, b any, f func(c call) node) node {
	x, firstIsNode := a.(node)
	y, secondIsNode := b.(node)
	switch {
	case firstIsNode && secondIsNode:
		return f(begin(name, x, y).sameType(x, y))
	case firstIsNode:
		return begin(name, x).widened(func(c call) node { return f(call{name, []node{c.in[0], c.number(b, c.in[0])}}) })
	case secondIsNode:
		return begin(name, y).widened(func(c call) node { return f(call{name, []node{c.number(a, c.in[0]), c.in[0]}}) })
	}
	panic(graphs.Error(name, nil, "one operand must be a node"))
}

// operand returns v if it is a node, or else a scalar with the type of like.
func (c call) operand(v any, like node) node {
	if n, ok := v.(node); ok {
		return n
	}
	return c.number(v, like)
}

func (c call) number(v any, like node) node { return c.fill(like.Graph(), like.DataType(), v, nil) }

// fill returns a constant. It refuses a number that the type would change by more than rounding.
func (c call) fill(g *graph.Graph, dt storage.DataType, number any, shape []int) node {
	t := dtype.Type(dt)
	if dt.IsFloat() {
		f, ok := number.(float64)
		if !ok {
			f = reflect.ValueOf(number).Convert(reflect.TypeFor[float64]()).Float()
		}
		y := graphs.Apply(g, op{Name: "Full", Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Float(t, f).Broadcast(shape) }})
		return call{name: c.name}.as("Full", y, f)
	}
	i := c.integer(dt, number)
	y := graphs.Apply(g, op{Name: "Full", Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Int(t, i).Broadcast(shape) }})
	return call{name: c.name}.as("Full", y, 0, int(i))
}

// integer refuses a number that is not a value of a type other than the floats.
func (c call) integer(dt storage.DataType, number any) int64 {
	v := reflect.ValueOf(number)
	i := v.Convert(reflect.TypeFor[int64]()).Int()
	lowest, highest := int64(math.MinInt64)>>(64-8*dt.Size()), int64(math.MaxInt64)>>(64-8*dt.Size())
	switch dt {
	case storage.Bool:
		lowest, highest = 0, 1
	case storage.Uint8:
		lowest, highest = 0, math.MaxUint8
	}
	if v.CanFloat() && (v.Float() != float64(i) || v.Float() >= 1<<63) || i < lowest || i > highest {
		c.fail("the number %v is not a value of %v; use Cast", number, dt)
	}
	return i
}
