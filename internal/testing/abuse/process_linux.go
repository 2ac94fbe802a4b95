package abuse

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	tt "github.com/reef-ml/reef/internal/testing/tensortest"
)

// ChildVariable holds the argument of a child, and is empty in its parent.
const ChildVariable = "REEF_TEST_CHILD"

// Child is the test again, in a process of its own.
func Child(t *testing.T, argument string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), tt.Must(os.Executable()), "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), ChildVariable+"="+argument)
	return cmd
}

// Limited reports whether this is the child, in which it sets the limit. Otherwise it runs the child.
func Limited(t *testing.T, resource int, limit uint64) bool {
	if os.Getenv(ChildVariable) == "" {
		if out, err := Child(t, "limited").CombinedOutput(); err != nil {
			t.Errorf("%v\n%.3000s", err, out)
		}
		return false
	}
	if err := syscall.Setrlimit(resource, &syscall.Rlimit{Cur: limit, Max: limit}); err != nil {
		t.Fatal(err)
	}
	return true
}

// Capped is Limited, for so many more bytes of addresses.
func Capped(t *testing.T, room uint64) bool {
	var mapped uint64
	tt.Must(fmt.Sscan(string(tt.Must(os.ReadFile("/proc/self/statm"))), &mapped))
	return Limited(t, syscall.RLIMIT_AS, mapped*uint64(os.Getpagesize())+room)
}

// KillSoon kills a child some time after it has printed so many bytes.
func KillSoon(t *testing.T, cmd *exec.Cmd, printed int, after time.Duration) {
	out := tt.Must(cmd.StdoutPipe())
	tt.Must(0, cmd.Start())
	tt.Must(io.ReadFull(out, make([]byte, printed)))
	time.Sleep(after)
	if cmd.Process.Kill() != nil || cmd.Wait() == nil || cmd.ProcessState.Exited() {
		t.Fatal("the process was not killed")
	}
}
