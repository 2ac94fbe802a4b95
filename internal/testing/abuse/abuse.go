// Package abuse has what the tests of kills, full disks, crowds and little memory share. Those of pretrained models are
// in package tasks, since package net links the C library, whose threads would take the addresses of a capped process.
package abuse

import (
	"runtime"
	"sync"
)

// HeapBytes returns what is live after a collection, and all that was ever allocated.
func HeapBytes() (live, allocated int) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc), int(stats.TotalAlloc)
}

// Together makes calls side by side, and waits for them.
func Together(callers int, call func(caller int)) {
	var wg sync.WaitGroup
	for i := range callers {
		wg.Go(func() { call(i) })
	}
	wg.Wait()
}
