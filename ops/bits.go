package ops

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/storage"
)

func (c call) integers() call {
	if dt := c.in[0].DataType(); dt.IsFloat() || dt == storage.Bool {
		c.fail("it takes integers, not %v; masks have And, Or, Xor and Not", dt)
	}
	return c
}

func bitwise(name string, a, b any, fn *ir.Fn) node {
	return binary(name, a, b, func(c call) node { return c.integers().elementwise(fn, nil) })
}

// BitwiseAnd returns a & b for integers.
func BitwiseAnd[A, B Operand](a A, b B) *graph.Node { return bitwise("BitwiseAnd", a, b, ir.BitAnd) }

// BitwiseOr returns a | b for integers.
func BitwiseOr[A, B Operand](a A, b B) *graph.Node { return bitwise("BitwiseOr", a, b, ir.BitOr) }

// BitwiseXor returns a ^ b for integers.
func BitwiseXor[A, B Operand](a A, b B) *graph.Node { return bitwise("BitwiseXor", a, b, ir.BitXor) }

// BitwiseNot flips every bit of the integers x.
func BitwiseNot(x *graph.Node) *graph.Node {
	return Sub(Neg(begin("BitwiseNot", x).integers().in[0]), 1)
}

// BitwiseLeftShift returns a << b for integers. A negative b shifts every bit out, as one past the type's width does.
func BitwiseLeftShift[A, B Operand](a A, b B) *graph.Node {
	return bitwise("BitwiseLeftShift", a, b, ir.BitsUp)
}

// BitwiseRightShift returns a >> b for integers, which keeps the sign. b is as for [BitwiseLeftShift].
func BitwiseRightShift[A, B Operand](a A, b B) *graph.Node {
	return bitwise("BitwiseRightShift", a, b, ir.BitsDown)
}
