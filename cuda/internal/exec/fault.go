package exec

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/kernel"
)

const verdictRing = lower.VerdictRing

// deviceFaults is Faults of fault.cu.
type deviceFaults struct {
	published uint64
	value     int64
	code      uint32
	_         uint32
}

// ringEntry is Verdict of fault.cu.
type ringEntry struct {
	number atomic.Uint64
	value  int64
	code   uint64
}

// verdicts follows the calls that check their data. Right after its last check, such
// a call writes its verdict into a ring in the host's memory. So the host learns it
// without a synchronisation, while the rest of the call still runs.
type verdicts struct {
	context     driver.Context
	stream      driver.Stream
	faults      uint64 // the address of the deviceFaults
	ring        []ringEntry
	ringAddress uint64
	issued      atomic.Uint64 // the number of the latest verdict; changes under gpu.queue

	mu        sync.Mutex
	settled   uint64 // the number of the latest verdict that was read from the ring
	pending   [verdictRing]*verdict
	unclaimed []*verdict // faults of assigning calls that nobody has been told of
	spare     []verdict
}

// verdict is the mem.Outcome of one call.
type verdict struct {
	owner   *verdicts
	number  uint64
	faults  []ir.Fault
	commits bool
	// cancelled says that the host ended a loop of the call, or that Go code failed in it.
	cancelled bool
	err       error
}

func newVerdicts(device driver.Context, stream driver.Stream) (*verdicts, error) {
	host, address, err := device.AllocPinned(verdictRing * int(unsafe.Sizeof(ringEntry{})))
	if err != nil {
		return nil, err
	}
	clear(host)
	v := &verdicts{context: device, stream: stream, ring: kernel.Slice[ringEntry](kernel.Pointer(host), verdictRing), ringAddress: address}
	if v.faults, err = device.Alloc(int(unsafe.Sizeof(deviceFaults{}))); err != nil {
		return nil, err
	}
	return v, v.reset()
}

// reset undoes what a call that was queued only in part has done. The caller holds gpu.queue.
func (v *verdicts) reset() error {
	issued := v.issued.Load()
	state := &deviceFaults{published: issued}
	if err := errors.Join(
		v.context.Upload(v.stream, v.faults, kernel.Slice[byte](unsafe.Pointer(state), int(unsafe.Sizeof(*state)))),
		v.context.Synchronize(v.stream),
	); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.ring[(issued+1)%verdictRing] = ringEntry{}
	return nil
}

// makeRoom frees the ring's entry for the next verdict. The caller holds gpu.queue.
func (v *verdicts) makeRoom(ctx context.Context) error {
	return v.settle(ctx, max(v.issued.Load()+1, verdictRing)-verdictRing)
}

// issue returns the verdict of the call that was just queued. The caller holds gpu.queue.
func (v *verdicts) issue(faults []ir.Fault, commits bool) *verdict {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.spare) == 0 {
		v.spare = make([]verdict, 128) // results keep theirs for any time, so none can be reused
	}
	out := &v.spare[0]
	*out = verdict{owner: v, number: v.issued.Add(1), faults: faults, commits: commits}
	v.spare, v.pending[out.number%verdictRing] = v.spare[1:], out
	return out
}

// settle waits until the verdicts up to a number are known.
func (v *verdicts) settle(ctx context.Context, through uint64) error {
	if v.read() >= through {
		return nil
	}
	for start := time.Now(); ; {
		// Asking the driver finds a device that has failed, and on Windows submits queued work.
		idle, err := v.context.IsIdle(v.stream)
		switch {
		case v.read() >= through:
			return nil
		case err != nil:
			return wrap(err)
		case ctx.Err() != nil:
			return ctx.Err()
		case idle:
			return errors.New("cuda: a call ended without its verdict")
		case time.Since(start) < 5*time.Millisecond:
			runtime.Gosched()
		default:
			time.Sleep(100 * time.Microsecond)
		}
	}
}

// read takes in the verdicts that have arrived, and returns the number of the last.
func (v *verdicts) read() uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	for v.settled < v.issued.Load() {
		i := (v.settled + 1) % verdictRing
		entry, call := &v.ring[i], v.pending[i]
		if entry.number.Load() != call.number {
			break
		}
		if entry.code != 0 {
			call.err, entry.code = call.faults[entry.code-1](entry.value), 0
			if call.commits {
				v.unclaimed = append(v.unclaimed, call)
			}
		}
		v.settled, v.pending[i], call.faults = call.number, nil, nil
	}
	return v.settled
}

// claimAll returns the unclaimed faults, once the verdicts up to a number are known.
func (v *verdicts) claimAll(through uint64) error {
	if err := v.settle(context.Background(), through); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	var errs []error
	for _, call := range v.unclaimed {
		errs = append(errs, call.err)
	}
	if v.unclaimed = nil; len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}

// Wait returns as soon as the call's checks have run. The stream orders all else.
func (c *verdict) Wait() error {
	if err := c.owner.settle(context.Background(), c.number); err != nil {
		return err
	}
	return c.err
}

// claim returns the fault of an assigning call whose verdict is known, if nobody has claimed it yet.
func (c *verdict) claim() error {
	v := c.owner
	v.mu.Lock()
	defer v.mu.Unlock()
	i := slices.Index(v.unclaimed, c)
	if i < 0 {
		return nil
	}
	v.unclaimed = slices.Delete(v.unclaimed, i, i+1)
	return c.err
}
