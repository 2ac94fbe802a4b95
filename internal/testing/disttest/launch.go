package disttest

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// EachMPI runs a test with the mpiexec of MPICH and with that of Open MPI, under Debian's names.
func EachMPI(t *testing.T, test func(t *testing.T, mpiexec Launcher)) {
	for _, name := range []string{"mpich", "openmpi"} {
		t.Run(name, func(t *testing.T) {
			path, err := exec.LookPath("mpiexec." + name)
			if err != nil && os.Getenv("REEF_REQUIRE_MPI") == "1" {
				t.Fatal(err)
			} else if err != nil {
				t.Skipf("%v: install Debian's mpich and openmpi-bin (REEF_REQUIRE_MPI=1 makes this a failure)", err)
			}
			t.Parallel()
			test(t, Launcher(path))
		})
	}
}

// Launcher is the path of an mpiexec.
type Launcher string

// Run starts ranks of the test program, with more variables in their environment, and
// returns what they print. It fails the test if the job hangs.
func (l Launcher) Run(t *testing.T, ranks int, variables []string, args ...string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	job := exec.CommandContext(ctx, string(l), append([]string{"-n", strconv.Itoa(ranks), Must(os.Executable())}, args...)...)
	// Open MPI refuses root, which CI often is, and more ranks than cores. By default it would
	// put the ranks of all jobs on the first cores, and linger for seconds over a failed one.
	job.Env = append(append(os.Environ(), variables...), "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_rmaps_base_oversubscribe=1", "OMPI_MCA_hwloc_base_binding_policy=none", "OMPI_MCA_odls_base_sigkill_timeout=0",
		"PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe", "OMPI_MCA_orte_tmpdir_base="+t.TempDir())
	job.Cancel, job.WaitDelay = func() error { return job.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	out, err := job.CombinedOutput()
	if ctx.Err() != nil {
		t.Fatalf("the job hangs:\n%s", out)
	}
	return string(out), err
}
