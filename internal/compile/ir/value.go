// Package ir is the small set of primitives that every op lowers to. A Builder
// shares equal values and folds constants as they are made. It trusts its
// caller: package ops checks shapes and types first.
package ir

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Op is the kind of a Value.
type Op uint8

// The kinds of value, with the fields that each uses.
const (
	Param    Op = iota // the contiguous tensor bound to Slot
	Const              // Bits everywhere
	Iota               // the Int64 row-major index
	View               // Args[0] at the row-major indices that Layout gives
	Cast               // Args[0] as Type
	Map                // Fn of Args, which have the value's shape
	Require            // the Int64 Args[1]; where the Bool Args[0] is false, zero and a Fault
	Gather             // Args[0] at the row-major indices Args[1], which must be in range
	Assemble           // each of Args written in turn to its place in Pieces, which cover the value
	Reduce             // Reduction of Args[0] over Axes
	MatMul             // [B,M,K] times [B,K,N]
	Call               // Routine of Args, which it gets as contiguous tensors
)

// Value is one immutable tensor of a program.
type Value struct {
	ID    int // arguments have smaller ones
	Op    Op
	Type  dtype.Type
	Shape []int
	Args  []*Value

	Slot      int
	Bits      uint64 // one element, as it lies in little-endian memory
	Layout    layout.Layout
	Fn        *Fn
	Fault     Fault
	Pieces    []layout.Layout
	Reduction Reduction
	Axes      []int
	Routine   Routine

	builder *Builder
}

// Fault makes the error for a value that failed a Require.
type Fault func(value int64) error

// Routine describes a primitive that each device implements as a whole. It is
// a struct of plain settings, which prints differently if it computes differently.
type Routine interface{ Name() string }

// Len returns the number of elements.
func (v *Value) Len() int { return layout.Count(v.Shape) }

// Builder returns the builder that made v.
func (v *Value) Builder() *Builder { return v.builder }

// Target is what lowering and planning need to know of a device.
type Target struct {
	// HalfProducts says that MatMul takes Float16 and BFloat16 operands, which it sums in Float32.
	HalfProducts bool
	// RecomputeCost is the largest sum of Fn.Cost that is cheaper to compute again than to store.
	RecomputeCost int
	// Attention says where the device has that routine.
	Attention AttentionTarget
	// CacheBytes is the size up to which a stored value stays in a cache, so that little is worth computing again.
	CacheBytes int
	// Interprets says that each instruction is a pass of its own, so that even cheap
	// work on indices or on a value that is broadcast is better done once.
	Interprets bool
	// TakesRows says that the device has TakeRows, because a Gather of whole rows is much slower there.
	TakesRows bool
}

// Builder makes the values of one program.
type Builder struct {
	Target Target
	// Mixed says that Float32 products, convolutions and attention compute in BFloat16.
	Mixed bool
	// Sources has, for each slot, what its maker passed to Param.
	Sources []any

	count int
	known map[string]*Value
}

// NewBuilder starts a program for a device.
func NewBuilder(t Target) *Builder { return &Builder{Target: t, known: map[string]*Value{}} }

// Param returns the value of a new slot.
func (b *Builder) Param(source any, t dtype.Type, shape []int) *Value {
	b.Sources = append(b.Sources, source)
	return b.add(Value{Op: Param, Type: t, Shape: shape, Slot: len(b.Sources) - 1})
}

// Call returns the result of a routine.
func (b *Builder) Call(r Routine, t dtype.Type, shape []int, args ...*Value) *Value {
	return b.add(Value{Op: Call, Type: t, Shape: shape, Args: args, Routine: r})
}

// add returns the value equal to v, made now if there is none. All empty values are constants.
func (b *Builder) add(v Value) *Value {
	if v.Len() == 0 {
		v = Value{Op: Const, Type: v.Type, Shape: v.Shape}
	}
	key := v.key()
	if old := b.known[key]; old != nil {
		return old
	}
	v.ID, v.builder = b.count, b
	b.count++
	b.known[key] = &v
	return &v
}

func (v *Value) key() string {
	key := make([]byte, 0, 64)
	put := func(ints ...int) {
		key = binary.AppendVarint(key, int64(len(ints)))
		for _, i := range ints {
			key = binary.AppendVarint(key, int64(i))
		}
	}
	put(int(v.Op), int(v.Type), v.Slot, v.Layout.Offset, len(v.Args), int(v.Reduction.Kind))
	put(v.Shape...)
	put(v.Layout.Strides...)
	put(v.Axes...)
	for _, a := range v.Args {
		put(a.ID)
	}
	for _, p := range v.Pieces {
		put(p.Offset)
		put(p.Strides...)
	}
	for _, bits := range [...]uint64{v.Bits, math.Float64bits(v.Reduction.P), math.Float64bits(v.Reduction.Divisor)} {
		key = binary.AppendUvarint(key, bits)
	}
	if v.Fn != nil {
		key = append(key, v.Fn.Name...)
	}
	if v.Routine != nil {
		key = fmt.Appendf(key, "%#v", v.Routine)
	}
	return string(key)
}
