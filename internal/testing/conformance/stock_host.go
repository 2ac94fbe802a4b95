package conformance

import (
	"errors"
	"fmt"
	"hash"
	"math"
	"strings"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	stockSuite("host ops", hostOpsOnAMachine)
	stockSuite("host ops in a Func", hostOpsInAFunc)
}

// usersOp is a gorgonia.Op that Reef knows nothing of. It overwrites its input.
type usersOp struct {
	name string
	f    func(float64) float64
}

func (o usersOp) Arity() int            { return 1 }
func (o usersOp) Type() hm.Type         { return hm.NewFnType(hm.TypeVariable('a'), hm.TypeVariable('a')) }
func (o usersOp) ReturnsPtr() bool      { return true }
func (o usersOp) CallsExtern() bool     { return false }
func (o usersOp) OverwritesInput() int  { return 0 }
func (o usersOp) String() string        { return o.name }
func (o usersOp) Hashcode() uint32      { return seeded(o.name).Uint32() }
func (o usersOp) WriteHash(h hash.Hash) { fmt.Fprint(h, o.name) }

func (o usersOp) InferShape(in ...gorgonia.DimSizer) (tensor.Shape, error) {
	return in[0].(tensor.Shape), nil
}

func (o usersOp) Do(in ...gorgonia.Value) (gorgonia.Value, error) {
	data := in[0].Data().([]float64)
	for i, v := range data {
		if v != v {
			return nil, errors.New("it got a NaN")
		}
		data[i] = o.f(v)
	}
	return in[0], nil
}

// symbolicSin and automaticSin have one kind of gradient each.
type (
	symbolicSin  struct{ usersOp }
	automaticSin struct{ usersOp }
)

var usersSin = usersOp{"sine", math.Sin}

func (symbolicSin) DiffWRT(int) []bool { return []bool{true} }

func (symbolicSin) SymDiff(in gorgonia.Nodes, _, grad *gorgonia.Node) (gorgonia.Nodes, error) {
	result, err := gorgonia.HadamardProd(grad, must(gorgonia.ApplyOp(usersOp{"cosine", math.Cos}, in[0])))
	return gorgonia.Nodes{result}, err
}

func (automaticSin) DoDiff(_ gorgonia.ExecutionContext, in gorgonia.Nodes, out *gorgonia.Node) error {
	sums, inErr := in[0].Grad()
	grad, outErr := out.Grad()
	for i, x := range in[0].Value().Data().([]float64) {
		sums.Data().([]float64)[i] += math.Cos(x) * grad.Data().([]float64)[i]
	}
	return errors.Join(inErr, outErr)
}

func (d device) failsWith(err error, text string) {
	if d.Helper(); err == nil || !strings.Contains(err.Error(), text) {
		d.Errorf("got the error %v, want one with %q", err, text)
	}
}

func hostOpsOnAMachine(d device) {
	run := func(sin stockUnary) (p *stockProgram, m *graph.Machine, results []array) {
		p = d.newStockProgram("host", storage.Float64)
		x := p.param(1, 4, 3)
		h := must(gorgonia.Add(must(sin(p.linear(must(sin(x)), 3))), x))
		cost := p.weighted(must(sin(p.linear(h, 2))))
		p.differentiate(cost)
		m = p.machine()
		for range 2 {
			p.let(x, p.normal(1, 4, 3))
			d.runAll(m)
			results = append(append(results, d.valueOf(cost), d.valueOf(x)), p.grads()...)
		}
		return p, m, results
	}
	_, _, want := run(gorgonia.Sin)
	p, m, got := run(func(x stockNode) (stockNode, error) { return gorgonia.ApplyOp(symbolicSin{usersSin}, x) })
	if p.agree("result", got, want); len(m.HostOps()) != 6 {
		d.Errorf("these nodes ran on the host: %v, want three sines and three cosines", m.HostOps())
	}
	p.let(p.params[0], p.normal(math.NaN(), 4, 3))
	d.failsWith(m.RunAll(), "it got a NaN")
}

func hostOpsInAFunc(d device) {
	p := d.newStockProgram("host", storage.Float64)
	start := d.tensor(p.dt, p.normal(1, 3, 3))
	applying := func(op gorgonia.Op) func(x node) node {
		return func(x node) node { return x.Graph().Adopt(must(gorgonia.ApplyOp(op, x.Gorgonia()))) }
	}
	trainer := func(sin func(x node) node) (*graph.Func, *graph.Variable) {
		weight, rng := graph.NewVariable(start), graph.NewRNG(1)
		return graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
			w, x := g.Read(weight), ops.Dropout(in[0], 0.25, rng)
			loss := ops.Sum(sin(ops.MatMul(ops.Add(sin(ops.MatMul(x, w)), x), w)))
			g.Assign(weight, ops.Sub(w, ops.Mul(graph.Grad(loss, w)[0], 0.1)))
			return []node{loss, w}
		}, graph.Training()), weight
	}
	x := d.tensor(p.dt, p.normal(1, 4, 3))
	for _, op := range []gorgonia.Op{symbolicSin{usersSin}, automaticSin{usersSin}} {
		own, _ := trainer(ops.Sin)
		f, weight := trainer(applying(op))
		for range 3 {
			p.agree(fmt.Sprintf("%T: result", op), d.call(f, x), d.call(own, x))
		}
		before, err := weight.Value()
		d.check(err)
		_, err = f.Call(d.tensor(p.dt, p.normal(math.NaN(), 4, 3)))
		d.failsWith(err, "sine: it got a NaN")
		d.equal("the weight after a failed call", d.call(f, x)[1], d.array(before))
	}
	f, _ := trainer(applying(usersSin))
	_, err := f.Call(x)
	d.failsWith(err, "sine: it has no gradient")
}
