package data

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/npyheader"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/nn/internal/batching"
	"github.com/reef-ml/reef/storage"
)

// Tokens returns the Source of the runs of length tokens in .npy files of integers, which may be larger than memory:
// a batch reads only its own. It has the tokens and, as targets, the token after each, both Int64 [batch, length].
//
// The runs do not overlap, and none spans two files. What is left at the end of a file is unused. An array with
// several axes is one stream, row after row. The files must not change while the source is in use.
func Tokens(length int, paths ...string) (Source, error) {
	return newTokenSource("data.Tokens", length, paths, (*tokenFile).readHeader)
}

// RawTokens is [Tokens] for files without a header, as NumPy's tofile and memmap write them.
// Each token is an unsigned little-endian integer of 1, 2, 4 or 8 bytes.
func RawTokens(length, bytesEach int, paths ...string) (Source, error) {
	if !slices.Contains([]int{1, 2, 4, 8}, bytesEach) {
		return nil, fmt.Errorf("data.RawTokens: a token has 1, 2, 4 or 8 bytes, not %d", bytesEach)
	}
	return newTokenSource("data.RawTokens", length, paths, func(f *tokenFile, r io.Reader, size int64) error {
		switch {
		case isNPY(r):
			return errors.New("it is a .npy file; use Tokens")
		case size%int64(bytesEach) != 0:
			return fmt.Errorf("its %d bytes are not a whole number of tokens of %d", size, bytesEach)
		}
		f.tokens, f.size, f.order = size/int64(bytesEach), bytesEach, binary.LittleEndian
		return nil
	})
}

type tokenSource struct {
	length int
	files  []tokenFile
	ends   []int // the number of examples up to the end of each file
}

// tokenFile is read and not mapped, so that a fault of the disk is an error, and there is nothing to close.
type tokenFile struct {
	path           string
	offset, tokens int64
	size           int // of a token
	order          binary.ByteOrder
	signed         bool
}

// describer fills in where a file's tokens lie.
type describer func(f *tokenFile, r io.Reader, size int64) error

func newTokenSource(op string, length int, paths []string, describe describer) (Source, error) {
	switch {
	case length < 1:
		return nil, fmt.Errorf("%s: the length must be at least 1, but is %d", op, length)
	case len(paths) == 0:
		return nil, fmt.Errorf("%s: there are no files", op)
	}
	s, examples, most := &tokenSource{length: length}, 0, int64(0)
	for _, path := range paths {
		f, err := newTokenFile(path, describe)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", op, err)
		}
		if most = max(most, f.tokens); f.tokens > int64(length) {
			examples += int((f.tokens - 1) / int64(length))
			s.files, s.ends = append(s.files, f), append(s.ends, examples)
		}
	}
	if examples == 0 {
		return nil, fmt.Errorf("%s: an example needs more than %d tokens, but no file has more than %d", op, length, most)
	}
	return s, nil
}

func newTokenFile(path string, describe describer) (f tokenFile, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return f, err
	}
	if !info.Mode().IsRegular() {
		return f, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return f, err
	}
	defer file.Close()
	if err := describe(&f, file, info.Size()); err != nil {
		return f, fmt.Errorf("%s: %w", path, err)
	}
	f.path, err = filepath.Abs(path)
	return f, err
}

func isNPY(r io.Reader) bool {
	start, _ := io.ReadAll(io.LimitReader(r, int64(len(npyheader.Magic))))
	return string(start) == npyheader.Magic
}

func (f *tokenFile) readHeader(r io.Reader, size int64) error {
	if !isNPY(r) {
		return errors.New("it is not a .npy file; for tokens without a header, use RawTokens")
	}
	h, offset, err := npyheader.Read(io.MultiReader(bytes.NewBufferString(npyheader.Magic), r))
	switch {
	case err != nil:
		return err
	case h.Type.IsFloat() || h.Type == storage.Bool:
		return fmt.Errorf("it holds %v, and tokens are integers", h.Type)
	case h.Fortran && len(h.Shape) > 1:
		return errors.New("its array is in Fortran order; save numpy.ascontiguousarray of it")
	}
	f.offset, f.size, f.order, f.signed = offset, h.Type.Size(), h.Order, !h.Unsigned && h.Type != storage.Uint8
	f.tokens = h.Bytes() / int64(f.size)
	return h.CheckSize(size - offset)
}

// read fills run with the tokens from first on.
func (f *tokenFile) read(file *os.File, run []int64, first int64) error {
	r := io.NewSectionReader(file, f.offset+first*int64(f.size), int64(len(run)*f.size))
	return tensorio.ReadInts(r, run, f.size, f.signed, f.order)
}

func (s *tokenSource) Len() int { return s.ends[len(s.ends)-1] }

func (s *tokenSource) Batch(_ *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	if err := batching.CheckIndices(indices, s.Len()); err != nil {
		return nil, err
	}
	if err := mem.Afford(8 * (2*len(indices) + 1) * s.length); err != nil {
		return nil, err
	}
	var file *os.File
	defer func() { _ = file.Close() }()
	tokens, targets, run := make([]int64, len(indices)*s.length), make([]int64, len(indices)*s.length), make([]int64, s.length+1)
	for i, index := range indices {
		n, _ := slices.BinarySearch(s.ends, index+1)
		f := &s.files[n]
		if n > 0 {
			index -= s.ends[n-1]
		}
		if file == nil || file.Name() != f.path {
			_ = file.Close()
			var err error
			if file, err = os.Open(f.path); err != nil {
				return nil, err
			}
		}
		if err := f.read(file, run, int64(index)*int64(s.length)); err != nil {
			return nil, fmt.Errorf("%s: %w", f.path, err)
		}
		copy(tokens[i*s.length:], run[:s.length])
		copy(targets[i*s.length:], run[1:])
	}
	x, err := storage.FromSlice(tokens, len(indices), s.length)
	if err != nil {
		return nil, err
	}
	y, err := storage.FromSlice(targets, len(indices), s.length)
	return []*storage.Tensor{x, y}, err
}
