package driver

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reef-ml/reef/internal/dtype"
)

// Operation is a call of a library, with its algorithm chosen for one set of shapes.
// It counts as a use of that library, and Queue may be captured.
type Operation interface {
	Queue(s Stream, addresses []uint64) error
	// Release must come after the last work that Queue queued has ended.
	Release()
}

// WithWorkspace is an Operation that takes one more address, that of a workspace. A convolution needs it, after its
// input, weight and output. A product that gets it may run beside others.
type WithWorkspace interface {
	Operation
	WorkspaceBytes() int
}

// ErrDeclined is matched by the error of a library that has no suitable algorithm.
var ErrDeclined = errors.New("no suitable algorithm")

// declined makes any error but a full device match ErrDeclined.
func declined(err error) error {
	if err == nil || errors.Is(err, ErrOutOfMemory) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDeclined, err)
}

// typeTable has a library's number for each type that it takes.
type typeTable struct {
	library string
	codes   map[dtype.Type]uint32
}

// The values of cudaDataType, cudnnDataType_t and ncclDataType_t.
var (
	blasTypes = typeTable{"cuBLAS", map[dtype.Type]uint32{dtype.Float32: 0, dtype.Float64: 1, dtype.Float16: 2, dtype.BFloat16: 14}}
	dnnTypes  = typeTable{"cuDNN", map[dtype.Type]uint32{dtype.Float32: 0, dtype.Float64: 1, dtype.Float16: 2, dtype.BFloat16: 9}}
	ncclTypes = typeTable{"NCCL", map[dtype.Type]uint32{
		dtype.Int8: 0, dtype.Uint8: 1, dtype.Int32: 2, dtype.Int64: 4,
		dtype.Float16: 6, dtype.Float32: 7, dtype.Float64: 8, dtype.BFloat16: 9,
	}}
)

// check returns an error if the library lacks one of the types.
func (t typeTable) check(types ...dtype.Type) error {
	for _, wanted := range types {
		if _, ok := t.codes[wanted]; !ok {
			var names []string
			for _, known := range slices.Sorted(maps.Keys(t.codes)) {
				names = append(names, known.String())
			}
			return fmt.Errorf("%s has no %v, only %s", t.library, wanted, strings.Join(names, ", "))
		}
	}
	return nil
}
