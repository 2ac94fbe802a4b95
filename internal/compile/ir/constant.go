package ir

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// Float returns a constant of rank 0, cast to t.
func (b *Builder) Float(t dtype.Type, v float64) *Value {
	return b.constant(t, nil, castBits(t, dtype.Float64, math.Float64bits(v)))
}

// Int returns a constant of rank 0, cast to t.
func (b *Builder) Int(t dtype.Type, v int64) *Value {
	return b.constant(t, nil, castBits(t, dtype.Int64, uint64(v)))
}

// Iota returns the Int64 vector 0, 1, ..., n-1.
func (b *Builder) Iota(n int) *Value {
	return b.add(Value{Op: Iota, Type: dtype.Int64, Shape: []int{n}}, nil)
}

// Like returns a constant of rank 0 with the type of v.
func (v *Value) Like(number float64) *Value { return v.builder.Float(v.Type, number) }

// Number returns the element of a constant.
func (v *Value) Number() (number float64, isConst bool) {
	if v.Op != Const {
		return 0, false
	}
	return math.Float64frombits(castBits(dtype.Float64, v.Type, v.Bits)), true
}

func (v *Value) is(number float64) bool {
	own, isConst := v.Number()
	return isConst && math.Float64bits(own) == math.Float64bits(number)
}

func (b *Builder) constant(t dtype.Type, shape []int, bits uint64) *Value {
	return b.add(Value{Op: Const, Type: t, Shape: shape, Bits: bits}, nil)
}

func castBits(to, from dtype.Type, bits uint64) uint64 {
	// The usual casts of literals need no kernel, whose arguments go to the heap.
	switch {
	case to == from && to.Size() == 8:
		return bits
	case to == dtype.Float32 && from == dtype.Float64:
		return uint64(math.Float32bits(float32(math.Float64frombits(bits))))
	case to == dtype.Float64 && from == dtype.Float32:
		return math.Float64bits(float64(math.Float32frombits(uint32(bits))))
	}
	return castByKernel(to, from, bits)
}

func castByKernel(to, from dtype.Type, bits uint64) (out uint64) {
	kernel.Cast(to, from)(&kernel.Args{
		Dst: unsafe.Pointer(&out), N: 1, Src: [3]kernel.Operand{{Ptr: unsafe.Pointer(&bits), Mask: kernel.Varying}},
	})
	return out
}

// Uniform returns an operand that has the given element everywhere.
func Uniform(t dtype.Type, bits uint64) kernel.Operand {
	lanes := kernel.Pointer(make([]uint64, kernel.Lanes))
	kernel.Splat(lanes, unsafe.Pointer(&bits), t.Size(), kernel.Lanes)
	return kernel.Operand{Ptr: lanes}
}

// fold runs the CPU's kernel, so that a folded value equals a computed one.
func fold(fn *Fn, result dtype.Type, args []*Value) uint64 {
	out := make([]uint64, kernel.Lanes)
	call := kernel.Args{Dst: kernel.Pointer(out), N: 1}
	for i, a := range args {
		call.Src[i] = Uniform(a.Type, a.Bits)
	}
	fn.Kernels[args[len(args)-1].Type](&call)
	return castBits(result, result, out[0])
}
