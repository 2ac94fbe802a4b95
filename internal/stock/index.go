package stock

import (
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

func init() { rules["byIndicesOp"], rules["byIndicesOpDiffOp"] = byIndices, byIndicesGrad }

// takesIndices reports whether n is the operand of s that holds indices.
func (s site) takesIndices(n *gorgonia.Node) bool {
	return (kind(s.op) == "byIndicesOp" || kind(s.op) == "byIndicesOpDiffOp") && n == s.in[len(s.in)-1]
}

// indexed is the first input of a site, as [outer, size, inner] around the axis that is indexed.
type indexed struct{ outer, size, inner int }

func (s site) indexed() indexed {
	shape, axis := Shape(s.in[0]), s.int("axis")
	return indexed{layout.Count(shape[:axis]), shape[axis], layout.Count(shape[axis+1:])}
}

func (at indexed) checked(indices *ir.Value) *ir.Value {
	return indices.Below(at.size, func(index int64) error {
		return fmt.Errorf("ByIndices: index %d is out of range for an axis of size %d", index, at.size)
	})
}

func byIndices(s site) *Rule {
	at := s.indexed()
	return ofTwo(s.in[0], s.in[1], func(x, indices *ir.Value) *ir.Value {
		n := indices.Len()
		firsts := x.Builder().Iota(x.Len()).View(layout.Layout{Shape: []int{at.outer, n, at.inner}, Strides: []int{at.size * at.inner, 0, 1}})
		indices = at.checked(indices).Reshape(n, 1)
		return x.Gather(firsts.Map(ir.Add, indices.Map(ir.Mul, indices.Like(float64(at.inner)))))
	})
}

func byIndicesGrad(s site) *Rule {
	at := s.indexed()
	return ofTwo(s.in[1], s.in[2], func(g, indices *ir.Value) *ir.Value {
		n, width := indices.Len(), at.outer*at.inner
		terms := Fit(g, []int{at.outer, n, at.inner}).Permute(1, 0, 2).Reshape(1, n, width)
		sums := g.Builder().Call(ir.ScatterAdd{}, g.Type, []int{1, at.size, width}, at.checked(indices).Reshape(1, n), terms)
		return sums.Reshape(at.size, at.outer, at.inner).Permute(1, 0, 2)
	})
}
