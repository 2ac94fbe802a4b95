// Package collective is the contract between package dist, the engines that move
// data between ranks, and the devices that run a collective inside a program.
package collective

import (
	"errors"

	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/mem"
)

// Kind is a pattern of communication.
type Kind uint8

// The kinds. The first three may work in place.
const (
	Broadcast Kind = iota
	Reduce
	AllReduce
	AllGather
	ReduceScatter
)

// Op combines the elements of the ranks.
type Op uint8

// The ops.
const (
	Sum Op = iota
	Product
	Min
	Max
)

// Request is one collective.
type Request struct {
	Kind Kind
	Op   Op
	Type dtype.Type // Uint8 for the kinds that only move data
	// Count is the number of elements, above zero: for AllGather and ReduceScatter, those of one rank's part.
	Count int
	Root  int
	// Untimed lifts the limit on the wait for the other ranks.
	Untimed bool
}

// Engine is a library that connects the ranks. One goroutine at a time uses it.
type Engine interface {
	Name() string
	// Space is the memory that Run takes addresses in.
	Space() mem.Space
	// Reduces reports whether the engine has arithmetic for a type.
	Reduces(t dtype.Type) bool
	// Run takes effect in order with the other operations of the Space.
	Run(r Request, dst, src mem.Ref) error
	// Close must not wait for the other ranks unless they are closing together.
	Close(together bool) error
}

// ID is NCCL's ncclUniqueId, by which the ranks of a job find each other.
type ID [128]byte

// Connector is a backend.Backend that has NCCL.
type Connector interface {
	NewID() (ID, error)
	// Connect returns once all ranks have called it.
	Connect(id ID, rank, size int) (Engine, error)
}

// Communicators is what package dist offers its back ends and package train. C and
// D stand for dist.Communicator and graph.Device, which this package cannot import.
type Communicators[C, D any] interface {
	New(g *Group, device D) C
	Group(c C) *Group
}

var communicators any

// Register is called by package dist as it is initialised.
func Register[C, D any](c Communicators[C, D]) { communicators = c }

// Open returns what package dist has registered.
func Open[C, D any]() Communicators[C, D] { return communicators.(Communicators[C, D]) }

// Total is the ir.Routine that sums its argument over the ranks. A program that
// has one commits on all ranks or on none.
type Total struct {
	Group *Group
	// What says what is summed. It differs between ranks that must not be summed together.
	What string
	// Gathers says that the result has the arguments of all ranks, one after another, and not their sum.
	Gathers bool
}

// Name implements ir.Routine.
func (Total) Name() string { return "all_reduce" }

// Unrepeatable implements ir.Unrepeatable.
func (Total) Unrepeatable() {}

// TotalOf returns the routine of a kernel, if that is a Total.
func TotalOf(k *plan.Kernel) (t Total, ok bool) {
	if k.Value != nil {
		t, ok = k.Value.Routine.(Total)
	}
	return t, ok
}

// RequestOf returns the request for the kernel of a Total.
func RequestOf(k *plan.Kernel) Request {
	if t, _ := TotalOf(k); t.Gathers {
		return Request{Kind: AllGather, Type: dtype.Uint8, Count: k.Value.Args[0].Len() * k.Value.Type.Size()}
	}
	return Request{Kind: AllReduce, Op: Sum, Type: k.Value.Type, Count: k.Value.Len()}
}

// Joint returns the group that runs a plan together, or nil, and what all its Totals sum.
func Joint(p *plan.Plan) (g *Group, what string, err error) {
	for _, k := range p.Kernels {
		switch t, ok := TotalOf(k); {
		case !ok:
		case g == nil:
			g, what = t.Group, t.What
		case g == t.Group:
			what += ", then " + t.What
		default:
			return nil, "", errors.New("the optimizers of one step must share one communicator")
		}
	}
	return g, what, nil
}
