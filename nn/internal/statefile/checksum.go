package statefile

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// checksumKey is the metadata that has the CRC-32C of each tensor's bytes, in the order of their names.
const checksumKey = "reef.crc32c"

func checksum(write func(io.Writer) error) (string, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	err := write(sum)
	return fmt.Sprintf("%08x", sum.Sum32()), err
}

// addChecksums takes tensors that cannot change until they are written.
func addChecksums(metadata map[string]string, tensors map[string]*storage.Tensor) error {
	var sums []string
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		sum, err := checksum(func(w io.Writer) error { return tensorio.Write(w, tensors[name], binary.LittleEndian) })
		if err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
		sums = append(sums, sum)
	}
	metadata[checksumKey] = strings.Join(sums, " ")
	return nil
}

// expectChecksums notes those of the metadata, if it has any. They go by a tensor's data, since its name may change.
func (f *File) expectChecksums() {
	list, ok := f.metadata[checksumKey]
	if !ok {
		return
	}
	sums := strings.Fields(list)
	f.checksums = map[*io.SectionReader]string{}
	if len(sums) != len(f.tensors) {
		sums = make([]string, len(f.tensors)) // which nothing matches
	}
	for i, name := range f.Names() {
		f.checksums[f.tensors[name].Data] = sums[i]
	}
}

// verify reads a tensor's bytes, if the file has a checksum for them.
func (f *File) verify(name string, data *io.SectionReader) error {
	want, ok := f.checksums[data]
	if !ok {
		return nil
	}
	sum, err := checksum(func(w io.Writer) error {
		_, err := io.Copy(w, io.NewSectionReader(data, 0, data.Size()))
		return err
	})
	if err == nil && sum != want {
		return fmt.Errorf("the file is damaged: %s does not match its checksum (after an edit on purpose, remove the metadata %q)", name, checksumKey)
	}
	return err
}
