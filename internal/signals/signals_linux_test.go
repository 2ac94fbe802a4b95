//go:build amd64 || arm64

package signals

import (
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func actionOf(signal unix.Signal) (a action) {
	sigaction(int(signal), nil, &a)
	return a
}

func ignore(signal unix.Signal) { sigaction(int(signal), &action{handler: 1}, nil) }

func TestTheLastOfOverlappingCallsRestores(t *testing.T) {
	want := actionOf(unix.SIGTERM)
	entered, firstEnded := make(chan struct{}), make(chan struct{})
	var second sync.WaitGroup
	Restoring(func() {
		ignore(unix.SIGTERM)
		second.Go(func() {
			Restoring(func() { // it begins with the action changed
				close(entered)
				<-firstEnded
				ignore(unix.SIGTERM)
			})
		})
		<-entered
	})
	close(firstEnded)
	if second.Wait(); actionOf(unix.SIGTERM) != want {
		t.Errorf("the action is %x, want %x", actionOf(unix.SIGTERM), want)
	}
}

func TestShieldedCodeChangesNoAction(t *testing.T) {
	refusal := make(chan error)
	go func() { runtime.LockOSThread(); refusal <- shield() }()
	if err := <-refusal; err != nil {
		t.Skip("this kernel has no seccomp filters:", err)
	}
	for _, signal := range guarded {
		want, got := actionOf(signal), action{}
		Shielded(func() {
			ignore(signal)
			var other sync.WaitGroup
			other.Go(func() { got = actionOf(signal) })
			other.Wait()
		})
		if got != want || want.handler == 0 {
			t.Errorf("the action of %v became %x, from %x", signal, got, want)
		}
	}
}
