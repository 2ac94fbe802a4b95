package conformance

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["sparse embeddings follow PyTorch"] = sparseTrajectories
	suites["sparse embeddings resume from their state"] = sparseState
	suites["sparse gradients can be edited"] = func(d device) {
		sparseEdits(d, 12)
		sparseEdits(d, 200) // where a few rows are added to a table in another way
	}
	suites["sparse embeddings of every type and shape"] = sparseTypes
	suites["sparse embeddings with a dense use"] = sparseTied
	suites["sparse steps that change nothing"], alone["sparse steps that change nothing"] = sparseIdle, true
}

// embedding returns a layer whose weight has been replaced, as by one that is pretrained.
func (d device) embedding(dt storage.DataType, rows, width int, opts ...nn.LayerOption) *nn.Embedding {
	l, values := nn.NewEmbedding(seeded("embedding"), rows, width, opts...), make([]float64, rows*width)
	for i := range values {
		values[i] = float64(i%11)/8 - 0.5
	}
	l.Weight = graph.NewVariable(d.tensor(dt, vector(values...).shaped(rows, width)))
	return l
}

func (d device) ids(ids ...float64) *storage.Tensor { return d.tensor(storage.Int64, vector(ids...)) }

func (d device) values(params nn.Parameters) array {
	var all []float64
	for _, p := range params {
		all = append(all, d.value(p.Variable).data...)
	}
	return vector(all...)
}

// lookups is the problem of fixtures/sparse.py. Its batches differ in size, and those of one index leave the table out.
type lookups struct {
	device
	params nn.Parameters
	opt    optim.Optimizer
	f      *graph.Func
}

func newLookups(d device, dt storage.DataType, name string) *lookups {
	table, bias := d.embedding(dt, 23, 4, nn.Sparse(), nn.PaddingIndex(2)), graph.NewVariable(d.tensor(dt, vector(0.25, 0.25, 0.25, 0.25)))
	p := &lookups{device: d, params: nn.Params([]any{table, bias})}
	bias.SetFrozen(name == "SGD" || name == "Adam")
	p.opt = optimizerCases[name](p.params)
	p.f = graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		loss := ops.Sum(ops.Pow(g.Read(bias), 2))
		if in[0].Shape()[0] > 1 {
			first, second := table.Forward(in[0]), table.Forward(ops.Add(in[0], 2))
			loss = ops.Add(loss, ops.Sum(ops.Add(ops.Div(ops.Pow(ops.Sub(ops.Add(first, g.Read(bias)), 0.7), 2), 2), ops.Mul(first, ops.Sin(second)))))
		}
		p.opt.Minimize(loss)
		return nil
	})
	return p
}

func (p *lookups) step(call int) array {
	ids := make([]float64, []int{2, 5, 3, 1}[call%4])
	for i := range ids {
		ids[i] = float64((call*5 + i*(i-3) + 9) % 9 * 2)
	}
	p.call(p.f, p.ids(ids...))
	return p.values(p.params)
}

func sparseTrajectories(d device) {
	for name, rows := range loadFixtures(d, "sparse") {
		d.run(name, func(d device) {
			for dt, tolerance := range map[storage.DataType]float64{storage.Float64: 1e-13, storage.Float32: 2e-6} {
				p := newLookups(d, dt, name)
				for call, want := range rows {
					d.near(fmt.Sprintf("%v after call %d", dt, call), p.step(call), want, 0, tolerance)
				}
			}
		})
	}
}

// sparseState stops in the middle of an accumulation. It goes on in a new optimizer, and in one that has
// programs for smaller batches than those whose rows are pending.
func sparseState(d device) {
	for _, name := range []string{"accumulation", "everything"} {
		first, fresh, warm := newLookups(d, storage.Float32, name), newLookups(d, storage.Float32, name), newLookups(d, storage.Float32, name)
		warm.step(3)
		for call := range 11 {
			first.step(call)
		}
		for _, p := range []*lookups{fresh, warm} {
			to := append(p.opt.State(), p.params...)
			for i, from := range append(first.opt.State(), first.params...) {
				value, err := from.Variable.Value()
				d.check(err)
				d.check(to[i].Variable.Set(value))
			}
		}
		for call := 11; call < 15; call++ {
			want := first.step(call)
			d.equal(name+" in a new optimizer", fresh.step(call), want)
			d.equal(name+" in a used optimizer", warm.step(call), want)
		}
		d.equal("the state", d.values(warm.opt.State()), d.values(first.opt.State()))
	}
}

// decayed makes one step whose weight decay changes every row that it updates. It returns the table and the results of grad.
func (d device) decayed(l *nn.Embedding, grad func(weight node, in []node) []node, in ...*storage.Tensor) (array, []array) {
	opt := optim.NewSGD(nn.Params(l), 0.25, optim.Momentum(0.5), optim.WeightDecay(0.5))
	out := d.eval(func(g *graph.Graph, in []node) []node {
		results := grad(g.Read(l.Weight), in)
		opt.Apply(results[:1])
		return results
	}, in...)
	return d.value(l.Weight), out
}

// onlyRows returns a table with the given rows of another.
func onlyRows(start, updated array, rows ...int) array {
	out, width := array{start.shape, slices.Clone(start.data)}, start.shape[1]
	for _, row := range rows {
		copy(out.data[row*width:][:width], updated.data[row*width:])
	}
	return out
}

// sparseEdits holds each edited gradient to that of a dense layer, in the rows that were looked up or else in all.
func sparseEdits(d device, rows int) {
	const width = 5
	perRow := func(a node) node { return ops.Unsqueeze(ops.Arange(a.Graph(), a.DataType(), rows), 1) }
	type edit func(a, b, scale node) node
	for stays, edits := range map[bool]map[string]edit{
		true: {
			"sum":       func(a, b, _ node) node { return ops.Add(a, b) },
			"scaled":    func(a, b, scale node) node { return ops.Sub(ops.Mul(scale, a), ops.Div(ops.Neg(b), scale)) },
			"doubled":   func(a, b, _ node) node { return ops.Add(ops.Add(ops.Add(a, b), a), ops.Add(a, b)) },
			"clamped":   func(a, b, _ node) node { return ops.Clamp(ops.Add(a, b), -0.3, 0.3) },
			"product":   func(a, b, _ node) node { return ops.Mul(a, b) },
			"masked":    func(a, b, _ node) node { return ops.Mul(ops.Add(a, b), perRow(a)) },
			"finite":    func(a, b, _ node) node { return ops.Where(ops.IsFinite(a), ops.Add(a, b), 0) },
			"narrowed":  func(a, b, _ node) node { return ops.Cast(ops.Add(a, b), storage.Float32) },
			"and back":  func(a, b, _ node) node { return ops.Sub(ops.Add(ops.Add(a, 2), b), 2) },
			"by a norm": func(a, b, _ node) node { return ops.Div(ops.Add(a, b), optim.GradNorm([]node{a, b})) },
			"chained": func(a, b, scale node) node {
				seven := ops.Full(a.Graph(), storage.Int64, 7, 2)
				return ops.IndexAdd(ops.Mul(ops.Add(a, b), 3), 0, seven, ops.Broadcast(scale, 2, width))
			},
		},
		false: {
			"shifted":    func(a, _, scale node) node { return ops.Add(a, scale) },
			"cosine":     func(a, _, _ node) node { return ops.Cos(a) },
			"plus dense": func(a, _, _ node) node { return ops.Add(a, perRow(a)) },
			"reversed":   func(a, _, _ node) node { return ops.Flip(a, 0) },
			"reshuffled": func(a, _, _ node) node { return ops.Reshape(ops.Transpose(a), rows, width) },
			"over zero":  func(a, _, _ node) node { return ops.Div(a, perRow(a)) },
		},
	} {
		for name, edit := range edits {
			train := func(l *nn.Embedding) (array, []array) {
				return d.decayed(l, func(weight node, in []node) []node {
					a, b := graph.Grad(ops.Sum(ops.Sin(l.Forward(in[0]))), weight)[0], graph.Grad(ops.Sum(ops.Exp(l.Forward(in[1]))), weight)[0]
					grad := edit(a, b, in[2])
					return []node{grad, optim.GradNorm([]node{grad}), ops.Norm(ops.Cast(grad, storage.Float64), 2)}
				}, d.ids(7, 1, 7, 4), d.ids(4, 9), d.tensor(storage.Float64, vector(1.5).shaped()))
			}
			dense := d.embedding(storage.Float64, rows, width)
			start := d.value(dense.Weight)
			want, wantOut := train(dense)
			if stays {
				want = onlyRows(start, want, 1, 4, 7, 9)
			}
			got, out := train(d.embedding(storage.Float64, rows, width, nn.Sparse()))
			d.near(name+": the table", got, want, 1e-14, 1e-15)
			d.equal(name+": the gradient", out[0], wantOut[0])
			d.near(name+": the norm", out[1], out[2], map[bool]float64{true: 1e-7, false: 1e-14}[name == "narrowed"], 0)
		}
	}
}

func sparseTypes(d device) {
	many := make([]float64, 300)
	for i := range many {
		many[i] = float64(i * i % 3)
	}
	for _, dt := range floatTypes {
		for _, c := range []struct {
			rows, width int
			ids         array
			used        []int
		}{
			{90, 8, vector(5, 0, 5, 89).shaped(2, 2), []int{0, 5, 89}}, {300, 1, vector(4).shaped(), []int{4}},
			{1, 1, vector(0, 0), []int{0}}, {4, 3, vector(many...), []int{0, 1}},
		} {
			train := func(l *nn.Embedding) array {
				table, _ := d.decayed(l, func(weight node, in []node) []node {
					return graph.Grad(ops.Sum(ops.Pow(l.Forward(in[0]), 2)), weight)
				}, d.tensor(storage.Int32, c.ids))
				return table
			}
			dense := d.embedding(dt, c.rows, c.width)
			start := d.value(dense.Weight)
			d.equal(fmt.Sprint(dt, start.shape), train(d.embedding(dt, c.rows, c.width, nn.Sparse())), onlyRows(start, train(dense), c.used...))
		}
	}
}

// sparseTied has a table that is also an output layer or a dense embedding, in all steps or in some of an accumulation.
func sparseTied(d device) {
	for name, uses := range map[string][]string{"output": {"output", "output"}, "embedding": {"embedding", "embedding"}, "late": {"", "output", "", ""}} {
		for _, steps := range []int{1, 2} {
			if name == "late" && steps == 1 {
				continue
			}
			train := func(l *nn.Embedding) array {
				opt := optim.NewAdamW(nn.Params(l), 0.1, optim.Accumulate(steps))
				for i, use := range uses {
					d.eval(func(_ *graph.Graph, in []node) []node {
						y := l.Forward(in[0])
						switch use {
						case "output":
							y = (&nn.Linear{Weight: l.Weight}).Forward(y)
						case "embedding":
							y = ops.Mul(y, (&nn.Embedding{Weight: l.Weight}).Forward(in[0]))
						}
						opt.Minimize(ops.Sum(ops.Sin(y)))
						return nil
					}, d.ids(float64(i), 5, 5))
				}
				return d.value(l.Weight)
			}
			d.near(fmt.Sprint(name, steps), train(d.embedding(storage.Float64, 70, 4, nn.Sparse())), train(d.embedding(storage.Float64, 70, 4)), 1e-14, 1e-15)
		}
	}
}

func sparseIdle(d device) {
	for _, steps := range []int{1, 2} {
		l := d.embedding(storage.Float32, 90, 4, nn.Sparse(), nn.PaddingIndex(3))
		opt := optim.NewAdamW(nn.Params(l), 0.1, optim.Accumulate(steps), optim.ClipNorm(1))
		f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
			opt.Minimize(ops.Sum(ops.Exp(l.Forward(in[0]))))
			return nil
		})
		update := func(ids ...float64) array {
			for range steps {
				d.call(f, d.ids(ids...))
			}
			return d.value(l.Weight)
		}
		want := update(0, 8)
		d.equal("after an empty batch", update(), want)
		d.equal("after padding", update(3, 3), want)

		all := append(opt.State(), nn.Params(l)...)
		d.call(f, d.ids(1, 2))
		before := d.values(all)
		for _, bad := range []float64{90, -1, math.MaxInt32} {
			_, err := f.Call(d.ids(4, bad))
			if err == nil {
				err = d.dev.Synchronize()
			}
			if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("index %d is out of range", int(bad))) {
				d.Errorf("the index %v gives the error %v", bad, err)
			}
			d.equal("after a fault", d.values(all), before)
		}

		// With Accumulate, the rows 1 and 2 are still pending, and are dropped.
		want = d.value(l.Weight)
		l.Weight.SetFrozen(true)
		d.call(f, d.ids(4, 5))
		d.equal("while frozen", d.value(l.Weight), want)
		l.Weight.SetFrozen(false)
		got := update(6, 6)
		if d.equal("after thawing", got, onlyRows(want, got, 6)); got.data[6*4] == want.data[6*4] {
			d.Error("a thawed table did not train")
		}
	}
}
