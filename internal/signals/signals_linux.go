//go:build amd64 || arm64

package signals

import (
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// action is the kernel's struct sigaction.
type action struct{ handler, flags, restorer, mask uint64 }

// sigaction cannot fail for the signals and addresses that it gets.
func sigaction(signal int, set, old *action) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)), unsafe.Sizeof(set.mask), 0, 0)
}

// kept has the actions from before the first of the calls of Restoring that are running.
// It leaves out the real-time signals, some of which belong to the C library.
var kept struct {
	sync.Mutex
	calls   int
	actions [32]action
}

// Restoring calls f, and then undoes what C code has done to the actions of signals. Of calls that overlap, the last to end does that.
func Restoring(f func()) {
	kept.Lock()
	if kept.calls++; kept.calls == 1 {
		for signal := 1; signal < len(kept.actions); signal++ {
			sigaction(signal, nil, &kept.actions[signal])
		}
	}
	kept.Unlock()
	defer restore()
	f()
}

func restore() {
	kept.Lock()
	defer kept.Unlock()
	if kept.calls--; kept.calls > 0 {
		return
	}
	ofGo := kept.actions[unix.SIGURG] // which signal.Notify may have given to another signal meanwhile
	for signal := 1; signal < len(kept.actions); signal++ {
		var now action
		if sigaction(signal, nil, &now); now != kept.actions[signal] && now != ofGo {
			sigaction(signal, &kept.actions[signal], nil)
		}
	}
}

// idle takes work for a shielded thread that has none.
var idle = make(chan func())

// Shielded calls f on a thread that cannot change the actions of the signals that ask a process to stop or to save,
// so they reach Go also while f runs. Where the kernel has no such threads, it is Restoring. f must start
// no process or lasting thread, which would inherit the ban.
func Shielded(f func()) {
	done := make(chan struct{})
	work := func() {
		defer close(done)
		Restoring(f)
	}
	select {
	case idle <- work:
	default:
		go serve(work)
	}
	<-done
}

// serve keeps its thread for good, since a shield cannot be lifted. Go starts no threads from one that is locked.
func serve(work func()) {
	runtime.LockOSThread()
	_ = shield() // without it, Restoring does what can be done
	for ; ; work = <-idle {
		work()
	}
}

var guarded = []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2}

// shield gives this thread alone a seccomp filter, under which rt_sigaction fails for the guarded signals.
// It also blocks them here, since Go's handler ends a process by resetting the action.
func shield() error {
	const (
		load, jumpIfEqual, result = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		numberAt, firstArgumentAt = 0, 16 // in struct seccomp_data
	)
	count := uint8(len(guarded))
	filter := []unix.SockFilter{{Code: load, K: numberAt}, {Code: jumpIfEqual, K: unix.SYS_RT_SIGACTION, Jf: 1 + count}, {Code: load, K: firstArgumentAt}}
	var blocked unix.Sigset_t
	for i, signal := range guarded {
		filter = append(filter, unix.SockFilter{Code: jumpIfEqual, K: uint32(signal), Jt: count - uint8(i)})
		blocked.Val[0] |= 1 << (signal - 1)
	}
	filter = append(filter, unix.SockFilter{Code: result, K: unix.SECCOMP_RET_ALLOW}, unix.SockFilter{Code: result, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, nil); err != nil {
		return err
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
