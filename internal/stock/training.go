package stock

import (
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// statefulRules are the translations of the ops that have a training mode, and of their gradients.
var statefulRules = map[string]func(t *Translator, s site) *Rule{
	"dropoutOp":       func(t *Translator, s site) *Rule { return t.dropout(s, s.op, s.in[0]) },
	"dropoutDiffOp":   func(t *Translator, s site) *Rule { return t.dropout(s, private[any](s.op, "dropoutOp"), s.in[2]) },
	"BatchNormOp":     batchNorm,
	"batchnormDiffOp": batchNormGrad,
}

// update gives the node that holds an op's state its next value.
type update struct {
	state *gorgonia.Node
	rule  *Rule
}

func isTraining(op any) bool {
	if _, isNorm := op.(*gorgonia.BatchNormOp); isNorm {
		return private[bool](op, "training")
	}
	return private[bool](op, "isTraining")
}

// dropout masks x, which is the op's input or its result's gradient. Both draw from one stream.
func (t *Translator) dropout(s site, op any, x *gorgonia.Node) *Rule {
	chance := private[float64](op, "probability")
	if s.in = (gorgonia.Nodes{x}); chance == 0 || !isTraining(op) {
		return s.unary(identity)
	}
	if t.Seed == nil {
		t.Seed, t.streams = state(tensor.New(tensor.WithShape(1), tensor.Of(tensor.Int64))), map[any]int{}
	}
	if _, known := t.streams[op]; !known {
		t.streams[op] = len(t.streams)
	}
	stream := float64(t.streams[op])
	return ofTwo(x, t.Seed, func(x, seed *ir.Value) *ir.Value {
		words := seed.Reshape().Map(ir.RandomWord, seed.Like(stream), x.Builder().Iota(s.count()).Reshape(s.shape...))
		kept := words.Like(math.Round(chance*0x1p32)).Map(ir.LessEqual, words)
		return kept.Map(ir.Where, Fit(x, s.shape).Map(ir.Div, x.Like(1-chance)), x.Like(0))
	})
}

// norm is a batch norm, which has no scale or bias: Gorgonia applies those in nodes of their own.
type norm struct {
	op             *gorgonia.BatchNormOp
	axes, channels []int // those that are averaged over, and the shape that leaves
	epsilon        float64
}

func (s site) norm(op *gorgonia.BatchNormOp) norm {
	axes := layout.Without(layout.AllAxes(len(s.shape)), []int{1})
	return norm{op, axes, layout.Collapsed(s.shape, axes), private[float64](op, "epsilon")}
}

// running returns nodes that share the memory of the op's running mean and variance.
func (n norm) running() (mean, variance *gorgonia.Node) {
	m, v := n.op.Stats()
	return state(m), state(v)
}

func state(t tensor.Tensor) *gorgonia.Node {
	return gorgonia.NewConstant(t, gorgonia.WithName("state"))
}

func (n norm) centered(x *ir.Value) *ir.Value { return x.Map(ir.Sub, mean(x, n.axes...)) }

func (n norm) variance(x *ir.Value) *ir.Value { return mean(power(2)(n.centered(x)), n.axes...) }

// scaled divides x by the deviation that goes with a variance.
func (n norm) scaled(x, variance *ir.Value) *ir.Value {
	return x.Map(ir.Mul, power(-0.5)(variance.Reshape(n.channels...).Map(ir.Add, x.Like(n.epsilon))))
}

func batchNorm(t *Translator, s site) *Rule {
	n := s.norm(s.op.(*gorgonia.BatchNormOp))
	runningMean, runningVariance := n.running()
	if !isTraining(n.op) {
		return &Rule{gorgonia.Nodes{s.in[0], runningMean, runningVariance}, func(_ *ir.Builder, in []*ir.Value) *ir.Value {
			return n.scaled(in[0].Map(ir.Sub, in[1].Reshape(n.channels...)), in[2])
		}}
	}
	momentum, samples := private[float64](n.op, "momentum"), float64(s.count()/s.shape[1])
	follow := func(running *gorgonia.Node, factor float64, statistic func(x *ir.Value) *ir.Value) {
		t.updates = append(t.updates, update{running, ofTwo(s.in[0], running, func(x, old *ir.Value) *ir.Value {
			return statistic(x).Reshape(old.Shape...).Map(ir.Mul, x.Like(momentum*factor)).Map(ir.Add, old.Map(ir.Mul, x.Like(1-momentum)))
		})})
	}
	follow(runningMean, 1, func(x *ir.Value) *ir.Value { return mean(x, n.axes...) })
	follow(runningVariance, samples/(samples-1), n.variance)
	return of(s.in[0], func(x *ir.Value) *ir.Value { return n.scaled(n.centered(x), n.variance(x)) })
}

func batchNormGrad(_ *Translator, s site) *Rule {
	n := s.norm(private[*gorgonia.BatchNormOp](s.op, "BatchNormOp"))
	if !isTraining(n.op) {
		_, variance := n.running()
		return ofTwo(s.in[1], variance, func(g, variance *ir.Value) *ir.Value { return n.scaled(Fit(g, s.shape), variance) })
	}
	return s.binary(func(x, g *ir.Value) *ir.Value {
		y := n.scaled(n.centered(x), n.variance(x))
		return n.scaled(n.centered(g).Map(ir.Sub, y.Map(ir.Mul, mean(g.Map(ir.Mul, y), n.axes...))), n.variance(x))
	})
}
