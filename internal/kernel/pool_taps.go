package kernel

import (
	"math"
	"unsafe"
)

// poolArgs describe a row of windows of equal size, in images whose channels are last. No count is
// zero, and steps are in bytes. The peak of a window is its first largest element, or its first NaN.
type poolArgs struct {
	x, y             uintptr // the first tap of the first window, and its one element
	count, channels  int
	xStep, yStep     int
	rows, cols       int
	rowStep, colStep int
	v                int     // the distance from x to another image like it
	divisor, factor  float64 // of an average; one is the reciprocal of the other
}

// Pooling is what a Pool computes from its operands a and b.
type Pooling int

// The kinds of Pooling.
const (
	PoolMax     Pooling = iota // the peak of each window of a, or -Inf
	PoolGather                 // the element of b at each peak of a, or zero
	PoolScatter                // at each peak of a, the sum of b over its windows
	PoolAverage                // the mean of each window of a
	PoolSpread                 // the transpose of PoolAverage
)

// vectorPools take Float32, and multiples of 16 and of 8 channels. Their twin is poolWindows.
var vectorPools [PoolSpread][2]func(*poolArgs)

func poolWindows[T float](kind Pooling, a *poolArgs) {
	for i := range a.count {
		x, y := unsafe.Add(pointerTo(a.x), i*a.xStep), Slice[T](unsafe.Add(pointerTo(a.y), i*a.yStep), a.channels)
		for c := range y {
			switch x := at[T](x, c); kind {
			case PoolMax:
				y[c] = largest(a, x)
			case PoolGather:
				y[c] = *(*T)(pointerTo(peak(a, x) + uintptr(a.v)))
			case PoolScatter:
				*(*T)(pointerTo(peak(a, x) + uintptr(a.v))) += y[c]
			default:
				y[c] = average(a, x)
			}
		}
	}
}

func tap[T float](a *poolArgs, x *T, row, col int) T {
	return *(*T)(unsafe.Add(unsafe.Pointer(x), row*a.rowStep+col*a.colStep))
}

func largest[T float](a *poolArgs, x *T) T {
	// max is the negative of min, and a chain of those is shorter on amd64.
	least := T(math.Inf(1))
	for i := range a.rows {
		for j := range a.cols {
			least = min(least, -tap(a, x, i, j))
		}
	}
	return -least
}

// flag turns a condition into a number.
func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}

// peak returns an address. Where it lies is random, so branching on it would be slow.
func peak[T float](a *poolArgs, x *T) uintptr {
	least, offset := -*x, 0 // negated, as in largest
	for i := 0; i < a.rows && least == least; i++ {
		for j := 0; j < a.cols && least == least; j++ {
			v := -tap(a, x, i, j)
			offset += (i*a.rowStep + j*a.colStep - offset) & (flag(v >= least) - 1)
			least = min(least, v)
		}
	}
	return uintptr(unsafe.Pointer(x)) + uintptr(offset)
}

func average[T float](a *poolArgs, x *T) T {
	single, double := 0.0, Wide{} // a float64 holds a sum of float32 values without overflow or drift
	for i := range a.rows {
		for j := range a.cols {
			if v := float64(tap(a, x, i, j)); unsafe.Sizeof(T(0)) == 4 {
				single += v
			} else {
				double = double.addValue(v)
			}
		}
	}
	if unsafe.Sizeof(T(0)) == 4 {
		return T(single * a.factor)
	}
	return T(double.Div(a.divisor))
}
