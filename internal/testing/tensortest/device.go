package tensortest

import (
	"sync"
	"sync/atomic"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

// Device is a storage.Device that stands in for a GPU. Its addresses mean nothing to the host.
type Device struct {
	mem.Handle
	// Transfers counts copies to and from the host, and Frees the buffers given back.
	Transfers, Frees, Synchronizations atomic.Int32

	ordinal int
	mu      sync.Mutex
	buffers [][]byte // by the upper half of an address, less one
}

// NewDevice returns a device with no memory in use.
func NewDevice(ordinal int) *Device {
	d := &Device{ordinal: ordinal}
	d.Handle = mem.NewHandle(d)
	return d
}

func (d *Device) String() string { return "fake" }

// Ordinal implements mem.Peer.
func (d *Device) Ordinal() int { return d.ordinal }

// Drain implements mem.Peer.
func (d *Device) Drain() error { d.Synchronizations.Add(1); return nil }

// At returns the memory from an address to the end of its buffer.
func (d *Device) At(address uint64) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.buffers[address>>32-1][uint32(address):]
}

type buffer struct {
	device  *Device
	address uint64
}

func (b buffer) Address() uint64 { return b.address }
func (b buffer) Free()           { b.device.Frees.Add(1) }

// Alloc implements mem.Space.
func (d *Device) Alloc(bytes int) (mem.Buffer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	memory := kernel.Aligned(bytes)
	for i := range memory {
		memory[i] = 0xA5
	}
	d.buffers = append(d.buffers, memory)
	return buffer{d, uint64(len(d.buffers)) << 32}, nil
}

// Zero implements mem.Space.
func (d *Device) Zero(dst uint64, bytes int) error { clear(d.At(dst)[:bytes]); return nil }

// Upload implements mem.Space.
func (d *Device) Upload(dst uint64, src []byte) error {
	d.Transfers.Add(1)
	copy(d.At(dst)[:len(src)], src)
	return nil
}

// Download implements mem.Space.
func (d *Device) Download(dst []byte, src uint64) error {
	d.Transfers.Add(1)
	copy(dst, d.At(src)[:len(dst)])
	return nil
}

// Copy implements mem.Space.
func (d *Device) Copy(dst, src mem.Strided) error {
	view := func(s mem.Strided) *mem.View {
		return &mem.View{Block: mem.Borrow(d.At(s.Base)), Type: s.Type, Layout: s.Layout}
	}
	return mem.Copy(nil, view(dst), view(src))
}
