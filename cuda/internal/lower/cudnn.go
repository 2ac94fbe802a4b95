package lower

import (
	"slices"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

// convolveInDNN adds no step if it returns an error.
func (b *builder) convolveInDNN(r ir.Conv, k *plan.Kernel) error {
	op, err := b.libraries.Convolution(driver.Conv{Conv: r.Conv, Result: driver.ConvPart(r.Result), Type: k.Value.Type, TF32: b.tf32.Convolutions, MaxWorkspace: maxUnfoldedBytes})
	if err != nil {
		return err
	}
	tensors := slices.Insert([]Operand{b.operand(k.In[0]), b.operand(k.In[1])}, int(r.Result), b.operand(k.Out))
	b.call(op, append(tensors, Operand{Buffer: b.scratch(dtype.Uint8, max(op.WorkspaceBytes(), 1))})...)
	return nil
}
