// Package bridge lets Reef's own packages define ops and reach into graphs,
// without making either part of the public API. Its type parameters G, N, V and R
// stand for pointers to Graph, Node, Variable and RNG of package graph, which it cannot import.
package bridge

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Op defines one node. Lower may run again for another graph, so it
// captures settings but never nodes or values.
type Op[N any] struct {
	Name string
	// Lower computes the result, and thereby its shape and type.
	Lower func(b *ir.Builder, in []*ir.Value) *ir.Value
	// Grad returns the gradient of input i, which is of a float type, or nil if
	// it is zero. A nil Grad lets no gradient through.
	Grad func(at Backward[N], i int) N
	// Tap, if set, gets the result after each call.
	Tap func(value *storage.Tensor)
}

// Backward is what a gradient rule works from.
type Backward[N any] struct {
	In   []N
	Out  N
	Grad N // of Out
}

// Feed is a source for ir.Builder.Param that gets a new value for each call. The
// Func calls it with the bytes to set, one call at a time or many at once.
type Feed func(bytes []byte)

// Fed returns the op for a Float64 scalar that each call takes from value.
func Fed[N any](name string, value func() float64) Op[N] {
	feed := Feed(func(bytes []byte) { binary.LittleEndian.PutUint64(bytes, math.Float64bits(value())) })
	return Op[N]{Name: name, Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Param(feed, dtype.Float64, nil) }}
}

// Literal is a source for ir.Builder.Param that never changes.
type Literal = *mem.View

// Loop describes the node of an ir.Loop. Its callbacks run once, and may use any node from outside.
type Loop[N any] struct {
	Name string
	// Steps is the number of steps, or with Count or Test, a bound of it. A Test may have Unbounded.
	Steps int
	// Count, unless nil, is the Int64 number of steps.
	Count N
	// Carry has the first step's carries, and Rows a slice of its first axis for each step.
	Carry, Rows []N
	// Test, unless nil, returns a Bool that must be true for a step to begin.
	Test func(carry []N) N
	// Body returns the next step's carries, which are like its own, and the step's outputs.
	Body func(carry, rows []N) (next, outputs []N)
}

// Unbounded is the Steps of a Loop that only its Test ends.
const Unbounded = math.MaxInt

// Quantized has the variables of an ir.Quantized.
type Quantized[V any] struct {
	Codes, Scales V
	RoundsInput   bool
}

// Graphs is what package graph offers.
type Graphs[G, N, V, R any] interface {
	Tapes[G, N]
	// Apply adds a node.
	Apply(g G, op Op[N], in ...N) N
	// Loop adds a loop. It returns the last carries, and the outputs with a first axis for the steps.
	// The outputs of steps that did not run are arbitrary.
	Loop(g G, l Loop[N]) (final, stacked []N)
	// Check fails unless the nodes belong to one graph that is being built, which it returns.
	Check(op string, in ...N) G
	// Context returns that of a build, for long work that makes no nodes. If it has ended, so does the build.
	Context(g G) context.Context
	// Error returns a *graph.Error that names the line of the user's code now
	// running. To fail is to panic with it.
	Error(op string, in []N, format string, args ...any) error
	// Fault returns the maker of an error like Error's, for a later time. Its
	// format gets the offending value first.
	Fault(op string, in []N, format string, args ...any) ir.Fault
	// Draw reserves a stream of a generator. The state is the Int64 vector of the
	// seed and the call's first stream, and the one reserved lies draw after that.
	Draw(g G, op string, rng R) (state N, draw int)
	// Branch makes a generator draw the numbers of a branch of its own, where 0
	// is the usual one. The saved state does not have the branch.
	Branch(rng R, branch int)
	// Value returns what a node was lowered to.
	Value(n N) *ir.Value
	// IsUnused reports whether Grad returned n for a node that y does not depend on.
	IsUnused(n N) bool
	// Influences reports for each node whether a gradient of y would reach it.
	Influences(y N, nodes []N) []bool
	// OnUse has f called at the first use of each variable, with the node that it then reads as. f may be nil.
	OnUse(g G, f func(V, N))
	// Lock calls f with the memory of each variable, between calls of Funcs: f sees
	// one consistent state, and if it writes, no call sees a part of that.
	Lock(variables []V, write bool, f func([]*mem.View) error) error
	// Notes returns those of a variable, which may be nil or have failed.
	Notes(v V) *Notes
	// Lookups returns the record that a graph keeps for a variable.
	Lookups(g G, v V) *Lookups
	// Assume adds to the assumptions of a graph. For one with a Confirm, it returns how many such it had.
	Assume(g G, a Assumption) int
	// Grow replaces variables by ones of shapes that are no smaller, which have their elements and zeros
	// besides. The old ones can no longer be used, and the Funcs that did are built again.
	Grow(old []V, shapes [][]int) ([]V, error)
	// Quantize gives a float matrix other variables to stand for it, and its memory to retire, which
	// it calls between calls of Funcs. Unless that fails, the Funcs that used the matrix are built again.
	Quantize(v V, q *Quantized[V], retire func(*mem.View) error) error
	// Quantized returns what stands for a variable, or nil.
	Quantized(v V) *Quantized[V]
	// Failed returns a variable whose every use reports err.
	Failed(err error) V
}

var graphs any

// Register is called by package graph as it is initialised.
func Register[G, N, V, R any](g Graphs[G, N, V, R]) { graphs = g }

// Open returns what package graph has registered.
func Open[G, N, V, R any]() Graphs[G, N, V, R] { return graphs.(Graphs[G, N, V, R]) }

// TensorOf returns a tensor that shares the view's memory.
func TensorOf(v mem.View) *storage.Tensor { return mem.NewTensor(v).(*storage.Tensor) }
