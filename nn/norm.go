package nn

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

const defaultEps = 1e-5

// LayerNorm gives the last axis a mean of 0 and a variance of 1, then scales and shifts it.
type LayerNorm struct {
	Weight, Bias *graph.Variable // [size], or nil

	size int
	eps  float64
}

// NewLayerNorm starts with a weight of ones and a bias of zeros. It takes [Eps]
// (1e-5 by default), [NoBias] and [NoAffine].
func NewLayerNorm(size int, opts ...LayerOption) (layer *LayerNorm) {
	defer keepFailure(&layer)
	return construct("NewLayerNorm", layerOptions{eps: defaultEps}, opts, "Eps", "NoBias", "NoAffine").layerNorm(size)
}

func (m maker) layerNorm(size int) *LayerNorm {
	weight, bias := m.affine(size)
	return &LayerNorm{weight, bias, size, m.eps}
}

// Forward maps [..., size] to the same shape.
func (l *LayerNorm) Forward(x *graph.Node) *graph.Node {
	constructed(l)
	u := begin("LayerNorm", x)
	u.floats(x)
	u.features("the input", x, l.size)
	return u.affine(ops.Standardize(widen(x), l.eps, -1), l.Weight, l.Bias, l.size)
}

// RMSNorm divides the last axis by its root mean square, then scales it.
type RMSNorm struct {
	Weight *graph.Variable // [size], or nil

	size int
	eps  float64
}

// NewRMSNorm starts with a weight of ones. It takes [NoAffine] and [Eps], which
// by default is 2⁻⁵² for a Float64 layer and 2⁻²³ for any other.
func NewRMSNorm(size int, opts ...LayerOption) (layer *RMSNorm) {
	defer keepFailure(&layer)
	m := construct("NewRMSNorm", layerOptions{eps: 0x1p-23, noBias: true}, opts, "Eps", "NoAffine")
	if m.dataType == storage.Float64 {
		m = construct(m.name, layerOptions{eps: 0x1p-52, noBias: true}, opts, "Eps", "NoAffine")
	}
	weight, _ := m.affine(size)
	return &RMSNorm{weight, size, m.eps}
}

// Forward maps [..., size] to the same shape.
func (l *RMSNorm) Forward(x *graph.Node) *graph.Node {
	constructed(l)
	u := begin("RMSNorm", x)
	u.floats(x)
	u.features("the input", x, l.size)
	return u.affine(ops.RMSNorm(widen(x), l.eps, -1), l.Weight, nil, l.size)
}

// GroupNorm normalises each group of channels of each example, then scales and shifts each channel.
type GroupNorm struct {
	Weight, Bias *graph.Variable // [channels], or nil

	groups, channels int
	eps              float64
}

// NewGroupNorm takes the options of [NewLayerNorm]. The groups must divide the channels.
func NewGroupNorm(groups, channels int, opts ...LayerOption) (layer *GroupNorm) {
	defer keepFailure(&layer)
	m := construct("NewGroupNorm", layerOptions{eps: defaultEps}, opts, "Eps", "NoBias", "NoAffine")
	m.require(groups > 0 && channels%groups == 0, "%d channels do not split into %d groups", channels, groups)
	weight, bias := m.affine(channels)
	return &GroupNorm{weight, bias, groups, channels, m.eps}
}

// Forward maps [batch, channels, ...] to the same shape.
func (l *GroupNorm) Forward(x *graph.Node) *graph.Node {
	constructed(l)
	u := begin("GroupNorm", x)
	perChannel, shape := u.channels(l.channels), x.Shape()
	grouped := ops.Reshape(widen(x), shape[0], l.groups, layout.Count(shape[1:])/l.groups)
	return u.affine(ops.Reshape(ops.Standardize(grouped, l.eps, -1), shape...), l.Weight, l.Bias, perChannel...)
}

// BatchNorm normalises each channel, then scales and shifts it. In training it
// uses the statistics of the batch and updates the running ones, even if it is
// frozen; otherwise it uses the running ones. See graph.Training. Those of a layer
// of halves are Float32, in which they neither stall nor overflow.
type BatchNorm struct {
	Weight, Bias      *graph.Variable // [channels], or nil
	RunningMean       *graph.Variable `nn:",buffer"` // [channels]
	RunningVar        *graph.Variable `nn:",buffer"` // [channels], unbiased
	NumBatchesTracked *graph.Variable `nn:",buffer"` // an Int64 scalar

	eps, momentum float64
	half          storage.DataType // of the layer, if its statistics are wider
}

// NewBatchNorm stands for PyTorch's BatchNorm1d, 2d and 3d. It takes [Momentum] and the options of [NewLayerNorm].
func NewBatchNorm(channels int, opts ...LayerOption) (layer *BatchNorm) {
	defer keepFailure(&layer)
	m := construct("NewBatchNorm", layerOptions{eps: defaultEps, momentum: 0.1}, opts, "Eps", "Momentum", "NoBias", "NoAffine")
	weight, bias := m.affine(channels)
	var half storage.DataType
	if m.dataType == storage.Float16 || m.dataType == storage.BFloat16 {
		half, m.dataType = m.dataType, storage.Float32
	}
	statistic := func(value float64) *graph.Variable {
		v := m.full(value, channels)
		graphs.Notes(v).Widened.Store(half != 0)
		return v
	}
	return &BatchNorm{weight, bias, statistic(0), statistic(1), graph.NewVariable(storage.Int(0)), m.eps, m.momentum, half}
}

// running reads a statistic in the type of the arithmetic.
func (l *BatchNorm) running(u use, v *graph.Variable) *graph.Node {
	if !graphs.Notes(v).Widened.Load() || l.half == 0 {
		return widen(u.read(v))
	}
	u.matches(l.half)
	return u.g.Read(v)
}

// Forward maps [batch, channels, ...] to the same shape. Training needs more than one value per channel.
func (l *BatchNorm) Forward(x *graph.Node) *graph.Node {
	constructed(l)
	u := begin("BatchNorm", x)
	mean, variance := l.running(u, l.RunningMean), l.running(u, l.RunningVar)
	perChannel := u.channels(layout.Count(mean.Shape()))
	x = widen(x)
	if !u.g.Training() {
		half := halfDifference(x, ops.Reshape(mean, perChannel...))
		scale := ops.Div(2, ops.Sqrt(ops.Add(variance, l.eps)))
		if l.Weight != nil {
			scale = ops.Mul(scale, widen(u.read(l.Weight)))
		}
		y := u.affine(ops.Mul(half, ops.Reshape(scale, perChannel...)), nil, l.Bias, perChannel...)
		return u.is(u.name, y, l.eps, x, u.optional(l.Weight), u.optional(l.Bias), mean, variance)
	}
	axes := slices.Delete(layout.AllAxes(len(x.Shape())), 1, 2)
	count := layout.Count(layout.Pick(x.Shape(), axes))
	u.require(count > 1, "training needs more than one value per channel; use a larger batch, or data.DropLast for a last batch of one")
	track := func(v *graph.Variable, old, share *graph.Node) {
		u.g.Assign(v, ops.StopGradient(ops.Cast(ops.Add(ops.Mul(old, 1-l.momentum), share), v.DataType())))
	}
	// The biased deviation is the one that Standardize computes anyway, and it has the mean in it.
	spread := ops.Std(x, 0, axes...)
	track(l.RunningMean, mean, ops.Mul(ops.Mean(x, axes...), l.momentum))
	track(l.RunningVar, variance, ops.Mul(spread, ops.Mul(spread, l.momentum*float64(count)/float64(count-1))))
	u.g.Assign(l.NumBatchesTracked, ops.Add(u.g.Read(l.NumBatchesTracked), 1))
	if l.Weight == nil || l.Bias == nil {
		return u.affine(ops.Standardize(x, l.eps, axes...), l.Weight, l.Bias, perChannel...)
	}
	return ops.Cast(ops.BatchNorm(x, widen(u.read(l.Weight)), widen(u.read(l.Bias)), l.eps), u.in[0].DataType())
}

// channels requires an input of [batch, channels, ...], and returns the shape that broadcasts a vector over its channels.
func (u use) channels(n int) []int {
	u.floats(u.in[0])
	shape := u.in[0].Shape()
	u.require(len(shape) >= 2 && shape[1] == n, "the input must be [batch, %d, ...], with the channels second", n)
	return append([]int{n}, slices.Repeat([]int{1}, len(shape)-2)...)
}

func (m maker) affine(size int) (weight, bias *graph.Variable) {
	if m.atLeast("the size", size, 1); m.noAffine {
		return nil, nil
	}
	return m.full(1, size), m.zeroBias(size)
}

// affine scales and shifts the widened y by parameters in the given shape, and casts it to the input's type.
func (u use) affine(y *graph.Node, weight, bias *graph.Variable, shape ...int) *graph.Node {
	if weight != nil {
		y = ops.Mul(y, ops.Reshape(widen(u.read(weight)), shape...))
	}
	if bias != nil {
		y = ops.Add(y, ops.Reshape(widen(u.read(bias)), shape...))
	}
	return ops.Cast(y, u.in[0].DataType())
}
