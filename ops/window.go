package ops

import (
	"slices"
	"strings"

	"github.com/reef-ml/reef/internal/layout"
)

// WindowOption is a setting of a convolution or a pool. One that takes sizes takes
// either one for all spatial axes or one for each, width last. An op refuses
// an option that means nothing to it, and of two of a kind the last one counts.
type WindowOption struct {
	name  string
	sizes []int
}

// Stride sets the distance between windows. The default is 1 for convolutions,
// and the size of the window for pools.
func Stride(sizes ...int) WindowOption { return WindowOption{"Stride", slices.Clone(sizes)} }

// Padding extends the input on both sides of each axis: with zeros, or for max
// pooling with -Inf. A transposed convolution instead trims its result by as much.
func Padding(sizes ...int) WindowOption { return WindowOption{"Padding", slices.Clone(sizes)} }

// Dilation sets the distance between the elements of a window, for convolutions
// and max pooling. The default is 1.
func Dilation(sizes ...int) WindowOption { return WindowOption{"Dilation", slices.Clone(sizes)} }

// Groups splits the channels of a convolution into n groups that do not mix. With
// one group per input channel it is a depthwise convolution.
func Groups(n int) WindowOption { return WindowOption{"Groups", []int{n}} }

// OutputPadding lengthens the result of a transposed convolution at the end of
// each axis. It must be less than the stride or the dilation.
func OutputPadding(sizes ...int) WindowOption {
	return WindowOption{"OutputPadding", slices.Clone(sizes)}
}

// KernelDepth sets the size of a 3-D pool's window along the first of its axes.
func KernelDepth(depth int) WindowOption { return WindowOption{"KernelDepth", []int{depth}} }

// KernelWidth makes the window of a 2-D or 3-D pool oblong. The pool's size is then its height.
func KernelWidth(width int) WindowOption { return WindowOption{"KernelWidth", []int{width}} }

// CeilMode makes a pool keep a last window that runs past the end of the padded
// input, unless that window would start in the padding.
func CeilMode() WindowOption { return WindowOption{name: "CeilMode"} }

// ExcludePadding makes an average pool divide by the number of real elements in each window.
func ExcludePadding() WindowOption { return WindowOption{name: "ExcludePadding"} }

// maxWindowSetting keeps the arithmetic on windows from overflowing.
const maxWindowSetting = 1 << 21

// sliding is a call of an op that slides windows along the last axes of its first input.
type sliding struct {
	call
	axes    int // from 1 to 3
	options map[string][]int
}

func (c call) sliding(axes int, opts []WindowOption, allowed ...string) sliding {
	s := sliding{c, axes, map[string][]int{}}
	for _, o := range opts {
		if o.name == "" {
			continue
		}
		if !slices.Contains(allowed, o.name) {
			c.fail("it has no option %s, only %s", o.name, strings.Join(allowed, ", "))
		}
		s.options[o.name] = o.sizes
	}
	return s
}

func (s sliding) has(option string) bool {
	_, ok := s.options[option]
	return ok
}

// setting returns an option's value for one spatial axis.
func (s sliding) setting(option string, axis, fallback, least int) int {
	sizes, ok := s.options[option]
	if !ok {
		return fallback
	}
	if len(sizes) != 1 && len(sizes) != s.axes {
		s.fail("%s has %d sizes; give one, or one for each of the %d spatial axes", option, len(sizes), s.axes)
	}
	size := sizes[min(axis, len(sizes)-1)]
	if size < least || size > maxWindowSetting {
		s.fail("%s must be from %d to %d, not %d", option, least, maxWindowSetting, size)
	}
	return size
}

// window returns the settings of one spatial axis. In and Out are still to be set.
func (s sliding) window(axis, size, stride int) layout.Window {
	if size < 1 || size > layout.MaxBytes {
		s.fail("the size of a window must be from 1 to %d, not %d", layout.MaxBytes, size)
	}
	return layout.Window{
		Size: size, Stride: s.setting("Stride", axis, stride, 1),
		Padding: s.setting("Padding", axis, 0, 0), Dilation: s.setting("Dilation", axis, 1, 1),
	}
}

// extent is the length of input that one window stretches over.
func extent(w layout.Window) int { return (w.Size-1)*w.Dilation + 1 }

// slide sets In, and Out to the number of windows that fit.
func (s sliding) slide(w layout.Window, in int) layout.Window {
	room := in + 2*w.Padding - extent(w)
	if s.has("CeilMode") {
		room += w.Stride - 1
	}
	if room < 0 {
		s.fail("the window spans %d elements, but the padded input only %d", extent(w), in+2*w.Padding)
	}
	w.In, w.Out = in, room/w.Stride+1
	if s.has("CeilMode") && (w.Out-1)*w.Stride >= in+w.Padding {
		w.Out--
	}
	return w
}

// space returns the sizes of the spatial axes.
func (s sliding) space() []int {
	shape := s.in[0].Shape()
	if len(shape) < s.axes {
		s.fail("the input must have a rank of at least %d", s.axes)
	}
	if shape = shape[len(shape)-s.axes:]; slices.Contains(shape, 0) {
		s.fail("a spatial axis of the input is empty")
	}
	return shape
}

// plane calls window with the size of each spatial axis. It returns the two windows,
// of which the first does nothing in 1-D.
func (s sliding) plane(window func(axis, size int) layout.Window) (h, w layout.Window) {
	w = layout.Window{In: 1, Out: 1, Size: 1, Stride: 1, Dilation: 1}
	for axis, size := range s.space() {
		h, w = w, window(axis, size)
	}
	return h, w
}

// resized returns the shape of the first input with other spatial sizes.
func (s sliding) resized(height, width int) []int {
	return append(s.in[0].Shape()[:rank(s.in[0])-s.axes], []int{height, width}[2-s.axes:]...)
}
