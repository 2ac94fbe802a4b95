package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
)

// Quantile returns the value below which a share q of the elements along the axes lie: for 0.5, the median.
// It interpolates linearly between the two nearest, as NumPy and PyTorch do, and those get the
// gradient. NaN among the elements gives NaN. Several quantiles of one node share one sort.
func Quantile(x *graph.Node, q float64, axes ...int) *graph.Node {
	c := begin("Quantile", x).floats()
	if axes = c.axes(axes); !(q >= 0 && q <= 1) {
		c.fail("q must be from 0 to 1, not %v", q)
	}
	n := count(x, axes)
	if n == 0 {
		c.fail("there are no elements to take it of")
	}
	return c.widened(func(c call) node {
		rows := rowsAlong(c.in[0], axes)
		_, indices := Sort(rows, -1)
		ranked := func(i int) node { return Squeeze(Gather(rows, -1, Slice(indices, -1, i, i+1)), -1) }
		whole, share := math.Modf(float64(q * float64(n-1))) // rounded, or arm64 would fuse it into the share
		y := ranked(int(whole))
		if share > 0 {
			next := ranked(int(whole) + 1)
			gap := Sub(next, y)
			y = Where(IsFinite(gap), Add(y, Mul(gap, share)), Add(Mul(y, 1-share), Mul(next, share)))
		}
		last := ranked(n - 1)
		return Where(IsNaN(last), last, y)
	})
}
