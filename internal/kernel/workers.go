package kernel

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Job is work in independent parts. How the parts are shared out never affects a result.
type Job interface {
	Do(part int, s *Scratch)
}

// Run does all parts of job and returns when they are done. The caller works too,
// with s. If the workers are busy with another job, it works alone. Once s is
// Stopped, so are the workers' own, and no further part begins. A part that
// cannot have what it needs ends the job too, and Run then panics as Need does.
func Run(job Job, parts int, s *Scratch) {
	helpers := 0
	if parts > 1 {
		helpers = min(parts, Threads()) - 1
	}
	if helpers == 0 || !crew.mu.TryLock() {
		for part := 0; part < parts && !s.Stopped(); part++ {
			job.Do(part, s)
		}
		return
	}
	defer crew.mu.Unlock()
	crew.job, crew.stop = job, s.Stop
	crew.unfinished.Store(int64(parts))
	crew.unclaimed.Store(uint64(parts))
	crew.rouse(helpers)
	crew.work(s, true)
	crew.await()
	crew.job, crew.stop = nil, nil
	if crew.short.Load() != nil {
		panic(*crew.short.Swap(nil))
	}
}

const (
	// A thread spins this long before it sleeps: the gaps between the kernels of
	// a step are shorter, and waking a thread costs tens of microseconds.
	spinTime      = 200 * time.Microsecond
	spinsPerYield = 1 << 14
)

var crew = pool{caller: newSleeper()}

type pool struct {
	mu      sync.Mutex // held by the caller whose job is running
	job     Job
	stop    <-chan struct{}
	short   atomic.Pointer[shortage]
	caller  *sleeper
	workers []*sleeper

	_          [64]byte
	unclaimed  atomic.Uint64 // the range of parts, as first<<32 | end
	_          [64]byte
	unfinished atomic.Int64
}

// sleeper is a goroutine that may stop spinning. It sets asleep, looks once more for what it
// waits for, and receives from alarm. It may be woken for nothing.
type sleeper struct {
	asleep atomic.Bool
	alarm  chan struct{}
}

func newSleeper() *sleeper { return &sleeper{alarm: make(chan struct{}, 1)} }

func (s *sleeper) wake() {
	if s.asleep.Load() && s.asleep.Swap(false) {
		select {
		case s.alarm <- struct{}{}:
		default:
		}
	}
}

// spin reports whether ready came true within spinTime.
func spin(ready func() bool) bool {
	var start time.Time
	for {
		for range spinsPerYield {
			if ready() {
				return true
			}
		}
		if start.IsZero() {
			start = time.Now()
		} else if time.Since(start) > spinTime {
			return false
		}
		runtime.Gosched()
	}
}

func (p *pool) rouse(n int) {
	for len(p.workers) < n {
		p.workers = append(p.workers, newSleeper())
		go p.serve(p.workers[len(p.workers)-1])
	}
	for _, w := range p.workers[:n] {
		w.wake()
	}
}

// work claims and does parts until none is left. The caller takes them from the
// front and workers from the back, so that consecutive kernels tend to find
// their data in the cache of the same core.
func (p *pool) work(s *Scratch, front bool) {
	for {
		parts := p.unclaimed.Load()
		first, end := parts>>32, parts&(1<<32-1)
		if first >= end {
			return
		}
		part, rest := end-1, parts-1
		if front {
			part, rest = first, parts+1<<32
		}
		// A claimed part keeps its job's caller waiting, so p.job is the right one.
		if p.unclaimed.CompareAndSwap(parts, rest) {
			if s.Stop = p.stop; !s.Stopped() && p.short.Load() == nil {
				p.do(int(part), s)
			}
			if p.unfinished.Add(-1) == 0 {
				p.caller.wake()
			}
		}
	}
}

func (p *pool) do(part int, s *Scratch) {
	defer func() {
		if err := Shortage(recover()); err != nil {
			p.short.Store(&shortage{err})
		}
	}()
	p.job.Do(part, s)
}

func (p *pool) hasParts() bool {
	parts := p.unclaimed.Load()
	return parts>>32 < parts&(1<<32-1)
}

func (p *pool) isDone() bool { return p.unfinished.Load() == 0 }

// await waits for the parts that workers have claimed. A worker that takes long may
// have lost its core, which the caller then frees by sleeping.
func (p *pool) await() {
	for !spin(p.isDone) {
		if p.caller.asleep.Store(true); !p.isDone() {
			<-p.caller.alarm
		}
		p.caller.asleep.Store(false)
	}
}

func (p *pool) serve(w *sleeper) {
	var s Scratch
	trimmed, timer := time.Now(), time.NewTimer(Linger)
	for {
		if !spin(p.hasParts) {
			if s.isLarge() {
				timer.Reset(Linger)
			}
			if w.asleep.Store(true); !p.hasParts() {
				select {
				case <-w.alarm:
				case <-timer.C:
				}
			}
			w.asleep.Store(false)
		}
		p.work(&s, false)
		if s.Forget(); s.isLarge() && time.Since(trimmed) >= Linger {
			s.trim()
			trimmed = time.Now()
		}
	}
}
