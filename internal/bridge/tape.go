package bridge

import "github.com/reef-ml/reef/storage"

// Tape is what a build, or the body of a loop or a branch, did in the terms of its ops. Only an export makes one.
type Tape[N any] struct {
	In, Out []N
	// Calls are in order. Of several that have a node as a result, the last is the outermost, and describes it.
	Calls []Call[N]
}

// Call is one use of an op.
type Call[N any] struct {
	Name    string
	In, Out []N // an absent input is nil
	// Ints and Float are the settings, beside the shapes and types of the results.
	Ints   []int
	Float  float64
	Held   any // the tensor of a Const, or the variable of a Read
	Bodies []*Tape[N]
	// Opaque says that no op has described the node, so that only its name is known.
	Opaque bool
	// Fail returns an error that names the op and the line of the user's code. It is nil unless the tape is located.
	Fail func(reason string) error
}

// Tapes is the part of Graphs that makes tapes.
type Tapes[G, N any] interface {
	// Record calls build as a Func on the CPU would, but compiles nothing. To locate the calls takes most of its time.
	Record(build func(g G, in []N) []N, types []storage.DataType, shapes [][]int, locate bool) (*Tape[N], error)
	// IsRecorded reports whether the graph of n has a tape.
	IsRecorded(n N) bool
	// Note describes the results of an op, and returns the nodes to use for them.
	Note(op string, c Call[N]) []N
	// Body calls build, whose graph is recorded, with a tape of its own.
	Body(g G, in []N, build func() []N) *Tape[N]
}
