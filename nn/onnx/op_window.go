package onnx

import (
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// windows says how those of a convolution or a pool lie on each spatial axis.
type windows struct {
	in, out, kernel, strides, dilations []int
	before, after                       []int // the padding
}

// maxWindowSetting keeps the arithmetic on windows from overflowing.
const maxWindowSetting = 1 << 21

// perAxis returns an attribute that has n sizes, none below least, which is also their default.
func (c *call) perAxis(name string, n, least int) []int {
	list := c.ints(name)
	if len(list) == 0 {
		return slices.Repeat([]int{least}, n)
	}
	c.require(len(list) == n && slices.Min(list) >= least && slices.Max(list) <= maxWindowSetting,
		"its %s must be %d numbers from %d to %d, not %v", name, n, least, maxWindowSetting, list)
	return list
}

// windowSettings reads the attributes, without auto_pad. It leaves out unset.
func (c *call) windowSettings(in, kernel []int) windows {
	n := len(in)
	c.require(n > 0 && len(kernel) == n && slices.Min(kernel) > 0 && slices.Max(kernel) <= maxWindowSetting,
		"a kernel of shape %v does not suit spatial axes of %v", kernel, in)
	c.require(slices.Equal(c.ints("kernel_shape", kernel...), kernel), "its kernel_shape is not that of the weight")
	pads := c.perAxis("pads", 2*n, 0)
	return windows{in, make([]int, n), kernel, c.perAxis("strides", n, 1), c.perAxis("dilations", n, 1), pads[:n:n], pads[n:]}
}

// autoPad reports whether auto_pad sets the padding so that the size only changes by the stride, and if an odd one goes to the end.
func (c *call) autoPad() (isSame, isUpper bool) {
	mode := choice(c, "auto_pad", "", map[string][2]bool{"": {}, "NOTSET": {}, "VALID": {}, "SAME_LOWER": {true, false}, "SAME_UPPER": {true, true}})
	return mode[0], mode[1]
}

// windowsOver lays the windows over spatial axes of the given sizes.
func (c *call) windowsOver(in, kernel []int) windows {
	w := c.windowSettings(in, kernel)
	isSame, isUpper := c.autoPad()
	for i, stride := range w.strides {
		if isSame {
			w.share(i, max((in[i]-1)/stride*stride+w.extent(i)-in[i], 0), isUpper)
		}
		room := in[i] + w.before[i] + w.after[i] - w.extent(i)
		if c.flag("ceil_mode") && !isSame {
			room += stride - 1
		}
		c.require(room >= 0, "a window spans %d elements, which is more than the padded input has", w.extent(i))
		if w.out[i] = room/stride + 1; c.flag("ceil_mode") && (w.out[i]-1)*stride >= in[i]+w.before[i] {
			w.out[i]--
		}
	}
	return w
}

func (w windows) extent(i int) int { return (w.kernel[i]-1)*w.dilations[i] + 1 }

// share divides the padding of an axis between its ends.
func (w windows) share(i, total int, isUpper bool) {
	if w.before[i], w.after[i] = total-total>>1, total>>1; isUpper {
		w.before[i], w.after[i] = w.after[i], w.before[i]
	}
}

// reach is how many elements of the padded axis the windows stretch over.
func (w windows) reach(i int) int { return (w.out[i]-1)*w.strides[i] + w.extent(i) }

// padded pads or crops each spatial axis of x to its reach.
func (w windows) padded(x node, fill float64) node {
	for i, before := range w.before {
		x = padOrCrop(x, 2+i, before, w.reach(i)-before-w.in[i], fill)
	}
	return x
}

// taps returns the [kernel, out] indices into the flattened result of padded that the windows read.
func (c *call) taps(w windows) node {
	n, index := len(w.in), ops.Zeros(c.g, storage.Int64)
	for i := range n {
		taps, starts := c.steps(w.kernel[i], w.dilations[i], i, 2*n), c.steps(w.out[i], w.strides[i], n+i, 2*n)
		index = ops.Add(ops.Mul(index, w.reach(i)), ops.Add(taps, starts))
	}
	return ops.Reshape(index, count(w.kernel), count(w.out))
}

// steps returns n multiples of step along one axis of the given rank.
func (c *call) steps(n, step, axis, rank int) node {
	return ops.Reshape(ops.Mul(ops.Arange(c.g, storage.Int64, n), step), onAxis(n, axis, rank)...)
}

// unfolded returns the elements of each window on a new axis 2.
func (c *call) unfolded(x node, w windows, fill float64) node {
	taps := ops.IndexSelect(ops.Flatten(w.padded(x, fill), 2), 2, c.taps(w))
	return ops.Reshape(taps, append(taps.Shape()[:3], w.out...)...)
}

// spatial returns the sizes of the axes after the batch and the channels.
func spatial(x node) []int { return x.Shape()[min(2, rank(x)):] }
