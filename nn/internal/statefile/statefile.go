// Package statefile moves named variables to and from safetensors files. It is
// what saving a model and saving a checkpoint have in common.
package statefile

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

// Variables are the variables of a model, in order, each with all its names.
type Variables struct {
	list   []*graph.Variable
	names  map[*graph.Variable][]string
	byName map[string]*graph.Variable
}

// Add gives a variable a name. It is an error if another has that name.
func (vs *Variables) Add(name string, v *graph.Variable) error {
	if v.DataType() == 0 {
		_, err := v.Value()
		return fmt.Errorf("%s: %w", name, err)
	}
	if other := vs.byName[name]; other == v {
		return nil
	} else if other != nil {
		return NameClash(name)
	}
	if vs.list == nil {
		vs.names, vs.byName = map[*graph.Variable][]string{}, map[string]*graph.Variable{}
	}
	if vs.names[v] == nil {
		vs.list = append(vs.list, v)
	}
	vs.names[v], vs.byName[name] = append(vs.names[v], name), v
	return nil
}

// NameClash returns the error for a name that two things have.
func NameClash(name string) error {
	return fmt.Errorf("two parts are named %q; rename one with an nn tag", name)
}

// Len returns the number of distinct variables.
func (vs *Variables) Len() int { return len(vs.list) }

// Has reports whether a variable has this name.
func (vs *Variables) Has(name string) bool { return vs.byName[name] != nil }

// Save writes one consistent state of the variables, beside some other tensors. A
// tied variable is written under all its names, or just the first.
func (vs *Variables) Save(path string, allNames bool, others map[string]*storage.Tensor, metadata map[string]string) error {
	return graphs.Lock(vs.list, false, func(views []*mem.View) error {
		tensors := map[string]*storage.Tensor{}
		maps.Copy(tensors, others)
		for i, v := range vs.list {
			names := vs.names[v]
			if !allNames {
				names = names[:1]
			}
			for _, name := range names {
				tensors[name] = bridge.TensorOf(*views[i])
			}
		}
		return safetensors.Save(path, tensors, metadata)
	})
}

// NewReader reads the header of an open file.
func NewReader(f fs.File) (*safetensors.Reader, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	at, ok := f.(io.ReaderAt)
	if !ok || !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file with random access")
	}
	return safetensors.NewReader(at, info.Size())
}

// Mismatch has the fields of nn.MismatchError.
type Mismatch struct {
	Missing    []string
	Unexpected []string
	Misshapen  map[string]string
}

// Len returns the number of differences.
func (m *Mismatch) Len() int { return len(m.Missing) + len(m.Unexpected) + len(m.Misshapen) }

// Reject records why an entry of the file does not fit.
func (m *Mismatch) Reject(name, format string, args ...any) {
	if m.Misshapen == nil {
		m.Misshapen = map[string]string{}
	}
	m.Misshapen[name] = fmt.Sprintf(format, args...)
}

// Update is the entries of a file that fit variables.
type Update struct {
	file      *safetensors.Reader
	variables []*graph.Variable
	names     [][]string // in the file, of each variable
	values    []*storage.Tensor
}

// Match compares the variables with some entries of a file, going by its header
// alone. Any one name will do for a tied variable.
func (vs *Variables) Match(file *safetensors.Reader, entries []string, convertFloats bool) (*Update, Mismatch) {
	var m Mismatch
	present := map[string]bool{}
	for _, name := range entries {
		if present[name] = true; !vs.Has(name) {
			m.Unexpected = append(m.Unexpected, name)
		}
	}
	u := &Update{file: file}
	for _, v := range vs.list {
		names := slices.DeleteFunc(slices.Clone(vs.names[v]), func(name string) bool { return !present[name] })
		if len(names) == 0 {
			m.Missing = append(m.Missing, vs.names[v]...)
		}
		var fitting []string
		for _, name := range names {
			switch dt, shape, err := file.Describe(name); {
			case err != nil:
				m.Reject(name, "%v", err)
			case slices.Equal(shape, v.Shape()) && (dt == v.DataType() || convertFloats && dt.IsFloat() && v.DataType().IsFloat()):
				fitting = append(fitting, name)
			default:
				m.Reject(name, "the file has %v%v, the variable is %v%v", dt, shape, v.DataType(), v.Shape())
			}
		}
		if len(fitting) > 0 {
			u.variables, u.names = append(u.variables, v), append(u.names, fitting)
		}
	}
	return u, m
}

// Len returns the number of variables that the update sets.
func (u *Update) Len() int { return len(u.variables) }

// Read takes the new values from the file, and changes no variable.
func (u *Update) Read() error {
	for _, names := range u.names {
		value, err := u.file.Tensor(names[0])
		if err != nil {
			return err
		}
		for _, name := range names[1:] {
			twin, err := u.file.Tensor(name)
			if err != nil {
				return err
			}
			if twin.DataType() != value.DataType() || digest(twin) != digest(value) {
				return fmt.Errorf("%s and %s are tied, but differ in the file", names[0], name)
			}
		}
		u.values = append(u.values, value)
	}
	return nil
}

func digest(t *storage.Tensor) string {
	h := sha256.New()
	_ = tensorio.Write(h, t, binary.NativeEndian) // host memory to a hash cannot fail
	return string(h.Sum(nil))
}

// Commit sets all the variables at once to what Read took. It writes their host
// sides, so no fault of a device can stop it halfway.
func (u *Update) Commit() error {
	return graphs.Lock(u.variables, true, func(views []*mem.View) error {
		for i, view := range views {
			if err := mem.Copy(nil, view, mem.ViewOf(u.values[i])); err != nil {
				return err
			}
		}
		return nil
	})
}
