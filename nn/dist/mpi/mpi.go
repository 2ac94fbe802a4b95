// Package mpi connects ranks that train on the CPU, through MPICH or Open MPI on Linux.
//
// It needs no cgo and no MPI to build. At run time it loads the library that belongs
// to the mpiexec that started the program, or the file that the environment variable
// REEF_MPI_LIBRARY names.
package mpi

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/signals"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/dist/internal/launcher"
	"github.com/reef-ml/reef/storage"
)

var started atomic.Bool

// Init joins the job, which a process can do once. Close the communicator before
// the program ends, or mpiexec takes that for a failure. Without a launcher, Init
// returns dist.Single and loads nothing.
//
// Ranks that may run on the same cores divide them: Init lowers GOMAXPROCS, unless
// the environment variable of that name is set.
//
// A rank waits for the others for 30 minutes, or for the time in the environment variable
// REEF_DIST_TIMEOUT. The error then names those that are missing, and wraps os.ErrDeadlineExceeded.
func Init() (dist.Communicator, error) {
	comm, err := join()
	if err != nil {
		return nil, fmt.Errorf("mpi: %w", err)
	}
	return comm, nil
}

func join() (dist.Communicator, error) {
	job, err := launcher.Find()
	switch {
	case err != nil:
		return nil, err
	case job.MPI == launcher.NoMPI && job.Size == 1:
		return dist.Single(), nil
	case job.MPI == launcher.NoMPI:
		return nil, fmt.Errorf("%s started %d ranks that MPI cannot connect; use mpiexec, or srun with --mpi", job.Launcher, job.Size)
	case started.Swap(true):
		return nil, errors.New("this process has called Init before, and MPI starts only once")
	}
	limit, err := collective.Timeout()
	if err != nil {
		return nil, err
	}
	var e *engine
	// MPICH takes SIGUSR1, with which a scheduler warns, and would keep it even once it is unloaded.
	signals.Restoring(func() { e, err = start(job, limit) })
	if err != nil {
		return nil, err
	}
	if e.size != job.Size {
		return nil, fmt.Errorf("%s started %d ranks, but %s finds %d; set %s to the library of that launcher",
			job.Launcher, job.Size, e.path, e.size, libraryVariable)
	}
	comm := collective.Open[dist.Communicator, graph.Device]().New(collective.NewGroup(e, e.rank, e.size), graph.CPU())
	return comm, divideCores(comm)
}

// divideCores matters because idle workers spin, and so does MPI.
func divideCores(comm dist.Communicator) error {
	own := coresID()
	gathered, err := comm.AllGather(storage.Scalar(own))
	if err != nil {
		return err
	}
	all, err := storage.ToSlice[int64](gathered)
	if err != nil || os.Getenv("GOMAXPROCS") != "" {
		return err
	}
	sharing := 0
	for _, id := range all {
		if id == own {
			sharing++
		}
	}
	if sharing > 1 {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0)/sharing, 1))
	}
	return nil
}
