// Package resample works out which elements of an axis, and how much of each, make up those of a resized one.
package resample

import "math"

// MaxSize limits the size of a result, since its taps are kept in tables.
const MaxSize = 1 << 25

// Axis says how one axis is resized.
type Axis struct {
	In, Out int
	// Source is where element i of the result lies among those of the input.
	Source func(i float64) float64
	// Radius is 0 to take the element at or before the source, 1 for a line and 2 for a cubic.
	Radius int
	// Slope is that of the cubic filter at a distance of 1.
	Slope float64
	// Stretch, if above 1, widens the filter by as much.
	Stretch float64
	// Inside leaves out the taps beyond the ends, which otherwise read the nearest element.
	Inside bool
}

// Settings is what the options of ops.Interpolate and ops.GridSample set.
type Settings struct {
	AlignCorners, Antialias bool
	Border, Reflection      bool
	// Adjust has the last word on each axis that Interpolate is given a size for.
	Adjust func(axis int, a *Axis)
}

func (a Axis) filter(distance float64) float64 {
	switch d := math.Abs(distance); {
	case d >= float64(a.Radius):
		return 0
	case a.Radius == 1:
		return 1 - d
	case d <= 1:
		return ((a.Slope+2)*d-(a.Slope+3))*d*d + 1
	default:
		return (((d-5)*d+8)*d - 4) * a.Slope
	}
}

func (a Axis) reach() float64 { return math.Ceil(float64(a.Radius) * max(a.Stretch, 1)) }

// Bytes returns the memory that Taps takes.
func (a Axis) Bytes() int { return (8 + 32*int(a.reach())) * a.Out }

// Taps returns two tables with rows of Out entries: the indices to read, and their
// weights. If each element of the result is a copy of one, there are no weights.
func (a Axis) Taps() (indices []int64, weights []float64) {
	stretch, last, reach := max(a.Stretch, 1), float64(a.In-1), a.reach()
	taps, nearest, copies := 2*int(reach), make([]int64, a.Out), true
	indices, weights = make([]int64, taps*a.Out), make([]float64, taps*a.Out)
	for i := range a.Out {
		source, total := a.Source(float64(i)), 0.0
		nearest[i] = int64(min(max(math.Floor(source), 0), last))
		for t := range taps {
			at := math.Floor(source) - reach + float64(1+t)
			inside := min(max(at, 0), last)
			if indices[t*a.Out+i] = int64(inside); at == inside || !a.Inside {
				weights[t*a.Out+i] = a.filter((at - source) / stretch)
				total += weights[t*a.Out+i]
			}
		}
		for t := i; t < len(weights) && total != 0; t += a.Out {
			weights[t] /= total
			copies = copies && (weights[t] == 0 || indices[t] == nearest[i])
		}
	}
	if copies {
		return nearest, nil
	}
	return indices, weights
}
