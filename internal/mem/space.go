// Package mem owns the bytes behind tensors: which side, host or device, holds
// the current ones, and how they move.
package mem

import (
	"errors"
	"reflect"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Space is the memory of one device. A nil Space is the host. Operations take
// effect in the order of their calls, and are done with host memory on return.
type Space interface {
	// Alloc returns memory with arbitrary contents, aligned to Alignment.
	Alloc(bytes int) (Buffer, error)
	Zero(dst uint64, bytes int) error
	Upload(dst uint64, src []byte) error
	Download(dst []byte, src uint64) error
	// Copy casts elements between views of equal length that do not overlap.
	Copy(dst, src Strided) error
}

// Linked is a Space that may be able to copy from another device without the host.
type Linked interface {
	Space
	Reaches(other Space) bool
	// Fetch copies from a Space that it Reaches, and is done with that one's memory on return.
	Fetch(dst uint64, from Space, src uint64, bytes int) error
}

// Alignment is the byte alignment that a device's programs expect of their parameters.
const Alignment = 16

// Buffer is device memory. It is also given back once it is unreachable.
type Buffer interface {
	Address() uint64
	Free()
}

// Strided is a view of device memory.
type Strided struct {
	Base   uint64
	Type   dtype.Type
	Layout layout.Layout
}

// Ref is an address on the side that was asked for.
type Ref struct {
	Host   unsafe.Pointer
	Device uint64
	Forms  *Forms // set for a constant on the host
}

// Add returns the address some bytes further on.
func (r Ref) Add(bytes int) Ref {
	if r.Host != nil {
		return Ref{Host: unsafe.Add(r.Host, bytes)}
	}
	return Ref{Device: r.Device + uint64(bytes)}
}

// Outcome is the verdict on a call that a device may still be running.
type Outcome interface {
	// Wait blocks until the call has ended and returns the fault that it met.
	Wait() error
}

// LateError is the fault of an Outcome, met on reading a result. It is the call's
// error and not the reader's, so it needs no words about the read.
type LateError struct{ error }

func (e LateError) Unwrap() error { return e.error }

// Owner is implemented by embedding a Handle, which adds no exported method to a public type.
type Owner interface{ memory() Space }

// Handle makes a device an Owner.
type Handle struct{ space Space }

// NewHandle returns the Handle of a Space.
func NewHandle(s Space) Handle { return Handle{s} }

func (h Handle) memory() Space { return h.space }

// CheckDevice refuses a device that was never opened, such as the nil pointer beside an error from cuda.Open.
func CheckDevice(o Owner) error {
	if v := reflect.ValueOf(o); o == nil || v.Kind() == reflect.Pointer && (v.IsNil() || v.Elem().IsZero()) {
		return errors.New("the device is nil or was not opened; check the error of cuda.Open")
	}
	return nil
}

// SpaceOf returns a device's memory.
func SpaceOf(o Owner) Space { return o.memory() }

// Tensor is a *storage.Tensor, which implements it by embedding a Holder.
type Tensor interface{ held() *View }

// Holder has the view of a Tensor, and adds no exported method or field to it.
type Holder struct{ view View }

// Hold returns the Holder of a view.
func Hold(v View) Holder { return Holder{v} }

func (h *Holder) held() *View { return &h.view }

// ViewOf returns the memory of a tensor.
func ViewOf(t Tensor) *View { return t.held() }

// NewTensor is set by package storage, for bridge.TensorOf.
var NewTensor func(v View) Tensor
