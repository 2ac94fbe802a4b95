// Package npy reads and writes NumPy's .npy files and .npz archives.
//
// It reads format versions 1.0, 2.0 and 3.0, in either memory order and either
// byte order, and returns row-major tensors in host memory. It writes the logical
// values of any view on any device. A type that the other side lacks, such as
// NumPy's complex64 or Reef's BFloat16, is an error, except that uint16 is read as Int32,
// and uint32 and uint64 as Int64, if their values fit. Nothing is ever unpickled.
package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/reef-ml/reef/internal/atomicfile"
	"github.com/reef-ml/reef/internal/npyheader"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// Option configures writing.
type Option func(*options)

type options struct {
	order               binary.ByteOrder
	fortran, compressed bool
}

// FortranOrder stores the elements column by column. The array that is read back is the same.
func FortranOrder() Option { return func(o *options) { o.fortran = true } }

// BigEndian stores the most significant byte of each element first.
func BigEndian() Option { return func(o *options) { o.order = binary.BigEndian } }

// Compressed deflates an archive, as numpy.savez_compressed does. It is an error for a single array.
func Compressed() Option { return func(o *options) { o.compressed = true } }

func newOptions(opts []Option) options {
	o := options{order: binary.LittleEndian}
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	return o
}

// Load reads a .npy file, which must hold exactly one array.
func Load(path string) (*storage.Tensor, error) {
	return load(path, func(f *os.File, size int64) (*storage.Tensor, error) { return readOnly(f, size) })
}

// load hands read a file and its size, which is unknown for a pipe.
func load[T any](path string, read func(f *os.File, size int64) (T, error)) (result T, err error) {
	f, err := os.Open(path)
	if err != nil {
		return result, err
	}
	defer f.Close()
	size := int64(unknownSize)
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	if result, err = read(f, size); err != nil {
		err = fmt.Errorf("npy: %s: %w", path, err)
	}
	return result, err
}

// Read reads one array and not a byte more, so it can be called again for the next.
// If r is already at its end, the error is io.EOF. Memory grows only as data
// arrives, whatever the header claims.
func Read(r io.Reader) (*storage.Tensor, error) {
	t, err := read(r, unknownSize)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("npy: %w", err)
	}
	return t, err
}

const unknownSize = -1

// readOnly reads an array that is all of r.
func readOnly(r io.Reader, size int64) (*storage.Tensor, error) {
	t, err := read(r, size)
	if errors.Is(err, io.EOF) {
		return nil, errors.New("the file is empty")
	}
	if err != nil {
		return nil, err
	}
	// Reaching the end is also what makes an archive verify its checksum.
	switch _, err := io.ReadFull(r, make([]byte, 1)); {
	case err == nil:
		return nil, errors.New("more data follows the array; to read several arrays in a row, use Read")
	case !errors.Is(err, io.EOF):
		return nil, err
	}
	return t, nil
}

// read reads an array from r, which really holds size bytes unless that is unknownSize.
func read(r io.Reader, size int64) (*storage.Tensor, error) {
	if r == nil {
		return nil, tensorio.ErrNilReader
	}
	h, headerBytes, err := npyheader.Read(r)
	if err != nil {
		return nil, err
	}
	have := size - headerBytes
	if size == unknownSize {
		data, err := tensorio.ReadUpTo(r, int(h.Bytes()))
		if err != nil {
			return nil, err
		}
		r, have = bytes.NewReader(data), int64(len(data))
	}
	if err := h.CheckSize(have); err != nil {
		return nil, err
	}
	elements := func(shape []int) (*storage.Tensor, error) {
		if h.Unsigned {
			return tensorio.ReadUnsigned(r, h.Type.Size(), shape, h.Order)
		}
		return tensorio.Read(r, h.Type, shape, h.Order)
	}
	if !h.Fortran {
		return elements(h.Shape)
	}
	reversed := slices.Clone(h.Shape)
	slices.Reverse(reversed)
	columns, err := elements(reversed)
	if err != nil {
		return nil, err
	}
	if columns, err = columns.Transpose(); err != nil {
		return nil, err
	}
	t, err := storage.New(columns.DataType(), h.Shape...)
	if err != nil {
		return nil, err
	}
	return t, storage.Copy(t, columns)
}

// Save is [Write] to a file. If it fails or the process dies, a file that was at path is intact.
func Save(path string, t *storage.Tensor, opts ...Option) error {
	return atomicfile.Write(path, func(w io.Writer) error { return Write(w, t, opts...) })
}

// Write writes one array, by default row-major and little-endian. Like NumPy, it
// uses the oldest format version that fits, which for a tensor is always 1.0.
func Write(w io.Writer, t *storage.Tensor, opts ...Option) error {
	o, err := newOptions(opts), checkWritable(t)
	if w == nil {
		err = tensorio.ErrNilWriter
	} else if o.compressed {
		err = errors.New("only an archive can be compressed; use SaveNPZ")
	}
	if err == nil {
		err = o.write(w, t)
	}
	if err != nil {
		return fmt.Errorf("npy: %w", err)
	}
	return nil
}

func checkWritable(t *storage.Tensor) error {
	if err := tensorio.Check(t); err != nil {
		return err
	}
	if !npyheader.Has(t.DataType()) {
		return fmt.Errorf("type %v has no counterpart in NumPy; cast the tensor, or use safetensors", t.DataType())
	}
	return nil
}

func (o options) write(w io.Writer, t *storage.Tensor) error {
	_, err := w.Write(npyheader.Header{Type: t.DataType(), Order: o.order, Fortran: o.fortran, Shape: t.Shape()}.Encode())
	if err == nil && o.fortran {
		t, err = t.Transpose()
	}
	if err != nil {
		return err
	}
	return tensorio.Write(w, t, o.order)
}
