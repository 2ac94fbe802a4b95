package tensorio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Widened returns the type that holds unsigned integers of 2, 4 or 8 bytes, which Reef lacks.
func Widened(size int) storage.DataType {
	if size == 2 {
		return storage.Int32
	}
	return storage.Int64
}

// ReadUnsigned is Read for unsigned integers of 2, 4 or 8 bytes. The tensor has the Widened type.
func ReadUnsigned(r io.Reader, size int, shape []int, order binary.ByteOrder) (*storage.Tensor, error) {
	t, err := storage.New(Widened(size), shape...)
	if err != nil || t.Len() == 0 {
		return t, err
	}
	if err := withBytes(mem.ViewOf(t), mem.Overwrite, func(wide []byte) error { return readWidened(r, wide, size, order) }); err != nil {
		return nil, err
	}
	return t, nil
}

func readWidened(r io.Reader, wide []byte, size int, order binary.ByteOrder) error {
	if Widened(size) == storage.Int32 {
		return ReadInts(r, kernel.Slice[int32](kernel.Pointer(wide), len(wide)/4), size, false, order)
	}
	return ReadInts(r, kernel.Slice[int64](kernel.Pointer(wide), len(wide)/8), size, false, order)
}

// ReadInts fills values with the next integers of r, which have 1, 2, 4 or 8 bytes each.
func ReadInts[T int32 | int64](r io.Reader, values []T, size int, signed bool, order binary.ByteOrder) error {
	buffer := kernel.Aligned(min(len(values)*size, bufferedBytes))
	for len(values) > 0 {
		n := min(len(values), len(buffer)/size)
		if _, err := io.ReadFull(r, buffer[:n*size]); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		reorder(buffer[:n*size], size, order)
		switch size {
		case 1:
			widen[int8, uint8](values[:n], buffer, signed)
		case 2:
			widen[int16, uint16](values[:n], buffer, signed)
		case 4:
			widen[int32, uint32](values[:n], buffer, signed)
		default:
			convert[int64](values[:n], buffer)
			if i := slices.IndexFunc(values[:n], func(v T) bool { return v < 0 }); i >= 0 && !signed {
				return fmt.Errorf("the uint64 %d does not fit in an Int64", uint64(values[i]))
			}
		}
		values = values[n:]
	}
	return nil
}

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32
}

func widen[Signed, Unsigned, To integer](to []To, from []byte, signed bool) {
	if signed {
		convert[Signed](to, from)
	} else {
		convert[Unsigned](to, from)
	}
}

func convert[From, To integer](to []To, from []byte) {
	for i, v := range kernel.Slice[From](kernel.Pointer(from), len(to)) {
		to[i] = To(v)
	}
}
