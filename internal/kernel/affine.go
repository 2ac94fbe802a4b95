package kernel

import (
	"math"
	"sync"
	"unsafe"
)

// Affine is the Float32 maps that most often follow a product, in one pass: a batch norm or a bias, a residual,
// and a clamp. It sets Dst to min(max((Src·Factor - Mean)·Scale + Bias + Residual, Low), High), and rounds each step as its Map does.
type Affine struct {
	Dst, Src, Residual uintptr // rows that lie Stride apart
	Mean, Scale, Bias  uintptr // one row
	Factor, Low, High  float32 // no NaN
	Rows, Cols, Stride int     // in elements; Cols is a multiple of 8, up to AffineCols

	residualStride int
}

// AffineCols is the most columns of an Affine.
const AffineCols = 2048

var neutralRows = sync.OnceValue(func() (rows [3][]float32) {
	for i, v := range []float64{0, 1, math.Copysign(0, -1)} {
		rows[i] = Slice[float32](Pointer(Aligned(4*AffineCols)), AffineCols)
		Fill(rows[i], float32(v))
	}
	return rows
})

// Run leaves out the steps whose address is zero.
func (a Affine) Run(s *Scratch) {
	neutral := neutralRows()
	if a.Residual != 0 {
		a.residualStride = a.Stride
	}
	for i, p := range [...]*uintptr{&a.Mean, &a.Scale, &a.Bias, &a.Residual} {
		if *p == 0 {
			*p = addressOf(neutral[min(i, 2)])
		}
	}
	s.affine = a
	affine(&s.affine)
}

var affine = affineGo

func affineGo(a *Affine) {
	row := func(address uintptr, offset int) []float32 {
		return Slice[float32](unsafe.Add(pointerTo(address), 4*offset), a.Cols)
	}
	mean, scale, bias := row(a.Mean, 0), row(a.Scale, 0), row(a.Bias, 0)
	for r := range a.Rows {
		dst, residual := row(a.Dst, r*a.Stride), row(a.Residual, r*a.residualStride)
		for i, x := range row(a.Src, r*a.Stride) {
			dst[i] = min(max(float32((float32(x*a.Factor)-mean[i])*scale[i])+bias[i]+residual[i], a.Low), a.High)
		}
	}
}
