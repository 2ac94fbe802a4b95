package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/storage"
)

// compare rounds a number to the node's type first, so that a node equals the number it was filled with.
func compare(name string, a, b any, fn *ir.Fn, swap bool) node {
	like, ok := a.(node)
	if !ok {
		if like, ok = b.(node); !ok {
			panic(graphs.Error(name, nil, "one operand must be a node"))
		}
	}
	c := begin(name, like)
	x, y := c.operand(a, like), c.operand(b, like)
	if c = begin(name, x, y).sameType(x, y).broadcasts(); swap {
		c.in = []node{y, x}
	}
	return c.elementwise(fn, nil)
}

// Equal returns a == b as Bool. Like all comparisons but NotEqual, it is false for NaN.
func Equal[A, B Operand](a A, b B) *graph.Node { return compare("Equal", a, b, ir.Equal, false) }

// NotEqual returns a != b.
func NotEqual[A, B Operand](a A, b B) *graph.Node {
	return Not(compare("NotEqual", a, b, ir.Equal, false))
}

// Less returns a < b.
func Less[A, B Operand](a A, b B) *graph.Node { return compare("Less", a, b, ir.Less, false) }

// LessEqual returns a <= b.
func LessEqual[A, B Operand](a A, b B) *graph.Node {
	return compare("LessEqual", a, b, ir.LessEqual, false)
}

// Greater returns a > b.
func Greater[A, B Operand](a A, b B) *graph.Node { return compare("Greater", a, b, ir.Less, true) }

// GreaterEqual returns a >= b.
func GreaterEqual[A, B Operand](a A, b B) *graph.Node {
	return compare("GreaterEqual", a, b, ir.LessEqual, true)
}

// IsNaN returns where x is NaN.
func IsNaN(x *graph.Node) *graph.Node { return NotEqual(x, x) }

// IsFinite returns where the floats x are neither infinite nor NaN.
func IsFinite(x *graph.Node) *graph.Node {
	return Less(Abs(begin("IsFinite", x).floats().in[0]), math.Inf(1))
}

// mask returns a Bool or Uint8 input as Bool.
func (c call) mask(n node) node {
	if dt := n.DataType(); dt != storage.Bool && dt != storage.Uint8 {
		c.fail("a mask must be bool or uint8, not %v; use a comparison", dt)
	}
	return Cast(n, storage.Bool)
}

func logical(name string, fn *ir.Fn, a, b node) node {
	c := begin(name, a, b)
	return call{name, []node{c.mask(a), c.mask(b)}}.elementwise(fn, nil)
}

// And returns where both masks are true. A mask is Bool or Uint8.
func And(a, b *graph.Node) *graph.Node { return logical("And", ir.And, a, b) }

// Or returns where either mask is true.
func Or(a, b *graph.Node) *graph.Node { return logical("Or", ir.Or, a, b) }

// Xor returns where exactly one mask is true.
func Xor(a, b *graph.Node) *graph.Node { return logical("Xor", ir.Xor, a, b) }

// Not returns where the mask is false.
func Not(x *graph.Node) *graph.Node {
	c := begin("Not", x)
	return c.is(logical(c.name, ir.Xor, x, c.number(1, Cast(x, storage.Bool))))
}

// Where takes a where the mask is true and b elsewhere. If both are Go numbers, the result is Float32.
func Where[A, B Operand](mask *graph.Node, a A, b B) *graph.Node {
	c := begin("Where", mask)
	like, ok := any(a).(node)
	if !ok {
		if like, ok = any(b).(node); !ok {
			like = c.fill(mask.Graph(), storage.Float32, 0, nil)
		}
	}
	begin(c.name, mask, like)
	x, y := c.operand(a, like), c.operand(b, like)
	c = begin(c.name, mask, x, y).sameType(x, y)
	return call{c.name, []node{c.mask(mask), x, y}}.elementwise(ir.Where, func(at backward, i int) node {
		if i == 1 {
			return Where(at.In[0], at.Grad, 0)
		}
		return Where(at.In[0], 0, at.Grad)
	})
}
