package kernel

import (
	"iter"
	"time"
	"unsafe"
)

// Linger is how long surplus working memory must lie unused before it goes back. It goes within twice that.
const Linger = 500 * time.Millisecond

// Scratch is the working state of one goroutine. The zero value is ready for use.
type Scratch struct {
	Args     Args      // for calling maps without an allocation
	Operands []Operand // free for the job's use
	// Stop, if set, is closed when the results of the job are no longer wanted.
	Stop <-chan struct{}

	gemm     gemmState
	affine   Affine
	rescale  Rescale
	rows     rowArgs
	conv     convArgs
	winograd winogradArgs
	pool     poolArgs
	bytes    []byte
	peak     int      // the most bytes asked for since the last trim
	outer    *Scratch // see Panels
	aside    *Scratch
}

// Stopped reports whether the job may be left undone. It takes a few nanoseconds,
// and a part that can take long asks at least every few milliseconds.
func (s *Scratch) Stopped() bool { return s.Stop != nil && isClosed(s.Stop) }

// Stretches cuts a loop over n cheap items into ranges, and ends it once s is Stopped.
func (s *Scratch) Stretches(n int) iter.Seq2[int, int] {
	const length = 1 << 16
	return func(yield func(first, end int) bool) {
		for first := 0; first < n && !s.Stopped() && yield(first, min(first+length, n)); {
			first += length
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Memory returns n bytes aligned to a cache line. They hold what the last user left, or anything if they are new.
// What an earlier call returned is then no longer valid. It ends the job as Need does.
func (s *Scratch) Memory(n int) unsafe.Pointer {
	// Asking again writes nothing, so the parts of a job can look up memory that they share.
	if n > s.peak {
		if len(s.bytes) < n {
			s.grow(n)
		}
		s.peak = n
	}
	return Pointer(s.bytes)
}

// Panels is Memory for a job that also runs a Gemm, which takes Memory for itself.
func (s *Scratch) Panels(n int) unsafe.Pointer {
	if s.outer == nil {
		s.outer = new(Scratch)
	}
	return s.outer.Memory(n)
}

func (s *Scratch) grow(n int) {
	size := max(Grown(len(s.bytes), n), cacheLine)
	Discard(s.bytes)
	s.bytes, s.peak = nil, 0
	Need(size, func() { s.bytes = Uncleared(size) })
}

// Aside returns a second Scratch, for work that is done in the midst of a part.
func (s *Scratch) Aside() *Scratch {
	if s.aside == nil {
		s.aside = new(Scratch)
	}
	return s.aside
}

// Grown returns the size for memory that must grow to hold n bytes. Its spare room,
// of at most 32 MiB, saves sizes that creep up from an allocation each.
func Grown(old, n int) int { return max(n, old+min(old/2, 32<<20)) }

// Forget drops what an idle Scratch must not keep alive: its Stop, and pointers into tensors.
func (s *Scratch) Forget() {
	s.Args, s.gemm, s.Stop = Args{}, gemmState{}, nil
	clear(s.Operands)
	if s.aside != nil {
		s.aside.Forget()
	}
}

// Release gives the memory back. Nothing may point into it any more.
func (s *Scratch) Release() {
	if s.outer != nil {
		s.outer.Release()
	}
	Discard(s.bytes)
	s.bytes, s.peak, s.outer, s.aside = nil, 0, nil, nil
}

// isLarge reports whether s has more memory than maps, reductions, products and most convolutions need.
func (s *Scratch) isLarge() bool { return s != nil && (len(s.bytes) > 4<<20 || s.outer.isLarge()) }

// trim releases large memory that has been mostly unused since the last trim.
func (s *Scratch) trim() {
	for ; s.isLarge(); s = s.outer {
		if len(s.bytes) > 2*s.peak {
			Discard(s.bytes)
			s.bytes = nil
		}
		s.peak = 0
	}
}
