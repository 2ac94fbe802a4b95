package cuda

import (
	"errors"
	"slices"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

// suitsDNN reports whether cuDNN can put a convolution on tensor cores. Without them, its
// deterministic algorithms are no faster than Reef's own, and some are twenty times slower.
func suitsDNN(c driver.Conv) bool {
	tensorCores := c.Type != dtype.Compute(c.Type) || c.Type == dtype.Float32 && c.TF32
	return tensorCores && min(c.In, c.Out) >= 8
}

func (o *operations) convolution(c driver.Conv) (driver.Convolution, error) {
	g := o.gpu
	if !g.wantsDNN(c) {
		return nil, driver.ErrDeclined
	}
	dnn, err := g.dnn()
	if err != nil {
		return nil, errors.Join(driver.ErrDeclined, err)
	}
	op, err := o.prepare(c, func() (driver.Operation, error) {
		return allocated(g, func() (driver.Operation, error) { return dnn.Prepare(c) })
	})
	if err != nil {
		return nil, err
	}
	return op.(driver.Convolution), nil
}

// convolveInDNN adds no step if it returns an error.
func (b *builder) convolveInDNN(r ir.Conv, k *plan.Kernel) error {
	op, err := b.libraries.convolution(driver.Conv{Conv: r, Type: k.Value.Type, TF32: b.tf32.Convolutions, MaxWorkspace: maxUnfoldedBytes})
	if err != nil {
		return err
	}
	tensors := slices.Insert([]operand{b.operand(k.In[0]), b.operand(k.In[1])}, int(r.Result), b.operand(k.Out))
	b.call(op, append(tensors, operand{buffer: b.scratch(dtype.Uint8, max(op.WorkspaceBytes(), 1))})...)
	return nil
}
