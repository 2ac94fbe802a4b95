// Package launcher reads what the program that started a job left in the environment.
package launcher

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Interface is how a launcher lets MPI find the other ranks.
type Interface uint8

// The interfaces.
const (
	NoMPI Interface = iota
	PMI             // that of MPICH and its descendants
	PMIx            // that of Open MPI
)

// Job is this process's place in a job. Without a launcher it is rank 0 of 1.
type Job struct {
	Launcher   string // for people; empty if there is none
	MPI        Interface
	Rank, Size int
	Local      int    // the rank among those on this machine
	Name       string // differs between jobs that run at the same time; empty under mpiexec
}

// variables are those of one launcher.
type variables struct {
	launcher          string
	mpi               Interface
	sign              string // tells it from those further down that set the same rank and size
	rank, size, local string
	name              []string
}

var (
	torchName = []string{"TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"}
	slurmName = []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}
)

// An inner launcher inherits the variables of an outer one, so the usual inner ones come first.
var launchers = []variables{
	{"torchrun", NoMPI, "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK", torchName},
	{"Open MPI's mpiexec", PMIx, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", nil},
	{"MPICH's mpiexec", PMI, "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", nil},
	{"srun", PMIx, "PMIX_RANK", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", slurmName},
	{"srun", PMI, "PMI_RANK", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", slurmName},
	{"srun", NoMPI, "SLURM_PROCID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", slurmName},
	{"a launcher that sets PMI_RANK", PMI, "PMI_RANK", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", nil},
	{"a launcher that sets RANK", NoMPI, "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK", torchName},
}

// generic are the last two, whose variables anything may set, such as a job script that copies the values of srun.
var generic = launchers[len(launchers)-2:]

func isSet(variable string) bool { return os.Getenv(variable) != "" }

func (v variables) areSet() bool { return isSet(v.sign) && isSet(v.rank) && isSet(v.size) }

// ranks returns 0 if the size is no number.
func (v variables) ranks() int {
	size, _ := strconv.Atoi(os.Getenv(v.size))
	return size
}

// started reports whether v has started another launcher and not the program: srun runs one on each machine,
// which knows of more ranks than srun has tasks. So may any launcher that has started a single process.
func (v variables) started(inner variables) bool {
	return inner.areSet() && inner.ranks() > v.ranks() && (v.launcher == "srun" || v.ranks() == 1)
}

// Find returns the job.
func Find() (Job, error) {
	first := slices.IndexFunc(launchers, variables.areSet)
	if first < 0 {
		return Job{Size: 1}, nil
	}
	if inner := slices.IndexFunc(generic, launchers[first].started); inner >= 0 {
		return generic[inner].read()
	}
	return launchers[first].read()
}

func (v variables) read() (Job, error) {
	job := Job{Launcher: v.launcher, MPI: v.mpi}
	var rankErr, sizeErr, localErr error
	job.Rank, rankErr = strconv.Atoi(os.Getenv(v.rank))
	job.Size, sizeErr = strconv.Atoi(os.Getenv(v.size))
	if job.Local = job.Rank; isSet(v.local) {
		job.Local, localErr = strconv.Atoi(os.Getenv(v.local))
	}
	if rankErr != nil || sizeErr != nil || localErr != nil || job.Rank < 0 || job.Rank >= job.Size || job.Local < 0 {
		return Job{}, fmt.Errorf("%s=%q, %s=%q and %s=%q do not describe a rank",
			v.rank, os.Getenv(v.rank), v.size, os.Getenv(v.size), v.local, os.Getenv(v.local))
	}
	var parts []string
	for _, variable := range v.name {
		parts = append(parts, os.Getenv(variable))
	}
	job.Name = strings.Join(parts, "-")
	return job, nil
}
