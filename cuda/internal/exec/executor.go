package exec

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/cuda/internal/pool"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/plan"
)

// Form is which kernels a program gets. See kernels/sizes.cu.
type Form uint8

// The forms. Tests ask for the last two.
const (
	// Fitting is exact kernels for a Func's first shape and for one that it settles on, and general ones for the rest.
	Fitting Form = iota
	Exact
	General
)

// executor makes and runs the programs of one Func. They share one arena however
// many goroutines call them, because the stream runs one call after another.
type executor struct {
	sibling atomic.Pointer[[]*entry] // nil until a shape has got general kernels
	gpu     *GPU
	form    Form
	hasPlan atomic.Bool

	running    turn
	arena      *pool.Buffer
	arenaBytes int
	unheard    *verdict // of the last call, if it assigns

	runs atomic.Int64
}

// NewExecutor implements backend.Backend.
func (g *GPU) NewExecutor() backend.Executor { return g.NewExecutorIn(Fitting) }

// NewExecutorIn is NewExecutor for a given form.
func (g *GPU) NewExecutorIn(form Form) backend.Executor {
	return &executor{gpu: g, form: form, running: newTurn()}
}

func (e *executor) Compile(ctx context.Context, p *plan.Plan) (_ backend.Program, err error) {
	g, isFirst := e.gpu, !e.hasPlan.Swap(true)
	defer func() {
		if err != nil && isFirst { // so that a second try finds the kernels of a compile that was cancelled
			e.hasPlan.Store(false)
		}
	}()
	isGeneral := e.form == General || e.form == Fitting && !isFirst
	d, err := g.lower(p, isGeneral)
	if err != nil {
		return nil, err
	}
	if !isGeneral && e.form == Fitting && len(g.lacking(d)) > 0 {
		if general, err := g.lower(p, true); err == nil && g.sightings.recur(g.lacking(general)) {
			d, isGeneral = general, true
		}
	}
	p.Arena = d.Arena
	linked, err := e.link(ctx, d)
	if err != nil {
		return nil, err
	}
	out := &shaped{executor: e}
	if out.current.Store(linked); isGeneral && e.form == Fitting {
		out.plan, linked.directRuns = p, generalDirectRuns
		if e.sibling.CompareAndSwap(nil, new([]*entry)) {
			go e.provideSibling(p)
		}
	}
	return out, nil
}

// provideSibling compiles and keeps the kernels that a much shorter or longer text needs. If that fails, the text finds out itself.
func (e *executor) provideSibling(p *plan.Plan) {
	if d, err := e.gpu.lowerWith(p, lower.Options{General: true, Sibling: true}); err == nil {
		kernels, _ := e.gpu.link(context.Background(), d.All())
		e.sibling.Store(&kernels)
	}
}

// draft is a lowered plan, whose kernels may not be there yet.
type draft struct {
	*lower.Program
	libraries *libraries
}

func (g *GPU) lower(p *plan.Plan, general bool) (draft, error) {
	return g.lowerWith(p, lower.Options{General: general})
}

// lowerWith fills in what the options say about the device.
func (g *GPU) lowerWith(p *plan.Plan, o lower.Options) (d draft, err error) {
	d.libraries = &libraries{gpu: g}
	if d.libraries.joint, err = jointOf(p); err != nil {
		return d, err
	}
	device := g.Properties()
	o.Arch, o.Multiprocessors, o.CooperativeBytes, o.Libraries, o.Has = device.Arch, device.Multiprocessors, device.CooperativeBytes, d.libraries, g.has
	o.NoTiles = g.NoTiles
	d.Program, err = lower.Build(p, o)
	return d, err
}

// lacking returns the kernels that would have to be compiled.
func (g *GPU) lacking(d draft) (sources []codegen.Source) {
	seen := map[codegen.Source]bool{}
	for _, s := range d.All() {
		if s.Library == nil && !seen[s.Source] {
			if seen[s.Source] = true; !g.has(s.Source) {
				sources = append(sources, s.Source)
			}
		}
	}
	return sources
}

// sightings counts the first shapes of Funcs that each general kernel would have served.
// It finds a program whose shapes vary though each has a Func of its own, as with graph.Eval.
type sightings struct {
	mu     sync.Mutex
	counts map[uint64]int
}

const (
	recurring    = 4
	maxSightings = 1 << 16
)

var sightingSeed = maphash.MakeSeed()

// recur counts one more for each source, and reports whether all have been seen often.
func (s *sightings) recur(sources []codegen.Source) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counts == nil || len(s.counts) > maxSightings {
		s.counts = map[uint64]int{}
	}
	least := recurring
	for _, source := range sources {
		key := maphash.Comparable(sightingSeed, source)
		s.counts[key]++
		least = min(least, s.counts[key])
	}
	return least == recurring
}
