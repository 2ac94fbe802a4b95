package conformance

import (
	"errors"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["assignments commit together"] = assignments
	suites["results alias nothing"] = freshResults
	suites["CallInto"] = callInto
	suites["inputs are consumed"] = borrowedInputs
	suites["faults"] = faults
	suites["concurrent calls"] = concurrentCalls
	suites["training"] = training
}

func (d device) variable(a array) *graph.Variable {
	return graph.NewVariable(d.tensor(storage.Float32, a))
}

func (d device) value(v *graph.Variable) array {
	t, err := v.Value()
	d.check(err)
	return d.array(t)
}

func assignments(d device) {
	a, b, square := d.variable(vector(1, 2)), d.variable(vector(3, 4)), d.variable(vector(1, 2, 3, 4).shaped(2, 2))
	f := graph.NewFunc(d.dev, func(g *graph.Graph, _ []node) []node {
		oldA := g.Read(a)
		g.Assign(a, g.Read(b))
		g.Assign(b, ops.Mul(oldA, 10))
		g.Assign(square, ops.Add(ops.Transpose(g.Read(square)), 1))
		return []node{oldA, g.Read(b)}
	})
	got := d.call(f)
	d.equal("the earlier node", got[0], vector(1, 2))
	d.equal("a Read after Assign", got[1], vector(10, 20))
	d.equal("a", d.value(a), vector(3, 4))
	d.equal("b", d.value(b), vector(10, 20))
	d.equal("the transposed square", d.value(square), vector(2, 4, 3, 5).shaped(2, 2))

	d.check(a.Set(d.tensor(storage.Float32, vector(7, 8))))
	d.equal("a after Set", d.call(f)[0], vector(7, 8))
}

func freshResults(d device) {
	v, x := d.variable(vector(5, 6)), d.tensor(storage.Float32, vector(1, 2))
	out, err := graph.Eval(d.dev, func(g *graph.Graph, in []node) []node {
		y := ops.Neg(in[0])
		return []node{in[0], g.Read(v), y, y, ops.Copy(y), ops.Ones(g, storage.Float32, 2)}
	}, x)
	d.check(err)
	for i, want := range []array{vector(1, 2), vector(5, 6), vector(-1, -2), vector(-1, -2), vector(-1, -2), vector(1, 1)} {
		d.equal("a result", d.array(out[i]), want)
		d.check(storage.Copy(out[i], storage.Int(99)))
	}
	d.equal("the input", d.array(x), vector(1, 2))
	d.equal("the variable", d.value(v), vector(5, 6))
}

func callInto(d device) {
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node { return []node{ops.Add(ops.Transpose(in[0]), 10)} })
	x, err := d.tensor(storage.Float32, vector(1, 2, 3, 4).shaped(2, 2)).To(d.dev)
	d.check(err)
	d.check(f.CallInto([]*storage.Tensor{x}, x))
	d.equal("in place", d.array(x), vector(11, 13, 12, 14).shaped(2, 2))

	data := make([]float32, 6)
	whole, err := storage.FromSlice(data, 2, 3)
	d.check(err)
	part, err := whole.Slice(1, 1, 3)
	d.check(err)
	d.check(f.CallInto([]*storage.Tensor{part}, x))
	if data[0] != 0 || data[1] != 21 || data[5] != 24 {
		d.Errorf("a strided view of a Go slice became %v", data)
	}

	long, err := d.tensor(storage.Float32, vector(1, 2, 3, 4, 5, 6, 7, 8, 9)).To(d.dev)
	d.check(err)
	from, err := long.Slice(0, 1, 4)
	d.check(err)
	to, err := long.Slice(0, 5, 8)
	d.check(err)
	d.check(f.CallInto([]*storage.Tensor{to}, from))
	d.equal("unaligned parts of one tensor", d.array(long), vector(1, 2, 3, 4, 5, 12, 13, 14, 9))
}

func borrowedInputs(d device) {
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node { return []node{ops.Sum(in[0])} })
	data := make([]float32, 1000)
	x, err := storage.FromSlice(data)
	d.check(err)
	var results []*storage.Tensor
	for i := range 20 {
		data[i] = 1
		out, err := f.Call(x)
		d.check(err)
		results = append(results, out[0])
	}
	for i, t := range results {
		d.equal("the sum", d.array(t), vector(float64(i+1)).shaped())
	}
}

func faults(d device) {
	v := d.variable(vector(0, 0, 0))
	f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		g.Assign(v, ops.Add(g.Read(v), 1))
		return []node{nn.CrossEntropy(g.Read(v), in[0])}
	})
	isFault := func(err error) {
		var e *graph.Error
		if d.Helper(); !errors.As(err, &e) || !strings.Contains(err.Error(), "label 3 is out of range for 3 classes") {
			d.Fatalf("got %v, want the label's fault", err)
		}
	}
	out, err := f.Call(storage.Int(3))
	if err == nil { // the device reports it late, and in both places
		_, err = out[0].Item()
		isFault(err)
		_, err = f.Call(storage.Int(0))
	}
	isFault(err)
	d.equal("the variable after a fault", d.value(v), vector(0, 0, 0))
	d.call(f, storage.Int(2))
	d.equal("the variable after a good call", d.value(v), vector(1, 1, 1))

	for name, op := range map[string]func(a, b node) node{"negative power -1": ops.Pow[node, node], "division by 0": ops.FloorDiv[node, node]} {
		out, err := graph.Eval(d.dev, func(_ *graph.Graph, in []node) []node { return []node{op(in[0], in[1])} },
			storage.Int(2), d.tensor(storage.Int64, vector(1, 0, -1)))
		if err == nil {
			_, err = storage.ToSlice[int64](out[0])
		}
		if err == nil || !strings.Contains(err.Error(), name) {
			d.Errorf("got %v, want a fault about %s", err, name)
		}
	}
}

func concurrentCalls(d device) {
	up, down := d.variable(vector(0)), d.variable(vector(0))
	step := graph.NewFunc(d.dev, func(g *graph.Graph, _ []node) []node {
		g.Assign(up, ops.Add(g.Read(up), 1))
		g.Assign(down, ops.Sub(g.Read(down), 1))
		return nil
	})
	read := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		return []node{ops.Sum(ops.Add(ops.Add(g.Read(down), g.Read(up)), ops.Sum(in[0])))}
	})
	var wg sync.WaitGroup
	for worker := range 4 {
		spawn(&wg, func() {
			for range 50 {
				_, stepErr := step.Call()
				out, err := read.Call(storage.Scalar(float32(worker)))
				sum := -1.0
				if err == nil {
					sum, err = out[0].Item()
				}
				if err = errors.Join(stepErr, err); err != nil || sum != float64(worker) {
					d.Errorf("worker %d read %v, %v", worker, sum, err)
					return
				}
			}
		})
	}
	wg.Wait()
	d.equal("the counter", d.value(up), vector(200))
}

// training fits exclusive-or through all five core ops.
func training(d device) {
	rng := rand.New(rand.NewPCG(1, 2))
	model := struct{ Hidden, Out *nn.Linear }{nn.NewLinear(rng, 2, 16), nn.NewLinear(rng, 16, 2)}
	opt := optim.NewAdamW(nn.Params(&model), 0.05)
	step := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		loss := nn.CrossEntropy(model.Out.Forward(ops.Copy(ops.Sigmoid(model.Hidden.Forward(in[0])))), in[1])
		penalty := ops.Mean(ops.Pow(ops.Norm(g.Read(model.Hidden.Weight), 2, 0), 1.5))
		opt.Minimize(ops.Add(loss, ops.Mul(penalty, 1e-4)))
		return []node{loss}
	}, graph.Training())
	x, labels := d.tensor(storage.Float32, vector(0, 0, 0, 1, 1, 0, 1, 1).shaped(4, 2)), d.tensor(storage.Int32, vector(0, 1, 1, 0))
	for range 300 {
		_, err := step.Call(x, labels)
		d.check(err)
	}
	if loss := d.call(step, x, labels)[0].data[0]; !(loss < 0.02) {
		d.Errorf("the loss is still %v", loss)
	}
}
