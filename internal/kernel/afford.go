package kernel

import (
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	// The system is asked once for so many bytes, in one allocation or in many.
	askedBytes = 32 << 20
	heapStep   = 64 << 20
	// What is smaller than this is like the program's other objects, and never refused.
	tinyBytes = 4 << 10
	// A step must be able to assign its variables and to undo its updates, so the scratch that maps need is never refused.
	ordinaryScratch = 4 << 20
)

var (
	credit atomic.Int64 // what may be taken before the next question
	asking sync.Mutex
)

func init() { credit.Store(askedBytes) }

// Afford calls allocate if the process can have that much more memory, and otherwise
// returns an error. Two callers are not promised the same room if allocate takes it.
func Afford(bytes int, allocate func()) error {
	if credit.Add(-int64(min(bytes, askedBytes))) > 0 || bytes < tinyBytes {
		allocate()
		return nil
	}
	asking.Lock()
	defer asking.Unlock()
	wanted := min(bytes, math.MaxInt-askedBytes) + askedBytes
	system, container := systemRoom(wanted), containerRoom()
	if min(system, container) < wanted {
		debug.FreeOSMemory()
		system, container = max(system, heapRoom()), containerRoom()
	}
	switch credit.Store(0); {
	case system < bytes:
		return fmt.Errorf("out of memory: the system refuses another %d MiB", max(bytes>>20, 1))
	case container < bytes:
		return fmt.Errorf("out of memory: another %d MiB would pass the container's limit", max(bytes>>20, 1))
	}
	allocate()
	credit.Store(int64(min(system, container, wanted) - bytes))
	return nil
}

// systemRoom returns wanted if the system would grant that, and otherwise zero.
func systemRoom(wanted int) int {
	// The heap grows in steps, and needs room for its own records.
	if withMargin := wanted + wanted/32 + 2*heapStep - askedBytes; withMargin > 0 && systemGrants(withMargin) {
		return wanted
	}
	return 0
}

// heapRoom returns what the heap can give without new addresses. It keeps those of what was freed, and starts with some to spare.
func heapRoom() int {
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	idle, used := int64(heap.HeapIdle), int64(heap.HeapInuse)
	// The gaps between what is in use may all be too small, so they count only if the heap could still grow by a step.
	if !systemGrants(heapStep + heapStep/8) {
		idle -= used
	}
	return int(min(max(idle/2, askedBytes-used), math.MaxInt))
}

// shortage is the panic of a job that cannot have its working memory.
type shortage struct{ error }

// Shortage returns the error of a recovered panic from Need, or nil if there was no panic. Any other goes on.
func Shortage(recovered any) error {
	s, ok := recovered.(shortage)
	if !ok && recovered != nil {
		panic(recovered)
	}
	return s.error
}

// Need is Afford for working memory. Where there is none it ends the job, on all its
// threads, with a panic that whoever started the job must recover for Shortage.
func Need(bytes int, allocate func()) {
	if bytes <= ordinaryScratch {
		allocate()
	} else if err := Afford(bytes, allocate); err != nil {
		panic(shortage{err})
	}
}

// Make is Need for n zeroed elements.
func Make[T any](n int) (elements []T) {
	var element T
	Need(n*int(unsafe.Sizeof(element)), func() { elements = make([]T, n) })
	return elements
}
