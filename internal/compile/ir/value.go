// Package ir is the small set of primitives that every op lowers to. A Builder
// shares equal values and folds constants as they are made. It trusts its
// caller: package ops checks shapes and types first.
package ir

import (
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
	Update             // Args[0] with Args[1] at the row-major indices that Layout gives, plus Args[2] if there is one
	Reduce             // Reduction of Args[0] over Axes
	MatMul             // [B,M,K] times [B,K,N]
	Call               // Routine of Args, which it gets as contiguous tensors
)

// Value is one immutable tensor of a program.
type Value struct {
	ID    int32 // from 0 on; arguments have smaller ones
	Op    Op
	Type  dtype.Type
	Shape []int
	Args  []*Value

	Slot int
	Bits uint64 // one element, as it lies in little-endian memory
	Fn   *Fn
	*settings

	builder *Builder
}

// settings are the fields of a Value that most kinds leave zero. Those share noSettings.
type settings struct {
	Layout    layout.Layout
	Fault     Fault
	Pieces    []layout.Layout
	Reduction Reduction
	Axes      []int
	Routine   Routine
	Blame     func(cause error) error // of a Host
}

var noSettings settings

// Fault makes the error for a value that failed a Require.
type Fault func(value int64) error

// Routine describes a primitive that each device implements as a whole. It is
// a comparable struct of settings, and equal ones compute the same.
type Routine interface{ Name() string }

// Len returns the number of elements.
func (v *Value) Len() int { return layout.Count(v.Shape) }

// Outline returns a copy of v that keeps no other value alive. It has no builder, and its Args have only a Type and a Shape.
func (v *Value) Outline() *Value {
	values, args := make([]Value, 1+len(v.Args)), make([]*Value, len(v.Args))
	for i, a := range v.Args {
		values[1+i], args[i] = Value{Type: a.Type, Shape: a.Shape, settings: &noSettings}, &values[1+i]
	}
	values[0] = *v
	values[0].Args, values[0].builder = args, nil
	return &values[0]
}

// Builder returns the builder that made v.
func (v *Value) Builder() *Builder { return v.builder }

// Target is what lowering and planning need to know of a device.
type Target struct {
	// HalfProducts says that MatMul takes Float16 and BFloat16 operands, which it sums in Float32.
	HalfProducts bool
	// WidensOperands says that a Float32 MatMul can read an operand from a tensor of halves.
	WidensOperands bool
	// PairsHalves, if set, says which Float32 products of M×K by K×N are so much faster on two BFloat16 operands that those are worth storing.
	PairsHalves func(m, k, n int) bool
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
	// PairsSums says that two sums of the same columns share a pass, and that no sum adds more than 32 elements in Float32.
	PairsSums bool
	// ChannelsLast and FiltersLast are what each Conv is to have for those settings. The second needs the first.
	ChannelsLast, FiltersLast bool
	// Quantized says where the device multiplies by quantised weights as they are.
	Quantized QuantizedTarget
}
