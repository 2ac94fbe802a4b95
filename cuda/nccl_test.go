package cuda_test

import (
	"os"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/disttest"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/dist/nccl"
	"github.com/reef-ml/reef/storage"
)

// TestNCCL has as many ranks as a launcher has started of the test program, by default one.
func TestNCCL(t *testing.T) {
	comm, err := nccl.Init()
	if err != nil && os.Getenv("REEF_REQUIRE_NCCL") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("%v (REEF_REQUIRE_NCCL=1 makes this a failure)", err)
	}
	t.Log(comm)
	run := func(name string, test func(*testing.T, dist.Communicator)) {
		t.Run(name, func(t *testing.T) {
			defer disttest.Report(t, comm)
			test(t, comm)
		})
	}
	run("collectives", func(t *testing.T, comm dist.Communicator) { disttest.Collectives(t, comm, storage.Bool, storage.Int16) })
	run("misuse", disttest.Misuse)
	run("host", refusesTheHost)
	run("training", disttest.FollowsOneRank)
	run("faults", disttest.FaultsCommitNowhere)
	run("sparse", disttest.SparseFollowsOneRank)
	run("profile", profilesTheTotal)
	if err := comm.Close(); err != nil {
		t.Fatal(err)
	}
	disttest.Refused(t, comm.Barrier(), "closed")
}

func refusesTheHost(t *testing.T, comm dist.Communicator) {
	disttest.Refused(t, comm.AllReduce(storage.Scalar(1.0), dist.Sum), "is on the host", "NCCL", "To")
	l := disttest.NewLoop(comm)
	l.Device = graph.CPU()
	_, err := disttest.Step(l).Call(disttest.Batch(0)...)
	disttest.Refused(t, err, "NCCL cannot average", "CPU")
}

func profilesTheTotal(t *testing.T, comm dist.Communicator) {
	step := disttest.Step(disttest.NewLoop(comm))
	for range 3 {
		if profile := disttest.Must(step.Profile(disttest.Batch(0)...)).String(); !strings.Contains(profile, "all_reduce") {
			t.Errorf("the profile lacks the all_reduce:\n%s", profile)
		}
	}
}
