package conformance

import (
	"fmt"
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	table("losses", lossCases)
	suites["hard losses"] = hardLosses
}

func lossCases() (cases []opCase) {
	x, labels, probabilities, weight := floats(7, 5), indices(5, 7), input{"float", []int{7, 5}, 1, 31}, positive(5)
	for reduction, reduce := range map[string]nn.LossOption{"mean": {}, "sum": nn.Summed(), "none": nn.PerExample()} {
		add := func(torch string, op func(in []node) node, in ...input) {
			cases = append(cases, opCase{fmt.Sprintf(torch, "reduction='"+reduction+"'"), op, in})
		}
		entropy := func(torch string, target input, opts ...nn.LossOption) {
			opts = append(opts, reduce)
			add("F.cross_entropy(a, b, "+torch+"%s)", func(in []node) node { return nn.CrossEntropy(in[0], in[1], opts...) }, x, target)
			// PyTorch has no gradient for weights, so these are integers.
			add("F.cross_entropy(a, b, c.double(), "+torch+"%s)", func(in []node) node {
				return nn.CrossEntropy(in[0], in[1], append(opts[:len(opts):len(opts)], nn.ClassWeights(ops.Cast(in[2], in[0].DataType())))...)
			}, x, target, ints(1, 9, 5))
		}
		entropy("", labels)
		entropy("ignore_index=-1, ", input{"index", []int{7}, -1, 1}, nn.IgnoreIndex(-1))
		entropy("label_smoothing=0.2, ", labels, nn.LabelSmoothing(0.2))
		entropy("label_smoothing=0.2, ignore_index=1, ", indices(3, 7), nn.LabelSmoothing(0.2), nn.IgnoreIndex(1))
		entropy("", probabilities)
		entropy("label_smoothing=0.2, ", probabilities, nn.LabelSmoothing(0.2))

		add("F.binary_cross_entropy_with_logits(a, b, %s)", func(in []node) node { return nn.BCEWithLogits(in[0], in[1], reduce) }, x, probabilities)
		add("F.binary_cross_entropy_with_logits(a, b, pos_weight=c.double(), %s)", func(in []node) node {
			return nn.BCEWithLogits(in[0], in[1], nn.PositiveWeights(ops.Cast(in[2], in[0].DataType())), reduce)
		}, x, probabilities, ints(1, 9, 5))
		add("F.mse_loss(a, b, %s)", func(in []node) node { return nn.MSELoss(in[0], in[1], reduce) }, x, x)
		add("F.mse_loss(a, b, %s)", func(in []node) node { return nn.MSELoss(in[0], in[1], reduce) }, floats(0, 2), floats(0, 2))
		add("F.l1_loss(a, b, %s)", func(in []node) node { return nn.L1Loss(in[0], in[1], reduce) }, x, x)
		add("F.huber_loss(a, b, delta=1.7, %s)", func(in []node) node { return nn.HuberLoss(in[0], in[1], 1.7, reduce) }, x, x)
		add("F.triplet_margin_loss(a, b, c, 0.5, %s)", func(in []node) node { return nn.TripletMarginLoss(in[0], in[1], in[2], 0.5, reduce) }, x, x, x)
		add("F.triplet_margin_loss(a, b, c, 2.0, 3, %s)", func(in []node) node {
			return nn.TripletMarginLoss(in[0], in[1], in[2], 2, nn.DistanceNorm(3), reduce)
		}, x, x, x)
	}
	return append(cases,
		binary("F.kl_div(a, b, reduction='batchmean')", func(a, b node) node { return nn.KLDiv(a, b) }, x, probabilities),
		binary("F.kl_div(a, b, reduction='none').sum(-1)", func(a, b node) node { return nn.KLDiv(a, b, nn.PerExample()) }, x, probabilities),
		binary("F.kl_div(a, b, reduction='sum', log_target=True)", func(a, b node) node { return nn.KLDiv(a, b, nn.LogTarget(), nn.Summed()) }, x, x),
		ternary("(F.cross_entropy(a, b, reduction='none') * c[b]).sum() / c[b].sum()",
			func(a, b, c node) node { return nn.CrossEntropy(a, b, nn.ClassWeights(c)) }, x, labels, weight),
	)
}

// hardLosses overflow, cancel or meet 0·Inf in the obvious formulas. grad is with respect to a.
func hardLosses(d device) {
	type v = []float64
	const f32, f64 = storage.Float32, storage.Float64
	plain := func(loss func(a, b node, opts ...nn.LossOption) node, opts ...nn.LossOption) func(a, b node) node {
		return func(a, b node) node { return loss(a, b, opts...) }
	}
	labelled := func(opts ...nn.LossOption) func(a, b node) node {
		return func(a, b node) node {
			return nn.CrossEntropy(ops.Reshape(a, -1, 2), ops.Cast(b, storage.Int32), opts...)
		}
	}
	weighted := func(first, second float64) func(a, b node) node {
		return func(a, b node) node {
			isFirst := ops.Equal(ops.Arange(a.Graph(), f32, 2), 0)
			return labelled(nn.ClassWeights(ops.Where(isFirst, first, second)))(a, b)
		}
	}
	huber := func(delta float64) func(a, b node) node {
		return func(a, b node) node { return nn.HuberLoss(a, b, delta) }
	}
	heavyBCE := func(a, b node) node { return nn.BCEWithLogits(a, b, nn.PositiveWeights(ops.Full(a.Graph(), f32, 2))) }
	triplet := func(a, b node) node { return nn.TripletMarginLoss(ops.Zeros(a.Graph(), a.DataType(), 2), a, b, 1) }
	soft, bce, kl := plain(nn.CrossEntropy), plain(nn.BCEWithLogits), plain(nn.KLDiv)
	logHalf := float64(float32(-math.Ln2))
	for _, c := range []struct {
		name string
		dt   storage.DataType
		loss func(a, b node) node
		a, b v
		want float64
		grad v
	}{
		{"soft target, masked class", f32, soft, v{-inf, 0}, v{0, 1}, 0, v{0, 0}},
		{"soft target, impossible class", f32, soft, v{-inf, 0}, v{0.5, 0.5}, inf, v{-0.5, 0.5}},
		{"soft target, NaN", f32, soft, v{nan, 0}, v{0, 1}, nan, nil},
		{"soft target near certainty", f32, soft, v{20, 0}, v{1, 0}, 2.0611536e-9, v{-2.0611536e-9, 2.0611536e-9}},
		{"soft target overflow", f32, soft, v{3e38, -3e38}, v{0.75, 0.25}, 1.5e38, v{0.25, -0.25}},
		{"smoothing overflow", f32, labelled(nn.LabelSmoothing(0.5)), v{3e38, -3e38}, v{0}, 1.5e38, v{0.25, -0.25}},
		{"ignored NaN", f32, labelled(nn.IgnoreIndex(-100)), v{nan, inf, 0, 0}, v{-100, 1}, math.Ln2, v{0, 0, 0.5, -0.5}},
		{"all ignored", f32, labelled(nn.IgnoreIndex(7)), v{1, 2}, v{7}, nan, v{0, 0}},
		{"huge class weights", f32, weighted(3e38, 3e38), v{0, 100, 100, 0}, v{0, 1}, 100, v{-0.5, 0.5, 0.5, -0.5}},
		{"zero class weight", f32, weighted(0, 1), v{-inf, 0, 0, 0}, v{0, 1}, math.Ln2, v{0, 0, 0.5, -0.5}},
		{"BCE tails", f32, bce, v{20, -20}, v{1, 0}, 2.0611536e-9, v{-1.0305768e-9, 1.0305768e-9}},
		{"BCE of infinities", f32, bce, v{inf, -inf}, v{1, 0}, 0, v{0, 0}},
		{"BCE overflow", f32, bce, v{3e38, -3e38}, v{0, 1}, 3e38, v{0.5, -0.5}},
		{"weighted BCE overflow", f32, heavyBCE, v{-3e38, inf}, v{1, 1}, 3e38, v{-1, 0}},
		{"MSE overflow", f32, plain(nn.MSELoss), v{3e19, 0, 0, 0}, v{0, 0, 0, 0}, 2.25e38, v{1.5e19, 0, 0, 0}},
		{"MSE overflow", f64, plain(nn.MSELoss), v{2e154, 0, 0, 0}, v{0, 0, 0, 0}, 1e308, v{1e154, 0, 0, 0}},
		{"MSE overflow", storage.Float16, plain(nn.MSELoss), v{400, 0, 0, 0}, v{0, 0, 0, 0}, 40000, v{200, 0, 0, 0}},
		{"L1 overflow", f32, plain(nn.L1Loss), v{3e38, 0}, v{-3e38, 0}, 3e38, v{0.5, 0}},
		{"Huber overflow", f32, huber(1), v{3e38, 0}, v{-3e38, 0}, 3e38, v{0.5, 0}},
		{"Huber overflow", f64, huber(4), v{1e308, 0, 0, 0}, v{0, 0, 0, 0}, 1e308, v{1, 0, 0, 0}},
		{"KL, masked class", f32, kl, v{-inf, 0}, v{0, 1}, 0, v{0, -1}},
		{"KL, masked logarithm", f32, plain(nn.KLDiv, nn.LogTarget()), v{-inf, 0}, v{-inf, 0}, 0, v{0, -1}},
		{"KL cancellation", f32, kl, v{logHalf, logHalf}, v{0.5, 0.5}, -math.Ln2 - logHalf, v{-0.5, -0.5}},
		{"triplet cancellation", f32, triplet, v{1e8, 1e4}, v{1e8, 0}, 1.5, v{1, 1e-4}},
		{"triplet overflow", f32, triplet, v{2.4e38, 3.2e38}, v{0, 2e38}, 2e38, v{0.6, 0.8}},
		{"triplet overflow", f64, triplet, v{1.2e308, 1.6e308}, v{0, 1e308}, 1e308, v{0.6, 0.8}},
	} {
		d.run(c.name+" "+c.dt.String(), func(d device) {
			got := d.eval(func(_ *graph.Graph, in []node) []node {
				loss := c.loss(in[0], in[1])
				return append([]node{loss}, graph.Grad(loss, in[0])...)
			}, d.tensor(c.dt, vector(c.a...)), d.tensor(c.dt, vector(c.b...)))
			limit := 8 * epsilon[c.dt]
			if d.near("loss", got[0], vector(c.want).shaped(), limit, 0); c.grad != nil {
				d.near("gradient", got[1], vector(c.grad...), limit, 0)
			}
		})
	}
}
