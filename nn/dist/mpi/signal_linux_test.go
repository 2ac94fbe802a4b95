//go:build amd64 || arm64

package mpi_test

import (
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/internal/testing/disttest"
	"github.com/reef-ml/reef/nn/dist/mpi"
)

func actions() (all [32][4]uint64) {
	for s := range all {
		_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(s), 0, uintptr(unsafe.Pointer(&all[s])), 8, 0, 0)
	}
	return all
}

func TestSignalsStayWithGo(t *testing.T) {
	const variable = "REEF_TEST_SIGNALS"
	if os.Getenv(variable) == "" {
		disttest.EachMPI(t, func(t *testing.T, mpiexec disttest.Launcher) {
			if out, err := mpiexec.Run(t, 2, []string{variable + "=1"}, "-test.run", "^TestSignalsStayWithGo$"); err != nil || strings.Count(out, "PASS") != 2 {
				t.Errorf("%v\n%s", err, out)
			}
		})
		return
	}
	heard := make(chan os.Signal, 1)
	signal.Notify(heard, syscall.SIGUSR1)
	before := actions()
	check := func(when string) {
		for s, now := range actions() {
			if now != before[s] {
				t.Fatalf("after %s the action of %v is %x, and was %x", when, syscall.Signal(s), now, before[s])
			}
		}
		disttest.Check(syscall.Kill(os.Getpid(), syscall.SIGUSR1))
		<-heard
	}
	comm := disttest.Must(mpi.Init())
	check("Init")
	disttest.Check(comm.Close())
	check("Close")
}
