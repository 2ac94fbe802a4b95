package mem

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// Allocator supplies host memory.
type Allocator interface {
	Allocate(bytes int) ([]byte, error)
	Free(memory []byte)
}

// Mode is what a user of a Block does with it.
type Mode uint8

// The modes. Overwrite promises to set every byte, so nothing is copied or zeroed first.
const (
	Read Mode = iota
	Update
	Overwrite
)

var errClosed = errors.New("the storage is closed")

// Block is a run of bytes with a host side and a device side, each allocated on first use.
type Block struct {
	mu        sync.Mutex
	size      int
	room      int       // if larger than size, what each side is allocated with
	allocator Allocator // nil for Go's heap
	cleanup   runtime.Cleanup

	host        []byte
	hostCurrent bool
	deferred    func(host []byte) error // makes the contents, which neither side has yet

	space         Space
	device        Buffer
	deviceCurrent bool

	shared   bool // others write to host unseen, so no device side is ever current
	resident bool // others write to device unseen, so the host side is never current
	closed   bool
	isResult bool // from NewResult, and not yet acquired
	users    int
	outcome  Outcome // of the call that last wrote it
	forms    Forms
}

// NewBlock returns size bytes that read as zeros. The allocator may be nil.
func NewBlock(size int, allocator Allocator) *Block {
	return &Block{size: size, allocator: allocator}
}

// Borrow wraps memory that belongs to someone else.
func Borrow(host []byte) *Block {
	return &Block{size: len(host), host: host, hostCurrent: true, shared: true}
}

// Status is a snapshot of a Block.
type Status struct {
	Size   int
	OnHost bool
	Device Space // that holds a current copy, if any
	Shared bool
}

// Status reports where the bytes are.
func (b *Block) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := Status{Size: b.size, OnHost: b.hostCurrent || b.deferred != nil, Shared: b.shared}
	if b.deviceCurrent {
		s.Device = b.space
	}
	return s
}

// Acquire makes one side current and returns its address, which holds until
// Release. The block must have at least need bytes. A shared block has only a host side.
func (b *Block) Acquire(space Space, mode Mode, need int) (Ref, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch err := b.check(need); {
	case err != nil:
		return Ref{}, err
	case b.shared && space != nil:
		return Ref{}, errors.New("memory that is shared with Go code cannot move to a device")
	case b.resident && space != b.space && (space != nil || mode != Read):
		return Ref{}, errors.New("device memory that is shared with another library cannot move off its device; make a copy with To")
	case mode == Overwrite && need < b.size:
		mode = Update
	}
	if b.outcome != nil && mode != Overwrite {
		if err := b.outcome.Wait(); err != nil {
			return Ref{}, LateError{err}
		}
	}
	b.outcome = nil
	if b.deferred != nil && mode != Overwrite {
		if err := b.settle(); err != nil {
			return Ref{}, err
		}
	}

	var ref Ref
	if space == nil && b.resident {
		// Each reader gets a copy of its own, since another may still be reading the last.
		host, err := fromHeap(b.size)
		if err == nil {
			err = b.space.Download(host, b.device.Address())
		}
		if err != nil {
			return Ref{}, err
		}
		ref.Host = kernel.Pointer(host)
	} else if space == nil {
		if err := b.toHost(mode); err != nil {
			return Ref{}, err
		}
		ref.Host = kernel.Pointer(b.host)
	} else {
		if err := b.toDevice(space, mode); err != nil {
			return Ref{}, err
		}
		ref.Device = b.device.Address()
	}
	if mode != Read {
		b.hostCurrent, b.deviceCurrent, b.deferred = space == nil, space != nil, nil
		b.forms.drop()
	}
	b.users, b.isResult = b.users+1, false
	return ref, nil
}

func (b *Block) check(need int) error {
	if b.closed {
		return errClosed
	}
	if need > b.size {
		return fmt.Errorf("the tensor needs %d bytes, but its storage was resized to %d", need, b.size)
	}
	return nil
}

// Release ends one Acquire. Later readers first wait for the outcome, if there is one.
func (b *Block) Release(outcome Outcome) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.users--
	if outcome != nil {
		b.outcome = outcome
	}
}

func (b *Block) toHost(mode Mode) error {
	if b.hostCurrent {
		return nil
	}
	if b.host == nil && b.isResult && mode == Overwrite && b.size >= 64<<10 {
		if err := kernel.Afford(b.size, func() { b.setHost(kernel.Uncleared(b.size)) }); err != nil {
			return err
		}
	}
	if b.host == nil {
		host, err := b.allocate(max(b.size, b.room))
		if err != nil {
			return err
		}
		b.setHost(host[:b.size])
	}
	if b.deviceCurrent && mode != Overwrite {
		if err := b.space.Download(b.host, b.device.Address()); err != nil {
			return err
		}
	}
	b.hostCurrent = true
	return nil
}

func (b *Block) toDevice(space Space, mode Mode) error {
	if b.space != space {
		if b.deviceCurrent {
			if b.users > 0 {
				return errors.New("the tensor is in use on another device; give each device its own copy with To")
			}
			if err := b.toHost(mode); err != nil {
				return err
			}
		}
		device, err := space.Alloc(max(b.size, b.room))
		if err != nil {
			return err
		}
		b.dropDevice()
		b.space, b.device = space, device
	}
	var err error
	switch {
	case b.deviceCurrent || mode == Overwrite:
	case b.hostCurrent:
		err = space.Upload(b.device.Address(), b.host)
	default:
		err = space.Zero(b.device.Address(), b.size)
	}
	b.deviceCurrent = err == nil
	return err
}

func (b *Block) allocate(size int) ([]byte, error) {
	if b.allocator == nil || size == 0 {
		return fromHeap(size)
	}
	host, err := b.allocator.Allocate(size)
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes: %w", size, err)
	}
	if len(host) != size || uintptr(kernel.Pointer(host))%8 != 0 {
		b.allocator.Free(host)
		return nil, fmt.Errorf("the allocator must return %d bytes aligned to 8, but gave %d at %p", size, len(host), host)
	}
	clear(host)
	return host, nil
}

// setHost replaces the host side and gives the old one back.
func (b *Block) setHost(host []byte) {
	if b.allocator != nil && len(b.host) > 0 {
		b.cleanup.Stop()
		b.allocator.Free(b.host)
	}
	b.forms.drop()
	b.host = host
	if b.allocator != nil && len(host) > 0 {
		b.cleanup = runtime.AddCleanup(b, b.allocator.Free, host)
	}
}

func (b *Block) dropDevice() {
	if b.device != nil {
		b.device.Free()
	}
	b.space, b.device, b.deviceCurrent = nil, nil, false
}

// Share hands the host side to code that may write to it at any time.
func (b *Block) Share(need int) ([]byte, error) {
	if _, err := b.Acquire(nil, Update, need); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.users--
	b.shared = true
	b.cleanup.Stop() // the memory may now outlive the block
	return b.host, nil
}

// Resize keeps the leading bytes, on the side where they are, and zeroes a grown tail.
func (b *Block) Resize(size int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return errClosed
	case size == b.size:
		return nil
	case b.shared:
		return errors.New("the storage shares its memory with a Go slice")
	case b.resident:
		return errors.New("the storage shares its memory with another library")
	case b.users > 0:
		return errors.New("the storage is in use")
	case b.deferred != nil:
		if err := b.settle(); err != nil {
			return err
		}
	}
	if b.hostCurrent {
		host, err := b.allocate(size)
		if err != nil {
			return err
		}
		copy(host, b.host)
		b.setHost(host)
		b.dropDevice()
	} else if b.deviceCurrent {
		if err := b.resizeDevice(size); err != nil {
			return err
		}
		b.setHost(nil)
	} else {
		b.dropDevice()
	}
	b.size = size
	return nil
}

func (b *Block) resizeDevice(size int) error {
	device, err := b.space.Alloc(size)
	if err != nil {
		return err
	}
	kept := View{b, dtype.Uint8, layout.Contiguous([]int{min(size, b.size)})}
	if err := errors.Join(
		b.space.Zero(device.Address(), size),
		b.space.Copy(kept.on(device.Address()), kept.on(b.device.Address())),
	); err != nil {
		device.Free()
		return err
	}
	b.device.Free()
	b.device = device
	return nil
}

// Close gives both sides back now. Any later use is an error.
func (b *Block) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.users > 0 {
		return errors.New("the storage is in use")
	}
	b.setHost(nil)
	b.dropDevice()
	b.closed, b.resident, b.hostCurrent, b.outcome, b.deferred = true, false, false, nil, nil
	return nil
}
