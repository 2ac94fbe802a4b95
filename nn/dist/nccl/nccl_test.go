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
	"testing/synctest"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/mem"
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

// stuck is a GPU whose collectives end only when they are let go or aborted.
type stuck struct {
	collective.Engine
	letGo chan struct{}
}

func (s stuck) Run(collective.Request, mem.Ref, mem.Ref) error { <-s.letGo; return nil }
func (s stuck) Abort() error                                   { close(s.letGo); return nil }

func TestARankThatStaysAwayIsNamed(t *testing.T) {
	folder := t.TempDir()
	t.Setenv(folderVariable, folder)
	synctest.Test(t, func(t *testing.T) {
		var ranks sync.WaitGroup
		join := func(rank int, letGoAfter ...time.Duration) *collective.Group {
			engine := stuck{collective.Open[dist.Communicator, graph.Device]().Group(dist.Single()).Engine, make(chan struct{})}
			for _, wait := range letGoAfter {
				time.AfterFunc(wait, func() { engine.letGo <- struct{}{} })
			}
			g := collective.NewGroup(engine, rank, 4)
			g.Watch = watch(engine, collective.ID{}, launcher.Job{Rank: rank, Size: 4}, time.Hour)
			return g
		}
		slow := join(2, 59*time.Minute, 10*time.Hour)
		disttest.Check(errors.Join(slow.Agree("in a step", nil), slow.Close()))
		for _, rank := range []int{0, 1, 3} {
			ranks.Go(func() {
				time.Sleep(time.Duration(rank) * time.Minute)
				g := join(rank)
				disttest.Refused(t, g.Agree("in a step", nil), "rank 2 kept the others waiting for 1h0m0s")
				if err := g.Close(); !errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("Close gave %v", err)
				}
			})
		}
		ranks.Wait()
	})
}

func TestBadTimeoutIsRefused(t *testing.T) {
	t.Setenv("REEF_DIST_TIMEOUT", "600")
	_, err := connect(connector(nil), launcher.Job{Size: 1})
	disttest.Refused(t, err, `REEF_DIST_TIMEOUT="600" is not a time`)
}
