// Package statefile moves named variables to and from files. It is what saving a
// model and saving a checkpoint have in common.
package statefile

import (
	"fmt"
	"maps"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

// Variables are the variables of a model, in order, each with all its places in a file.
type Variables struct {
	list   []*graph.Variable
	slots  map[*graph.Variable][]Slot
	byName map[string]*graph.Variable // the first with that name
}

// Add gives a variable a name. It is an error if another has that name.
func (vs *Variables) Add(name string, v *graph.Variable) error { return vs.Place(Slot{Name: name}, v) }

// Place is Add for a variable that may be transposed, or share an entry with others.
func (vs *Variables) Place(slot Slot, v *graph.Variable) error {
	if v.DataType() == 0 {
		_, err := v.Value()
		return fmt.Errorf("%s: %w", slot.Name, err)
	}
	if vs.list == nil {
		vs.slots, vs.byName = map[*graph.Variable][]Slot{}, map[string]*graph.Variable{}
	}
	switch other := vs.byName[slot.Name]; {
	case slices.Contains(vs.slots[v], slot):
		return nil
	case other == nil:
		vs.byName[slot.Name] = v
	case slot.Rows == 0 || other.DataType() != v.DataType() || !slices.ContainsFunc(vs.slots[other], func(s Slot) bool {
		return s.Name == slot.Name && s.Rows > 0 && s.Transposed == slot.Transposed && slices.Equal(s.shape(other), slot.shape(v))
	}):
		return NameClash(slot.Name)
	}
	if vs.slots[v] == nil {
		vs.list = append(vs.list, v)
	}
	vs.slots[v] = append(vs.slots[v], slot)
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

// Save writes one consistent state of the variables, with a tied one under all its names.
func (vs *Variables) Save(path string) error {
	return vs.gather(true, func(tensors map[string]*storage.Tensor) error {
		// Hugging Face's loaders go by this mark of PyTorch's layouts.
		return safetensors.Save(path, tensors, map[string]string{"format": "pt"})
	})
}

// SaveCheckpoint is Save with some other tensors, with a tied variable under its first name, and with checksums added to the metadata.
func (vs *Variables) SaveCheckpoint(path string, others map[string]*storage.Tensor, metadata map[string]string) error {
	return vs.gather(false, func(tensors map[string]*storage.Tensor) error {
		maps.Copy(tensors, others)
		if err := addChecksums(metadata, tensors); err != nil {
			return err
		}
		return safetensors.Save(path, tensors, metadata)
	})
}

// gather calls f with the entries of a file, while nothing can assign the variables.
func (vs *Variables) gather(allNames bool, f func(map[string]*storage.Tensor) error) error {
	vs, _, err := vs.stored(nil)
	if err != nil {
		return err
	}
	return graphs.Lock(vs.list, false, func(views []*mem.View) error {
		tensors, lacking := map[string]*storage.Tensor{}, map[string]int{}
		for i, v := range vs.list {
			if isOmitted(v, views[i]) {
				continue
			}
			slots := vs.slots[v]
			if !allNames {
				slots = slots[:1]
			}
			for _, slot := range slots {
				view := *views[i]
				if slot.Rows == 0 {
					if slot.Transposed {
						view.Layout = reversed(view.Layout)
					}
					tensors[slot.Name] = bridge.TensorOf(view)
					continue
				}
				if tensors[slot.Name] == nil {
					tensors[slot.Name], lacking[slot.Name] = bridge.TensorOf(mem.NewView(view.Type, slot.shape(v))), slot.Rows
				}
				part := *mem.ViewOf(tensors[slot.Name])
				part.Layout = slot.within(part.Layout, v)
				if err := mem.Copy(nil, &part, &view); err != nil {
					return err
				}
				lacking[slot.Name] -= v.Shape()[0]
			}
		}
		for name, rows := range lacking {
			if rows > 0 {
				return fmt.Errorf("only some parts of %s are skipped", name)
			}
		}
		return f(tensors)
	})
}
