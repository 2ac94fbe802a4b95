// Package tensortest has what the tests of the file formats and of DLPack share.
package tensortest

import (
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/reef-ml/reef/storage"
)

// Must returns v, and panics on an error.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Of returns a tensor that owns the values, cast to dt.
func Of(dt storage.DataType, shape []int, values ...float64) *storage.Tensor {
	t := Must(storage.New(dt, shape...))
	return Must(t, storage.Copy(t, Must(Must(storage.FromSlice(values)).Reshape(shape...))))
}

// Sample returns the 2×3 tensor that the fixtures' scripts also make. Its bytes show any mix-up of orders.
func Sample(dt storage.DataType) *storage.Tensor {
	values := []float64{0, 1, 2, 3, 100, 127}
	if dt.IsFloat() {
		values = []float64{math.Copysign(0, -1), 1.5, -2, 3, 100, math.Inf(1)}
	} else if dt >= storage.Int8 {
		values[2] = -2
	}
	return Of(dt, []int{2, 3}, values...)
}

// Values returns the elements in row-major order.
func Values(t *storage.Tensor) []float64 {
	wide := Must(storage.New(storage.Float64, t.Shape()...))
	return Must(storage.ToSlice[float64](Must(wide, storage.Copy(wide, t))))
}

// Equal fails the test unless the types, the shapes and the bits of the values are the same.
func Equal(t testing.TB, what string, got, want *storage.Tensor) {
	t.Helper()
	same := func(a, b float64) bool { return math.Float64bits(a) == math.Float64bits(b) }
	if got == nil || got.DataType() != want.DataType() || !slices.Equal(got.Shape(), want.Shape()) ||
		!slices.EqualFunc(Values(got), Values(want), same) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// Views returns tensors of all the layouts that a writer meets.
func Views() map[string]*storage.Tensor {
	cube := Of(storage.Int16, []int{2, 2, 3}, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)
	onDevice := func() *storage.Tensor { return Must(cube.To(NewDevice(0))) }
	return map[string]*storage.Tensor{
		"transposed":        Must(cube.Transpose()),
		"permuted":          Must(cube.Transpose(1, 0, 2)),
		"rows":              Must(cube.Slice(0, 1, 2)),
		"columns":           Must(cube.Slice(2, 1, 3)),
		"broadcast":         Must(Sample(storage.Float32).Broadcast(2, 2, 3)),
		"scalar":            storage.Scalar(2.5),
		"empty":             Must(cube.Slice(1, 2, 2)),
		"untouched":         Must(storage.New(storage.Float32, 3)),
		"device":            onDevice(),
		"device rows":       Must(onDevice().Slice(0, 1, 2)),
		"device columns":    Must(onDevice().Slice(2, 1, 3)),
		"device transposed": Must(onDevice().Transpose()),
	}
}

// Allocated returns the bytes that were allocated while f ran.
func Allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}
