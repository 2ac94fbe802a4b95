package dist_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/testing/disttest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/storage"
)

// The tests with several ranks are those of package mpi.

func TestSingle(t *testing.T) {
	comm := dist.Single()
	disttest.Collectives(t, comm, storage.Bool)
	disttest.Misuse(t, comm)
	if plan := disttest.Must(disttest.Step(disttest.NewLoop(comm)).Plan(disttest.Batch(0)...)); strings.Contains(plan, "all_reduce") {
		t.Errorf("one process has nothing to reduce:\n%s", plan)
	}
	disttest.Check(comm.Close())
	disttest.Check(comm.Close())
	disttest.Refused(t, comm.Barrier(), "the communicator is closed")
}

// connected returns one rank that takes itself for a part of a job.
func connected() dist.Communicator {
	engine := struct{ collective.Engine }{collective.Open[dist.Communicator, graph.Device]().Group(dist.Single()).Engine}
	return collective.Open[dist.Communicator, graph.Device]().New(collective.NewGroup(engine, 0, 1), graph.CPU())
}

func TestBuckets(t *testing.T) {
	// The gradients have 256, 32, 96 and 3 elements.
	for elements, want := range map[int]int{1000: 1, 387: 1, 386: 2, 128: 3, 1: 4} {
		restore := dist.SetBucketBytes(4 * elements)
		plan := disttest.Must(disttest.Step(disttest.NewLoop(connected())).Plan(disttest.Batch(0)...))
		if got := strings.Count(plan, "all_reduce"); got != want {
			t.Errorf("buckets of %d elements make %d collectives, want %d", elements, got, want)
		}
		disttest.FollowsOneRank(t, connected())
		disttest.FaultsCommitNowhere(t, connected())
		restore()
	}
}

func TestRecomputationRepeatsNoCollective(t *testing.T) {
	l := disttest.NewLoop(connected())
	step := graph.NewFunc(l.Device, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
		var loss *graph.Node
		g.Recompute(func() { loss = l.Objective(g, in)["loss"] })
		g.Recompute(func() {
			l.Optimizer.Minimize(loss)
			loss = l.Objective(g, in)["loss"] // of weights that the collective leads to
		})
		return graph.Grad(loss, in[0])
	})
	if got := strings.Count(disttest.Must(step.Plan(disttest.Batch(0)...)), "all_reduce"); got != 1 {
		t.Errorf("there are %d collectives, want 1", got)
	}
	disttest.Must(step.Call(disttest.Batch(0)...))
}

func TestWarmStepAllocatesNothing(t *testing.T) {
	step, batch := disttest.Step(disttest.NewLoop(connected())), disttest.Batch(0)
	out := disttest.Must(step.Call(batch...))
	if n := testing.AllocsPerRun(20, func() { disttest.Check(step.CallInto(out, batch...)) }); n > 0 {
		t.Errorf("a step allocates %v times", n)
	}
}

func TestWrapRefuses(t *testing.T) {
	comm, model := connected(), disttest.NewModel(0)
	good := optim.NewSGD(nn.Params(model), 1)
	wrapped := disttest.Must(dist.Wrap(comm, model, good))
	for want, opt := range map[string]optim.Optimizer{
		"is nil": nil, "wrapped already": wrapped, "optim.NewSGD": optim.NewSGD(nn.Params(model), -1),
	} {
		_, err := dist.Wrap(comm, model, opt)
		disttest.Refused(t, err, want)
	}
	_, err := dist.Wrap(nil, model, good)
	disttest.Refused(t, err, "the communicator is nil")
	_, err = dist.Wrap(comm, model, (*optim.Adam)(nil))
	disttest.Refused(t, err, "the optimizer is nil")
	disttest.Refused(t, wrapped.SetShare(2), "from 0 to 1")

	other := disttest.Must(dist.Wrap(connected(), model, good))
	for want, apply := range map[string]func(grads []*graph.Node){
		"got 5 gradients for 6":  func(grads []*graph.Node) { wrapped.Apply(grads[1:]) },
		"gradient 0 is for":      func(grads []*graph.Node) { wrapped.Apply(append(grads[1:], grads[0])) },
		"share one communicator": func(grads []*graph.Node) { wrapped.Apply(grads); other.Apply(grads) },
	} {
		_, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node { apply(nn.Params(model).Read(g)); return nil })
		disttest.Refused(t, err, want)
	}
}

func TestSparseGradientsCrossAsRows(t *testing.T) {
	disttest.SparseFollowsOneRank(t, connected())
	plan := disttest.Must(disttest.Step(disttest.NewSparseLoop(connected())).Plan(disttest.Must(storage.New(storage.Int64, 5, 3))))
	if whole := regexp.MustCompile(fmt.Sprintf(`\[.*\b(%d|%d)\b`, disttest.TableRows, 4*disttest.TableRows)); whole.MatchString(plan) {
		t.Errorf("a kernel goes through a whole table:\n%s", plan)
	}
}
