package exec

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
)

// program is the steps of a plan in one form, ready to run.
type program struct {
	*executor
	*resources
	steps       []*step
	buffers     []plan.Buffer
	needs       int // bytes of arena
	faults      []ir.Fault
	commits     bool
	directRuns  int // that come before a graph is captured
	ranDirectly int
	moved       []*step // those whose addresses differ from the graph's
	stale       bool    // whether the graph is to be dropped, since addresses have changed
	inLoop      bool
	recapture   bool // whether patching these is not enough

	joint *joint     // if ranks run it together
	parts []*program // that queue its steps, if it has collectives or loops
}

// step is a lower.Step, bound to a device.
type step struct {
	operands  []lower.Operand
	arguments []uint64 // the operands' addresses in the latest run, and then a kernel's numbers
	shares    []lower.Share

	launch driver.Launch
	node   driver.Node // in the program's graph

	library      driver.Operation
	branch       int
	communicates bool
	loop         *loop
}

func newStep(from *lower.Step, kernel *entry) *step {
	s := &step{
		operands: from.Operands, arguments: make([]uint64, len(from.Operands)+len(from.Numbers)),
		shares: from.Shares, library: from.Library, branch: from.Branch, communicates: from.Communicates,
	}
	if kernel == nil {
		return s
	}
	copy(s.arguments[len(s.operands):], from.Numbers)
	s.launch = driver.Launch{Function: kernel.function, Blocks: from.Blocks, Threads: from.Threads, SharedBytes: from.SharedBytes, TakesStructs: from.TakesTable}
	s.launch.Follows, s.launch.Cooperates, s.launch.Cluster = !from.StartsLate, from.Cooperates, from.Cluster
	count := len(s.arguments)
	if from.TakesTable {
		count = 1
	}
	s.launch.Args = make([]unsafe.Pointer, count)
	for i := range s.launch.Args {
		s.launch.Args[i] = unsafe.Pointer(&s.arguments[i])
	}
	return s
}

// resources is what the driver holds for a program.
type resources struct {
	graph   driver.Graph
	replay  driver.Replay
	ofParts []*resources // which have only graphs

	// It shares these with other programs, and they must outlast its graphs.
	kernels    []*entry
	operations []*operation
}

// link waits for the kernels of a draft.
func (e *executor) link(ctx context.Context, d draft) (*program, error) {
	g := e.gpu
	all := d.All()
	kernels, err := g.link(ctx, all)
	if err != nil {
		return nil, err
	}
	if j := d.libraries.joint; j != nil && j.engine.gpu != g {
		return nil, errors.New("the communicator is for another GPU; use its Device")
	}
	byStep := make(map[*lower.Step]*entry, len(all))
	for i, s := range all {
		byStep[s] = kernels[i]
	}
	r := &resources{kernels: kernels, operations: d.libraries.used}
	p := &program{executor: e, resources: r, buffers: d.Buffers, needs: d.Arena, faults: d.Faults, commits: d.Commits, directRuns: 1, joint: d.libraries.joint}
	p.setSteps(d.Sequence, byStep)
	releaseWith(g, p, func() {
		for _, each := range append(r.ofParts, r) {
			_ = each.dropGraph(g)
		}
	})
	return p, nil
}

func (p *program) setSteps(from *lower.Sequence, kernels map[*lower.Step]*entry) {
	for _, s := range from.Steps {
		if p.steps = append(p.steps, newStep(s, kernels[s])); s.Loop != nil {
			p.steps[len(p.steps)-1].loop = p.newLoop(s.Loop, kernels)
		}
	}
	if slices.ContainsFunc(p.steps, (*step).standsAlone) {
		p.split()
	}
}

// standsAlone reports whether a step is kept out of the graph of those around it. A loop has its own, if any. NCCL is never
// captured: a graph would keep its communicator from being destroyed, and the ranks would have to capture in step.
func (s *step) standsAlone() bool { return s.communicates || s.loop != nil || s.isOnHost() }

// split makes a part of each step that stands alone, and of each run of steps between them.
func (p *program) split() {
	first := 0
	for i, s := range p.steps {
		if s.standsAlone() || i+1 == len(p.steps) || p.steps[i+1].standsAlone() {
			part := &program{executor: p.executor, resources: new(resources), steps: p.steps[first : i+1], buffers: p.buffers, directRuns: 1, inLoop: p.inLoop}
			p.parts, p.ofParts, first = append(p.parts, part), append(p.ofParts, part.resources), i+1
		}
	}
}

// size returns about how many nodes the program's graphs have.
func (p *program) size() (nodes int) {
	for _, s := range p.steps {
		switch l := s.loop; {
		case l == nil:
			nodes++
		case l.Cancelled == 0:
			nodes += l.Steps * l.body.size()
		default:
			nodes += 1 + l.body.size()
		}
	}
	return nodes
}

// run takes a nil timer unless it is to time its steps. Once they are being queued, the context matters only to loops that the host follows.
func (p *program) run(ctx context.Context, slots []mem.Ref, t *timer) (mem.Outcome, error) {
	defer runtime.KeepAlive(p) // its kernels and arena must outlast the queueing
	waits := ctx
	if p.joint != nil {
		waits = context.Background() // the other ranks must hear that it has ended
	}
	if err := p.running.wait(waits); err != nil {
		return nil, err
	}
	defer p.running.Unlock()
	if last := p.unheard; last != nil {
		if err := last.owner.settle(waits, last.number); err != nil {
			return nil, err
		}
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
		if err := j.group.Meet(j.doing, ctx.Err()); err != nil {
			return nil, err
		}
	}
	verdict, err := p.queue(waits, slots, t)
	if verdict == nil {
		return nil, wrap(err)
	}
	if verdict.cancelled { // which the caller hears now, and only once
		err := verdict.Wait()
		_ = verdict.claim()
		return nil, err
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
func (p *program) queue(ctx context.Context, slots []mem.Ref, t *timer) (*verdict, error) {
	g := p.gpu
	if err := g.queue.wait(ctx); err != nil {
		return nil, err
	}
	defer g.queue.Unlock()
	if len(p.faults) > 0 {
		if err := g.verdicts.makeRoom(ctx); err != nil {
			return nil, err
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	g.calling, g.cancelled = ctx, false
	defer func() { g.calling = nil }()
	if p.bind(slots); len(p.faults) == 0 {
		return nil, p.submit(t)
	}
	if err := p.submit(t); err != nil {
		return nil, errors.Join(err, g.verdicts.reset())
	}
	verdict := g.verdicts.issue(p.faults, p.commits)
	verdict.cancelled = g.cancelled
	return verdict, nil
}

// bind gives the steps this run's addresses, and notes what that means for the graph.
func (p *program) bind(slots []mem.Ref) {
	for _, part := range p.parts {
		part.bind(slots)
	}
	if p.parts != nil {
		return
	}
	for _, s := range p.steps {
		moved := false
		for i, o := range s.operands {
			if address := p.address(o.Buffer, slots) + uint64(o.Offset); address != s.arguments[i] {
				s.arguments[i], moved = address, true
			}
		}
		switch {
		case moved && (s.loop != nil || p.inLoop && s.library != nil): // capturing again costs more than queueing, so it waits until the tensors stay
			p.stale, p.ranDirectly = true, 0
		case moved && p.replay != 0:
			p.moved, p.recapture = append(p.moved, s), p.recapture || s.library != nil
		}
	}
}

func (p *program) address(buffer int, slots []mem.Ref) uint64 {
	switch {
	case buffer == lower.Unused:
		return 0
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
	if s.loop != nil {
		return s.loop.queue(g, stream, s.arguments)
	}
	if s.library != nil {
		return s.library.Queue(stream, s.arguments)
	}
	return g.Launch(stream, &s.launch)
}
