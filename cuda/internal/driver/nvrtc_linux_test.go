//go:build amd64 || arm64

package driver

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const signalVariable = "REEF_TEST_SIGNAL"

// NVRTC sets its handlers in the first compile of a process, so each case has a process of its own.
func TestSignalsReachGoDuringAndAfterCompiles(t *testing.T) {
	nvrtc, err := LoadNVRTC(NewestMajor)
	if err != nil && os.Getenv("REEF_REQUIRE_NVRTC") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	if when := os.Getenv(signalVariable); when != "" {
		compileWithSignals(t, nvrtc, when)
		return
	}
	for when, want := range map[string]string{"after": "exit status 0", "during": "exit status 0", "unheeded": "signal: terminated"} {
		t.Run(when, func(t *testing.T) {
			if err := unix.Prctl(unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, 0, 0, 0); when != "after" && err != unix.EFAULT {
				t.Skip("this kernel has no seccomp filters:", err)
			}
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^TestSignalsReachGo", "-test.timeout", "1m")
			child.Env = append(os.Environ(), signalVariable+"="+when, "CUDA_CACHE_DISABLE=1")
			if out, _ := child.CombinedOutput(); child.ProcessState.String() != want {
				t.Errorf("got %v, want %s\n%s", child.ProcessState, want, out)
			}
		})
	}
}

func compileWithSignals(t *testing.T, nvrtc *NVRTC, when string) {
	stops, heard := []syscall.Signal{syscall.SIGTERM, syscall.SIGINT}, make(chan os.Signal, 1)
	if when != "unheeded" {
		signal.Notify(heard, stops[0], stops[1])
	}
	actions := func() (all [2][4]uint64) {
		for i, s := range stops {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), 0, uintptr(unsafe.Pointer(&all[i])), 8, 0, 0)
		}
		return all
	}
	send := func() {
		for _, s := range stops {
			if err := syscall.Kill(os.Getpid(), s); err != nil || <-heard != s {
				t.Errorf("%v was not heard: %v", s, err)
			}
		}
	}
	before, done := actions(), make(chan struct{})
	var compiles sync.WaitGroup
	for i := range 3 {
		compiles.Go(func() {
			source := fmt.Sprintf("__global__ void f(float* x) { %s }", strings.Repeat("x[0] += x[1];", 1+i))
			if _, err := nvrtc.Compile(source, nil, nil); err != nil {
				t.Error(err)
			}
		})
	}
	go func() { compiles.Wait(); close(done) }()
	for running := true; running; {
		select {
		case <-done:
			running = false
		case <-time.After(time.Millisecond):
			if when == "during" {
				send()
			}
		}
	}
	if after := actions(); after != before {
		t.Fatalf("the actions went from %x to %x", before, after)
	}
	send()
}
