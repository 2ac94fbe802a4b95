package conformance

import (
	"fmt"
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() { suites["chains of image ops"], suites["operands by channel"] = imageChains, byChannel }

// imageStep maps one image to the next.
type imageStep func(x node) node

// filters returns a weight whose elements differ.
func filters(like node, shape ...int) node {
	w := ops.Zeros(like.Graph(), like.DataType(), shape...)
	return ops.Div(ops.Cast(weights(w), like.DataType()), shape[len(shape)-1]*shape[0])
}

func convolved(x node, out, size int, opts ...window) node {
	return ops.Conv2D(x, filters(x, out, x.Shape()[1], size, size), append(opts, ops.Padding(size/2))...)
}

var imageSteps = []imageStep{
	func(x node) node { return convolved(x, 6, 3) },
	func(x node) node { return convolved(x, 18, 3, ops.Stride(2)) },
	func(x node) node { return convolved(x, 1, 1) },
	func(x node) node { return ops.Add(ops.Tanh(convolved(x, x.Shape()[1], 1)), x) },
	func(x node) node {
		return ops.Conv2D(x, filters(x, x.Shape()[1], 1, 3, 3), ops.Groups(x.Shape()[1]), ops.Padding(1))
	},
	func(x node) node { return ops.ConvTranspose2D(x, filters(x, x.Shape()[1], 4, 2, 2), ops.Stride(2)) },
	func(x node) node {
		line := ops.Flatten(x, 2)
		return ops.Reshape(ops.Conv1D(line, filters(x, x.Shape()[1], x.Shape()[1], 3), ops.Padding(1)), x.Shape()...)
	},
	func(x node) node { return ops.BatchNorm(x, filters(x, x.Shape()[1]), filters(x, x.Shape()[1]), 0.1) },
	func(x node) node { // a group norm
		s := x.Shape()
		return ops.Reshape(ops.Standardize(ops.Reshape(x, s[0], 2-s[1]%2, -1), 0.1, -1), s...)
	},
	func(x node) node { return ops.Transpose(ops.Softmax(ops.Transpose(x, 0, 2, 3, 1), -1), 0, 3, 1, 2) },
	func(x node) node {
		return ops.Mul(x, ops.Sigmoid(convolved(ops.Unsqueeze(ops.Mean(x, 2, 3), 2, 3), x.Shape()[1], 1)))
	},
	func(x node) node { return ops.Sub(x, ops.Unsqueeze(ops.Sum(x, 2), 2)) },
	func(x node) node { return ops.MaxPool2D(x, 3, ops.Stride(2), ops.Padding(1)) },
	func(x node) node { return ops.AvgPool2D(x, 3, ops.Stride(1), ops.Padding(1), ops.ExcludePadding()) },
	func(x node) node { return ops.AdaptiveMaxPool2D(x, 5, 3) },
	func(x node) node { return ops.AdaptiveAvgPool1D(x, 7) },
	func(x node) node { return ops.Concat(1, x, convolved(x, 3, 1), ops.Slice(x, 1, 0, 1)) },
	func(x node) node { return ops.Pad(ops.ReflectPad(x, 2, 1, 2), 3, 2, 0, 0.5) },
	func(x node) node { return ops.Flip(ops.SwapAxes(ops.SliceStep(x, 3, 0, x.Shape()[3], 2), 2, 3), 1) },
	func(x node) node { // a channel shuffle
		s := x.Shape()
		return ops.Reshape(ops.SwapAxes(ops.Reshape(x, s[0], 2-s[1]%2, -1, s[2], s[3]), 1, 2), s...)
	},
	func(x node) node { return ops.Interpolate(x, ops.Nearest, []int{2 * x.Shape()[2], 5 * x.Shape()[3]}) },
	func(x node) node { return ops.Interpolate(x, ops.Linear, []int{6, 9}) },
	func(x node) node { s := x.Shape(); return ops.Reshape(ops.Sin(x), s[0], s[3], s[1], s[2]) },
}

// imageChains holds whole programs, in which a device may lay images out as it likes, against one call for each step.
func imageChains(d device) {
	for seed := range 2 * len(imageSteps) {
		d.run(fmt.Sprint(seed), func(d device) {
			imageChain(d, floatTypes[seed%2], imageSteps[seed/2], seeded(fmt.Sprint("images", seed)))
		})
	}
}

func imageChain(d device, dt storage.DataType, second imageStep, rng *rand.Rand) {
	tensor := func(a array) *storage.Tensor { return d.tensor(dt, a) }
	steps, values := []imageStep{imageSteps[0], second}, []array{small(1+rng.IntN(3), 3, 4+rng.IntN(4), 5).draw(rng)}
	for range 3 {
		steps = append(steps, imageSteps[rng.IntN(len(imageSteps))])
	}
	for i, step := range steps {
		values = append(values, d.eval(func(_ *graph.Graph, in []node) []node { return []node{step(in[0])} }, tensor(values[i]))...)
	}
	y := values[len(steps)]
	g := small(y.shape...).draw(rng)
	got := d.eval(func(_ *graph.Graph, in []node) []node {
		y := in[0]
		for _, step := range steps {
			y = step(y)
		}
		return []node{y, graph.VJP(y, in[1], in[0])[0]}
	}, tensor(values[0]), tensor(g))
	for i := len(steps) - 1; i >= 0; i-- {
		g = d.eval(func(_ *graph.Graph, in []node) []node { return graph.VJP(steps[i](in[0]), in[1], in[0]) }, tensor(values[i]), tensor(g))[0]
	}
	d.near("the value", got[0], y, 0, 1000*epsilon[dt]*(1+y.largest()))
	d.near("the gradient", got[1], g, 0, 1000*epsilon[dt]*(1+g.largest()))
}

// byChannel has operands that repeat a few elements for many pixels: by channel, by image and channel, and by group.
func byChannel(d device) {
	for _, c := range [][4]int{{3, 701, 2, 3}, {2, 90, 3, 16}, {2, 11, 25, 40}, {1, 33, 4, 64}} {
		images, pixels, groups, each := c[0], c[1], c[2], c[3]
		rng, draw := seeded(fmt.Sprint(c)), func(shape ...int) input { return ints(-9, 9, shape...) }
		x, scale, gate, mean := draw(c[:]...).draw(rng), draw(groups, each).draw(rng), draw(images, 1, groups, each).draw(rng), draw(images, 1, groups, 1).draw(rng)
		want, sums := zeroArray(c[:]...), zeroArray(images, groups, each)
		for i, v := range x.data {
			channel := i/(pixels*groups*each)*groups*each + i%(groups*each)
			want.data[i] = (v-mean.data[channel/each])*scale.data[i%(groups*each)] + gate.data[channel]
			sums.data[channel] += v * gate.data[channel]
		}
		for _, dt := range floatTypes[:2] {
			got := d.eval(func(_ *graph.Graph, in []node) []node {
				return []node{ops.Add(ops.Mul(ops.Sub(in[0], in[3]), in[1]), in[2]), ops.Sum(ops.Mul(in[0], in[2]), 1)}
			}, d.tensor(dt, x), d.tensor(dt, scale), d.tensor(dt, gate), d.tensor(dt, mean))
			d.equal(fmt.Sprint(dt, c), got[0], want)
			d.equal(fmt.Sprint(dt, " sums of ", c), got[1], sums)
		}
	}
}
