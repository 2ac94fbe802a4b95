package stock

import (
	"math"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

func init() {
	rules["maxPoolOp"], rules["maxPoolDiffOp"] = maxPool, maxPoolGrad
	rules["avgPoolOp"], rules["avgPoolDiffOp"] = averagePool, averagePoolGrad
}

func (s site) pool(kind ir.PoolKind, pooled []int) ir.Pool {
	image := Shape(s.in[0])
	// Given four paddings, Gorgonia puts the south and east ones first. With two, the sides are equal.
	return ir.Pool{Kind: kind, Pool: layout.Pool{
		Planes: image[0] * image[1],
		H:      layout.Window{In: image[2], Out: pooled[2], Size: s.int("h"), Stride: s.int("strideH"), Padding: s.int("padSouth"), Dilation: 1},
		W:      layout.Window{In: image[3], Out: pooled[3], Size: s.int("w"), Stride: s.int("strideW"), Padding: s.int("padEast"), Dilation: 1},
	}}
}

func maxPool(s site) *Rule {
	p := s.pool(ir.PoolMax, s.shape)
	return of(s.in[0], func(x *ir.Value) *ir.Value {
		y := x.Pool(p, s.shape)
		if !missesImage(p.H) && !missesImage(p.W) {
			return y
		}
		// Gorgonia starts each maximum from the lowest finite number.
		lowest := -math.MaxFloat64
		if y.Type == dtype.Float32 {
			lowest = -math.MaxFloat32
		}
		return y.Map(ir.Max, y.Like(lowest))
	})
}

// missesImage reports whether the first or the last window has only padding.
func missesImage(w layout.Window) bool {
	return w.Padding >= w.Size || (w.Out-1)*w.Stride >= w.Padding+w.In
}

func maxPoolGrad(s site) *Rule {
	pooled := Shape(s.in[1])
	p := s.pool(ir.PoolScatter, pooled)
	return ofTwo(s.in[0], s.in[2], func(x, g *ir.Value) *ir.Value { return x.Pool(p, s.shape, Fit(g, pooled)) })
}

// padded makes the padding a part of the image, since an average counts it as
// zeros and its sides may differ. It returns the new shape, and the old image's place in it.
func (s site) padded(p *ir.Pool) ([]int, layout.Layout) {
	shape := Shape(s.in[0])
	shape[2] += s.int("padNorth") + s.int("padSouth")
	shape[3] += s.int("padWest") + s.int("padEast")
	place := layout.Contiguous(shape).Slice(2, p.H.Padding, p.H.In, 1).Slice(3, p.W.Padding, p.W.In, 1)
	p.H.In, p.W.In, p.H.Padding, p.W.Padding = shape[2], shape[3], 0, 0
	return shape, place
}

func averagePool(s site) *Rule {
	p := s.pool(ir.PoolAverage, s.shape)
	shape, place := s.padded(&p)
	return of(s.in[0], func(x *ir.Value) *ir.Value {
		return x.Builder().Embed(shape, []*ir.Value{x}, []layout.Layout{place}).Pool(p, s.shape)
	})
}

func averagePoolGrad(s site) *Rule {
	pooled := Shape(s.in[1])
	p := s.pool(ir.PoolSpread, pooled)
	shape, place := s.padded(&p)
	return of(s.in[2], func(g *ir.Value) *ir.Value { return Fit(g, pooled).Pool(p, shape).View(place) })
}
