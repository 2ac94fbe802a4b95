package conformance

import (
	"fmt"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/kernel"
)

func TestCPU(t *testing.T) { Run(t, graph.CPU()) }

func TestResultsDoNotDependOnThreads(t *testing.T) {
	defer kernel.SetThreads(1)()
	d := device{t, graph.CPU()}
	for seed := range uint64(20) {
		p := newProgram(d, 100+seed)
		kernel.SetThreads(1)
		want := p.run(d)
		for _, threads := range []int{2, 3, 7} {
			kernel.SetThreads(threads)
			for i, got := range p.run(d) {
				d.equal(fmt.Sprintf("result %d of program %d on %d threads", i, seed, threads), got, want[i])
			}
		}
	}
}

func TestControlFlowDoesNotDependOnThreads(t *testing.T) {
	defer kernel.SetThreads(1)()
	d := device{t, graph.CPU()}
	for seed := range uint64(10) {
		s := newScript(d, 100+seed)
		kernel.SetThreads(1)
		want := s.run(d, false)
		kernel.SetThreads(3)
		for i, got := range s.run(d, false) {
			d.equal(fmt.Sprintf("result %d of script %d", i, seed), got, want[i])
		}
	}
}
