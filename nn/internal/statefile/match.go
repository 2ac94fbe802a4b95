package statefile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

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

// Match compares the variables with some entries of a file, going by its header alone. Any one name will do
// for a tied variable. A lenient match converts floats, quantises as stored says, and treats a batch norm's counter as PyTorch does.
func (vs *Variables) Match(file *File, entries []string, lenient bool) (*Update, Mismatch) {
	var m Mismatch
	u, follows := &Update{file: file}, file
	if !lenient {
		follows = nil
	}
	vs, adopted, err := vs.stored(follows)
	if u.adopted = adopted; err != nil {
		m.Reject("the model", "%v", err)
		return u, m
	}
	present := map[string]bool{}
	for _, name := range entries {
		if present[name] = true; !vs.Has(name) {
			m.Unexpected = append(m.Unexpected, name)
		}
	}
	for _, v := range vs.list {
		found := slices.ContainsFunc(vs.slots[v], func(s Slot) bool { return present[s.Name] })
		var fitting []source
		notes := graphs.Notes(v)
		if !found && notes.Optional.Load() {
			u.variables, u.sources = append(u.variables, v), append(u.sources, []source{zerosFor(v)})
			continue
		}
		for _, slot := range vs.slots[v] {
			isCounter := lenient && strings.HasSuffix("."+slot.Name, ".num_batches_tracked") && len(v.Shape()) == 0
			if !present[slot.Name] {
				if !found && !isCounter && slot.First == 0 {
					m.Missing = append(m.Missing, slot.Name)
				}
				continue
			}
			s := file.tensors[slot.Name]
			if isCounter && slices.Equal(s.Layout.Shape, []int{1}) {
				s.Layout = layout.Layout{Offset: s.Layout.Offset}
			}
			switch dt, want := storage.DataType(s.Type), slot.shape(v); {
			case s.Err != nil:
				m.Reject(slot.Name, "%v", s.Err)
			case slices.Equal(s.Layout.Shape, want) && (dt == v.DataType() || (lenient || notes.Widened.Load()) && dt.IsFloat() && v.DataType().IsFloat()):
				s.Layout = slot.within(s.Layout, v)
				fitting = append(fitting, source{slot.Name, s})
			case slices.Equal(want, v.Shape()):
				m.Reject(slot.Name, "the file has %v%v, the variable is %v%v", dt, s.Layout.Shape, v.DataType(), want)
			default:
				m.Reject(slot.Name, "the file has %v%v, the model needs %v%v there", dt, s.Layout.Shape, v.DataType(), want)
			}
		}
		if len(fitting) > 0 {
			u.variables, u.sources = append(u.variables, v), append(u.sources, fitting)
		}
	}
	return u, m
}

// Slot is where a file has a variable.
type Slot struct {
	Name       string
	Transposed bool // the entry has its axes in reverse
	// If Rows is not 0, the entry has that many along the variable's first axis, and the variable begins at First.
	First, Rows int
}

// shape returns that of the whole entry.
func (s Slot) shape(v *graph.Variable) []int {
	shape := v.Shape()
	if s.Rows > 0 {
		shape[0] = s.Rows
	}
	if s.Transposed {
		slices.Reverse(shape)
	}
	return shape
}

// within returns the variable's part of the entry.
func (s Slot) within(entry layout.Layout, v *graph.Variable) layout.Layout {
	if s.Transposed {
		entry = reversed(entry)
	}
	if s.Rows > 0 {
		entry = entry.Slice(0, s.First, v.Shape()[0], 1)
	}
	return entry
}

func reversed(l layout.Layout) layout.Layout {
	axes := layout.AllAxes(len(l.Shape))
	slices.Reverse(axes)
	return l.Permute(axes)
}
