package cpu

import (
	"math"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// mender finishes the gradient of a convolution's input, if a weight is not finite. The tiles multiply
// that by zeros in place of outputs that do not exist, so it computes each NaN again without those.
type mender struct {
	*frame
	*plan.Kernel
}

func (m mender) Finish(first, rows, cols, stride int, s *kernel.Scratch) {
	for r := 0; r < rows && !s.Stopped(); r++ {
		if m.Value.Type == dtype.Float32 {
			mend[float32](m, first+r*stride, cols)
		} else {
			mend[float64](m, first+r*stride, cols)
		}
	}
	m.frame.Finish(first, rows, cols, stride, s)
}

func mend[T float32 | float64](m mender, first, count int) {
	c := m.Value.Routine.(ir.Conv)
	x, w, y := elements[T](m.frame, &m.Out), elements[T](m.frame, &m.In[0]), elements[T](m.frame, &m.In[1])
	for i := first; i < first+count; i++ {
		if !math.IsNaN(float64(x[i])) {
			continue
		}
		pixel, group, sum := i/(c.Groups*c.In), i/c.In%c.Groups, 0.0
		for tap := 0; tap < c.Taps() && !math.IsNaN(sum); tap++ {
			down := pixel/c.W.In%c.H.In + c.H.Padding - tap/c.W.Size*c.H.Dilation
			across := pixel%c.W.In + c.W.Padding - tap%c.W.Size*c.W.Dilation
			row, col := down/c.H.Stride, across/c.W.Stride
			if min(down, across) < 0 || down%c.H.Stride != 0 || across%c.W.Stride != 0 || row >= c.H.Out || col >= c.W.Out {
				continue
			}
			outputs := y[((pixel/(c.H.In*c.W.In)*c.H.Out+row)*c.W.Out+col)*c.Groups*c.Out:]
			for o := group * c.Out; o < (group+1)*c.Out && !math.IsNaN(sum); o++ {
				sum += float64(outputs[o]) * float64(w[(o*c.In+i%c.In)*c.Taps()+tap])
			}
		}
		x[i] = T(sum)
	}
}
