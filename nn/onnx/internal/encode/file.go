package encode

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/atomicfile"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// MaxBytes is the size of the largest protocol buffer. Tests lower it.
var MaxBytes int64 = math.MaxInt32

const (
	smallTensor = 1 << 10 // stays in the model, since runtimes read sizes and axes from there
	page        = 1 << 12 // external tensors begin on one, so that they can be mapped
)

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

// File decides where the elements of tensors go.
type File struct {
	values   map[*graph.Variable]*storage.Tensor
	isLarge  bool
	dataName string
	data     Message
	dataSize int64
}

// Elements returns the bytes of a tensor.
func Elements(t *storage.Tensor) Message {
	return Later(int64(t.Len()*t.DataType().Size()), func(w io.Writer) error { return tensorio.Write(w, t, binary.LittleEndian) })
}

// Value returns that of one of the variables that Write was given.
func (f *File) Value(v *graph.Variable) *storage.Tensor { return f.values[v] }

// Place returns the fields of a TensorProto that hold its elements, or say where they are.
func (f *File) Place(elements Message, external bool) Message {
	size := elements.size()
	if size == 0 || !external && (!f.isLarge || size < smallTensor) {
		return Nest(9, elements)
	}
	gap := -f.dataSize & (page - 1)
	offset := f.dataSize + gap
	f.data, f.dataSize = append(append(f.data, Raw(make([]byte, gap))...), elements...), offset+size
	entry := func(key string, value any) Message { return Nest(13, Text(1, key), Text(2, fmt.Sprint(value))) }
	return slices.Concat(entry("location", f.dataName), entry("offset", offset), entry("length", size), Ints(14, 1))
}

// Write replaces a file by the ModelProto that model makes from one consistent state of the variables, which are distinct.
//
// External data goes to a new file beside it. That of the model which it replaces is removed only at the end, so
// whenever it fails or the machine stops, there is a whole model at the path.
func Write(path string, variables []*graph.Variable, model func(*File) Message) error {
	return graphs.Lock(variables, false, func(views []*mem.View) error {
		values := map[*graph.Variable]*storage.Tensor{}
		for i, v := range variables {
			values[v] = bridge.TensorOf(*views[i])
		}
		dataPath, replaced := dataFiles(path)
		f := &File{values: values, dataName: filepath.Base(dataPath)}
		m := model(f)
		if m.size() > MaxBytes {
			f = &File{values: values, dataName: f.dataName, isLarge: true}
			if m = model(f); m.size() > MaxBytes {
				return errors.New("even without its weights the model is above the limit of 2 GiB")
			}
		}
		if f.data != nil {
			if err := atomicfile.Write(dataPath, f.data.writeTo); err != nil {
				return err
			}
		}
		err := atomicfile.Write(path, m.writeTo)
		if err != nil {
			replaced = []string{dataPath}
		}
		for _, spare := range replaced {
			_ = os.Remove(spare) // it only takes room
		}
		return err
	})
}

var dataSuffix = regexp.MustCompile(`^(\.\d+)?\.data$`)

// dataFiles returns a free name for the external data of a model, and the files
// of such names that only the model now at the path uses, and no copy beside it.
func dataFiles(path string) (free string, used []string) {
	folder, base := filepath.Split(path)
	entries, _ := os.ReadDir(filepath.Dir(path)) // a bad folder fails the write
	var names, others []string
	for _, e := range entries {
		if suffix, ok := strings.CutPrefix(e.Name(), base); ok && dataSuffix.MatchString(suffix) {
			names = append(names, e.Name())
		} else if e.Name() != base && strings.Contains(e.Name(), ".onnx") && !strings.HasSuffix(e.Name(), "data") {
			others = append(others, e.Name())
		}
	}
	free = base + ".data"
	for i := 1; slices.Contains(names, free); i++ {
		free = fmt.Sprint(base, ".", i, ".data")
	}
	for _, name := range names {
		uses := func(model string) bool {
			if info, err := os.Stat(folder + model); err != nil || !info.Mode().IsRegular() || info.Size() > math.MaxInt32 {
				return false
			}
			data, _ := os.ReadFile(folder + model)
			return bytes.Contains(data, Text(2, name)[0].data)
		}
		if uses(base) && !slices.ContainsFunc(others, uses) {
			used = append(used, folder+name)
		}
	}
	return folder + free, used
}
