package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["attention over spans"], divided["attention over spans"] = attentionSpans, true
	suites["attention over spans, second derivatives"] = spanSecondDerivatives
	suites["attention over spans, faults"] = spanFaults
	suites["attention hides NaN"] = hiddenNaN
	suites["attention whatever the capacity"] = anyCapacity
	suites["attention positions, rotary"] = rotaryPositions
}

// spanCase is attention of two sequences. A nil list leaves its option out.
type spanCase struct {
	heads, keyHeads, queries, keys, width, valueWidth int
	causal                                            bool
	window                                            int
	rows, starts, lengths                             []float64
	masked                                            bool // whether head h cannot see the keys h, h+5, ..., and none 4, 9, ...
}

var spanCases = []spanCase{
	// Groups and windows alone.
	{4, 2, 5, 7, 4, 3, false, 0, nil, nil, nil, false},
	{6, 2, 130, 130, 16, 16, true, 0, nil, nil, nil, false},
	{2, 1, 150, 300, 16, 16, true, 37, nil, nil, nil, false},
	{2, 2, 200, 140, 32, 32, false, 21, nil, nil, nil, false},
	{4, 2, 70, 90, 16, 16, false, 0, nil, nil, nil, true},
	// Padded batches, and chunks of prompts.
	{2, 2, 70, 70, 16, 16, true, 0, nil, nil, []float64{70, 33}, false},
	{3, 1, 20, 40, 5, 7, false, 0, nil, nil, []float64{0, 39}, false},
	{4, 2, 67, 400, 32, 32, true, 0, nil, []float64{250, 3}, []float64{317, 40}, false},
	{2, 1, 30, 700, 16, 16, true, 100, nil, []float64{600, 71}, []float64{630, 75}, true},
	{4, 2, 40, 300, 16, 16, true, 0, []float64{2, 0}, []float64{0, 255}, []float64{40, 290}, false},
	{1, 1, 20, 90, 16, 16, false, 3, nil, []float64{60, 9}, nil, false},
	// The widths that have tiles of their own on a GPU.
	{4, 2, 200, 330, 64, 64, true, 150, nil, []float64{120, 3}, []float64{320, 140}, false},
	{4, 2, 270, 270, 128, 128, true, 0, nil, nil, nil, false},
	{2, 1, 70, 150, 256, 256, true, 0, nil, []float64{60, 3}, []float64{130, 73}, false},
	// Decoding.
	{9, 3, 1, 2600, 64, 64, true, 0, []float64{1, 2}, []float64{2599, 0}, []float64{2600, 1}, false},
	{2, 2, 1, 700, 80, 48, true, 0, nil, []float64{258, 0}, []float64{259, 0}, false},
	{4, 1, 3, 900, 128, 128, true, 300, []float64{2, 2}, []float64{800, 5}, []float64{803, 7}, false},
	{14, 1, 1, 300, 16, 16, true, 0, nil, []float64{290, 17}, []float64{291, 18}, true},
	{2, 1, 2, 600, 5, 3, false, 0, nil, nil, []float64{600, 2}, false},
}

func normals(rng *rand.Rand, shape ...int) array {
	a := zeroArray(shape...)
	for i := range a.data {
		a.data[i] = math.Round(16*rng.NormFloat64()) / 16 // which every float type holds
	}
	return a
}

func orElse(list []float64, i, otherwise int) int {
	if list == nil {
		return otherwise
	}
	return int(list[i])
}

func isMasked(head, key int) bool { return key%5 == head%5 || key%5 == 4 }

// inputs returns q, k, v and the output's gradient.
func (c spanCase) inputs(rng *rand.Rand) []array {
	rows := 2 + min(len(c.rows), 1)
	return []array{
		normals(rng, 2, c.heads, c.queries, c.width), normals(rng, rows, c.keyHeads, c.keys, c.width),
		normals(rng, rows, c.keyHeads, c.keys, c.valueWidth), normals(rng, 2, c.heads, c.queries, c.valueWidth),
	}
}

func (a array) line(i int) []float64 {
	width := a.shape[len(a.shape)-1]
	return a.data[i*width:][:width]
}

func dotOf(x, y []float64) (sum float64) {
	for i := range x {
		sum += x[i] * y[i]
	}
	return sum
}

func addScaled(to []float64, factor float64, x []float64) {
	for i := range x {
		to[i] += factor * x[i]
	}
}

// reference returns the output and the three gradients. It then sets the keys and values that no query saw to NaN.
func (c spanCase) reference(in []array) []array {
	q, k, v, grad := in[0], in[1], in[2], in[3]
	y, dq, dk, dv := zeroArray(grad.shape...), zeroArray(q.shape...), zeroArray(k.shape...), zeroArray(v.shape...)
	scale, seen := 1/math.Sqrt(float64(c.width)), make([]bool, len(k.data)/c.width)
	for i := range 2 * c.heads * c.queries {
		batch, head := i/c.queries/c.heads, i/c.queries%c.heads
		position, first := orElse(c.starts, batch, 0)+i%c.queries, (orElse(c.rows, batch, batch)*c.keyHeads+head/(c.heads/c.keyHeads))*c.keys
		var keys []int
		var weights []float64
		total := 0.0
		for key := range orElse(c.lengths, batch, c.keys) {
			isHidden := c.causal && key > position || c.window > 0 && max(key-position, position-key) >= c.window || c.masked && isMasked(head, key)
			if !isHidden {
				weight := math.Exp(scale * dotOf(q.line(i), k.line(first+key)))
				keys, weights, total, seen[first+key] = append(keys, first+key), append(weights, weight), total+weight, true
			}
		}
		for n, j := range keys {
			addScaled(y.line(i), weights[n]/total, v.line(j))
		}
		for n, j := range keys {
			slope := scale * weights[n] / total * (dotOf(grad.line(i), v.line(j)) - dotOf(grad.line(i), y.line(i)))
			addScaled(dq.line(i), slope, k.line(j))
			addScaled(dk.line(j), slope, q.line(i))
			addScaled(dv.line(j), weights[n]/total, grad.line(i))
		}
	}
	for j := range seen {
		// With spans, a GPU may read what only a mask hides.
		if !seen[j] && (!c.masked || c.lengths == nil) {
			addScaled(k.line(j), nan, k.line(j))
			addScaled(v.line(j), nan, v.line(j))
		}
	}
	return []array{y, dq, dk, dv}
}

func (c spanCase) attend(d device, q, k, v node, more ...ops.AttentionOption) node {
	g, opts := q.Graph(), append(more, ops.GroupedHeads())
	for i, option := range []func(node) ops.AttentionOption{ops.KeyRows, ops.QueryStarts, ops.KeyLengths} {
		if list := [][]float64{c.rows, c.starts, c.lengths}[i]; list != nil {
			opts = append(opts, option(ops.Const(g, d.tensor(storage.Int32, vector(list...)))))
		}
	}
	if c.causal {
		opts = append(opts, ops.Causal())
	}
	if c.window > 0 {
		opts = append(opts, ops.SlidingWindow(c.window))
	}
	if c.masked {
		mask := zeroArray(c.heads, 1, c.keys)
		for i := range mask.data {
			if !isMasked(i/c.keys, i%c.keys) {
				mask.data[i] = 1
			}
		}
		opts = append(opts, ops.Mask(ops.Const(g, d.tensor(storage.Bool, mask))))
	}
	return ops.Attention(q, ops.Cast(k, q.DataType()), ops.Cast(v, q.DataType()), opts...)
}

// composing is an option that changes nothing, but rules the routine out.
var composing = ops.OnWeights(func(w node) node { return w })

func attentionSpans(d device) {
	for _, c := range spanCases {
		if !isMine(fmt.Sprint(c)) {
			continue
		}
		in := c.inputs(seeded(fmt.Sprint(c)))
		want := c.reference(in)
		for name, way := range map[string]struct {
			own, stored storage.DataType
			tolerance   float64
			mode        graph.Option
			option      ops.AttentionOption
		}{
			"float64":       {own: storage.Float64, stored: storage.Float64, tolerance: 1e-13},
			"composed":      {own: storage.Float64, stored: storage.Float64, tolerance: 1e-13, option: composing},
			"float32":       {own: storage.Float32, stored: storage.Float32, tolerance: 1e-5},
			"float16 keys":  {own: storage.Float32, stored: storage.Float16, tolerance: 1e-5},
			"mixed":         {own: storage.Float32, stored: storage.Float32, tolerance: 0x1p-5, mode: graph.MixedPrecision()},
			"bfloat16 keys": {own: storage.Float32, stored: storage.BFloat16, tolerance: 0x1p-5, mode: graph.MixedPrecision()},
		} {
			got := d.call(graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
				k, v := ops.Cast(in[1], way.own), ops.Cast(in[2], way.own)
				y := c.attend(d, in[0], k, v, way.option)
				return append([]node{y}, graph.VJP(y, in[3], in[0], k, v)...)
			}, way.mode), d.tensor(way.own, in[0]), d.tensor(way.stored, in[1]), d.tensor(way.stored, in[2]), d.tensor(way.own, in[3]))
			for i := range want {
				d.near(fmt.Sprintf("%v, %s: result %d", c, name, i), got[i], want[i], 0, way.tolerance*want[i].largest())
			}
		}
	}
}

// spanSecondDerivatives also has dropout, whose random words must not depend on how heads are grouped.
func spanSecondDerivatives(d device) {
	c := spanCase{4, 2, 3, 9, 4, 4, true, 4, nil, []float64{5, 0}, []float64{8, 2}, false}
	var in []*storage.Tensor
	for _, a := range c.inputs(seeded("second"))[:3] {
		in = append(in, d.tensor(storage.Float64, a))
	}
	run := func(option ops.AttentionOption) []array {
		return d.call(graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
			y := c.attend(d, in[0], in[1], in[2], option, ops.DropWeights(0.3, graph.NewRNG(1)))
			grads := graph.Grad(ops.Sum(ops.Mul(y, y)), in...)
			return slices.Concat([]node{y}, grads, graph.Grad(ops.Add(ops.Sum(ops.Mul(grads[0], grads[0])), ops.Sum(ops.Mul(grads[1], grads[2]))), in...))
		}, graph.Training()), in...)
	}
	got := run(ops.AttentionOption{})
	for i, want := range run(composing) {
		d.near(fmt.Sprint("result ", i), got[i], want, 1e-11, 1e-11)
	}
	ternary("", func(q, k, v node) node { return c.attend(d, q, k, v) }, small(2, 4, 3, 4), floats(2, 2, 9, 4), floats(2, 2, 9, 4)).differences(d)
}

func spanFaults(d device) {
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		return []node{ops.Attention(ops.Slice(in[0], 0, 0, 1), in[0], in[0], ops.KeyRows(in[1]), ops.QueryStarts(in[2]), ops.KeyLengths(in[3]))}
	})
	for text, numbers := range map[string][3]int{
		"row 2 is out of range for 2 rows of keys": {2, 0, 3}, "start -1 is out of range for 3 keys": {0, -1, 3}, "length 4 is out of range for 3 keys": {1, 3, 4},
	} {
		d.fails(text, f, d.tensor(storage.Float32, zeroArray(2, 3, 4)), storage.Int(numbers[0]), storage.Int(numbers[1]), storage.Int(numbers[2]))
	}
}

func hiddenNaN(d device) {
	column := func(data ...float64) array { return vector(data...).shaped(len(data), 1) }
	for name, c := range map[string]struct{ k, mask, y, grad array }{
		"one key is hidden": {column(1, nan), vector(1, 0), column(3, 3), column(0, 0)},
		"both are":          {column(1, nan), vector(0, 0), column(0, 0), column(0, 0)},
		"from one query":    {column(1, 1), vector(0, 0, 1, 1).shaped(2, 2), column(0, nan), column(0, nan)},
	} {
		for _, isBias := range []bool{false, true} {
			got := d.eval(func(g *graph.Graph, in []node) []node {
				q, mask := ops.Ones(g, storage.Float32, 2, 1), in[2]
				if isBias {
					mask = ops.Log(ops.Cast(mask, storage.Float32))
				}
				y := ops.Attention(q, in[0], in[1], ops.Mask(mask))
				return []node{y, graph.Grad(ops.Sum(y), q)[0]}
			}, d.tensor(storage.Float32, c.k), d.tensor(storage.Float32, column(3, nan)), d.tensor(storage.Bool, c.mask))
			d.equal(name, got[0], c.y)
			d.equal(name+": the gradient", got[1], c.grad)
		}
	}
}

func anyCapacity(d device) {
	for _, queries := range []int{1, 40} {
		c := spanCase{4, 2, queries, 600, 32, 32, true, 0, nil, []float64{550, 7}, []float64{550 + float64(queries), 8}, false}
		in := c.inputs(seeded("capacity"))
		run := func(spare int) array {
			return d.eval(func(g *graph.Graph, in []node) []node {
				padded := func(x node) node { return ops.Concat(2, x, ops.Full(g, storage.Float32, nan, 2, 2, spare, 32)) }
				return []node{c.attend(d, in[0], padded(in[1]), padded(in[2]))}
			}, d.tensor(storage.Float32, in[0]), d.tensor(storage.Float32, in[1]), d.tensor(storage.Float32, in[2]))[0]
		}
		d.equal(fmt.Sprint(queries, " queries"), run(9000), run(1))
	}
}

func rotaryPositions(d device) {
	const base, size = 500000, 12
	rng, positions := seeded("rotary"), vector(0, 1, 7, 131071, 1<<24+1, 5).shaped(2, 3)
	x, grad := normals(rng, 2, 2, 3, size), normals(rng, 2, 2, 3, size)
	for _, c := range []struct {
		turned, step int
		op           func(x, positions, frequencies node) node
	}{{12, 1, ops.Rotary}, {8, 1, ops.Rotary}, {12, 2, ops.RotaryInterleaved}, {4, 2, ops.RotaryInterleaved}} {
		turn := func(x array, sign float64) array {
			y := array{x.shape, slices.Clone(x.data)}
			for row := range 12 {
				for i := range c.turned / 2 {
					sin, cos := math.Sincos(sign * positions.data[row/6*3+row%3] * math.Pow(base, -2*float64(i)/float64(c.turned)))
					a, b := &y.line(row)[i*c.step], &y.line(row)[i*c.step+[]int{c.turned / 2, 1}[c.step-1]]
					*a, *b = *a*cos-*b*sin, *b*cos+*a*sin
				}
			}
			return y
		}
		for dt, tolerance := range map[storage.DataType]float64{storage.Float64: 1e-8, storage.Float32: 5e-7, storage.BFloat16: 0x1p-7} {
			got := d.eval(func(g *graph.Graph, in []node) []node {
				frequencies := ops.RotaryFrequencies(g, c.turned, base)
				y, shared := c.op(in[0], in[2], frequencies), c.op(in[0], ops.Flatten(ops.Slice(in[2], 0, 0, 1), 0), frequencies)
				return []node{y, graph.VJP(y, in[1], in[0])[0], ops.Slice(y, 0, 0, 1), ops.Slice(shared, 0, 0, 1)}
			}, d.tensor(dt, x), d.tensor(dt, grad), d.tensor(storage.Int32, positions))
			what := fmt.Sprintf("%d features of %v with a step of %d", c.turned, dt, c.step)
			d.near(what, got[0], turn(x, 1), tolerance, tolerance)
			d.near(what+": the gradient", got[1], turn(grad, -1), tolerance, tolerance)
			d.equal(what+": positions for the whole batch", got[3], got[2])
		}
	}
}
