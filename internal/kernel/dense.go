package kernel

import "unsafe"

// Dense is a Float64 matrix with contiguous rows. Its methods are the steps of a factorisation that are too thin for a Gemm.
type Dense struct {
	Data               []float64
	Rows, Cols, Stride int
}

// vectorCols returns how many columns the assembly takes.
func (a Dense) vectorCols() int {
	if !vectorized || a.Rows == 0 || a.Cols < 4 {
		return 0
	}
	_ = a.Data[(a.Rows-1)*a.Stride+a.Cols-1]
	return a.Cols &^ 3
}

// MulVec sets y to a·x.
func (a Dense) MulVec(y, x []float64) {
	y, x = y[:a.Rows], x[:a.Cols]
	done := a.vectorCols()
	if done > 0 {
		mulVecF64(Pointer(a.Data), 8*a.Stride, a.Rows, 8*done, Pointer(y), Pointer(x))
	} else {
		clear(y)
	}
	for i, x := 0, x[done:]; i < len(y) && len(x) > 0; i++ {
		sum := y[i]
		for j, v := range a.Data[i*a.Stride+done:][:len(x)] {
			sum += v * x[j]
		}
		y[i] = sum
	}
}

// AddRows adds the rows to y, each times a factor. Those lie a step apart.
func (a Dense) AddRows(y, factors []float64, step int) {
	y = y[:a.Cols]
	done := a.vectorCols()
	if done > 0 {
		_ = factors[(a.Rows-1)*step]
		addRowsF64(Pointer(a.Data), 8*a.Stride, a.Rows, 8*done, Pointer(y), Pointer(factors), 8*step)
	}
	for i, y := 0, y[done:]; i < a.Rows && len(y) > 0; i++ {
		factor := factors[i*step]
		for j, v := range a.Data[i*a.Stride+done:][:len(y)] {
			y[j] += factor * v
		}
	}
}

// AddOuters adds p·xᵀ + q·yᵀ to a.
func (a Dense) AddOuters(p, x, q, y []float64) {
	p, x, q, y = p[:a.Rows], x[:a.Cols], q[:a.Rows], y[:a.Cols]
	done := a.vectorCols()
	if done > 0 {
		addOutersF64(Pointer(a.Data), 8*a.Stride, a.Rows, 8*done, Pointer(p), Pointer(x), Pointer(q), Pointer(y))
	}
	for i, x, y := 0, x[done:], y[done:]; i < len(p) && len(x) > 0; i++ {
		row := a.Data[i*a.Stride+done:][:len(x)]
		for j, v := range row {
			row[j] = v + p[i]*x[j] + q[i]*y[j]
		}
	}
}

// Divide divides each element, and leaves no -0.
func Divide(x []float64, divisor float64) {
	if vectorized && len(x) >= 4 {
		divideF64(Pointer(x), len(x), divisor)
		x = x[len(x)&^3:]
	}
	for i := range x {
		x[i] = x[i]/divisor + 0
	}
}

// Turn is a plane rotation, which takes x and y to Cos·x + Sin·y and Cos·y - Sin·x.
type Turn struct{ Cos, Sin float64 }

// StripCols is the width of the rows that Rotate takes.
const StripCols = 16

// Rotate turns the rows first and first+step, then the second of those and the one after, and so on.
func Rotate(strip [][StripCols]float64, first, step int, turns []Turn) {
	if _ = strip[first+step*len(turns)]; vectorized {
		rotateF64(unsafe.Pointer(&strip[first]), 8*StripCols*step, Pointer(turns), len(turns))
		return
	}
	for i, t := range turns {
		x, y := &strip[first+step*i], &strip[first+step*(i+1)]
		for j := range x {
			x[j], y[j] = t.Cos*x[j]+t.Sin*y[j], t.Cos*y[j]-t.Sin*x[j]
		}
	}
}
