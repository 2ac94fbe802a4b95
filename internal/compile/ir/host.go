package ir

import (
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// Host is the routine that Go code computes, from Float64 arguments to a Float64 result.
// A device with memory of its own copies them to the host and back.
type Host struct{ Computer Computer }

// Computer is the code of a Host. It is comparable, and equal ones compute the same.
type Computer interface {
	Name() string
	// Work estimates the time for each element of the result, in additions. Zero says that it may wait for other calls.
	Work() float64
	// Compute sets all of out, which is not empty, and leaves in as it is. Its error fails the call, as a Require does.
	// Many goroutines may call it at once. Once s is Stopped, neither out nor the error matters.
	Compute(out []float64, in [][]float64, s *kernel.Scratch) error
}

// Name implements Routine.
func (Host) Name() string { return "host" }

// Host returns the result of a Computer. blame makes the call's error from that of the Computer.
func (b *Builder) Host(c Computer, blame func(error) error, shape []int, args ...*Value) *Value {
	return b.add(Value{Op: Call, Type: dtype.Float64, Shape: shape}, &settings{Routine: Host{c}, Blame: blame}, args...)
}

// CanFail reports whether computing v may fail the call.
func (v *Value) CanFail() bool {
	_, isHost := v.Routine.(Host)
	return isHost || v.Op == Require
}
