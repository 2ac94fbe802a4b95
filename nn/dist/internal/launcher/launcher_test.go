package launcher

import (
	"strings"
	"testing"
)

func TestFind(t *testing.T) {
	const slurm = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_JOB_ID=70 SLURM_STEP_ID=2 "
	const task = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_LOCALID=0 "
	for variables, want := range map[string]Job{
		"":                              {Size: 1},
		"SLURM_PROCID=0 SLURM_NTASKS=8": {Size: 1}, // a batch script, outside srun
		"PMI_RANK=2 PMI_SIZE=3":         {"a launcher that sets PMI_RANK", PMI, 2, 3, 2, ""},
		"RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=29": {"a launcher that sets RANK", NoMPI, 1, 2, 1, "-a-29"},

		slurm:                           {"srun", NoMPI, 5, 8, 1, "70-2"},
		slurm + "PMIX_RANK=5":           {"srun", PMIx, 5, 8, 1, "70-2"},
		slurm + "PMI_RANK=5 PMI_SIZE=8": {"srun", PMI, 5, 8, 1, "70-2"},

		slurm + "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=0 RANK=0 WORLD_SIZE=1":                {"MPICH's mpiexec", PMI, 3, 4, 0, ""},
		slurm + "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=0": {"Open MPI's mpiexec", PMIx, 3, 4, 0, ""},
		slurm + "PMIX_RANK=5 RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 TORCHELASTIC_RUN_ID=x":        {"torchrun", NoMPI, 9, 16, 1, "x--"},

		task + "RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=29":     {"a launcher that sets RANK", NoMPI, 1, 2, 1, "-a-29"},
		task + "PMIX_RANK=0 RANK=0 WORLD_SIZE=2":                      {"a launcher that sets RANK", NoMPI, 0, 2, 0, "--"},
		task + "PMI_RANK=2 PMI_SIZE=3":                                {"a launcher that sets PMI_RANK", PMI, 2, 3, 2, ""},
		slurm + "RANK=41 WORLD_SIZE=64 LOCAL_RANK=1":                  {"a launcher that sets RANK", NoMPI, 41, 64, 1, "--"},
		slurm + "PMIX_RANK=5 RANK=0 WORLD_SIZE=8":                     {"srun", PMIx, 5, 8, 1, "70-2"}, // copied by the job script
		"PMI_RANK=0 PMI_SIZE=1 MPI_LOCALRANKID=0 RANK=1 WORLD_SIZE=2": {"a launcher that sets RANK", NoMPI, 1, 2, 1, "--"},
		"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 RANK=0 WORLD_SIZE=4": {"MPICH's mpiexec", PMI, 1, 2, 1, ""},

		"RANK=4 WORLD_SIZE=4":               {},
		"RANK=first WORLD_SIZE=4":           {},
		"RANK=0 WORLD_SIZE=4 LOCAL_RANK=-1": {},
	} {
		t.Run("", func(t *testing.T) {
			for setting := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			if got, err := Find(); got != want || (err != nil) != (want == Job{}) {
				t.Errorf("%s: got %+v and %v, want %+v", variables, got, err, want)
			}
		})
	}
}
