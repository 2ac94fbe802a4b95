package nccl

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/testing/disttest"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/dist/internal/launcher"
)

// The tests that call NCCL are those of package cuda. These check how the id travels.

// connector is a GPU that only reports the id that it is to connect with.
type connector func(id collective.ID)

func (connector) NewID() (id collective.ID, err error) {
	_, err = rand.Read(id[:])
	return id, err
}

func (c connector) Connect(id collective.ID, _, _ int) (collective.Engine, error) {
	c(id)
	return collective.Open[dist.Communicator, graph.Device]().Group(dist.Single()).Engine, nil
}

func TestIDTravelsThroughAFile(t *testing.T) {
	folder, job := t.TempDir(), launcher.Job{Size: 3, Name: "job"}
	t.Setenv(folderVariable, folder)
	defer func(a, b time.Duration) { pulse, patience = a, b }(pulse, patience)
	pulse, patience = time.Millisecond, 20*time.Millisecond
	_, err := await(idPath(job))
	disttest.Refused(t, err, "rank 0 has not written", folderVariable)
	disttest.Check(os.WriteFile(idPath(job), make([]byte, 136), 0o600))
	_, err = await(idPath(job))
	disttest.Refused(t, err, "left from an earlier job")

	patience = time.Minute
	var ids [3]collective.ID
	var ranks, arrived sync.WaitGroup
	arrived.Add(job.Size)
	for job.Rank = 2; job.Rank >= 0; job.Rank-- {
		job := job
		ranks.Go(func() {
			disttest.Must(connect(connector(func(id collective.ID) { ids[job.Rank] = id; arrived.Done(); arrived.Wait() }), job))
		})
		time.Sleep(5 * pulse) // the others find the old file first
	}
	if ranks.Wait(); ids[0] == (collective.ID{}) || ids[1] != ids[0] || ids[2] != ids[0] {
		t.Errorf("the ids are %x", ids)
	}
	if left := disttest.Must(os.ReadDir(folder)); len(left) > 0 {
		t.Errorf("the folder still has %v", left)
	}

	t.Setenv(folderVariable, folder+"/missing")
	if _, err := connect(connector(nil), launcher.Job{Size: 2, Name: "job"}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing folder gave %v", err)
	}
}

func TestIDTravelsOverMPI(t *testing.T) {
	if job := disttest.Must(launcher.Find()); job.Size > 1 {
		disttest.Check(disttest.Must(connect(connector(func(id collective.ID) { fmt.Printf("id %x\n", id) }), job)).Close())
		// The launcher must not take the rank that ends first for one that has failed.
		time.Sleep(time.Duration(job.Rank) * 200 * time.Millisecond)
		return
	}
	disttest.EachMPI(t, func(t *testing.T, mpiexec disttest.Launcher) {
		out, err := mpiexec.Run(t, 2, nil, "-test.run", "^TestIDTravelsOverMPI$")
		if ids := regexp.MustCompile(`id \w{256}`).FindAllString(out, -1); err != nil || len(ids) != 2 || ids[0] != ids[1] {
			t.Errorf("%v\n%s", err, out)
		}
	})
}

func TestDeadRankEndsTheJob(t *testing.T) {
	if job := disttest.Must(launcher.Find()); job.Size > 1 {
		if disttest.Must(connect(connector(func(collective.ID) {}), job)); job.Rank == 1 {
			fmt.Println("connected")
			os.Exit(1)
		}
		time.Sleep(time.Hour) // as in a collective of NCCL
	}
	disttest.EachMPI(t, func(t *testing.T, mpiexec disttest.Launcher) {
		if out, err := mpiexec.Run(t, 2, nil, "-test.run", "^TestDeadRankEndsTheJob$"); err == nil || !strings.Contains(out, "connected") {
			t.Errorf("%v\n%s", err, out)
		}
	})
}
