package statefile

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
)

// zerosFor returns the nameless source of an optional variable that a file lacks.
func zerosFor(v *graph.Variable) source {
	size, shape := v.DataType().Size(), v.Shape()
	return source{Stored: tensorio.Stored{
		Data: io.NewSectionReader(bytes.NewReader(make([]byte, size)), 0, int64(size)), Order: binary.NativeEndian,
		Type: dtype.Type(v.DataType()), Layout: layout.Layout{Shape: shape, Strides: make([]int, len(shape))},
	}}
}

// isOmitted reports whether a variable is optional and all zeros. One that cannot be read is left to fail when it is written.
func isOmitted(v *graph.Variable, view *mem.View) bool {
	if !graphs.Notes(v).Optional.Load() {
		return false
	}
	ref, err := view.Acquire(nil, mem.Read)
	if err != nil {
		return false
	}
	defer view.Block.Release(nil)
	_, size := view.Span()
	return !slices.ContainsFunc(kernel.Slice[byte](ref.Host, size), func(b byte) bool { return b != 0 })
}
