package onnx

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/resample"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() { define(map[string]func(*call) node{"Resize": resizeOp, "Upsample": resizeOp}) }

var interpolations = map[string]ops.Interpolation{
	"nearest": ops.Nearest, "linear": ops.Linear, "bilinear": ops.Linear, "cubic": ops.Cubic, "bicubic": ops.Cubic,
}

// resizing is what happens to one axis. Its length is the size of the result before rounding, and start and end are those of the crop.
type resizing struct {
	in, out                   int
	scale, length, start, end float64
}

// sources has, for each coordinate_transformation_mode, where element i of the result lies in the input.
var sources = map[string]func(r resizing, i float64) float64{
	"asymmetric":           func(r resizing, i float64) float64 { return i / r.scale },
	"tf_half_pixel_for_nn": func(r resizing, i float64) float64 { return (i + 0.5) / r.scale },
	"half_pixel":           resizing.halfPixel,
	"half_pixel_symmetric": func(r resizing, i float64) float64 {
		return r.halfPixel(i) + float64(r.in)/2*(1-float64(r.out)/r.length)
	},
	"pytorch_half_pixel": func(r resizing, i float64) float64 { return r.halfPixel(i) * float64(min(r.out-1, 1)) },
	"align_corners":      resizing.aligned,
	"tf_crop_and_resize": func(r resizing, i float64) float64 {
		if r.out == 1 {
			return (r.start + r.end) / 2 * float64(r.in-1)
		}
		// Both products are rounded, or on arm64 they might not cancel at the first element.
		return float64(r.start*float64(r.in-1)) + float64(r.aligned(i)*(r.end-r.start))
	},
}

func (r resizing) halfPixel(i float64) float64 { return (i+0.5)/r.scale - 0.5 }

// aligned follows the standard's text, PyTorch and ONNX Runtime. The standard's cases divide by the length before rounding.
func (r resizing) aligned(i float64) float64 {
	if r.out == 1 {
		return 0
	}
	return i * float64(r.in-1) / float64(r.out-1)
}

var roundings = map[string]func(float64) float64{
	"floor": math.Floor, "ceil": math.Ceil,
	"round_prefer_floor": func(x float64) float64 { return math.Ceil(x - 0.5) },
	"round_prefer_ceil":  func(x float64) float64 { return math.Floor(x + 0.5) },
}

func resizeOp(c *call) node {
	x, mode, isOld := c.in(0), choice(c, "mode", "nearest", interpolations), c.op == "Upsample" || c.opset < 11
	source, round := choice(c, "coordinate_transformation_mode", "half_pixel", sources), choice(c, "nearest_mode", "round_prefer_floor", roundings)
	crops := c.string("coordinate_transformation_mode", "") == "tf_crop_and_resize"
	if isOld {
		source, round = sources["asymmetric"], math.Floor
	}
	c.require(mode != ops.Nearest || !c.flag("antialias"), "its antialias is not supported with the mode nearest")
	axes := c.resizings(isOld, crops)
	if opts, ok := c.asInterpolate(mode, axes, isOld); ok && c.isExport {
		var sizes []int
		for _, r := range axes[2:] {
			sizes = append(sizes, r.out)
		}
		return ops.Interpolate(x, mode, sizes, opts...)
	}
	changes := func(r resizing) bool { return r.scale != 1 || r.start != 0 || r.end != 1 }
	first := slices.IndexFunc(axes, changes)
	// As in PyTorch and ONNX Runtime, scales that leave the shape as it is move nothing.
	if first < 0 || !crops && !slices.ContainsFunc(axes, func(r resizing) bool { return r.out != r.in }) {
		return x
	}
	var sizes []int
	for _, r := range axes[first:] {
		sizes = append(sizes, r.out)
	}
	if mode != ops.Nearest && !x.DataType().IsFloat() {
		x = ops.Cast(x, storage.Float64)
	}
	y := ops.Interpolate(x, mode, sizes, func(s *resample.Settings) {
		s.Adjust = func(i int, a *resample.Axis) {
			r, round := axes[first+i], round
			if !changes(r) {
				return
			}
			if isOld && r.scale < 1 {
				round = math.Ceil
			}
			a.Slope, a.Inside = c.float("cubic_coeff_a", -0.75), c.flag("exclude_outside")
			if a.Source = func(i float64) float64 { return source(r, i) }; mode == ops.Nearest {
				// A scale has only the precision of a Float32, so an error below that must not choose the element.
				a.Source = func(i float64) float64 { return round(float64(float32(source(r, i)))) }
			}
			if c.flag("antialias") {
				a.Stretch = 1 / r.scale
			}
		}
	})
	for axis, r := range axes {
		if crops && changes(r) {
			outside := make([]bool, r.out)
			for i := range outside {
				outside[i] = source(r, float64(i)) < 0 || float32(source(r, float64(i))) > float32(r.in-1)
			}
			y = ops.Where(ops.Const(c.g, must(storage.FromSlice(outside, onAxis(r.out, axis, rank(x))...))), c.float("extrapolation_value", 0), y)
		}
	}
	dt := c.in(0).DataType()
	if y.DataType() != dt && !dt.IsFloat() {
		y = ops.Round(y)
	}
	return ops.Cast(y, dt) // which saturates
}

// asInterpolate returns the options with which ops.Interpolate does the same, if there are any.
// An export can follow that through dynamic axes, and has any other resizing as tables.
func (c *call) asInterpolate(mode ops.Interpolation, axes []resizing, isOld bool) (opts []ops.SampleOption, ok bool) {
	if len(axes) < 3 || axes[0].scale != 1 || axes[1].scale != 1 || isOld || !c.in(0).DataType().IsFloat() ||
		c.flag("antialias") || c.flag("exclude_outside") || c.float("cubic_coeff_a", -0.75) != -0.75 {
		return nil, false
	}
	isWhole := !slices.ContainsFunc(axes, func(r resizing) bool { return r.length != float64(r.out) })
	switch source := c.string("coordinate_transformation_mode", "half_pixel"); {
	case mode == ops.Nearest:
		return nil, isWhole && source == "asymmetric" && c.string("nearest_mode", "") == "floor"
	case source == "align_corners":
		return []ops.SampleOption{ops.AlignCorners()}, true
	case source == "pytorch_half_pixel":
		return nil, isWhole && !slices.ContainsFunc(axes, func(r resizing) bool { return r.out == 1 && r.in > 1 })
	default:
		return nil, isWhole && source == "half_pixel"
	}
}

// resizings reads the scales or sizes, and the crop.
func (c *call) resizings(isOld, crops bool) (all []resizing) {
	for _, n := range c.in(0).Shape() {
		all = append(all, resizing{n, n, 1, float64(n), 0, 1})
	}
	axes, scales, sizes := c.axesOr(c.ints("axes"), len(all)), c.knownFloats(2), c.knownInts(3)
	if isOld {
		scales = c.floats("scales", c.knownFloats(1)...)
	}
	c.require(min(len(scales), len(sizes)) == 0 && len(scales)+len(sizes) == len(axes), "it needs either a scale or a size for each of %d axes", len(axes))
	for i, n := range sizes {
		scales = append(scales, float64(max(n, 1))/float64(max(all[axes[i]].in, 1)))
	}
	common := choice(c, "keep_aspect_ratio_policy", "stretch", map[string]func([]float64) float64{
		"stretch": nil, "not_larger": slices.Min[[]float64], "not_smaller": slices.Max[[]float64],
	})
	for i, axis := range axes {
		r := &all[axis]
		switch {
		case sizes == nil:
			r.scale, r.length = scales[i], scales[i]*float64(r.in)
			r.out = int(float32(r.length))
		case common != nil:
			r.scale, r.length = common(scales), common(scales)*float64(r.in)
			r.out = int(math.Round(r.length))
		default:
			r.scale, r.length, r.out = scales[i], float64(sizes[i]), sizes[i]
		}
		c.require(r.scale == 1 && r.out == r.in || r.out > 0 && r.in > 0 && r.length <= resample.MaxSize, "it cannot resize an axis of %d to %v", r.in, r.length)
		if crops {
			box := c.knownFloats(1)
			c.require(len(box) == 2*len(axes) && !slices.ContainsFunc(box, func(v float64) bool { return v-v != 0 }), "its roi must be %d finite numbers", 2*len(axes))
			r.start, r.end = box[i], box[len(axes)+i]
		}
	}
	return all
}
