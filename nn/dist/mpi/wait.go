package mpi

import (
	"runtime"
	"slices"
	"time"
	"unsafe"

	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/dtype"
)

// presentTag marks the only message that is not part of a collective. Its sender has given up waiting.
const presentTag = 1

// wait spins at first, and then sleeps for a small share of the time so far. It gives up at the limit, or when another rank has.
func (e *engine) wait(untimed bool) error {
	args := append(e.args[:0], uintptr(unsafe.Pointer(&e.request)), uintptr(unsafe.Pointer(&e.done)), e.ignoreStatus)
	for start := time.Now(); ; {
		if err := e.callHeap("MPI_Test", args); err != nil || e.done != 0 {
			return err
		}
		waited := time.Since(start)
		if waited > 100*time.Millisecond && (e.heardFrom(e.anySource) || waited > e.limit && !untimed) {
			e.timedOut = collective.TimedOut(e.limit, e.absent())
			return e.timedOut
		}
		if waited > 100*time.Microsecond {
			nap(min(waited/32, time.Millisecond))
		}
	}
}

// heardFrom leaves the message where it is, so its answer stays true.
func (e *engine) heardFrom(rank int) bool {
	var found int32
	return e.call("MPI_Iprobe", uintptr(rank), presentTag, e.handles[commWorld], uintptr(unsafe.Pointer(&found)), e.ignoreStatus) == nil && found != 0
}

// absent tells all ranks that this one gives up. Those that are waiting do the same at once, and it returns the others.
func (e *engine) absent() (ranks []int) {
	for rank := range e.size {
		if rank != e.rank {
			var request uintptr
			// A rank that cannot be reached counts as absent.
			_ = e.call("MPI_Isend", 0, 0, e.handles[types[dtype.Uint8]], uintptr(rank), presentTag, e.handles[commWorld], uintptr(unsafe.Pointer(&request)))
			ranks = append(ranks, rank)
		}
	}
	for start := time.Now(); len(ranks) > 0 && time.Since(start) < min(e.limit/2, 5*time.Second); nap(time.Millisecond) {
		ranks = slices.DeleteFunc(ranks, e.heardFrom)
	}
	return ranks
}

// block calls a blocking collective, for which all ranks have just met. If one freezes meanwhile,
// the call is left behind with its buffers, and MPI cannot be asked which.
func (e *engine) block(name string, args []uintptr, dst, src unsafe.Pointer) error {
	result := make(chan error, 1)
	go func() {
		result <- e.callHeap(name, args)
		runtime.KeepAlive(dst)
		runtime.KeepAlive(src)
	}()
	select {
	case err := <-result:
		return err
	case <-time.After(e.limit):
		e.timedOut = collective.TimedOut(e.limit, nil)
		return e.timedOut
	}
}
