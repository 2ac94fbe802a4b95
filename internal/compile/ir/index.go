package ir

import "math"

// The routines that index, scan and sort. Their elements are Float32, Float64 or Int64.
type (
	// ScatterAdd takes Int64 keys [B,M], terms [B,M,W] and perhaps a start [B,R,W],
	// of which B or W is 1. Row r of the result [B,R,W] is that of the start, or
	// zero, plus the terms whose key is r, summed as accurately as by Sum.
	ScatterAdd struct{}

	// CumSum returns the running sums of [Outer,N,Inner] over N, each as accurate as Sum.
	CumSum struct{}

	// ArgSort takes [B,N] and returns the Int64 [B,K]: the first K indices of each
	// row's stable order. The zeros are equal, and all NaNs are equal and the largest.
	ArgSort struct{ Descending bool }
)

// TakeRows takes [Outer,N,Inner] of any type and M Int64 indices into N, and returns [Outer,M,Inner].
type TakeRows struct{}

// Convolves reports whether the program has a convolution so far.
func (b *Builder) Convolves() bool { return b.convolves }

// TakeRows applies that routine to v where it is faster, and else returns the same from gather.
func (v *Value) TakeRows(indices *Value, gather func() *Value) *Value {
	b := v.builder
	isLong := v.Shape[2] >= 4
	if !b.Target.TakesRows || v.Op == Const || !isLong && !b.convolves {
		return gather()
	}
	rows := b.Call(TakeRows{}, v.Type, []int{v.Shape[0], indices.Len(), v.Shape[2]}, v, indices)
	if isLong {
		return rows
	}
	if b.asRows == nil {
		b.asRows = map[*Value]*Value{}
	}
	gathered := gather()
	b.asRows[gathered] = rows // which Arrange may make long
	return gathered
}

// FirstEqual takes Int64 keys [B,M], and returns for each the position of the first equal one in its row.
type FirstEqual struct {
	Narrow bool // whether the keys fit 32 bits without a sign
}

// FirstOfEach returns for each Int64 key the position of the first equal one along the
// last axis. The keys are at least 0 and less than limit, on which the cost does not depend.
func FirstOfEach(keys *Value, limit int) *Value {
	if len(keys.Shape) == 0 || keys.Shape[len(keys.Shape)-1] <= 1 {
		return keys.Like(0).Broadcast(keys.Shape)
	}
	m := keys.Shape[len(keys.Shape)-1]
	rows := keys.Reshape(keys.Len()/m, m)
	return keys.builder.Call(FirstEqual{uint64(limit) <= math.MaxUint32}, keys.Type, rows.Shape, rows).Reshape(keys.Shape...)
}

// Name implements Routine.
func (FirstEqual) Name() string { return "first_equal" }

// Name implements Routine.
func (TakeRows) Name() string { return "take_rows" }

// Name implements Routine.
func (ScatterAdd) Name() string { return "scatter_add" }

// Name implements Routine.
func (CumSum) Name() string { return "cumsum" }

// Name implements Routine.
func (ArgSort) Name() string { return "argsort" }
