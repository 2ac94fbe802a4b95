package cpu

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
)

// work estimates the time of a kernel, in additions.
func work(k *plan.Kernel) float64 {
	perElement := 1
	for i := range k.Code {
		if perElement++; k.Code[i].Fn != nil {
			perElement += k.Code[i].Fn.Cost - 1
		}
	}
	switch k.Op {
	case plan.Grouped:
		return loopWork(k.Group.(*plan.Loop))
	case ir.Map:
		return float64(k.N) * float64(perElement)
	case ir.Reduce:
		return float64(k.Outer*k.Len*k.Inner) * float64(perElement)
	}
	const multiplyAdd = 1.0 / 8
	results, arguments := float64(k.Out.Layout.Len()), 0.0
	for i := range k.In {
		arguments += float64(k.In[i].Layout.Len())
	}
	if k.Op == ir.MatMul {
		return arguments + results*(1+multiplyAdd*float64(k.In[0].Layout.Shape[2]))
	}
	switch r := k.Value.Routine.(type) {
	case ir.Conv:
		return results + float64(r.Batch*r.Groups*r.H.Out*r.W.Out)*float64(r.In*r.Taps())*(1+multiplyAdd*float64(r.Out))
	case ir.Attention:
		return arguments + results + attentionWork(r)
	case ir.QuantizedProduct, ir.ByteProduct:
		return arguments + results + multiplyAdd*multiplyAdds(k)
	case ir.Pool:
		return 4 * (arguments + results + float64(r.Planes*r.H.Out*r.W.Out)*float64(r.H.Size*r.W.Size))
	case ir.ArgSort:
		return sortCost * arguments
	case ir.Host:
		return arguments + results*r.Computer.Work()
	case ir.TakeRows:
		return results
	}
	return arguments + results
}
