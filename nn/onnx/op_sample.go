package onnx

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{"GridSample": gridSampleOp, "AffineGrid": affineGridOp, "RoiAlign": roiAlignOp})
}

func gridSampleOp(c *call) node {
	opts := []ops.SampleOption{choice(c, "padding_mode", "zeros", map[string]ops.SampleOption{
		"zeros": nil, "border": ops.BorderPadding(), "reflection": ops.ReflectionPadding(),
	})}
	if c.flag("align_corners") {
		opts = append(opts, ops.AlignCorners())
	}
	x, grid := unhalved(c.in(0)), c.in(1)
	if !x.DataType().IsFloat() || grid.DataType() == storage.Float64 {
		x = ops.Cast(x, storage.Float64)
	}
	return ops.Cast(ops.GridSample(x, ops.Cast(grid, x.DataType()), choice(c, "mode", "linear", interpolations), opts...), c.in(0).DataType())
}

func affineGridOp(c *call) node {
	theta, shape := c.in(0), c.knownInts(1)
	n := len(shape) - 2
	c.require(n > 0 && slices.Equal(theta.Shape(), []int{shape[0], n, n + 1}), "its theta does not suit the size %v", shape)
	space := shape[2:]
	coordinates := []node{ops.Ones(c.g, storage.Float64, space...)}
	for i, length := range space {
		centres := ops.Sub(ops.Cast(c.steps(length, 2, i, n), storage.Float64), length-1)
		if c.flag("align_corners") {
			centres, length = ops.Sub(centres, max(2-length, 0)), max(length-1, 1) // a single point is at -1
		}
		coordinates = slices.Insert(coordinates, 0, ops.Broadcast(ops.Div(centres, length), space...))
	}
	grid := ops.MatMul(ops.Reshape(ops.Stack(-1, coordinates...), count(space), n+1), ops.SwapAxes(ops.Cast(theta, storage.Float64), 1, 2))
	return ops.Cast(ops.Reshape(grid, slices.Concat(shape[:1], space, []int{n})...), theta.DataType())
}

// bilinear reads pixels, of shape [images, height, width, channels] and zero outside, at points whose image and coordinates
// broadcast. It joins the weighted values of the four corners, which have the channels on a new last axis.
func bilinear(pixels, image, y, x node, join func(a, b node) node) (result node) {
	height, width := size(pixels, 1), size(pixels, 2)
	rows := ops.Reshape(pixels, count(pixels.Shape()[:3]), size(pixels, 3))
	tap := func(at node, side, n int) (index, weight node) {
		whole, weight := ops.Add(ops.Floor(at), side), ops.Sub(at, ops.Floor(at))
		if side == 0 {
			weight = ops.Sub(1, weight)
		}
		return ops.Clamp(ops.Cast(whole, storage.Int64), 0, n-1), ops.Where(ops.Or(ops.Less(whole, 0), ops.GreaterEqual(whole, n)), 0, weight)
	}
	for corner := range 4 {
		row, a := tap(y, corner/2, height)
		column, b := tap(x, corner%2, width)
		term := ops.Mul(ops.IndexSelect(rows, 0, ops.Add(ops.Mul(ops.Add(ops.Mul(image, height), row), width), column)), ops.Unsqueeze(ops.Mul(a, b), -1))
		if corner > 0 {
			term = join(result, term)
		}
		result = term
	}
	return result
}

// maxRoiSamples limits the points along each side of a bin.
const maxRoiSamples = 1 << 10

func roiAlignOp(c *call) node {
	x, boxes := unhalved(c.in(0)), unhalved(c.in(1))
	c.require(rank(x) == 4 && rank(boxes) == 2 && size(boxes, 1) == 4, "it takes images, and boxes of four coordinates")
	isMax, transform := choice(c, "mode", "avg", map[string]bool{"avg": false, "max": true}), "half_pixel"
	if c.opset < 16 {
		transform = "output_half_pixel"
	}
	shift := choice(c, "coordinate_transformation_mode", transform, map[string]float64{"half_pixel": 0.5, "output_half_pixel": 0})
	n, dt, scale, ratio := size(boxes, 0), x.DataType(), c.float("spatial_scale", 1), c.int("sampling_ratio", 0)
	bins, most := []int{c.int("output_height", 1), c.int("output_width", 1)}, []int{ratio, ratio}
	c.require(min(bins[0], bins[1]) > 0, "its output_height and output_width must be positive")
	edge := func(i int) node {
		return ops.Reshape(ops.Sub(ops.Mul(ops.Slice(boxes, 1, i, i+1), scale), shift), n, 1, 1)
	}
	var starts, sides, samples [2]node // by axis: where a box starts, the side of its bins, and their points
	for i := range 2 {
		if starts[i], sides[i] = edge(1-i), ops.Sub(edge(3-i), edge(1-i)); shift == 0 {
			sides[i] = ops.Maximum(sides[i], 1)
		}
		if sides[i], samples[i] = ops.Div(sides[i], bins[i]), ops.Full(c.g, dt, ratio); ratio <= 0 {
			samples[i], most[i] = ops.Ceil(sides[i]), 2
			for box := range slices.Chunk(c.knownFloats(1), 4) {
				most[i] = max(most[i], int(min((box[3-i]-box[1-i])*scale/float64(bins[i])+1.01, maxRoiSamples+1)))
			}
		}
		c.require(most[i] <= maxRoiSamples, "more than %d samples along a bin are not supported", maxRoiSamples)
	}
	join, start := ops.Add[node, node], 0.0
	if isMax {
		join, start = ops.Maximum[node, node], math.Inf(-1)
	}
	// Each step takes one point of every bin.
	pixels, image := ops.Transpose(x, 0, 2, 3, 1), ops.Reshape(ops.Cast(c.in(2), storage.Int64), n, 1, 1)
	points := ops.Arange(c.g, storage.Int64, most[0]*most[1])
	first := []node{ops.Full(c.g, dt, start, n, bins[0], bins[1], size(x, 1))}
	last, _ := ops.Scan(size(points, 0), first, []node{ops.Cast(ops.FloorDiv(points, most[1]), dt), ops.Cast(ops.Mod(points, most[1]), dt)}, func(sum, point []node) (_, _ []node) {
		var place, counts, inside [2]node
		for i := range 2 {
			within := ops.Div(ops.Mul(ops.Add(point[i], 0.5), sides[i]), ops.Maximum(samples[i], 1))
			p := ops.Add(ops.Add(starts[i], ops.Mul(ops.Cast(c.steps(bins[i], 1, i, 2), dt), sides[i])), within)
			place[i], counts[i] = ops.Clamp(p, 0, size(x, 2+i)-1), ops.Less(point[i], samples[i])
			inside[i] = ops.And(ops.GreaterEqual(p, -1), ops.LessEqual(p, size(x, 2+i)))
		}
		both := func(masks [2]node) node { return ops.Unsqueeze(ops.And(masks[0], masks[1]), -1) }
		term := ops.Where(both(inside), bilinear(pixels, image, place[0], place[1], join), 0)
		return []node{join(sum[0], ops.Where(both(counts), term, start))}, nil
	})
	total := ops.Unsqueeze(ops.Mul(ops.ReLU(samples[0]), ops.ReLU(samples[1])), -1)
	y := ops.Div(last[0], ops.Maximum(total, 1))
	if isMax {
		y = ops.Where(ops.Equal(total, 0), 0, last[0])
	}
	return ops.Cast(ops.Transpose(y, 0, 3, 1, 2), c.in(0).DataType())
}
