package nn

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

// LayerOption configures a layer. Each constructor lists the options that it takes.
type LayerOption option[layerOptions]

type layerOptions struct {
	dataType         storage.DataType
	noBias, noAffine bool
	eps, momentum    float64
	dropout          float64

	stride, padding, dilation, outputPadding []int
	groups, kernelWidth                      int
	paddingIndex                             *int
	sparse                                   bool

	keySize, valueSize int
	keyHeads, window   *int
	rotaryBase         *float64
	causal, normFirst  bool
	activation         func(*graph.Node) *graph.Node

	layers, directions int
}

// DataType sets the float type of a layer's parameters, which is Float32 by default.
func DataType(dt storage.DataType) LayerOption {
	return LayerOption{"DataType", func(o *layerOptions) { o.dataType = dt }}
}

// NoBias leaves out a layer's biases.
func NoBias() LayerOption { return LayerOption{"NoBias", func(o *layerOptions) { o.noBias = true }} }

// NoAffine leaves out the weight and the bias of a normalisation.
func NoAffine() LayerOption {
	return LayerOption{"NoAffine", func(o *layerOptions) { o.noAffine = true }}
}

// Eps sets what a normalisation adds to the variance.
func Eps(eps float64) LayerOption { return LayerOption{"Eps", func(o *layerOptions) { o.eps = eps }} }

// Momentum sets the share of each batch in the running statistics, 0.1 by default.
func Momentum(share float64) LayerOption {
	return LayerOption{"Momentum", func(o *layerOptions) { o.momentum = share }}
}

// DropoutRate sets the probability of the dropout inside a layer.
func DropoutRate(p float64) LayerOption {
	return LayerOption{"DropoutRate", func(o *layerOptions) { o.dropout = p }}
}

// Stride sets the step of a convolution, 1 by default. Like [Padding], [Dilation]
// and [OutputPadding], it takes one size for all spatial axes or one for each.
func Stride(sizes ...int) LayerOption {
	return LayerOption{"Stride", func(o *layerOptions) { o.stride = slices.Clone(sizes) }}
}

// Padding sets how many zeros a convolution adds at both ends of an axis, or a
// transposed one trims from its result. The default is none.
func Padding(sizes ...int) LayerOption {
	return LayerOption{"Padding", func(o *layerOptions) { o.padding = slices.Clone(sizes) }}
}

// Dilation sets the distance between the elements of a kernel, 1 by default.
func Dilation(sizes ...int) LayerOption {
	return LayerOption{"Dilation", func(o *layerOptions) { o.dilation = slices.Clone(sizes) }}
}

// OutputPadding lengthens the result of a transposed convolution at the end of
// an axis. It must be less than the stride or the dilation.
func OutputPadding(sizes ...int) LayerOption {
	return LayerOption{"OutputPadding", func(o *layerOptions) { o.outputPadding = slices.Clone(sizes) }}
}

// Groups splits the channels of a convolution into n groups that do not mix.
func Groups(n int) LayerOption { return LayerOption{"Groups", func(o *layerOptions) { o.groups = n }} }

// KernelWidth makes a 2-D kernel oblong. The constructor's size is then its height.
func KernelWidth(width int) LayerOption {
	return LayerOption{"KernelWidth", func(o *layerOptions) { o.kernelWidth = width }}
}

// PaddingIndex names the row of an embedding that starts as zeros and gets no
// gradient. A negative index counts from the end.
func PaddingIndex(index int) LayerOption {
	return LayerOption{"PaddingIndex", func(o *layerOptions) { o.paddingIndex = &index }}
}

// KeyValueSizes sets the features of the keys and the values that attention gets,
// where they differ from those of the queries.
func KeyValueSizes(key, value int) LayerOption {
	return LayerOption{"KeyValueSizes", func(o *layerOptions) { o.keySize, o.valueSize = key, value }}
}

// Causal lets each position attend only to itself and to earlier ones.
func Causal() LayerOption { return LayerOption{"Causal", func(o *layerOptions) { o.causal = true }} }

// KeyValueHeads gives attention n heads of keys and values, each shared by a group of the queries' heads.
func KeyValueHeads(n int) LayerOption {
	return LayerOption{"KeyValueHeads", func(o *layerOptions) { o.keyHeads = &n }}
}

// SlidingWindow lets each position attend only to those that are less than size away.
func SlidingWindow(size int) LayerOption {
	return LayerOption{"SlidingWindow", func(o *layerOptions) { o.window = &size }}
}

// Rotary gives the queries and keys of attention their positions with ops.Rotary. A usual base is 10,000.
func Rotary(base float64) LayerOption {
	return LayerOption{"Rotary", func(o *layerOptions) { o.rotaryBase = &base }}
}

// NormFirst normalises before attention and the feed-forward network, as GPT-2 does, and not after them.
func NormFirst() LayerOption {
	return LayerOption{"NormFirst", func(o *layerOptions) { o.normFirst = true }}
}

// Activation sets the function inside a feed-forward network, ops.ReLU by default.
func Activation(f func(*graph.Node) *graph.Node) LayerOption {
	return LayerOption{"Activation", func(o *layerOptions) { o.activation = f }}
}

// Layers stacks n recurrent layers.
func Layers(n int) LayerOption { return LayerOption{"Layers", func(o *layerOptions) { o.layers = n }} }

// Bidirectional gives each recurrent layer a twin that reads the sequence backwards.
func Bidirectional() LayerOption {
	return LayerOption{"Bidirectional", func(o *layerOptions) { o.directions = 2 }}
}

// construct starts a constructor. The defaults are those that differ between layers.
func construct(name string, defaults layerOptions, opts []LayerOption, accepted ...string) maker {
	defaults.dataType = storage.Float32
	u := use{name: name}
	o := configure(u, defaults, opts, append(accepted, "DataType")...)
	u.require(o.dataType.IsFloat(), "parameters must be floats, not %v", o.dataType)
	u.require(o.eps >= 0 && !math.IsInf(o.eps, 0), "Eps must be finite and not negative, but is %v", o.eps)
	u.fraction("Momentum", o.momentum)
	u.fraction("DropoutRate", o.dropout)
	return maker{u, o}
}

func (u use) fraction(what string, v float64) {
	u.require(v >= 0 && v <= 1, "%s must be from 0 to 1, but is %v", what, v)
}

func (u use) atLeast(what string, size, least int) {
	u.require(size >= least, "%s must be at least %d, but is %d", what, least, size)
}
