package kernel

import (
	"math"
	"unsafe"
)

// TileAffine is an Affine without a residual, which a convolution applies to its sums while they are in registers.
// A nil row is left out. Low is not -0, and High is zero only in the zero value, which does nothing.
type TileAffine struct {
	Mean, Scale, Bias unsafe.Pointer
	Factor, Low, High float32
}

// TakesAffine reports whether a convolution can have one whose rows have the given length.
func (c *Conv) TakesAffine(length int) bool {
	return c.size == 4 && c.pairs == nil && !c.staged && length == c.groups*c.columns
}

// aim prepares the tiles that begin at a column.
func (t *TileAffine) aim(a *convArgs, column int) {
	if a.finishes = t.High != 0; !a.finishes {
		return
	}
	row := func(p unsafe.Pointer, i int) uintptr {
		if p == nil {
			return addressOf(neutralRows()[i])
		}
		return uintptr(p) + uintptr(4*column)
	}
	a.mean, a.scale, a.bias = row(t.Mean, 0), row(t.Scale, 1), row(t.Bias, 2)
	a.factor, a.low, a.high = t.Factor, t.Low, t.High
	// The maximum of x86 that keeps a NaN would also keep -0. With a bias that is not -0, there is none.
	if a.zero = 0; t.Low != 0 {
		a.zero = math.Float32frombits(1 << 31)
	}
}

// finish is the twin of that part of the tiles.
func (a *convArgs) finish(row []float32) {
	of := func(address uintptr, i int) float32 { return *at[float32](pointerTo(address), i) }
	for i, x := range row {
		row[i] = min(max(float32((float32(x*a.factor)-of(a.mean, i))*of(a.scale, i))+of(a.bias, i), a.low), a.high)
	}
}
