package statefile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/nn/internal/shards"
	"github.com/reef-ml/reef/nn/internal/torchfile"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

// File is the tensors of a file or of its shards, of which only the headers have been read.
type File struct {
	tensors   map[string]tensorio.Stored
	metadata  map[string]string
	size      int64
	spent     int64                        // on reading tensors
	checksums map[*io.SectionReader]string // nil if it has none
	open      []fs.File
}

// Open reads a safetensors file, one of torch.save, an index of shards, or a folder with
// one of those under a standard name. Files is nil for those of the operating system.
func Open(files fs.FS, path string) (*File, error) {
	f := new(File)
	err := f.read(func(name string) (file fs.File, err error) {
		if files == nil {
			file, err = openLocal(name)
		} else {
			file, err = files.Open(filepath.ToSlash(name))
		}
		if err == nil {
			f.open = append(f.open, file)
		}
		return file, err
	}, path)
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// openLocal opens a folder or a regular file.
func openLocal(name string) (*os.File, error) {
	if info, err := os.Stat(name); err != nil || info.IsDir() {
		return os.Open(name)
	}
	file, _, err := tensorio.OpenRegular(name)
	return file, err
}

func (f *File) read(open func(string) (fs.File, error), path string) error {
	file, err := open(path)
	if err != nil {
		return err
	}
	if info, err := file.Stat(); err == nil && info.IsDir() {
		for _, name := range shards.Standard {
			if inside, err := open(filepath.Join(path, name)); err == nil {
				file, path = inside, filepath.Join(path, name)
				break
			}
		}
	}
	data, start, err := section(file)
	if err != nil {
		return err
	}
	if !isIndex(start) {
		return f.parse(data, start)
	}
	names, places, err := shards.ReadIndex(data)
	if err != nil {
		return err
	}
	f.tensors = map[string]tensorio.Stored{}
	for _, name := range names {
		if err := f.addShard(open, filepath.Join(filepath.Dir(path), name)); err != nil {
			return fmt.Errorf("shard %s: %w", name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(places)) {
		if !f.Has(name) {
			return fmt.Errorf("the index lists %q, but %s lacks it", name, places[name])
		}
	}
	return nil
}

func (f *File) addShard(open func(string) (fs.File, error), path string) error {
	file, err := open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("it is missing") // which is not to say that there are no weights
	} else if err != nil {
		return err
	}
	var shard File
	data, start, err := section(file)
	if err == nil {
		err = shard.parse(data, start)
	}
	if err == nil && len(shard.tensors) == 0 { // or an index could have one file parsed under each of many names
		return errors.New("it has no tensors")
	}
	for _, name := range shard.Names() {
		if f.Has(name) {
			return fmt.Errorf("another shard has %q too", name)
		}
		f.tensors[name] = shard.tensors[name]
	}
	f.size += shard.size
	return err
}

// section returns all of a file, and its first bytes.
func section(f fs.File) (*io.SectionReader, []byte, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, nil, err
	}
	at, ok := f.(io.ReaderAt)
	if !ok || !info.Mode().IsRegular() {
		return nil, nil, errors.New("not a regular file with random access")
	}
	start, err := io.ReadAll(io.NewSectionReader(at, 0, min(info.Size(), 32)))
	return io.NewSectionReader(at, 0, info.Size()), start, err
}

// isIndex tells JSON from a safetensors file, whose header's length has zeros.
func isIndex(start []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(start), []byte("{")) && bytes.IndexByte(start, 0) < 0
}

func (f *File) parse(data *io.SectionReader, start []byte) (err error) {
	if f.size = data.Size(); torchfile.Begins(start) {
		f.tensors, err = torchfile.Read(data)
		return err
	}
	r, err := safetensors.NewReader(data, data.Size())
	if err != nil {
		return err
	}
	f.tensors, f.metadata = map[string]tensorio.Stored{}, r.Metadata()
	for _, name := range r.Names() {
		f.tensors[name] = tensorio.Locate(r, name)
	}
	f.expectChecksums()
	return nil
}

// NewReader is Open for one file, which the caller closes.
func NewReader(file fs.File) (*File, error) {
	data, start, err := section(file)
	if err != nil {
		return nil, err
	}
	f := new(File)
	return f, f.parse(data, start)
}

// Close closes what Open opened.
func (f *File) Close() {
	for _, file := range f.open {
		file.Close()
	}
}

// Names returns the names of the tensors, sorted.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.tensors)) }

// Has reports whether a tensor has this name.
func (f *File) Has(name string) bool {
	_, ok := f.tensors[name]
	return ok
}

// Rename gives a tensor another name, unless that is taken. It returns the name that it then has.
func (f *File) Rename(name, to string) string {
	if f.Has(to) {
		return name
	}
	f.tensors[to] = f.tensors[name]
	delete(f.tensors, name)
	return to
}

// Metadata returns that of a single safetensors file.
func (f *File) Metadata() map[string]string { return f.metadata }

// Describe returns the type and the shape of a tensor. An eight-bit float counts as Float32.
func (f *File) Describe(name string) (storage.DataType, []int, error) {
	s, ok := f.tensors[name]
	if !ok {
		return 0, nil, fmt.Errorf("there is no tensor %q", name)
	}
	return storage.DataType(s.Type), slices.Clone(s.Layout.Shape), s.Err
}

// spend comes before a tensor is read. Strides, or many names for one storage, can make a small file stand for terabytes.
func (f *File) spend(s tensorio.Stored) error {
	if f.spent += int64(s.Layout.Len() * s.ElementSize()); f.spent > 16*f.size+64<<20 {
		return fmt.Errorf("its tensors repeat its %d bytes beyond the limit of 16 times and 64 MiB", f.size)
	}
	return nil
}

// Differ reports whether the file has both tensors, and they differ in shape, type or bits.
func (f *File) Differ(a, b string) (bool, error) {
	x, y := f.tensors[a], f.tensors[b]
	if err := errors.Join(x.Err, y.Err); err != nil || !f.Has(a) || !f.Has(b) {
		return false, err
	}
	if !slices.Equal(x.Layout.Shape, y.Layout.Shape) {
		return true, nil
	}
	if err := f.spend(x); err != nil {
		return false, err
	}
	equal, err := tensorio.Equal(a, x, y)
	return !equal, err
}

// Tensor reads a tensor into new host memory.
func (f *File) Tensor(name string) (*storage.Tensor, error) {
	dt, shape, err := f.Describe(name)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(f.spend(f.tensors[name]), f.verify(name, f.tensors[name].Data)); err != nil {
		return nil, err
	}
	t, err := storage.New(dt, shape...)
	if err != nil {
		return nil, err
	}
	return t, tensorio.ReadAll([]tensorio.Transfer{{Name: name, From: f.tensors[name], To: mem.ViewOf(t)}})
}
