// Package layout is the index arithmetic of shapes and strided views. It knows
// nothing of data types or memory.
package layout

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
)

// Limits on one tensor. They are far above real use and keep offsets from overflowing.
const (
	MaxRank  = 32
	MaxBytes = min(1<<40, math.MaxInt)
)

// Count returns the number of elements of a shape that has passed Check.
func Count(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

// CeilDiv returns how many pieces of a size it takes to cover n.
func CeilDiv(n, size int) int { return (n + size - 1) / size }

// RoundUp returns the least multiple of unit that is at least n.
func RoundUp(n, unit int) int { return CeilDiv(n, unit) * unit }

// CeilPow2 returns the least power of two that is at least n, which is positive.
func CeilPow2(n int) int { return 1 << bits.Len(uint(n-1)) }

// GCD returns the greatest common divisor of two sizes. That of zero and a size is the size.
func GCD(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// Check reports why no tensor can have this shape with elements of elemSize bytes.
func Check(shape []int, elemSize int) error {
	if len(shape) > MaxRank {
		return fmt.Errorf("rank %d is above the limit of %d", len(shape), MaxRank)
	}
	if slices.ContainsFunc(shape, func(d int) bool { return d < 0 }) {
		return fmt.Errorf("shape %v has a negative size", shape)
	}
	bytes := elemSize
	for _, d := range shape {
		// Empty axes count as 1, so that strides fit whatever the order of the axes.
		if d = max(d, 1); bytes > MaxBytes/d {
			return fmt.Errorf("shape %v is above the limit of %d bytes per tensor", shape, MaxBytes)
		}
		bytes *= d
	}
	return nil
}

// Axis resolves a possibly negative axis of a tensor of the given rank.
func Axis(axis, rank int) (int, error) {
	if axis < -rank || axis >= rank {
		return 0, fmt.Errorf("axis %d is out of range for rank %d", axis, rank)
	}
	if axis < 0 {
		axis += rank
	}
	return axis, nil
}

// Axes resolves distinct, possibly negative axes and keeps their order.
func Axes(axes []int, rank int) ([]int, error) {
	out := make([]int, len(axes))
	for i, a := range axes {
		a, err := Axis(a, rank)
		if err != nil {
			return nil, err
		}
		if slices.Contains(out[:i], a) {
			return nil, fmt.Errorf("axis %d appears twice in %v", a, axes)
		}
		out[i] = a
	}
	return out, nil
}

// AllAxes returns 0, 1, ..., rank-1.
func AllAxes(rank int) []int {
	axes := make([]int, rank)
	for i := range axes {
		axes[i] = i
	}
	return axes
}

// Permutation resolves an order of all axes. An empty one reverses them.
func Permutation(perm []int, rank int) ([]int, error) {
	if len(perm) == 0 {
		perm = AllAxes(rank)
		slices.Reverse(perm)
		return perm, nil
	}
	if len(perm) != rank {
		return nil, fmt.Errorf("permutation %v must list all %d axes", perm, rank)
	}
	return Axes(perm, rank)
}

// Resolve returns the shape that a tensor of shape from takes when reshaped to
// want, in which one size may be -1.
func Resolve(from, want []int) ([]int, error) {
	shape := append([]int{}, want...)
	free := slices.Index(shape, -1)
	if free >= 0 {
		shape[free] = 1
		if slices.Contains(shape, -1) {
			return nil, fmt.Errorf("shape %v has more than one -1", want)
		}
	}
	if err := Check(shape, 1); err != nil {
		return nil, err
	}
	n := Count(from)
	if known := Count(shape); free >= 0 {
		if known == 0 {
			return nil, fmt.Errorf("the -1 in %v is ambiguous beside a size of 0", want)
		}
		shape[free] = n / known
	}
	if Count(shape) != n {
		return nil, fmt.Errorf("cannot reshape %v (%d elements) to %v", from, n, want)
	}
	return shape, nil
}

// Broadcast returns the shape that all the given shapes broadcast to.
func Broadcast(shapes ...[]int) ([]int, error) {
	rank := 0
	for _, s := range shapes {
		rank = max(rank, len(s))
	}
	out := slices.Repeat([]int{1}, rank)
	for _, s := range shapes {
		for i, d := range s {
			switch o := &out[rank-len(s)+i]; {
			case *o == 1:
				*o = d
			case d != 1 && d != *o:
				return nil, fmt.Errorf("shapes do not broadcast: sizes %d and %d meet on axis %d", *o, d, i-len(s))
			}
		}
	}
	return out, nil
}

// Broadcasts reports whether repeating turns one shape into another.
func Broadcasts(from, to []int) bool {
	if len(from) > len(to) {
		return false
	}
	for i, d := range to[len(to)-len(from):] {
		if from[i] != d && from[i] != 1 {
			return false
		}
	}
	return true
}

// Join is Broadcast for two shapes, but returns one of them if it can.
func Join(a, b []int) ([]int, error) {
	switch {
	case Broadcasts(b, a):
		return a, nil
	case Broadcasts(a, b):
		return b, nil
	}
	return Broadcast(a, b)
}

// Without returns shape less the given axes.
func Without(shape, axes []int) []int {
	out := make([]int, 0, len(shape))
	for i, d := range shape {
		if !slices.Contains(axes, i) {
			out = append(out, d)
		}
	}
	return out
}

// Collapsed returns shape with the given axes set to 1.
func Collapsed(shape, axes []int) []int {
	out := slices.Clone(shape)
	for _, a := range axes {
		out[a] = 1
	}
	return out
}

// Pick returns the entries of s at the given axes, in their order.
func Pick(s, axes []int) []int {
	out := make([]int, len(axes))
	for i, a := range axes {
		out[i] = s[a]
	}
	return out
}

// Range resolves the bounds of a slice as Python does: negative ones count from
// the end and both are clamped. It returns the first index and how many follow
// at the given positive step.
func Range(start, stop, step, size int) (first, count int) {
	clamp := func(i int) int {
		if i < 0 {
			i += size
		}
		return min(max(i, 0), size)
	}
	start, stop = clamp(start), clamp(stop)
	if stop <= start {
		return 0, 0
	}
	return start, (stop-start-1)/step + 1
}
