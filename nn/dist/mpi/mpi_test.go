package mpi_test

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/testing/disttest"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/dist/mpi"
)

// The tests of this file start jobs of the test program itself, with a folder in this variable.
const folderVariable = "REEF_TEST_JOB"

// comm is nil unless this process is a rank of such a job.
var comm dist.Communicator

func TestMain(m *testing.M) {
	if os.Getenv(folderVariable) == "" {
		os.Exit(m.Run())
	}
	var err error
	if comm, err = mpi.Init(); err != nil {
		log.Fatal(err)
	}
	status := m.Run()
	if err := comm.Close(); err != nil {
		log.Fatal(err)
	}
	os.Exit(status)
}

func inFolder(name string) string { return filepath.Join(os.Getenv(folderVariable), name) }

// job runs the tests of TestRank that match a pattern.
func job(t *testing.T, mpiexec disttest.Launcher, ranks int, folder, pattern string, variables ...string) (string, error) {
	t.Helper()
	return mpiexec.Run(t, ranks, append(variables, folderVariable+"="+folder), "-test.v", "-test.run", "^TestRank$/"+pattern)
}

func mustPass(t *testing.T, mpiexec disttest.Launcher, ranks int, folder, pattern string) {
	t.Helper()
	if out, err := job(t, mpiexec, ranks, folder, pattern); err != nil || strings.Count(out, "--- PASS: TestRank/"+pattern+" ") != ranks {
		t.Errorf("%d ranks: %v\n%s", ranks, err, out)
	}
}

func mustFail(t *testing.T, out string, err error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("the job ended without an error:\n%s", out)
	}
	disttest.Refused(t, errors.New(out), phrases...)
}

func TestJobs(t *testing.T) {
	disttest.EachMPI(t, func(t *testing.T, mpiexec disttest.Launcher) {
		for _, ranks := range []int{2, 3} {
			mustPass(t, mpiexec, ranks, t.TempDir(), "all")
		}
	})
}

func TestKilledJobResumes(t *testing.T) {
	disttest.EachMPI(t, func(t *testing.T, mpiexec disttest.Launcher) {
		folder := t.TempDir()
		out, err := job(t, mpiexec, 2, folder, "killed")
		mustFail(t, out, err)
		mustPass(t, mpiexec, 2, folder, "resumed")
	})
}

func TestRankThatHangsIsNamedAndTheJobResumes(t *testing.T) {
	t.Parallel()
	disttest.EachMPI(t, func(t *testing.T, mpiexec disttest.Launcher) {
		folder := t.TempDir()
		out, err := job(t, mpiexec, 3, folder, "hangs", "REEF_DIST_TIMEOUT=3s")
		mustFail(t, out, err)
		const phrase = "rank 2 kept the others waiting for 3s"
		said := func(file string) error {
			return errors.New(string(disttest.Must(os.ReadFile(filepath.Join(folder, file)))))
		}
		disttest.Refused(t, said("killed"), "epoch 2", phrase, " true")
		disttest.Refused(t, said("other"), phrase)
		mustPass(t, mpiexec, 3, folder, "resumed")
	})
}

func TestRankThatFreezesInATransferEndsTheJob(t *testing.T) {
	t.Parallel()
	disttest.EachMPI(t, func(t *testing.T, mpiexec disttest.Launcher) {
		folder := t.TempDir()
		out, err := job(t, mpiexec, 2, folder, "freezes", "REEF_DIST_TIMEOUT=2s")
		mustFail(t, out, err)
		disttest.Refused(t, errors.New(string(disttest.Must(os.ReadFile(filepath.Join(folder, "error"))))),
			"i/o timeout; then dist: Barrier: a rank kept the others waiting for 2s")
	})
}

func TestRankThatGivesUpEndsTheJob(t *testing.T) {
	disttest.EachMPI(t, func(t *testing.T, mpiexec disttest.Launcher) {
		folder := t.TempDir()
		out, err := job(t, mpiexec, 2, folder, "gives_up")
		mustFail(t, out, err)
		disttest.Refused(t, errors.New(string(disttest.Must(os.ReadFile(filepath.Join(folder, "error"))))),
			"rank 0 is averaging the gradients", "rank 1 is closing its communicator")
	})
}

func TestInitWithoutLauncher(t *testing.T) {
	t.Setenv("REEF_MPI_LIBRARY", "missing.so")
	if single, err := mpi.Init(); err != nil || single.Size() != 1 {
		t.Errorf("got %v, %v", single, err)
	}
	t.Setenv("RANK", "1")
	t.Setenv("WORLD_SIZE", "4")
	_, err := mpi.Init()
	disttest.Refused(t, err, "started 4 ranks", "use mpiexec")
}

func TestWrongLibrary(t *testing.T) {
	disttest.EachMPI(t, func(t *testing.T, mpiexec disttest.Launcher) {
		cases := [][2]string{{"missing.so", "set REEF_MPI_LIBRARY to its file"}}
		if strings.HasSuffix(string(mpiexec), "mpich") {
			cases = append(cases, [2]string{"libm.so.6", "it lacks MPI_Init_thread"})
		}
		for _, c := range cases {
			out, err := job(t, mpiexec, 1, t.TempDir(), "all", "REEF_MPI_LIBRARY="+c[0])
			mustFail(t, out, err, c[1])
		}
	})
}
