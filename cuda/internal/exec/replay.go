package exec

import (
	"errors"

	"github.com/reef-ml/reef/cuda/internal/driver"
)

// minGraphSteps is the length from which one graph launch beats a launch per step.
const minGraphSteps = 4

// maxDirectRuns bounds how long a loop whose tensors keep moving waits for its next graph.
const maxDirectRuns = 64

// submit queues the steps with the addresses that bind gave them. The first run is
// direct: it may be the only one, and it lets libraries set up outside a capture.
func (p *program) submit(t *timer) error {
	g := p.gpu
	if t != nil {
		return p.submitTimed(t)
	}
	if p.parts != nil {
		for _, part := range p.parts {
			if err := part.submit(nil); err != nil {
				return err
			}
		}
		return nil
	}
	if p.stale && p.replay != 0 {
		p.directRuns = min(2*p.directRuns, maxDirectRuns)
		if err := p.dropGraph(g); err != nil {
			return err
		}
	}
	if p.stale = false; p.ranDirectly < p.directRuns || !p.repaysGraph() {
		p.ranDirectly++
		return p.queueSteps(g.stream)
	}
	err := p.refreshGraph()
	p.moved, p.recapture = p.moved[:0], false
	if err != nil {
		return errors.Join(err, p.dropGraph(g)) // it may have some addresses of this run and some of the last
	}
	return g.LaunchReplay(g.stream, p.replay)
}

func (p *program) repaysGraph() bool {
	if len(p.steps) == 1 && p.steps[0].loop != nil {
		return p.steps[0].loop.Cancelled == 0
	}
	return len(p.steps) >= minGraphSteps
}

func (p *program) queueSteps(stream driver.Stream) error {
	for _, s := range p.steps {
		if err := s.run(p.gpu, stream); err != nil {
			return err
		}
	}
	return nil
}

// refreshGraph makes the graph use the current addresses, so that no tensor is ever
// copied to a fixed place. Reef's own kernels are patched one by one. The launches
// of a library are opaque, so if its operands moved, all is captured again.
func (p *program) refreshGraph() (err error) {
	g := p.gpu
	if p.replay != 0 && p.recapture {
		if err := p.updateGraph(); err != nil || p.replay != 0 {
			return err
		}
	}
	if p.replay == 0 {
		if p.graph, err = p.capture(true); err == nil {
			p.replay, err = g.Instantiate(p.graph)
		}
		return err
	}
	for _, s := range p.moved {
		if err := g.SetLaunch(p.replay, s.node, &s.launch); err != nil {
			return err
		}
	}
	return nil
}

// updateGraph drops the graph if a library has chosen other launches for the new addresses.
func (p *program) updateGraph() error {
	g := p.gpu
	fresh, err := p.capture(false)
	if err != nil {
		return err
	}
	updated, err := g.Update(p.replay, fresh)
	if err = errors.Join(err, g.DestroyGraph(fresh)); err != nil || updated {
		return err
	}
	return p.dropGraph(g)
}

func (p *program) capture(noteNodes bool) (driver.Graph, error) {
	g := p.gpu
	return g.captured(func() (err error) {
		for i, s := range p.steps {
			if err = g.captureStep(p.steps[i:]); err == nil && noteNodes && s.library == nil && s.loop == nil {
				s.node, err = g.LastNode(g.capture)
			}
			if err != nil {
				break
			}
		}
		return err
	})
}

// captured returns the graph of what queue puts on the stream g.capture.
func (g *GPU) captured(queue func() error) (driver.Graph, error) {
	if err := g.BeginCapture(g.capture); err != nil {
		return 0, err
	}
	err := queue()
	graph, endErr := g.EndCapture(g.capture)
	if err != nil && endErr == nil {
		return 0, errors.Join(err, g.DestroyGraph(graph))
	}
	return graph, errors.Join(err, endErr)
}

// dropGraph is safe while the graph runs: the driver frees it afterwards.
func (r *resources) dropGraph(g *GPU) (err error) {
	if r.replay != 0 {
		err = g.DestroyReplay(r.replay)
	}
	if r.graph != 0 {
		err = errors.Join(err, g.DestroyGraph(r.graph))
	}
	r.replay, r.graph = 0, 0
	return err
}
