package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// Reader reads the tensors of a file one at a time. Many goroutines may use it at once.
type Reader struct {
	locator
	data     *io.SectionReader
	entries  map[string]entry
	metadata map[string]string
}

type locator = tensorio.Locator

// NewReader reads the header of a file of the given size, and checks that its
// tensors fill the rest of the file exactly. A tensor whose type Reef lacks is an
// error only when it is asked for.
func NewReader(file io.ReaderAt, size int64) (*Reader, error) {
	if file == nil {
		return nil, fmt.Errorf("safetensors: %w", tensorio.ErrNilReader)
	}
	r := &Reader{entries: map[string]entry{}}
	r.locator = tensorio.NewLocator(r.locate)
	header, err := readHeader(io.NewSectionReader(file, 0, size))
	if err == nil {
		start := lengthBytes + int64(len(header))
		r.data = io.NewSectionReader(file, start, size-start)
		err = r.parse(header)
	}
	if err == nil {
		err = r.checkOffsets()
	}
	if err != nil {
		return nil, fmt.Errorf("safetensors: %w", err)
	}
	return r, nil
}

func readHeader(file *io.SectionReader) ([]byte, error) {
	if file.Size() < lengthBytes {
		return nil, fmt.Errorf("the file is truncated: it has only %d bytes", file.Size())
	}
	prefix := make([]byte, lengthBytes)
	if _, err := io.ReadFull(file, prefix); err != nil {
		return nil, err
	}
	switch length := binary.LittleEndian.Uint64(prefix); {
	case length > maxHeaderBytes && bytes.HasPrefix(prefix, []byte("PK\x03\x04")):
		return nil, errors.New("this is a zip archive, as torch.save and numpy.savez write, not a safetensors file")
	case bytes.HasPrefix(prefix, []byte("\x93NUMPY")):
		return nil, errors.New("this is a .npy file, which package npy reads, not a safetensors file")
	case string(prefix) == "version ":
		return nil, errors.New("this is a Git LFS pointer, not the file that it stands for; fetch that with git lfs pull")
	case length > maxHeaderBytes && prefix[0] == '{':
		return nil, errors.New("this is JSON, not a safetensors file; nn.Load reads an index of shards")
	case length > maxHeaderBytes:
		return nil, fmt.Errorf("not a safetensors file: its header would have %d bytes, above the limit of %d", length, maxHeaderBytes)
	case int64(length) > file.Size()-lengthBytes:
		return nil, fmt.Errorf("the file is truncated: it has %d bytes, and its header alone needs %d", file.Size(), lengthBytes+length)
	default:
		header := make([]byte, length)
		_, err := io.ReadFull(file, header)
		return header, err
	}
}

// unsigned has the sizes of the types that are read into a wider one.
var unsigned = map[string]int{"U16": 2, "U32": 4, "U64": 8}

// dataType returns 0 for a type that Reef lacks.
func (e entry) dataType() storage.DataType {
	if size := unsigned[e.Type]; size != 0 {
		return tensorio.Widened(size)
	}
	return storage.DataType(max(slices.Index(typeNames, e.Type), 0))
}

func (e entry) check() error {
	if e.Type == "" || e.Shape == nil || len(e.Offsets) != 2 {
		return errIncomplete
	}
	if e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] {
		return fmt.Errorf("data_offsets %v are not a range of bytes", e.Offsets)
	}
	size := cmp.Or(unsigned[e.Type], e.dataType().Size())
	if float8s[e.Type] != nil {
		size = 1
	}
	if err := layout.Check(e.Shape, max(size, 1)); err != nil {
		return err
	}
	if need, have := int64(layout.Count(e.Shape)*size), e.Offsets[1]-e.Offsets[0]; size > 0 && need != have {
		return fmt.Errorf("%s%v needs %d bytes, but its data_offsets span %d", e.Type, e.Shape, need, have)
	}
	return nil
}

// checkOffsets rules out overlaps, so that all tensors together take no more memory than the file has bytes.
func (r *Reader) checkOffsets() error {
	names := slices.SortedFunc(maps.Keys(r.entries), func(a, b string) int {
		return cmp.Or(slices.Compare(r.entries[a].Offsets, r.entries[b].Offsets), cmp.Compare(a, b))
	})
	var end int64
	for _, name := range names {
		offsets := r.entries[name].Offsets
		if offsets[0] != end {
			return fmt.Errorf("tensor %q begins at offset %d, but the data before it ends at %d", name, offsets[0], end)
		}
		end = offsets[1]
	}
	switch size := r.data.Size(); {
	case end > size:
		return fmt.Errorf("the file is truncated: its tensors need %d bytes, and it has %d for them", end, size)
	case end < size:
		return fmt.Errorf("the file has %d bytes after its last tensor", size-end)
	}
	return nil
}

// Names returns the names of the tensors, sorted.
func (r *Reader) Names() []string { return slices.Sorted(maps.Keys(cmp.Or(r, &Reader{}).entries)) }

// Metadata returns a copy of the file's metadata, or nil if it has none.
func (r *Reader) Metadata() map[string]string { return maps.Clone(cmp.Or(r, &Reader{}).metadata) }

// Describe returns the type and the shape of a tensor without reading it. It is
// an error if there is no such tensor, or Reef lacks its type.
func (r *Reader) Describe(name string) (storage.DataType, []int, error) {
	if r == nil {
		return 0, nil, errors.New("safetensors: the Reader is nil")
	}
	e, ok := r.entries[name]
	if !ok {
		return 0, nil, fmt.Errorf("safetensors: there is no tensor %q", name)
	}
	if e.dataType() == 0 {
		return 0, nil, fmt.Errorf("safetensors: tensor %q has type %s, which has no counterpart in Reef", name, e.Type)
	}
	return e.dataType(), slices.Clone(e.Shape), nil
}

var float8s = map[string]*tensorio.Float8{
	"F8_E4M3": tensorio.E4M3FN, "F8_E5M2": tensorio.E5M2, "F8_E4M3FNUZ": tensorio.E4M3FNUZ, "F8_E5M2FNUZ": tensorio.E5M2FNUZ,
}

func (r *Reader) locate(name string) tensorio.Stored {
	e := r.entries[name]
	s := tensorio.Stored{
		Data: io.NewSectionReader(r.data, e.Offsets[0], e.Offsets[1]-e.Offsets[0]), Order: binary.LittleEndian,
		Type: dtype.Float32, Float8: float8s[e.Type], Unsigned: unsigned[e.Type], Layout: layout.Contiguous(e.Shape),
	}
	if s.Float8 == nil {
		dt, _, err := r.Describe(name)
		s.Type, s.Err = dtype.Type(dt), err
	}
	return s
}

// Tensor reads a tensor into new host memory. Any byte but 0 is a true Bool.
// U16 is read as Int32, and U32 and U64 as Int64.
func (r *Reader) Tensor(name string) (*storage.Tensor, error) {
	dt, shape, err := r.Describe(name)
	if err != nil {
		return nil, err
	}
	var t *storage.Tensor
	if s := r.locate(name); s.Unsigned != 0 {
		t, err = tensorio.ReadUnsigned(s.Data, s.Unsigned, shape, s.Order)
	} else {
		t, err = tensorio.Read(s.Data, dt, shape, s.Order)
	}
	if err != nil {
		return nil, fmt.Errorf("safetensors: tensor %q: %w", name, err)
	}
	return t, nil
}
