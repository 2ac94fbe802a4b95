package ir

import (
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Widen casts v to the type that it is computed in.
func (v *Value) Widen() *Value { return v.Cast(dtype.Compute(v.Type)) }

// Cast converts v by the rules of kernel.Cast.
func (v *Value) Cast(t dtype.Type) *Value {
	switch {
	case v.Type == t:
		return v
	case v.Op == Const:
		return v.builder.constant(t, v.Shape, castBits(t, v.Type, v.Bits))
	case v.Op == Cast && isExact(v.Type, v.Args[0].Type):
		return v.Args[0].Cast(t)
	case t == dtype.Float32 && v.isByteSums():
		return v.floatSums()
	}
	if v.Op == View && dtype.Compute(v.Type) == v.Type && dtype.Compute(t) != t && v.Layout.Len() >= v.Args[0].Len() {
		return v.Args[0].Cast(t).View(v.Layout) // so that all views of one value share the narrow copy
	}
	// The exact detour through Float32 has vector kernels.
	if v.Type != dtype.Float32 && t != dtype.Float32 && dtype.Compute(v.Type) == dtype.Float32 {
		v = v.Widen()
	}
	return v.builder.add(Value{Op: Cast, Type: t, Shape: v.Shape}, nil, v)
}

func isExact(to, from dtype.Type) bool {
	return to == dtype.Compute(from) || to == dtype.Float64 && dtype.IsFloat(from)
}

// Map applies fn to v and the other operands, which it broadcasts. A narrow type
// is widened, and the result rounded back at once, so fusion never changes a value.
func (v *Value) Map(fn *Fn, others ...*Value) *Value {
	args, shape := append(append(make([]*Value, 0, 3), v), others...), v.Shape
	for _, other := range others {
		var err error
		if shape, err = layout.Join(shape, other.Shape); err != nil {
			panic("ir: " + err.Error())
		}
	}
	result := args[len(args)-1].Type
	inner := dtype.Compute(result)
	if fn.Kernels[inner] == nil && inner == dtype.Bool {
		inner = dtype.Int64
	}
	if v.builder.Target.Interprets && fn.Kernels[dtype.Int32] != nil && v.Type == dtype.Int32 && result == dtype.Int32 {
		inner = dtype.Int32 // with the same results, and two passes less
	}
	for i, a := range args {
		if args[i] = a.Broadcast(shape); fn != Where || i > 0 {
			args[i] = args[i].Cast(inner)
		}
	}
	if fn.compares() {
		inner, result = dtype.Bool, dtype.Bool
	}
	if simple := simplify(fn, inner, args); simple != nil {
		return simple.Cast(result)
	}
	return v.builder.add(Value{Op: Map, Type: inner, Shape: shape, Fn: fn}, nil, args...).Cast(result)
}

// simplify knows only identities that hold for every IEEE 754 number.
func simplify(fn *Fn, result dtype.Type, args []*Value) *Value {
	a, b := args[0], args[len(args)-1]
	switch {
	case !slices.ContainsFunc(args, func(a *Value) bool { return a.Op != Const }):
		return a.builder.constant(result, a.Shape, fold(fn, result, args))
	case (fn == Mul || fn == Div) && b.is(1), fn == Sub && b.is(0), fn == Abs && a.Fn == Abs:
		return a
	case fn == Mul && a.is(1), fn == Where && a.is(0):
		return b
	case fn == Where && a.is(1):
		return args[1]
	case fn == Neg && a.Fn == Neg:
		return a.Args[0]
	case fn == Pow && dtype.IsFloat(result) && b.Op == Const:
		p, _ := b.Number()
		return constantPower(a, p)
	}
	return nil
}

// Softplus returns log(1 + e^v), without overflow.
func (v *Value) Softplus() *Value {
	tail := v.Map(Abs).Map(Neg).Map(Exp).Map(Log1p)
	return v.Map(Max, v.Like(0)).Map(Add, tail)
}

// Below is Require for indices, which must be at least 0 and less than end.
func (v *Value) Below(end int, fault Fault) *Value {
	v = v.Widen()
	return v.Require(v.Like(0).Map(LessEqual, v).Map(And, v.Map(Less, v.Like(float64(end)))), fault)
}

// Require returns the integers v as Int64. A call in which ok is false for any
// of them fails with the fault and commits nothing; those elements read as zero.
func (v *Value) Require(ok *Value, fault Fault) *Value {
	if v = v.Cast(dtype.Int64); ok.is(1) {
		return v
	}
	return v.builder.add(Value{Op: Require, Type: v.Type, Shape: v.Shape}, &settings{Fault: fault}, ok.Broadcast(v.Shape), v)
}
