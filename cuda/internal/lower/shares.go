package lower

import (
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
)

// Share is the part of a step's time that counts toward one of the plan's kernels.
type Share struct {
	Kernel   int
	Fraction float64
}

func sharesOf(p *plan.Plan, tasks []*schedule.Task) (shares []Share) {
	total := 0.0
	for _, t := range tasks {
		for _, i := range t.Origins {
			size := float64(max(p.Kernels[i].N, 1))
			if k := p.Kernels[i]; k.Op == ir.MatMul {
				size = float64(k.Value.Len()) * float64(k.In[0].Layout.Shape[2])
			} else if t.Products != nil && k.Op == ir.Call {
				size = float64(k.Value.Len()) * float64(t.Products.Depth)
			}
			shares, total = append(shares, Share{i, size}), total+size
		}
	}
	for i := range shares {
		shares[i].Fraction /= total
	}
	return shares
}
