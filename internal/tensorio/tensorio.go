// Package tensorio moves the elements of tensors to and from streams of bytes, in row-major order.
package tensorio

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// pieceBytes bounds the copy that writing a view takes.
const pieceBytes = 16 << 20

// Check reports why t cannot be written.
func Check(t *storage.Tensor) error {
	if t == nil || t.Storage() == nil {
		return errors.New("the tensor is nil")
	}
	return mem.ViewOf(t).Check()
}

// Write writes the logical values of t, whatever its strides and device.
func Write(w io.Writer, t *storage.Tensor, order binary.ByteOrder) error {
	view := *mem.ViewOf(t)
	size := t.Len() * view.Type.Size()
	if size == 0 {
		return nil
	}
	if size > pieceBytes {
		shape := view.Layout.Shape
		axis := slices.IndexFunc(shape, func(d int) bool { return d > 1 })
		step := max(pieceBytes/(size/shape[axis]), 1)
		for start := 0; start < shape[axis]; start += step {
			piece, err := t.Slice(axis, start, start+step)
			if err == nil {
				err = Write(w, piece, order)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	if !t.IsContiguous() || !view.Block.Status().OnHost || !isNative(order) {
		source := view
		view = mem.NewView(view.Type, view.Layout.Shape)
		if err := mem.Copy(nil, &view, &source); err != nil {
			return err
		}
	}
	return withBytes(&view, mem.Read, func(bytes []byte) error {
		reorder(bytes, view.Type.Size(), order)
		_, err := w.Write(bytes)
		return err
	})
}

// Read returns a new tensor of the next elements of r. It allocates first, so the
// caller must know that r holds that many. Any byte but 0 is a true Bool.
func Read(r io.Reader, dt storage.DataType, shape []int, order binary.ByteOrder) (*storage.Tensor, error) {
	t, err := storage.New(dt, shape...)
	if err != nil {
		return nil, err
	}
	err = withBytes(mem.ViewOf(t), mem.Overwrite, func(bytes []byte) error {
		_, err := io.ReadFull(r, bytes)
		normalize(bytes, dtype.Type(dt), dt.Size(), order)
		return err
	})
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

func withBytes(view *mem.View, mode mem.Mode, f func([]byte) error) error {
	ref, err := view.Acquire(nil, mode)
	if err != nil {
		return err
	}
	defer view.Block.Release(nil)
	lo, hi := view.Span()
	return f(kernel.Slice[byte](ref.Host, hi)[lo:])
}

// normalize makes elements that were just read fit for use, in place.
func normalize(bytes []byte, dt dtype.Type, size int, order binary.ByteOrder) {
	reorder(bytes, size, order)
	if dt == dtype.Bool {
		for i, b := range bytes {
			bytes[i] = min(b, 1)
		}
	}
}

func isNative(order binary.ByteOrder) bool {
	probe := []byte{1, 0}
	return order.Uint16(probe) == binary.NativeEndian.Uint16(probe)
}

// reorder converts elements between the machine's byte order and another, in place.
func reorder(bytes []byte, size int, order binary.ByteOrder) {
	if !isNative(order) {
		for element := range slices.Chunk(bytes, size) {
			slices.Reverse(element)
		}
	}
}
