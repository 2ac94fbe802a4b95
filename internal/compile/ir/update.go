package ir

import "github.com/reef-ml/reef/internal/dtype"

// Put returns v, of shape [R,W], with the rows of src [M,W] in place of those at the Int64
// indices rows [M]. These must be in range, and equal ones must carry equal rows.
func (v *Value) Put(rows, src *Value) *Value {
	b, m, r, w := v.builder, rows.Len(), v.Shape[0], v.Shape[1]
	if src.Len() == 0 {
		return v
	}
	own := b.Iota(m)
	marks := FirstOfEach(rows, r).Map(Equal, own).Map(Where, own.Map(Add, own.Like(1)), own.Like(0))
	from := b.Call(ScatterAdd{}, dtype.Int64, []int{1, r, 1}, rows.Reshape(1, m), marks.Reshape(1, m, 1)).Reshape(r, 1).Map(Sub, own.Like(1))
	return from.Map(Less, own.Like(0)).Map(Where, v, src.Gather(from.Map(Max, own.Like(0)).Map(Mul, own.Like(float64(w))).Map(Add, b.Iota(w))))
}
