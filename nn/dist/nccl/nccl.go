// Package nccl connects ranks that train on NVIDIA GPUs, one process for each GPU.
//
// It needs no cgo and no NCCL to build. At run time it loads libnccl.so.2 from
// where package cuda finds its libraries.
package nccl

import (
	"fmt"

	"github.com/reef-ml/reef/cuda"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/dist/internal/launcher"
	"github.com/reef-ml/reef/nn/dist/mpi"
	"github.com/reef-ml/reef/storage"
)

// Init joins the job, and opens the GPU whose number is the process's rank on its
// machine, or the only one that it sees. That is the communicator's Device, and
// collectives run in order with its other work. Without a launcher there is one rank.
//
// Under mpiexec the ranks find each other through MPI. Under torchrun or srun they do
// so through a short-lived file in the folder that the environment variable
// REEF_NCCL_DIR names, by default the working directory. All ranks must see that folder.
//
// Waits have the time limit that mpi.Init describes. Through that folder the ranks also find out which of them is missing.
func Init() (dist.Communicator, error) {
	comm, err := join()
	if err != nil {
		return nil, fmt.Errorf("nccl: %w", err)
	}
	return comm, nil
}

func join() (dist.Communicator, error) {
	job, err := launcher.Find()
	if err != nil {
		return nil, err
	}
	dev, err := open(job.Local)
	if err != nil {
		return nil, err
	}
	group, err := connect(backend.Of(dev).(collective.Connector), job)
	if err != nil {
		return nil, err
	}
	return collective.Open[dist.Communicator, graph.Device]().New(group, dev), nil
}

func open(local int) (*cuda.Device, error) {
	switch count, err := cuda.Count(); {
	case err != nil:
		return nil, err
	case count == 1: // a scheduler may show each rank only its own
		local = 0
	case local >= count:
		return nil, fmt.Errorf("this machine has %d GPUs and at least %d ranks, but each rank needs its own", count, local+1)
	}
	return cuda.Open(local)
}

func connect(gpu collective.Connector, job launcher.Job) (*collective.Group, error) {
	var id collective.ID
	var parent dist.Communicator
	limit, err := collective.Timeout()
	if err != nil {
		return nil, err
	}
	if job.Rank == 0 {
		if id, err = gpu.NewID(); err != nil {
			return nil, err
		}
	}
	switch {
	case job.Size == 1:
	case job.Name == "":
		parent, err = broadcast(&id)
	case job.Rank > 0:
		id, err = await(idPath(job))
	default:
		withdraw, err := publish(idPath(job), id)
		if err != nil {
			return nil, err
		}
		defer withdraw()
	}
	if err != nil {
		return nil, err
	}
	engine, err := gpu.Connect(id, job.Rank, job.Size)
	if err != nil {
		return nil, err
	}
	group := collective.NewGroup(engine, job.Rank, job.Size)
	group.Parent = parent
	if aborter, ok := engine.(collective.Aborter); ok && job.Size > 1 {
		group.Watch = watch(aborter, id, job, limit)
	}
	return group, nil
}

// broadcast leaves MPI open, since MPICH's mpiexec ends the job for a rank that dies only while it is.
func broadcast(id *collective.ID) (dist.Communicator, error) {
	t, _ := storage.FromSlice(id[:]) // with no shape it cannot fail
	comm, err := mpi.Init()
	if err != nil {
		return nil, err
	}
	return comm, comm.Broadcast(t, 0)
}
