package conformance

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/reef-ml/reef/graph"
)

func TestCPU(t *testing.T) { Run(t, graph.CPU()) }

func TestResultsDoNotDependOnThreads(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	d := device{t, graph.CPU()}
	for seed := range uint64(20) {
		p := newProgram(d, 100+seed)
		runtime.GOMAXPROCS(1)
		want := p.run(d)
		for _, threads := range []int{2, 3, 7} {
			runtime.GOMAXPROCS(threads)
			for i, got := range p.run(d) {
				d.equal(fmt.Sprintf("result %d of program %d on %d threads", i, seed, threads), got, want[i])
			}
		}
	}
}
