package cpu

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

func init() { routines[ir.Pool{}.Name()] = byFloat(newPool[float32], newPool[float64]) }

var poolings = [...]kernel.Pooling{
	ir.PoolMax: kernel.PoolMax, ir.PoolGather: kernel.PoolGather, ir.PoolScatter: kernel.PoolScatter,
	ir.PoolAverage: kernel.PoolAverage, ir.PoolSpread: kernel.PoolSpread,
}

func newPool[T float32 | float64](k *plan.Kernel) step {
	r := k.Value.Routine.(ir.Pool)
	p := kernel.NewPool[T](poolings[r.Kind], r.Pool, max(r.Channels, 1))
	dst, a, b := &k.Out, &k.In[0], &k.In[len(k.In)-1]
	return &poolStep{newPass(p.Parts(), int(min(work(k), 1<<30)), func(f *frame, part int, s *kernel.Scratch) {
		p.Do(part, elements[T](f, dst), elements[T](f, a), elements[T](f, b), s)
	}), p.TableBytes()}
}

type poolStep struct {
	*pass
	bytes int
}

func (p *poolStep) tableBytes() int { return p.bytes }
