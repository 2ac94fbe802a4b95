package tensorio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/reef-ml/reef/internal/mem"
)

// Errors for a missing stream.
var (
	ErrNilReader = errors.New("the reader is nil")
	ErrNilWriter = errors.New("the writer is nil")
)

const maxInflatedBytes = 64 << 30

// CheckInflated refuses compressed data by the size that it claims, before any of it is inflated.
func CheckInflated(bytes uint64) error {
	if bytes > maxInflatedBytes {
		return fmt.Errorf("it expands to %d bytes, which is above the limit of %d GiB", bytes, maxInflatedBytes>>30)
	}
	if err := mem.Afford(int(bytes)); err != nil {
		return fmt.Errorf("it expands to %d bytes: %w", bytes, err)
	}
	return nil
}

// ReadUpTo is io.ReadAll for at most limit bytes, with an error where memory runs out.
func ReadUpTo(r io.Reader, limit int) (data []byte, err error) {
	for len(data) < limit && err == nil {
		if len(data) == cap(data) {
			more := min(max(len(data), 1<<16), limit-len(data))
			if err := mem.Afford((len(data) + more) / 4 * 5); err != nil {
				return data, err
			}
			data = slices.Grow(data, more)
		}
		var n int
		n, err = r.Read(data[len(data):min(cap(data), limit)])
		data = data[:len(data)+n]
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data, err
}

// OpenRegular looks before it opens, since opening a pipe would block, and a device may never end.
func OpenRegular(path string) (file *os.File, size int64, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	} else if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file", path)
	}
	file, err = os.Open(path)
	return file, info.Size(), err
}

// ReadFile is os.ReadFile for a regular file of at most limit bytes, with an error where memory runs out.
func ReadFile(path string, limit int) ([]byte, error) {
	file, size, err := OpenRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if size > int64(limit) {
		return nil, fmt.Errorf("it has %d bytes, which is above the limit of %d MiB", size, limit>>20)
	}
	if err := mem.Afford(int(size)); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(file, data)
	return data, err
}
