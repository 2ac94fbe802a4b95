package ir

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

// Name implements Routine.
func (TakeRows) Name() string { return "take_rows" }

// Name implements Routine.
func (ScatterAdd) Name() string { return "scatter_add" }

// Name implements Routine.
func (CumSum) Name() string { return "cumsum" }

// Name implements Routine.
func (ArgSort) Name() string { return "argsort" }
