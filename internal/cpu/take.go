package cpu

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

func init() { routines[ir.TakeRows{}.Name()] = newTakeRows }

func newTakeRows(k *plan.Kernel) step {
	shape, m := k.In[0].Layout.Shape, k.In[1].Layout.Len()
	outer, n, rowBytes := shape[0], shape[1], shape[2]*k.Value.Type.Size()
	return newPass(outer*m, k.Value.Len(), func(f *frame, row int, _ *kernel.Scratch) {
		from := row/m*n + int(elements[int64](f, &k.In[1])[row%m])
		x, out := kernel.Slice[byte](f.buffers[k.In[0].Buffer], outer*n*rowBytes), kernel.Slice[byte](f.buffers[k.Out.Buffer], outer*m*rowBytes)
		copy(out[row*rowBytes:], x[from*rowBytes:][:rowBytes])
	})
}
