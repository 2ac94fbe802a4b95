package bridge

import "sync/atomic"

// Notes are what Reef's packages know of a variable beside its value.
type Notes struct {
	Sparse atomic.Bool   // it is the weight of a sparse embedding
	Sets   atomic.Uint64 // how often it was written other than by a call
	// Optional says that files have no entry for it while it is all zeros, as those of the first release never do.
	Optional atomic.Bool
	// Widened says that it is a Float32 of a layer of halves. It takes halves too, which the first release gave it.
	Widened atomic.Bool
	// Override changes the linear layers whose weight it is.
	Override atomic.Pointer[any]
}

// Lookups says which embeddings have read a variable in one graph.
type Lookups struct {
	Sparse, Dense bool
	Paddings      []int // rows that may be named without being used
}

// Assumption is something beside its inputs that a program was built for, such as the size
// of a list. If it fails, the call goes on with another program, which is built if need be.
type Assumption struct {
	// Holds is quick, and has no effects.
	Holds func() bool
	// Confirm, if set, is asked right before each run of a program whose assumptions all hold.
	// It may wait for other ranks. If it says no, it has changed what a build would assume.
	Confirm func() (bool, error)
}
