package ir

import (
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// ConvPart is one of the three tensors of a convolution.
type ConvPart uint8

// The tensors of a convolution.
const (
	ConvInput ConvPart = iota
	ConvWeight
	ConvOutput
)

// Conv is the routine that computes one tensor of a convolution from the other
// two, which it takes in the order above. The sum of y times the convolution of x
// and w is linear in each of the three, and the result is its gradient with
// respect to one: the convolution itself for y. So the gradient of a Conv is a Conv.
type Conv struct {
	layout.Conv
	Result ConvPart
	// ChannelsLast says that x and y are [Batch, H, W, channels], and FiltersLast that w is
	// [Groups·Out, H.Size, W.Size, In]. Only Arrange sets them.
	ChannelsLast, FiltersLast bool
}

// Name is "conv".
func (Conv) Name() string { return "conv" }

// Convolve applies c to v and w, which have one float type. The result has the given shape.
func (v *Value) Convolve(c Conv, w *Value, shape []int) *Value {
	if v.Len() == 0 || w.Len() == 0 {
		return v.Like(0).Broadcast(shape)
	}
	t := v.Type
	if v.builder.Mixed && t == dtype.Float32 {
		v, w = v.Cast(dtype.BFloat16), w.Cast(dtype.BFloat16)
	}
	return v.builder.callFloats(c, shape, v, w).Cast(t)
}

// PoolKind is what a Pool computes.
type PoolKind uint8

// The kinds of Pool, with their arguments. The peak of a window is its first
// largest element, or its first NaN. A window of only padding has none.
const (
	PoolMax     PoolKind = iota // (x): the peak of each window, or -Inf
	PoolGather                  // (x, v): the element of v at each peak of x, or zero
	PoolScatter                 // (x, g): the transpose of PoolGather in v, applied to g
	PoolAverage                 // (x): the mean of each window, as accurate as a Sum
	PoolSpread                  // (g): the transpose of PoolAverage
)

func (k PoolKind) String() string {
	return [...]string{"max", "gather", "scatter", "average", "spread"}[k]
}

// Pool is the routine for pooling and its gradients.
type Pool struct {
	layout.Pool
	Kind PoolKind
	// Channels, unless zero, says that each tensor is [Planes/Channels, H, W, Channels]. Only Arrange sets it.
	Channels int
}

// Name is "pool".
func (Pool) Name() string { return "pool" }

// Pool applies p to v and the other argument, if it has one. The result has the given shape.
func (v *Value) Pool(p Pool, shape []int, others ...*Value) *Value {
	args := append([]*Value{v}, others...)
	if v.builder.Mixed && v.Type == dtype.Float32 && p.Kind <= PoolScatter && v.followsRounding(16) {
		for i, a := range args {
			args[i] = a.Cast(dtype.BFloat16)
		}
	}
	return v.builder.callFloats(p, shape, args...).Cast(v.Type)
}

// followsRounding reports whether v comes from BFloat16s through a few maps.
func (v *Value) followsRounding(steps int) bool {
	for ; steps > 0 && v.Type != dtype.BFloat16 && (v.Op == Map || v.Op == View || v.Op == Cast); steps-- {
		v = v.Args[max(slices.IndexFunc(v.Args, func(a *Value) bool { return a.Type == v.Type && a.Op != Const && (a.Op != View || !a.Layout.Repeats()) }), 0)]
	}
	return v.Type == dtype.BFloat16
}

// callFloats calls a routine whose arguments and result have one float type. It
// widens halves unless the device multiplies them.
func (b *Builder) callFloats(r Routine, shape []int, args ...*Value) *Value {
	t := args[0].Type
	if !b.Target.HalfProducts {
		for i, a := range args {
			args[i] = a.Widen()
		}
	}
	return b.Call(r, args[0].Type, shape, args...).Cast(t)
}
