package ops

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/bridge"
)

// For an export, each op describes its result by its name, inputs and settings, which nn/onnx
// has a rule for. One that does not is exported as the ops that it calls. Otherwise all this does nothing.

type (
	note = bridge.Call[node]
	tape = bridge.Tape[node]
)

func (c call) isRecorded() bool { return graphs.IsRecorded(c.in[0]) }

// is describes y as the result of c.
func (c call) is(y node, ints ...int) node { return c.as(c.name, y, 0, ints...) }

// as is is for a rule of another name, or a setting that is a float.
func (c call) as(rule string, y node, float float64, ints ...int) node {
	if !graphs.IsRecorded(y) {
		return y
	}
	return c.note(note{Name: rule, Out: []node{y}, Float: float, Ints: slices.Clone(ints)})[0]
}

func (c call) note(n note) []node {
	if len(n.Out) == 0 || !graphs.IsRecorded(n.Out[0]) {
		return n.Out
	}
	n.In = c.in
	return graphs.Note(c.name, n)
}

// body calls build, and adds its tape to the bodies.
func (c call) body(bodies *[]*tape, in []node, build func() []node) []node {
	if !c.isRecorded() {
		return build()
	}
	t := graphs.Body(c.in[0].Graph(), in, build)
	*bodies = append(*bodies, t)
	return slices.Clone(t.Out)
}

// windowed describes y by the groups, CeilMode and ExcludePadding, and then by the size, stride,
// padding, dilation and output padding of each axis. A convolution has a size of 0.
func (s sliding) windowed(rule string, y node, size int) node {
	if !s.isRecorded() {
		return y
	}
	ints := []int{s.setting("Groups", 0, 1, 1), bit(s.has("CeilMode")), bit(s.has("ExcludePadding"))}
	for axis := range s.axes {
		size := s.kernel(axis, size)
		w := s.window(axis, 1, max(size, 1))
		ints = append(ints, size, w.Stride, w.Padding, w.Dilation, s.setting("OutputPadding", axis, 0, 0))
	}
	return s.as(rule, y, 0, ints...)
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

// plain is attention as other runtimes are quickest at it: with a mask that is added, and no care for gradients.
func (a attention) plain(qkv []node) node {
	q, k, v := qkv[0], qkv[1], qkv[2]
	allowed, isMasked := a.allowed(q.Graph()), len(a.masks) > 0 || a.spans != nil || a.window != nil
	hasKeys := keep(Any, allowed, []int{-1})
	if isMasked {
		seen := a.seen(allowed)
		k, v, allowed = Where(seen, k, 0), Where(seen, v, 0), Or(allowed, Not(hasKeys))
	}
	scores := Mul(a.times(q, SwapAxes(k, -1, -2)), a.scale)
	biases, _ := a.splitMasks()
	for _, bias := range biases {
		scores = Add(scores, Where(hasKeys, Cast(bias, scores.DataType()), 0))
	}
	if isMasked || a.causal {
		scores = Add(scores, Where(allowed, 0, Full(q.Graph(), scores.DataType(), math.Inf(-1))))
	}
	y := a.times(Softmax(scores, -1), v)
	if isMasked {
		return Where(hasKeys, y, 0)
	}
	return y
}
