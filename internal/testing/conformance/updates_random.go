package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["random updates"], divided["random updates"] = func(d device) { d.forSeeds(40, randomUpdates) }, true
}

// chains is a random graph of updates and reads, beside a plain model of it. Its numbers are small
// integers, so all types are exact. It is built with the model, from the same seed for each call.
type chains struct {
	*rand.Rand
	d       device
	g       *graph.Graph
	dt      storage.DataType
	shape   []int
	zero    node // an Int64 that is known only at run time
	wholes  []modelled
	results []modelled
}

type modelled struct {
	node
	want []float64
}

// spot is some elements of a whole, with the ops that read and change them.
type spot struct {
	place  layout.Layout
	at     []int // their positions
	adds   bool
	read   func(x node) node
	change func(x, src node) node
}

func (c *chains) constant(dt storage.DataType, a array) node {
	return ops.Const(c.g, c.d.tensor(dt, a))
}

func (c *chains) indices(limit int, shape ...int) (node, []float64) {
	a, first := array{shape, make([]float64, layout.Count(shape))}, c.IntN(limit)
	for i := range a.data {
		a.data[i] = float64((first + c.IntN(3)*5) % limit) // often equal
	}
	return ops.Add(c.constant(storage.Int64, a), c.zero), a.data
}

// spot takes a kind of 0 to 3, and the shape of the elements.
func (c *chains) spot(kind, axis int, shape []int) (s spot) {
	s.place, s.adds = layout.Layout{Shape: shape, Strides: layout.Contiguous(c.shape).Strides}, kind >= 2
	stride, shift := s.place.Strides[axis], func(int) float64 { return 0 }
	switch kind {
	case 0:
		start := make([]int, len(shape))
		for a := range start {
			start[a] = c.IntN(c.shape[a] - shape[a] + 1)
			s.place.Offset += start[a] * s.place.Strides[a]
		}
		s.read = func(x node) node {
			for a, first := range start {
				x = ops.Slice(x, a, first, first+shape[a])
			}
			return x
		}
		s.change = func(x, src node) node { return ops.CopyRegion(x, src, start...) }
	case 1:
		start, values := c.indices(c.shape[axis]-shape[axis]+1, 1)
		shift = func(int) float64 { return values[0] }
		s.read = func(x node) node { return ops.SliceAt(x, axis, start, shape[axis]) }
		s.change = func(x, src node) node { return ops.CopyAt(x, axis, start, src) }
	case 2:
		rows, values := c.indices(c.shape[axis], shape[axis])
		s.place.Strides[axis], shift = 0, func(i int) float64 { return values[i/layout.Count(shape[axis+1:])%shape[axis]] }
		s.read = func(x node) node { return ops.IndexSelect(x, axis, rows) }
		s.change = func(x, src node) node { return ops.IndexAdd(x, axis, rows, src) }
	default:
		index, values := c.indices(c.shape[axis], shape...)
		s.place.Strides[axis], shift = 0, func(i int) float64 { return values[i] }
		s.read = func(x node) node { return ops.Gather(x, axis, index) }
		s.change = func(x, src node) node { return ops.ScatterAdd(x, axis, index, src) }
	}
	for i := range s.place.Len() {
		s.at = append(s.at, s.place.At(i)+int(shift(i))*stride)
	}
	return s
}

func (s spot) of(x modelled) modelled {
	out := modelled{s.read(x.node), nil}
	for _, at := range s.at {
		out.want = append(out.want, x.want[at])
	}
	return out
}

func (m modelled) sign() modelled {
	out := modelled{ops.Sign(m.node), nil}
	for _, v := range m.want {
		out.want = append(out.want, max(min(v, 1), -1))
	}
	return out
}

// step reads or updates a whole. Mostly that is the latest of its chain, and otherwise one that an update may have overwritten.
func (c *chains) step(latest []int) {
	chain, axis, kind := c.IntN(len(latest)), c.IntN(len(c.shape)), c.IntN(4)
	whole := func(usual int) modelled {
		if c.IntN(6) == 0 {
			return c.wholes[c.IntN(len(c.wholes))]
		}
		return c.wholes[usual]
	}
	x, shape := whole(latest[chain]), slices.Clone(c.shape)
	if shape[axis] = 1 + c.IntN(min(3, shape[axis])); kind%3 == 0 && c.IntN(2) == 0 {
		other := c.IntN(len(shape))
		shape[other] = 1 + c.IntN(shape[other])
	}
	if c.IntN(4) == 0 {
		x.node = ops.Reshape(ops.StopGradient(ops.Reshape(x.node, -1)), c.shape...)
	}
	s := c.spot(kind, axis, shape)
	switch c.IntN(8) {
	case 0:
		c.results = append(c.results, s.of(x))
	case 1: // fuses into a kernel at the end
		c.results = append(c.results, s.of(x).sign())
	case 2:
		y, sum := x, 0.0
		if c.IntN(2) == 0 {
			y = s.of(x)
		}
		for _, v := range y.want {
			sum += v * v
		}
		wide := ops.Reshape(y.node, 1, -1)
		if c.dt != storage.Float64 {
			wide = ops.Cast(wide, storage.Float64)
		}
		c.results = append(c.results, modelled{ops.MatMul(wide, ops.Transpose(wide)), []float64{sum}})
	default:
		from := kind
		if kind%3 != 0 {
			from = c.IntN(4)
		}
		src := c.spot(from, axis, shape).of(whole(latest[c.IntN(len(latest))]))
		if s.adds || c.IntN(2) == 0 {
			src = src.sign()
		}
		y := modelled{s.change(x.node, src.node), slices.Clone(x.want)}
		for i, at := range s.at {
			if !s.adds {
				y.want[at] = 0
			}
			y.want[at] += src.want[i]
		}
		latest[chain], c.wholes = len(c.wholes), append(c.wholes, y)
	}
}

// build takes the zero, an index that must be zero too, and a whole. It returns the values that the variables get.
func (c *chains) build(in []node, x array, variables []*graph.Variable, values []array) (assigned []array) {
	c.zero = in[0]
	for i, v := range variables {
		c.wholes = append(c.wholes, modelled{c.g.Read(v), values[i].data})
	}
	c.wholes = append(c.wholes, modelled{in[2], x.data})
	latest, steps := []int{0, 1, 2}[:1+c.IntN(3)], 2+c.IntN(12)
	for i, faulty := 0, c.IntN(steps); i < steps; i++ {
		if c.step(latest); i == faulty {
			c.results = append(c.results, modelled{ops.SliceAt(ops.Reshape(c.zero, 1), 0, in[1], 1), []float64{0}})
		}
	}
	for i, v := range variables {
		y := c.wholes[c.IntN(len(c.wholes))]
		switch choice := c.IntN(8); {
		case choice == 0:
			y = c.wholes[i]
		case choice == 1:
			y = y.sign()
		case choice > 2 && i < len(latest):
			y = c.wholes[latest[i]]
		}
		c.g.Assign(v, y.node)
		assigned = append(assigned, array{c.shape, y.want})
	}
	for range c.IntN(4) / 2 * c.IntN(3) {
		c.results = append(c.results, c.wholes[c.IntN(len(c.wholes))])
	}
	for i, r := range c.results {
		c.results[i].node = ops.Reshape(r.node, -1)
		if first := c.results[len(c.results)-1]; i < len(c.results)-1 && c.IntN(2) == 0 { // so that its kernel comes late
			late := ops.Cast(ops.Mul(ops.Max(first.node), 0), r.DataType())
			c.results[i].node = ops.Add(c.results[i].node, late)
		}
	}
	return assigned
}

func randomUpdates(d device, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 11))
	dt := []storage.DataType{storage.Float32, storage.Float64, storage.BFloat16, storage.Int8, storage.Int64, storage.Float32, storage.Float16}[seed%7]
	shape := [][]int{{40, 8}, {3, 33, 5}, {700}, {4, 3}, {2, 40, 1100}, {30, 30, 30}, {300, 256}}[rng.IntN(7)]
	draw := func() array {
		a := floats(shape...).draw(rng)
		for i, v := range a.data {
			a.data[i] = math.Round(max(min(2*v, 5), -5))
		}
		return a
	}
	x, values := draw(), []array{draw(), draw()}
	variables := []*graph.Variable{graph.NewVariable(d.tensor(dt, values[0])), graph.NewVariable(d.tensor(dt, values[1]))}
	var c *chains
	var assigned []array
	f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) (out []node) {
		c = &chains{Rand: rand.New(rand.NewPCG(seed, 12)), d: d, g: g, dt: dt, shape: shape}
		assigned = c.build(in, x, variables, values)
		for _, r := range c.results {
			out = append(out, r.node)
		}
		return out
	})
	expect := func(when string, want []array) {
		for i, v := range variables {
			d.equal(fmt.Sprint("variable ", i, " ", when), d.value(v), want[i])
		}
	}
	input := d.tensor(dt, x)
	for range 3 { // a GPU runs it directly, captures it, and replays it
		d.failsToCommit("start 1 is out of range", f, storage.Int(0), storage.Int(1), input)
		expect("after a fault", values)
		for i, got := range d.call(f, storage.Int(0), storage.Int(0), input) {
			d.equal(fmt.Sprint("result ", i), got, vector(c.results[i].want...))
		}
		expect("after the call", assigned)
		for i, v := range variables {
			d.check(v.Set(d.tensor(dt, values[i])))
		}
	}
	if d.equal("the input", d.array(input), x); d.Failed() {
		d.Log(f.Plan(storage.Int(0), storage.Int(0), input))
	}
}
