package exec

import (
	"errors"
	"fmt"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
)

var (
	_ collective.Connector = (*GPU)(nil)
	_ collective.Aborter   = (*ncclEngine)(nil)
)

// ncclEngine queues collectives on the stream of all other work, and those of a program on one beside that.
type ncclEngine struct {
	*driver.NCCL
	gpu    *GPU
	beside driver.Stream
	event  driver.Event
}

// NewID implements collective.Connector.
func (g *GPU) NewID() (collective.ID, error) {
	nccl, err := driver.LoadNCCL(g.Context)
	if err != nil {
		return collective.ID{}, err
	}
	return nccl.NewID()
}

// Connect implements collective.Connector.
func (g *GPU) Connect(id collective.ID, rank, size int) (collective.Engine, error) {
	nccl, err := driver.LoadNCCL(g.Context)
	if err != nil {
		return nil, err
	}
	if err := g.allocating(func() error { return nccl.Connect(id, rank, size) }); err != nil {
		return nil, err
	}
	e := &ncclEngine{NCCL: nccl, gpu: g}
	if e.beside, err = g.NewStream(); err == nil {
		e.event, err = g.NewEvent()
	}
	return e, err
}

// order makes a stream's later work wait for all that another has so far.
func (e *ncclEngine) order(first, then driver.Stream) error {
	if err := e.gpu.Record(e.event, first); err != nil {
		return err
	}
	return e.gpu.Follow(then, e.event)
}

func (*ncclEngine) Name() string       { return "NCCL" }
func (e *ncclEngine) Space() mem.Space { return e.gpu.space }

func (e *ncclEngine) Run(r collective.Request, dst, src mem.Ref) error {
	e.gpu.queue.Lock()
	defer e.gpu.queue.Unlock()
	return e.queue(e.gpu.stream, r, dst.Device, src.Device)
}

var ncclOps = [...]driver.NCCLOp{
	collective.Sum: driver.NCCLSum, collective.Product: driver.NCCLProduct, collective.Max: driver.NCCLMax, collective.Min: driver.NCCLMin,
}

func (e *ncclEngine) queue(s driver.Stream, r collective.Request, dst, src uint64) error {
	t := driver.Transfer{Stream: s, Dst: dst, Src: src, Type: r.Type, Count: r.Count}
	switch r.Kind {
	case collective.Broadcast:
		return e.Broadcast(t, r.Root)
	case collective.Reduce:
		return e.Reduce(t, ncclOps[r.Op], r.Root)
	case collective.AllReduce:
		return e.AllReduce(t, ncclOps[r.Op])
	case collective.AllGather:
		return e.AllGather(t)
	}
	return e.ReduceScatter(t, ncclOps[r.Op])
}

// Close leaves the communicator of a job that has failed to the end of the process.
func (e *ncclEngine) Close(together bool) error {
	if !together {
		return nil
	}
	e.gpu.queue.Lock()
	defer e.gpu.queue.Unlock()
	return errors.Join(e.gpu.Synchronize(e.gpu.stream), e.Destroy(), e.gpu.DestroyEvent(e.event))
}

// joint is what the program of a plan with totals has in addition.
type joint struct {
	group  *collective.Group
	engine *ncclEngine
	doing  string
}

// jointOf returns nil for a plan without totals.
func jointOf(p *plan.Plan) (*joint, error) {
	group, doing, err := collective.Joint(p)
	if group == nil {
		return nil, err
	}
	engine, ok := group.Engine.(*ncclEngine)
	if !ok {
		return nil, fmt.Errorf("%s cannot average the gradients of a step on a GPU; use nccl.Init", group.Engine.Name())
	}
	return &joint{group, engine, doing}, nil
}

// exchange is the driver.Operation of a collective.
type exchange struct {
	engine  *ncclEngine
	request collective.Request
}

func (e exchange) Queue(s driver.Stream, at []uint64) error {
	if err := e.engine.order(s, e.engine.beside); err != nil {
		return err
	}
	return e.engine.queue(e.engine.beside, e.request, at[0], at[1])
}

func (exchange) Release() {}

func (l *libraries) Collective(r collective.Request) driver.Operation {
	return exchange{l.joint.engine, r}
}

// arrival is the driver.Operation that waits for the exchanges.
type arrival struct{ engine *ncclEngine }

func (a arrival) Queue(s driver.Stream, _ []uint64) error { return a.engine.order(a.engine.beside, s) }
func (arrival) Release()                                  {}

func (l *libraries) Await() driver.Operation { return arrival{l.joint.engine} }
