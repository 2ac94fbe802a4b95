package conformance

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// opCase is one row of an op table. It is checked against PyTorch in four sets of
// types and with transposed inputs, and its first and second derivatives against
// finite differences.
type opCase struct {
	torch string // the same computation in Python, over a, b, c, ...
	op    func(in []node) node
	in    []input
}

func unary(torch string, op func(a node) node, a input) opCase {
	return opCase{torch, func(in []node) node { return op(in[0]) }, []input{a}}
}

func binary(torch string, op func(a, b node) node, a, b input) opCase {
	return opCase{torch, func(in []node) node { return op(in[0], in[1]) }, []input{a, b}}
}

func ternary(torch string, op func(a, b, c node) node, a, b, c input) opCase {
	return opCase{torch, func(in []node) node { return op(in[0], in[1], in[2]) }, []input{a, b, c}}
}

func (c opCase) name() string {
	name := c.torch
	for _, in := range c.in {
		name += fmt.Sprint(" ", in.kind, in.shape)
	}
	return name
}

// input describes random elements that every type of their kind holds exactly, so one reference serves all.
type input struct {
	kind   string // float, int, index or mask
	shape  []int
	lo, hi int // inclusive; floats count in 32nds, and skip whole numbers, where kinks lie
}

func floats(shape ...int) input   { return input{"float", shape, -96, 96} }
func positive(shape ...int) input { return input{"float", shape, 8, 96} }
func small(shape ...int) input    { return input{"float", shape, -31, 31} }
func masks(shape ...int) input    { return input{"mask", shape, 0, 1} }

func ints(lo, hi int, shape ...int) input { return input{"int", shape, lo, hi} }
func indices(n int, shape ...int) input   { return input{"index", shape, 0, n - 1} }

// typeSets are the types that the kinds of input take together.
var typeSets = []map[string]storage.DataType{
	{"float": storage.Float64, "int": storage.Int64, "index": storage.Int64, "mask": storage.Bool},
	{"float": storage.Float32, "int": storage.Int32, "index": storage.Int32, "mask": storage.Uint8},
	{"float": storage.Float16, "int": storage.Int16, "index": storage.Int64, "mask": storage.Bool},
	{"float": storage.BFloat16, "int": storage.Int8, "index": storage.Int32, "mask": storage.Bool},
}

func seeded(name string) *rand.Rand {
	h := fnv.New64a()
	h.Write([]byte(name))
	return rand.New(rand.NewPCG(h.Sum64(), 1))
}

func (in input) draw(rng *rand.Rand) array {
	a := array{in.shape, make([]float64, layout.Count(in.shape))}
	for i := range a.data {
		k := in.lo + rng.IntN(in.hi-in.lo+1)
		if a.data[i] = float64(k); in.kind == "float" {
			for ; k%32 == 0; k = in.lo + rng.IntN(in.hi-in.lo+1) {
			}
			a.data[i] = float64(k) / 32
		}
	}
	return a
}

func (c opCase) inputs() (arrays []array) {
	rng := seeded(c.name())
	for _, in := range c.in {
		arrays = append(arrays, in.draw(rng))
	}
	return arrays
}

// weights stand for the gradient of the result. fixtures/make.py has the same formula.
func weights(y node) node {
	i := ops.Arange(y.Graph(), storage.Int64, layout.Count(y.Shape()))
	return ops.Reshape(ops.Mul(ops.Sub(ops.Cast(ops.Mod(ops.Mul(i, 5), 11), y.DataType()), 4.5), 0.25), y.Shape()...)
}

func floatsOf(nodes []node) []node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n node) bool { return !n.DataType().IsFloat() })
}

// table adds a suite. Its references are in fixtures/<name>.json.gz.
func table(name string, cases func() []opCase) {
	tables[name], divided[name] = cases, true
	suites[name] = func(d device) {
		references := loadFixtures(d, name)
		for _, c := range cases() {
			if !isMine(c.name()) {
				continue
			}
			d.run(c.name(), func(d device) {
				want := references[c.name()]
				if want == nil {
					d.Fatal("no reference; run go generate ./internal/testing/conformance")
				}
				if testing.Short() {
					c.compare(d, typeSets[1], want, false)
					return
				}
				for _, types := range typeSets {
					c.compare(d, types, want, false)
				}
				c.compare(d, typeSets[1], want, true)
				c.differences(d)
			})
		}
	}
}

var tables = map[string]func() []opCase{}

// tolerance is relative to each element, and to the largest of its tensor.
var tolerance = map[storage.DataType]float64{
	storage.Float64: 1e-13, storage.Float32: 1e-6, storage.Float16: 0x1p-10, storage.BFloat16: 0x1p-7,
}

func (c opCase) compare(d device, types map[string]storage.DataType, want []array, transposed bool) {
	var tensors []*storage.Tensor
	for i, a := range c.inputs() {
		t := d.tensor(types[c.in[i].kind], a)
		if transposed {
			var err error
			t, err = t.Transpose()
			d.check(err)
		}
		tensors = append(tensors, t)
	}
	got := d.eval(func(_ *graph.Graph, in []node) []node {
		for i := range in {
			if transposed {
				in[i] = ops.Transpose(in[i])
			}
		}
		y := c.op(in)
		if !y.DataType().IsFloat() {
			return []node{y}
		}
		return append([]node{y}, graph.VJP(y, weights(y), floatsOf(in)...)...)
	}, tensors...)
	if len(got) != len(want) {
		d.Fatalf("got %d results and gradients, want %d", len(got), len(want))
	}
	dt := types["float"]
	for i, w := range want {
		what := fmt.Sprintf("%v (transposed: %v) %s", dt, transposed, []string{"value", fmt.Sprint("gradient ", i-1)}[min(i, 1)])
		if len(want) == 1 && !slices.ContainsFunc(w.data, func(v float64) bool { return v != float64(int64(v)) }) && w.largest() <= 127 {
			d.equal(what, got[i], w)
		} else {
			d.near(what, got[i], w, tolerance[dt], tolerance[dt]*max(w.largest(), 0.25))
		}
	}
}

// differences moves the Float64 inputs along a random direction. The change of a
// loss must match its gradient, and the gradient's change the second derivative.
func (c opCase) differences(d device) {
	const step = 1e-6
	rng, point := seeded(c.torch), c.inputs()
	var direction []array
	for i, a := range point {
		if c.in[i].kind == "float" {
			v := array{a.shape, make([]float64, len(a.data))}
			for j := range a.data {
				a.data[j] += (0.1 + rng.Float64()) / 128 // breaks ties
				v.data[j] = rng.NormFloat64()
			}
			direction = append(direction, v)
		}
	}
	if !slices.ContainsFunc(direction, func(v array) bool { return len(v.data) > 0 }) {
		return
	}
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		wrt, along := floatsOf(in[:len(point)]), in[len(point):]
		y := ops.Cast(c.op(in[:len(point)]), storage.Float64)
		loss := ops.Sum(ops.Mul(weights(y), ops.Sqrt(ops.Add(ops.Mul(y, ops.Add(y, 1)), 1))))
		grads, slope := graph.Grad(loss, wrt...), ops.Zeros(y.Graph(), storage.Float64)
		for i, g := range grads {
			slope = ops.Add(slope, ops.Sum(ops.Mul(g, along[i])))
		}
		return slices.Concat([]node{loss}, grads, []node{slope}, graph.Grad(slope, wrt...))
	})
	at := func(distance float64) []array {
		var in, along []*storage.Tensor
		for i, a := range point {
			if c.in[i].kind == "float" {
				v := direction[len(along)]
				a.data = slices.Clone(a.data)
				for j := range a.data {
					a.data[j] += distance * v.data[j]
				}
				along = append(along, d.tensor(storage.Float64, v))
			}
			in = append(in, d.tensor(typeSets[0][c.in[i].kind], a))
		}
		return d.call(f, append(in, along...)...)
	}
	before, here, after := at(-step), at(0), at(step)
	for i, got := range here[len(here)/2:] {
		want := array{got.shape, make([]float64, len(got.data))}
		for j := range want.data {
			want.data[j] = (after[i].data[j] - before[i].data[j]) / (2 * step)
		}
		scale := max(want.largest(), here[i].largest(), 1)
		d.near([]string{"first derivative", "second derivative"}[min(i, 1)], got, want, 1e-6, 1e-7*scale)
	}
}
