package conformance

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["updates cost their elements"] = updateCosts
	suites["updates of every type"] = updatesOfEveryType
	suites["updates add as a whole pass does"] = fewTerms
	suites["updates in a loop are linear"] = rowGradients
	suites["updates keep what a product reads"] = oldRowInAProduct
	suites["updates in a recomputed part"] = recomputedUpdates
}

// failsToCommit is fails for a call that may assign, whose fault a device may report again from the next one.
func (d device) failsToCommit(text string, f *graph.Func, in ...*storage.Tensor) {
	d.Helper()
	if _, err := f.Call(in...); err != nil {
		d.failsWith(err, text)
		return
	}
	out, err := f.Call(in...)
	if err == nil { // it assigns nothing after all
		_, err = out[0].To(graph.CPU())
	}
	d.failsWith(err, text)
}

// untouched returns zeros that take no memory until they are used.
func (d device) untouched(shape ...int) *storage.Tensor {
	t, err := storage.New(storage.Float32, shape...)
	d.check(err)
	return t
}

var kernelSize = regexp.MustCompile(`(?m)^ *\d+: \w+ \[([\d ]+)\]|^\d+: (\d+) bands`)

// touched returns the sum of the sizes of a call's kernels.
func (d device) touched(f *graph.Func, in ...*storage.Tensor) (elements int) {
	text, err := f.Plan(in...)
	d.check(err)
	bands, number := 1, func(digits string) int {
		n, err := strconv.Atoi(digits)
		d.check(err)
		return n
	}
	for _, m := range kernelSize.FindAllStringSubmatch(text, -1) {
		if m[2] != "" {
			bands = number(m[2])
			continue
		}
		n := 1
		if m[0][0] == ' ' {
			n = bands
		}
		for size := range strings.FieldsSeq(m[1]) {
			n *= number(size)
		}
		elements += n
	}
	if elements == 0 {
		d.Fatalf("found no kernel in %s", text)
	}
	return elements
}

// rowUpdates change row 3 of an axis, given that index as a vector.
var rowUpdates = map[string]func(x node, axis int, at, row node) node{
	"CopyAt":   ops.CopyAt,
	"IndexAdd": ops.IndexAdd,
	"CopyRegion": func(x node, axis int, _, row node) node {
		return ops.CopyRegion(x, row, append(make([]int, axis), 3)...)
	},
	"ScatterAdd": func(x node, axis int, at, row node) node {
		return ops.ScatterAdd(x, axis, ops.Broadcast(at, row.Shape()...), row)
	},
}

func updateCosts(d device) {
	at := d.tensor(storage.Int32, vector(3))
	for name, update := range rowUpdates {
		for axis := range 3 {
			for use, reads := range map[string]func(old, updated, at node) []node{
				"unread": func(_, _, _ node) []node { return nil },
				"read":   func(_, x, at node) []node { return []node{ops.SliceAt(x, axis, at, 2)} },
				"old and new, late": func(old, x, at node) []node {
					return []node{ops.Sub(ops.SliceAt(x, axis, at, 1), ops.IndexSelect(old, axis, at))}
				},
			} {
				cost := func(rows int) int {
					shape := []int{4, 4, 4}
					shape[axis] = rows
					v := graph.NewVariable(d.untouched(shape...))
					return d.touched(graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
						old := g.Read(v)
						x := update(old, axis, in[0], ops.Exp(ops.Slice(old, axis, 0, 1)))
						x = ops.Reshape(ops.CopyRegion(ops.Reshape(x, -1), ops.Ones(g, storage.Float32, 2), 1), shape...)
						g.Assign(v, x)
						return reads(old, x, in[0])
					}), at)
				}
				if few, many := cost(500), cost(500_000); few != many {
					d.Errorf("%s on axis %d, %s: it touches %d elements of 500 rows, and %d of 500,000", name, axis, use, few, many)
				}
			}
		}
	}
}

func updatesOfEveryType(d device) {
	for _, dt := range append([]storage.DataType{storage.Bool, storage.Uint8, storage.Int8, storage.Int16, storage.Int32, storage.Int64}, floatTypes...) {
		want := vector(make([]float64, 2*9*3)...).shaped(2, 9, 3)
		v, row := graph.NewVariable(d.tensor(dt, want)), vector(1, 0, 1, 0, 1, 1).shaped(2, 1, 3)
		f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
			g.Assign(v, ops.CopyAt(g.Read(v), 1, in[0], in[2]))
			return []node{ops.SliceAt(g.Read(v), 1, in[1], 1)}
		})
		for _, at := range []int{7, 0, 8} {
			d.failsToCommit("start 9 is out of range", f, storage.Int(at), storage.Int(9), d.tensor(dt, row))
			d.equal(fmt.Sprint(dt, " after a fault"), d.value(v), want)
			d.equal(fmt.Sprint("the new row of ", dt), d.call(f, storage.Int(at), storage.Int(at), d.tensor(dt, row))[0], row)
			copy(want.data[3*at:], row.data[:3])
			copy(want.data[27+3*at:], row.data[3:])
			d.equal(fmt.Sprint(dt), d.value(v), want)
		}
	}
}

// oldRowInAProduct multiplies a row by what replaces it. A product reads its operands where they lie.
func oldRowInAProduct(d device) {
	v := d.variable(vector(1, 2, 3, 4, 5, 6).shaped(3, 2))
	got := d.eval(func(g *graph.Graph, in []node) []node {
		old := g.Read(v)
		g.Assign(v, ops.CopyRegion(old, in[0], 1))
		return []node{ops.MatMul(ops.Slice(old, 0, 1, 2), ops.Transpose(g.Read(v)))}
	}, d.tensor(storage.Float32, vector(10, 100).shaped(1, 2)))
	d.equal("the product", got[0], vector(11, 430, 39).shaped(1, 3))
}

// recomputedUpdates has a backward pass add to a variable's old value again, which the forward pass must leave for it.
func recomputedUpdates(d device) {
	rng := seeded("recomputed updates")
	table, rows := floats(64, 8).draw(rng), d.tensor(storage.Float32, floats(2, 8).draw(rng))
	run := func(mark func(*graph.Graph, func())) []array {
		v := d.variable(table)
		return append(d.eval(func(g *graph.Graph, in []node) []node {
			var loss node
			mark(g, func() {
				x := ops.IndexAdd(g.Read(v), 0, in[0], in[1])
				g.Assign(v, ops.CopyRegion(x, ops.Tanh(ops.IndexSelect(x, 0, in[0])), 4))
				loss = ops.Sum(ops.Sin(g.Read(v)))
			})
			return graph.Grad(loss, in[1])
		}, d.tensor(storage.Int64, vector(5, 9)), rows), d.value(v))
	}
	got, want := run((*graph.Graph).Recompute), run(func(_ *graph.Graph, build func()) { build() })
	d.equal("the gradient", got[0], want[0])
	d.equal("the variable", got[1], want[1])
}

// fewTerms adds the same terms to a small tensor, and to a large one that begins with it.
func fewTerms(d device) {
	rng := seeded("few terms")
	for _, dt := range floatTypes {
		out := d.eval(func(g *graph.Graph, in []node) (out []node) {
			x, index, terms := in[0], in[1], in[2]
			for _, x := range []node{x, ops.Concat(0, x, ops.Zeros(g, dt, 4000, 5))} {
				out = append(out,
					ops.Slice(ops.IndexAdd(x, 0, ops.Reshape(ops.Slice(index, 1, 0, 1), -1), terms), 0, 0, 9),
					ops.Slice(ops.ScatterAdd(x, 0, index, terms), 0, 0, 9))
			}
			return out
		}, d.tensor(dt, floats(9, 5).draw(rng)), d.tensor(storage.Int64, indices(9, 50, 5).draw(rng)), d.tensor(dt, floats(50, 5).draw(rng)))
		d.equal(fmt.Sprint("IndexAdd of ", dt), out[2], out[0])
		d.equal(fmt.Sprint("ScatterAdd of ", dt), out[3], out[1])
	}
}

// rowGradients takes one row in each step, and may write one. The loss is the sum of their squares, and each comes twice.
func rowGradients(d device) {
	const width = 16
	slice := func(x, _ node, i int) node { return ops.Slice(x, 0, i, i+1) }
	sliceAt := func(x, at node, _ int) node { return ops.SliceAt(x, 0, at, 1) }
	for name, c := range map[string]struct {
		take  func(x, at node, i int) node
		write func(x, at node, i int, row node) node
	}{
		"Slice":       {take: slice},
		"SliceAt":     {take: sliceAt},
		"IndexSelect": {take: func(x, at node, _ int) node { return ops.IndexSelect(x, 0, at) }},
		"repeated indices": {take: func(x, at node, _ int) node {
			rows := ops.IndexSelect(ops.Reshape(x, 1, -1, width), 1, ops.Broadcast(at, 2))
			return ops.Mul(ops.Sum(rows, 1), 0.5)
		}},
		"Gather":     {take: func(x, at node, _ int) node { return ops.Gather(x, 0, ops.Broadcast(at, 1, width)) }},
		"CopyRegion": {slice, func(x, _ node, i int, row node) node { return ops.CopyRegion(x, row, i) }},
		"CopyAt":     {sliceAt, func(x, at node, _ int, row node) node { return ops.CopyAt(x, 0, at, row) }},
		"IndexAdd":   {sliceAt, func(x, at node, _ int, row node) node { return ops.IndexAdd(x, 0, at, ops.Mul(row, 2)) }},
	} {
		d.run(name, func(d device) {
			f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
				x, rows, loss := in[0], in[0].Shape()[0], ops.Zeros(g, storage.Float32)
				for step := range 2 * rows {
					i := step % rows
					at := ops.Add(in[1], i)
					row := c.take(x, at, i)
					if loss = ops.Add(loss, ops.Sum(ops.Mul(row, row))); c.write != nil {
						x = c.write(x, at, i, ops.Neg(row))
					}
				}
				return graph.Grad(loss, in[0])
			})
			zero := d.tensor(storage.Int64, vector(0))
			cost := func(rows int) int { return d.touched(f, d.untouched(rows, width), zero) }
			if short, long := cost(100), cost(400); long > 6*short { // a quadratic cost would be 16 times
				d.Errorf("200 steps touch %d elements, and 800 touch %d", short, long)
			}
			x := floats(16, width).draw(seeded(name))
			got := d.call(f, d.tensor(storage.Float32, x), zero)[0]
			for i := range x.data {
				x.data[i] *= 4
			}
			d.equal("the gradient", got, d.rounded(storage.Float32, x))
		})
	}
}
