// Package dist trains one model in several processes, called ranks, that each take
// a share of every batch. Packages mpi and nccl connect them, and [Wrap] makes an
// optimizer average its gradients over them. See docs/distributed.md.
package dist

import (
	"errors"
	"fmt"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Communicator connects this process to the other ranks. mpi.Init, nccl.Init and
// [Single] return one.
//
// All ranks must make the same calls in the same order, with tensors of the same
// shape and type. If they do not, or if one has a bad argument, the call fails on
// every rank and changes nothing. Any goroutine may call; calls take turns.
type Communicator interface {
	// Rank returns the number of this process, from 0.
	Rank() int
	// Size returns the number of ranks.
	Size() int
	// Device returns where this rank's tensors and training steps belong.
	Device() graph.Device

	// Broadcast sets t on every rank to the root's.
	Broadcast(t *storage.Tensor, root int) error
	// Reduce combines t over the ranks into the root's. The others keep theirs.
	Reduce(t *storage.Tensor, op Op, root int) error
	// AllReduce sets t on every rank to its combination over the ranks.
	AllReduce(t *storage.Tensor, op Op) error
	// AllGather returns the t of each rank, along a new first axis.
	AllGather(t *storage.Tensor) (*storage.Tensor, error)
	// ReduceScatter takes a t whose first axis has one entry per rank. It returns
	// this rank's entry of the combination over the ranks, without that axis.
	ReduceScatter(t *storage.Tensor, op Op) (*storage.Tensor, error)
	// Barrier returns once every rank has called it.
	Barrier() error
	// Close waits for the other ranks and disconnects. One that is still at work gets an error.
	Close() error

	group() *collective.Group
}

// Op is a way to combine the elements of the ranks.
type Op uint8

// The ops. What Min and Max make of NaN is up to the library.
const (
	Sum     = Op(collective.Sum)
	Product = Op(collective.Product)
	Min     = Op(collective.Min)
	Max     = Op(collective.Max)
)

// String returns the name of the constant.
func (op Op) String() string {
	if op > Max {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return [...]string{Sum: "Sum", Product: "Product", Min: "Min", Max: "Max"}[op]
}

func init() { collective.Register[Communicator, graph.Device](internals{}) }

type internals struct{}

func (internals) New(g *collective.Group, d graph.Device) Communicator { return &communicator{g, d} }
func (internals) Group(c Communicator) *collective.Group               { return c.group() }

type communicator struct {
	ranks  *collective.Group
	device graph.Device
}

func (c *communicator) Rank() int                { return c.ranks.Rank }
func (c *communicator) Size() int                { return c.ranks.Size }
func (c *communicator) Device() graph.Device     { return c.device }
func (c *communicator) group() *collective.Group { return c.ranks }

func (c *communicator) String() string {
	return fmt.Sprintf("rank %d of %d (%s, %v)", c.Rank(), c.Size(), c.ranks.Engine.Name(), c.device)
}

func (c *communicator) Broadcast(t *storage.Tensor, root int) error {
	_, err := c.do("Broadcast", fmt.Sprint(" from rank ", root), t, collective.Request{Kind: collective.Broadcast, Root: root})
	return err
}

func (c *communicator) Reduce(t *storage.Tensor, op Op, root int) error {
	_, err := c.do("Reduce", fmt.Sprint(" by ", op, " to rank ", root), t, collective.Request{Kind: collective.Reduce, Op: collective.Op(op), Root: root})
	return err
}

func (c *communicator) AllReduce(t *storage.Tensor, op Op) error {
	_, err := c.do("AllReduce", " by "+op.String(), t, collective.Request{Kind: collective.AllReduce, Op: collective.Op(op)})
	return err
}

func (c *communicator) AllGather(t *storage.Tensor) (*storage.Tensor, error) {
	return c.do("AllGather", "", t, collective.Request{Kind: collective.AllGather})
}

func (c *communicator) ReduceScatter(t *storage.Tensor, op Op) (*storage.Tensor, error) {
	return c.do("ReduceScatter", " by "+op.String(), t, collective.Request{Kind: collective.ReduceScatter, Op: collective.Op(op)})
}

func (c *communicator) Barrier() error { return named("Barrier", c.ranks.Agree("in Barrier", nil)) }

func (c *communicator) Close() error { return named("Close", c.ranks.Close()) }

func named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("dist: %s: %w", name, err)
}

// do fills in the type and the count of a request, and runs it.
func (c *communicator) do(name, arguments string, t *storage.Tensor, r collective.Request) (*storage.Tensor, error) {
	src, err := c.source(t, r)
	if err != nil {
		return nil, named(name, c.ranks.Agree("in "+name, err))
	}
	dst, part := src, src
	switch r.Kind {
	case collective.AllGather:
		dst = new(mem.NewView(src.Type, append([]int{c.Size()}, t.Shape()...)))
	case collective.ReduceScatter:
		dst = new(mem.NewView(src.Type, t.Shape()[1:]))
		part = dst
	}
	if r.Type, r.Count = src.Type, part.Layout.Len(); !reduces(r) {
		r.Type, r.Count = dtype.Uint8, r.Count*src.Type.Size()
	}
	err = c.ranks.Do(fmt.Sprintf("in %s of %v%v%s", name, t.DataType(), t.Shape(), arguments), r, dst, src)
	if err == nil && dst == src {
		err = mem.Copy(c.ranks.Engine.Space(), mem.ViewOf(t), src) // nothing, unless src is a copy
	}
	if err != nil {
		return nil, named(name, err)
	}
	return bridge.TensorOf(*dst), nil
}

func reduces(r collective.Request) bool {
	return r.Kind != collective.Broadcast && r.Kind != collective.AllGather
}

// source checks the arguments, and returns t or a contiguous copy of it.
func (c *communicator) source(t *storage.Tensor, r collective.Request) (*mem.View, error) {
	if t == nil || t.Storage() == nil {
		return nil, errors.New("the tensor is nil")
	}
	engine, view := c.ranks.Engine, mem.ViewOf(t)
	if err := view.Check(); err != nil {
		return nil, err
	}
	switch space, at := engine.Space(), view.Block.Status(); {
	case r.Root < 0 || r.Root >= c.Size():
		return nil, fmt.Errorf("the root is %d, but the ranks are 0 to %d", r.Root, c.Size()-1)
	case Op(r.Op) > Max:
		return nil, fmt.Errorf("%v is none of Sum, Product, Min and Max", Op(r.Op))
	case reduces(r) && !engine.Reduces(view.Type):
		return nil, fmt.Errorf("%s has no arithmetic for %v; cast the tensor to a wider type", engine.Name(), t.DataType())
	case r.Kind == collective.ReduceScatter && (len(t.Shape()) == 0 || t.Shape()[0] != c.Size()):
		return nil, fmt.Errorf("the shape is %v, but its first axis must have one entry for each of %d ranks", t.Shape(), c.Size())
	case r.Kind < collective.AllGather && view.Layout.Repeats():
		return nil, errors.New("the tensor is a broadcast view, whose elements share memory")
	case t.Len() == 0:
		return view, nil
	case space != nil && at.Device != nil && at.Device != space:
		return nil, fmt.Errorf("the tensor is on another GPU, but %s takes tensors on %v; move it with To", engine.Name(), c.device)
	case space != nil && (at.Shared || at.OnHost && at.Device == nil):
		return nil, fmt.Errorf("the tensor is on the host, but %s takes tensors on %v; move it with To", engine.Name(), c.device)
	case view.Layout.IsContiguous() && (space != nil || at.Device == nil):
		return view, nil
	}
	packed := mem.NewView(view.Type, t.Shape())
	return &packed, mem.Copy(engine.Space(), &packed, view)
}
