package onnx

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/nn/onnx/internal/encode"
	"github.com/reef-ml/reef/storage"
)

// source is the file that a model came from.
type source struct {
	mu   sync.Mutex
	path string
	info os.FileInfo
	// weights has an entry for each initializer of a name, in the order of reading. It is nil for one that is no weight.
	weights map[string][]*graph.Variable
}

// noteWeights finds the initializer of each weight.
func (m *Model) noteWeights(r *reader) {
	m.source.weights = map[string][]*graph.Variable{}
	for _, v := range slices.Sorted(maps.Keys(r.initializer)) {
		weight := m.variables[v]
		if _, isFixed := slices.BinarySearch(m.fixed, v); isFixed {
			weight = nil
		}
		m.source.weights[r.initializer[v]] = append(m.source.weights[r.initializer[v]], weight)
	}
}

// noteFile lets Save find the file again, and see whether it has changed.
func (s *source) noteFile(path string, file *os.File) {
	var err error
	s.info, err = file.Stat()
	refuseIf(err)
	s.path, err = filepath.Abs(path)
	refuseIf(err)
}

// Save writes the file that the model was loaded from again, with the present values of its weights. All else
// stays as it is, also what [Outputs] cut off. That file must not have changed, other than by this model's Save.
//
// It replaces a file at path atomically, and that may be the source. External data stays
// external, in one new file whose name is the path with ".data" or ".N.data" added.
func (m *Model) Save(path string) error {
	if m == nil || m.main == nil {
		return errors.New("onnx: the model is nil; make one with onnx.Load")
	}
	m.source.mu.Lock()
	defer m.source.mu.Unlock()
	if err := attempt(func() { m.source.save(path) }); err != nil {
		return fmt.Errorf("onnx: saving %s: %w", path, err)
	}
	return nil
}

func (s *source) save(path string) {
	if now, err := os.Stat(s.path); err != nil || now.Size() != s.info.Size() || !now.ModTime().Equal(s.info.ModTime()) {
		refuse("%s, which has the graph, is gone or has changed since it was loaded; nn.Save can still keep the weights", s.path)
	}
	file, size := openRegular(s.path)
	w := rewriter{reader: newReader(s.path, int(size)), weights: map[*byte]*graph.Variable{}}
	w.file, w.unread, w.opened = io.NewSectionReader(file, 0, size), map[*storage.Tensor]tensorio.Stored{}, []io.Closer{file}
	defer w.close()
	model, found := skim(w.file), map[string][]message{}
	w.findInitializers(model.part(7), found)
	var variables []*graph.Variable
	for name, weights := range s.weights {
		for i, v := range weights {
			if v != nil && len(found[name]) != len(weights) {
				refuse("the weight %q lies in a function, so each call has a copy of its own; use Export", name)
			} else if v != nil {
				w.weights[&found[name][i][0]], variables = v, append(variables, v)
			}
		}
	}
	refuseIf(encode.Write(path, variables, func(f *encode.File) encode.Message {
		w.to = f
		// Windows replaces no file that is open.
		return append(w.message(model, modelProto, 0), encode.Later(0, func(io.Writer) error { w.close(); return nil })...)
	}))
	written, err := os.Stat(path)
	if now, _ := os.Stat(s.path); err == nil && os.SameFile(written, now) {
		s.info = now
	}
}

// rewriter copies a skimmed file.
type rewriter struct {
	*reader
	to      *encode.File
	weights map[*byte]*graph.Variable // by the first byte of their TensorProto
}

// findInitializers lists those of each name in the order in which the reader meets them.
func (w rewriter) findInitializers(g message, found map[string][]message) {
	for _, t := range w.parts(g, 5) {
		found[string(t.part(8))] = append(found[string(t.part(8))], t)
	}
	for _, n := range w.parts(g, 1) {
		for _, a := range w.parts(n, 5) {
			w.findInitializers(a.part(6), found)
		}
	}
}

// functionProto is a kind of message that is not skimmed, but may have external data.
const functionProto = -1

// message copies one of a kind, with each tensor placed anew.
func (w rewriter) message(m message, kind, depth int) (out encode.Message) {
	if depth > 3*maxDepth+3 {
		refuse("graphs are nested more than %d deep", maxDepth)
	} else if kind == tensorProto {
		return w.tensor(m)
	}
	for number, f := range m.fields() {
		inner := innerKinds[max(kind, 0)][number]
		if kind == modelProto && number == 25 {
			inner = functionProto
		} else if kind == functionProto && number == 7 {
			inner = nodeProto
		}
		if inner == 0 {
			out = append(out, f.encoded(number)...)
		} else {
			out = append(out, encode.Nest(number, w.message(f.message(), inner, depth+1))...)
		}
	}
	return out
}

// elementFields are those of a TensorProto that hold its elements, or say where they are.
var elementFields = []protowire.Number{4, 5, 7, 9, 10, 13, 14, skippedField}

func (w rewriter) tensor(m message) (out encode.Message) {
	isExternal, isSkipped := false, false
	for number, f := range m.fields() {
		if isExternal, isSkipped = isExternal || number == 14 && f.int() == 1, isSkipped || number == skippedField; !slices.Contains(elementFields, number) {
			out = append(out, f.encoded(number)...)
		}
	}
	if len(m) > 0 && w.weights[&m[0]] != nil {
		return append(out, w.to.Place(encode.Elements(w.to.Value(w.weights[&m[0]])), isExternal)...)
	} else if !isExternal && !isSkipped {
		return encode.Raw(m)
	}
	name, t := w.reader.tensor(m)
	if t == nil {
		refuse("the tensor %q is of a type that Reef lacks", name)
	}
	elements := encode.Elements(t)
	if from, ok := w.unread[t]; ok {
		elements = encode.Later(from.Data.Size(), func(to io.Writer) error {
			_, err := io.CopyN(to, from.Data, from.Data.Size())
			return err
		})
	}
	return append(out, w.to.Place(elements, isExternal)...)
}

// encoded returns f as the field of a number.
func (f field) encoded(number protowire.Number) encode.Message {
	data := protowire.AppendTag(nil, number, f.kind)
	switch f.kind {
	case protowire.VarintType:
		return encode.Raw(protowire.AppendVarint(data, f.number))
	case protowire.Fixed32Type:
		return encode.Raw(protowire.AppendFixed32(data, uint32(f.number)))
	case protowire.Fixed64Type:
		return encode.Raw(protowire.AppendFixed64(data, f.number))
	}
	return encode.Nest(number, encode.Raw(f.data))
}
