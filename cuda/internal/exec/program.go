package exec

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/cuda/internal/pool"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
)

// executor runs the programs of one Func. They share one arena however many
// goroutines call them, because the stream runs one call after another.
type executor struct {
	gpu *GPU

	mu         sync.Mutex
	arena      *pool.Buffer
	arenaBytes int
	unheard    *verdict // of the last call, if it assigns
}

type program struct {
	*executor
	*resources
	steps     []*step
	buffers   []plan.Buffer
	needs     int // bytes of arena
	faults    []ir.Fault
	commits   bool
	hasRun    bool
	moved     []*step // those whose addresses differ from the graph's
	recapture bool    // whether patching these is not enough

	joint *joint     // if ranks run it together
	parts []*program // that then queue its steps
}

// step is a lower.Step, bound to a device.
type step struct {
	*lower.Step
	addresses []uint64 // of the operands, in the latest run
	launch    driver.Launch
	node      driver.Node // in the program's graph
}

func newStep(lowered *lower.Step) *step {
	s := &step{Step: lowered, addresses: make([]uint64, len(lowered.Operands)), launch: driver.Launch{Blocks: lowered.Blocks, Threads: lowered.Threads}}
	for i := range s.addresses {
		s.launch.Args = append(s.launch.Args, unsafe.Pointer(&s.addresses[i]))
	}
	if s.TakesTable {
		s.launch.Args, s.launch.TakesStructs = s.launch.Args[:1], true
	}
	return s
}

// resources is what the driver holds for a program.
type resources struct {
	module     driver.Module
	graph      driver.Graph
	replay     driver.Replay
	operations operations
	ofParts    []*resources // which have only graphs
}

func (e *executor) Compile(_ context.Context, p *plan.Plan) (backend.Program, error) {
	g := e.gpu
	out := &program{executor: e, resources: &resources{operations: operations{gpu: g, prepared: map[any]driver.Operation{}}}}
	// Releasing waits for the device, which must not hold up other cleanups.
	runtime.AddCleanup(out, func(r *resources) { go r.release(g) }, out.resources)
	var err error
	if out.joint, err = jointOf(p); err != nil {
		return nil, err
	} else if out.joint != nil {
		out.operations.engine = out.joint.engine
	}
	b, err := lower.Build(p, g.Properties().Multiprocessors, &out.operations)
	if err != nil {
		return nil, err
	}
	p.Arena = b.Arena
	out.buffers, out.needs, out.faults, out.commits = b.Buffers, b.Arena, b.Faults, b.Commits
	for _, s := range b.Steps {
		out.steps = append(out.steps, newStep(s))
	}
	if out.joint != nil {
		if err := out.split(); err != nil {
			return nil, err
		}
	}
	if b.Module.Len() > 0 {
		if out.module, err = g.load(b.Module.Source()); err != nil {
			return nil, err
		}
	}
	err = g.allocating(func() (err error) {
		for _, s := range out.steps {
			if s.Library == nil {
				if s.launch.Function, err = g.Function(out.module, s.Entry); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return out, nil
}

// release has nobody to report to. An error of the device also fails its next use.
func (r *resources) release(g *GPU) {
	_ = g.Synchronize(g.stream)
	g.queue.Lock()
	defer g.queue.Unlock()
	_ = r.dropGraph(g)
	for _, part := range r.ofParts {
		_ = part.dropGraph(g)
	}
	r.operations.release()
	if r.module != 0 {
		_ = g.Unload(r.module)
	}
}

func (p *program) Run(ctx context.Context, slots []mem.Ref) (mem.Outcome, error) {
	return p.run(slots, nil)
}

// run takes a nil timer unless it is to time its steps.
func (p *program) run(slots []mem.Ref, t *timer) (mem.Outcome, error) {
	defer runtime.KeepAlive(p) // its module and arena must outlast the queueing
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := p.unheard; last != nil {
		p.unheard = nil
		if err := last.claim(); err != nil {
			return nil, err
		}
	}
	if err := p.growArena(p.needs); err != nil {
		return nil, wrap(err)
	}
	if j := p.joint; j != nil {
		j.group.Lock()
		defer j.group.Unlock()
		if err := j.group.Meet(j.doing, nil); err != nil {
			return nil, err
		}
	}
	verdict, err := p.queue(slots, t)
	if verdict == nil {
		return nil, wrap(err)
	}
	if p.commits {
		p.unheard = verdict
	}
	return verdict, nil
}

func (e *executor) growArena(bytes int) (err error) {
	if bytes <= e.arenaBytes {
		return nil
	}
	if e.arena != nil {
		e.arena.Free()
	}
	e.arenaBytes = 0
	if e.arena, err = e.gpu.Pool.Alloc(bytes); err == nil {
		e.arenaBytes = bytes
	}
	return err
}

// queue returns no verdict for a program without checks.
func (p *program) queue(slots []mem.Ref, t *timer) (*verdict, error) {
	g := p.gpu
	g.queue.Lock()
	defer g.queue.Unlock()
	p.bind(slots)
	if len(p.faults) == 0 {
		return nil, p.submit(t)
	}
	if err := g.verdicts.makeRoom(); err != nil {
		return nil, err
	}
	if err := p.submit(t); err != nil {
		return nil, errors.Join(err, g.verdicts.reset())
	}
	return g.verdicts.issue(p.faults, p.commits), nil
}

// bind gives the steps this run's addresses, and notes what that means for the graph.
func (p *program) bind(slots []mem.Ref) {
	for _, part := range p.parts {
		part.bind(slots)
	}
	for _, s := range p.steps {
		moved := false
		for i, o := range s.Operands {
			if address := p.address(o.Buffer, slots) + uint64(o.Offset); address != s.addresses[i] {
				s.addresses[i], moved = address, true
			}
		}
		if moved && p.replay != 0 {
			p.moved, p.recapture = append(p.moved, s), p.recapture || s.Library != nil
		}
	}
}

func (p *program) address(buffer int, slots []mem.Ref) uint64 {
	switch {
	case buffer == codegen.Faults:
		return p.gpu.verdicts.faults
	case buffer == codegen.Verdicts:
		return p.gpu.verdicts.ringAddress
	case p.buffers[buffer].Slot == plan.Arena:
		return p.arena.Address() + uint64(p.buffers[buffer].Offset)
	}
	return slots[p.buffers[buffer].Slot].Device
}

func (s *step) run(g *GPU, stream driver.Stream) error {
	if s.Library != nil {
		return s.Library.Queue(stream, s.addresses)
	}
	return g.Launch(stream, &s.launch)
}

func (p *program) Bytes() int { return len(p.steps) << 10 }
