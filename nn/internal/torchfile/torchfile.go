// Package torchfile finds the tensors in a file that torch.save wrote, without running any code in it.
package torchfile

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/nn/internal/walk"
)

// The limits of the containers around the tensors, which may hold each other many times.
const (
	maxDepth     = 32
	maxNameBytes = 32 << 20 // of the names of all that they hold

	// So that many small shards cannot add up, names may also have only so many times the bytes of the file, and so many besides.
	nameGrowth, spareNameBytes = 64, 64 << 10
)

const saveAgain = "load it in Python and save it again"

var (
	errTruncated  = errors.New("it is truncated")
	errCompressed = errors.New("it was compressed afterwards; " + saveAgain)
)

// legacyMagic is the pickled number with which the format before PyTorch 1.6 begins.
var legacyMagic = []byte("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")

func isZip(start []byte) bool { return bytes.HasPrefix(start, []byte("PK\x03\x04")) }

// Begins reports whether the first 32 bytes of a file may be those of torch.save.
func Begins(start []byte) bool {
	return isZip(start) || bytes.HasPrefix(start, []byte{0x80}) && bytes.Contains(start, legacyMagic)
}

// Read returns the tensors of a file, named by the keys and indices that lead to them. Other values are left out.
func Read(file *io.SectionReader) (map[string]tensorio.Stored, error) {
	start := make([]byte, 4)
	_, _ = file.ReadAt(start, 0) // a failure comes again
	read := readLegacy
	if isZip(start) {
		read = readZip
	}
	root, order, err := read(file)
	c := collector{order: order, tensors: map[string]tensorio.Stored{}, room: min(maxNameBytes, nameGrowth*file.Size()+spareNameBytes)}
	if err == nil {
		err = c.collect("", root, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the file as one of torch.save: %w", err)
	}
	return c.tensors, nil
}

// readZip reads FOLDER/data.pkl, whose storages are the members FOLDER/data/KEY.
func readZip(file *io.SectionReader) (root any, order binary.ByteOrder, err error) {
	archive, err := zip.NewReader(file, file.Size())
	if errors.Is(err, zip.ErrFormat) {
		return nil, nil, fmt.Errorf("%w, or damaged: %w", errTruncated, err)
	} else if err != nil {
		return nil, nil, err
	}
	members := map[string]*zip.File{}
	for _, f := range archive.File {
		_, name, _ := strings.Cut(f.Name, "/")
		members[name] = f
	}
	switch {
	case members["data.pkl"] == nil:
		return nil, nil, errors.New("it is a zip archive with no data.pkl; package npy reads those of numpy.savez")
	case members["constants.pkl"] != nil:
		return nil, nil, errors.New("it is a TorchScript program; save the model's state_dict() instead")
	case members["data.pkl"].Method != zip.Store:
		return nil, nil, errCompressed
	}
	pickle, err := contents(members["data.pkl"], maxPickleBytes+1)
	if err != nil {
		return nil, nil, err
	}
	m := newMachine(bytes.NewReader(pickle))
	if root, err = m.load(); err != nil {
		return nil, nil, err
	}
	for key, s := range m.storages {
		f := members["data/"+key]
		if f == nil {
			return nil, nil, fmt.Errorf("it has no storage %q", key)
		} else if f.Method != zip.Store {
			return nil, nil, errCompressed
		}
		offset, err := f.DataOffset()
		if err != nil {
			return nil, nil, err
		} else if f.UncompressedSize64 < uint64(s.bytes) || offset < 0 || s.bytes > file.Size()-offset {
			return nil, nil, fmt.Errorf("storage %q: %w", key, errTruncated)
		}
		s.data = io.NewSectionReader(file, offset, s.bytes)
	}
	if f := members["byteorder"]; f != nil {
		if text, err := contents(f, 16); err != nil || string(text) == "big" {
			return root, binary.BigEndian, err
		}
	}
	return root, binary.LittleEndian, nil
}

func contents(f *zip.File, limit int) ([]byte, error) {
	r, err := f.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return tensorio.ReadUpTo(r, limit)
}

// readLegacy reads five pickles: the magic number, a version, facts about the system, the contents, and
// the keys of the storages. Those follow in that order, each after its number of elements.
func readLegacy(file *io.SectionReader) (root any, order binary.ByteOrder, err error) {
	m := newMachine(io.NewSectionReader(file, 0, file.Size()))
	pickles := make(tuple, 5)
	for i := range pickles {
		if pickles[i], err = m.load(); err != nil {
			return nil, nil, err
		}
	}
	keys, offset := at[*list](m, pickles, 4), m.read
	for i := 0; m.err == nil && i < len(keys.items); i++ {
		s := m.storages[at[string](m, keys.items, i)]
		if !m.require(s != nil && s.data == nil) {
			break
		}
		var count [8]byte
		if s.bytes > file.Size()-offset-8 {
			m.fail(errTruncated)
		} else if n, err := file.ReadAt(count[:], offset); n < 8 {
			m.fail(err)
		}
		m.require(binary.LittleEndian.Uint64(count[:]) == uint64(s.bytes/int64(s.size)))
		s.data, offset = io.NewSectionReader(file, offset+8, s.bytes), offset+8+s.bytes
	}
	return pickles[3], binary.LittleEndian, m.err
}

type collector struct {
	order   binary.ByteOrder
	tensors map[string]tensorio.Stored
	room    int64 // for names
}

func (c *collector) collect(name string, value any, depth int) (err error) {
	if c.room -= int64(len(name) + 8); depth > maxDepth || c.room < 0 {
		return fmt.Errorf("its containers are above the limits of %d levels, and %d MiB of names or %d times the file", maxDepth, maxNameBytes>>20, nameGrowth)
	}
	switch v := value.(type) {
	case *list:
		return c.collect(name, tuple(v.items), depth)
	case tuple:
		for i := 0; i < len(v) && err == nil; i++ {
			err = c.collect(walk.Join(name, strconv.Itoa(i)), v[i], depth+1)
		}
	case *dict:
		for i := 0; i < len(v.pairs) && err == nil; i += 2 {
			key := "?"
			switch v.pairs[i].(type) {
			case string, int64:
				key = fmt.Sprint(v.pairs[i])
			}
			err = c.collect(walk.Join(name, key), v.pairs[i+1], depth+1)
		}
	case *tensor:
		if _, ok := c.tensors[name]; ok {
			return fmt.Errorf("two tensors are named %.200q", name)
		} else if v.storage.data == nil {
			return fmt.Errorf("tensor %.200q has no storage", name)
		}
		s := tensorio.Stored{Data: v.storage.data, Order: c.order, Type: v.dataType, Float8: v.float8, Layout: v.layout}
		if v.dataType == 0 {
			s.Err = fmt.Errorf("its type %s has no counterpart in Reef", v.name)
		}
		c.tensors[name] = s
	}
	return err
}
