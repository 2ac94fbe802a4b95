package data

import (
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/storage"
)

// Table is the contents of a CSV file, with one example per row. It is a [Source], whose
// batches have the Features, the Indices and the Labels, without those that are nil.
type Table struct {
	Features *storage.Tensor // Float32 [rows, columns]
	Columns  []string        // the names of the features; see [OneHot]

	// Labels are Int64 [rows] indices into Classes. With [NumericLabel] they are
	// Float32 [rows, 1] and there are no classes. With [NoLabel] they are nil.
	Labels  *storage.Tensor
	Label   string   // the name of their column
	Classes []string // sorted, by value if all are numbers; see [Classes]

	Indices *storage.Tensor // Int64 [rows, columns of [Categories]], or nil
	Encoder *Encoder        // gives other files and records the same form
	HeldOut *Table          // the rows of [HoldOut], or nil
}

// Len returns the number of rows.
func (t *Table) Len() int {
	if t == nil || t.Features == nil || len(t.Features.Shape()) == 0 {
		return 0
	}
	return t.Features.Shape()[0]
}

// Batch returns the rows at the indices.
func (t *Table) Batch(rng *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	if t.Len() == 0 {
		return nil, errors.New("data: the table has no rows")
	}
	source, err := Tensors(slices.DeleteFunc([]*storage.Tensor{t.Features, t.Indices, t.Labels}, func(t *storage.Tensor) bool { return t == nil })...)
	if err != nil {
		return nil, err
	}
	return source.Batch(rng, indices)
}
