package cuda

import (
	"errors"
	"fmt"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/mem"
)

var _ collective.Connector = (*gpu)(nil)

// ncclEngine queues collectives on the stream of all other work.
type ncclEngine struct {
	*driver.NCCL
	gpu *gpu
}

func (g *gpu) NewID() (collective.ID, error) {
	nccl, err := driver.LoadNCCL(g.Context)
	if err != nil {
		return collective.ID{}, err
	}
	return nccl.NewID()
}

func (g *gpu) Connect(id collective.ID, rank, size int) (collective.Engine, error) {
	nccl, err := driver.LoadNCCL(g.Context)
	if err != nil {
		return nil, err
	}
	if err := g.allocating(func() error { return nccl.Connect(id, rank, size) }); err != nil {
		return nil, err
	}
	return &ncclEngine{nccl, g}, nil
}

func (*ncclEngine) Name() string       { return "NCCL" }
func (e *ncclEngine) Space() mem.Space { return e.gpu.space }

func (e *ncclEngine) Run(r collective.Request, dst, src mem.Ref) error {
	e.gpu.queue.Lock()
	defer e.gpu.queue.Unlock()
	return e.Queue(e.gpu.stream, r, dst.Device, src.Device)
}

// Close leaves the communicator of a job that has failed to the end of the process.
func (e *ncclEngine) Close(together bool) error {
	if !together {
		return nil
	}
	e.gpu.queue.Lock()
	defer e.gpu.queue.Unlock()
	return errors.Join(e.gpu.Synchronize(e.gpu.stream), e.Destroy())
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

func init() {
	routines[collective.Total{}.Name()] = func(b *builder, k *plan.Kernel) error {
		b.communicate(collective.RequestOf(k), k.Out.Buffer, k.In[0].Buffer)
		return nil
	}
}

// exchange is the driver.Operation of a collective.
type exchange struct {
	engine  *ncclEngine
	request collective.Request
}

func (e exchange) Queue(s driver.Stream, at []uint64) error {
	return e.engine.Queue(s, e.request, at[0], at[1])
}

func (exchange) Release() {}

func (b *builder) communicate(r collective.Request, dst, src int) {
	b.call(exchange{b.joint.engine, r}, operand{buffer: dst}, operand{buffer: src})
	b.steps[len(b.steps)-1].communicates = true
}

// shareFaults makes the verdict that comes next a fault on all ranks if it is one on any.
func (b *builder) shareFaults() {
	ballot := b.scratch(dtype.Int32, 1)
	launch := func(label, function string) {
		b.label = label
		b.launch(codegen.Call("fault.cu", function, 1, 1, b.Pointer(codegen.Faults), b.Pointer(ballot)))
	}
	b.Faults = append(b.Faults, func(rank int64) error {
		return fmt.Errorf("rank %d failed: it met a fault in its data, and has the details", rank)
	})
	launch("vote", fmt.Sprintf("vote<%d>", b.joint.group.Rank))
	b.communicate(collective.Request{Kind: collective.AllReduce, Op: collective.Max, Type: dtype.Int32, Count: 1}, ballot, ballot)
	launch("adopt", fmt.Sprintf("adopt<%d>", len(b.Faults)))
}

// split makes a part of each collective, and of each run of steps between them. NCCL
// is thereby never captured: a graph would keep its communicator from being destroyed,
// and the ranks would have to capture in step, though their tensors move independently.
func (p *program) split() error {
	if p.joint.engine.gpu != p.gpu {
		return errors.New("the communicator is for another GPU; use its Device")
	}
	first := 0
	for i, s := range p.steps {
		if s.communicates || i+1 == len(p.steps) || p.steps[i+1].communicates {
			part := &program{executor: p.executor, resources: new(resources), steps: p.steps[first : i+1], buffers: p.buffers}
			p.parts, p.ofParts, first = append(p.parts, part), append(p.ofParts, part.resources), i+1
		}
	}
	return nil
}
