package data

import (
	"iter"
	"sync"
)

// inOrder yields get(0) to get(n-1), up to the first error. Workers keep at most depth
// items ahead of the loop, and end with it. With a depth of 0, the loop itself calls get.
func inOrder[T any](n, workers, depth int, get func(i int) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		next := get
		if depth > 0 {
			var stop func()
			next, stop = ahead(n, workers, min(depth, n), get)
			defer stop()
		}
		for i := range n {
			if value, err := next(i); !yield(value, err) || err != nil {
				return
			}
		}
	}
}

// ahead starts the workers. next must be called for 0, 1, 2 and so on, and not after an error.
func ahead[T any](n, workers, depth int, get func(i int) (T, error)) (next func(i int) (T, error), stop func()) {
	type item struct {
		value T
		err   error
	}
	wanted, ready := make(chan int, depth), make([]chan item, depth)
	for i := range ready {
		ready[i] = make(chan item, 1)
		wanted <- i
	}
	var group sync.WaitGroup
	for range min(workers, depth) {
		group.Go(func() {
			for i := range wanted {
				value, err := get(i)
				if ready[i%depth] <- (item{value, err}); err != nil {
					return
				}
			}
		})
	}
	next = func(i int) (T, error) {
		it := <-ready[i%depth]
		if it.err == nil && i+depth < n {
			wanted <- i + depth
		}
		return it.value, it.err
	}
	return next, func() {
		close(wanted)
		for range wanted { // so that no worker begins them
		}
		group.Wait()
	}
}
