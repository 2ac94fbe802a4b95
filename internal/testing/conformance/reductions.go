package conformance

import (
	"fmt"
	"math"
	"strings"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

func init() { table("reductions", reductionCases) }

// python prints a number, or axes as a tuple.
func python(v any) string {
	if axes, ok := v.([]int); ok && len(axes) == 0 {
		return "None"
	}
	return strings.NewReplacer("+Inf", "inf", "Inf", "inf", "[", "(", " ", ",", "]", ",)").Replace(fmt.Sprint(v))
}

func reductionCases() (cases []opCase) {
	x := floats(3, 4, 5)
	over := func(torch string, op func(node, ...int) node, in input, sets ...[]int) {
		for _, axes := range sets {
			cases = append(cases, unary(fmt.Sprintf(torch, python(axes)), func(a node) node { return op(a, axes...) }, in))
		}
	}
	sets := [][]int{{}, {-1}, {1}, {2, 0}}
	for _, p := range []float64{0, 1, 2, math.Inf(1), math.Inf(-1), 2.5, 3, 1.5, 0.5, -1, -2.5, 9, -8} {
		norm := func(a node, axes ...int) node { return ops.Norm(a, p, axes...) }
		over("norm(a, "+python(p)+", dim=%s)", norm, x, sets...)
		over("norm(a, "+python(p)+", dim=%s)", norm, floats(), nil)
	}
	over("norm(a, 0.2, dim=%s)", func(a node, axes ...int) node { return ops.Norm(a, 0.2, axes...) }, floats(5, 3), []int{1})
	over("norm(a, -0.2, dim=%s)", func(a node, axes ...int) node { return ops.Norm(a, -0.2, axes...) }, floats(5, 3), []int{1})
	over("norm(a, 2.5, dim=%s)", func(a node, axes ...int) node { return ops.Norm(a, 2.5, axes...) }, floats(2, 0), []int{0}, []int{1})
	for torch, op := range map[string]func(node, ...int) node{
		"a.sum(%s)": ops.Sum, "a.mean(%s)": ops.Mean, "a.amax(%s)": ops.Max, "a.amin(%s)": ops.Min,
		"a.var(%s)":               func(a node, axes ...int) node { return ops.Var(a, 1, axes...) },
		"a.std(%s, correction=0)": func(a node, axes ...int) node { return ops.Std(a, 0, axes...) },
	} {
		over(torch, op, x, sets...)
		over(torch, op, floats(0, 3), []int{1})
	}
	over("a.sum(%s)", ops.Sum, floats(0, 3), []int{0})
	over("a.mean(%s)", ops.Mean, floats(0, 3), []int{0})
	over("a.mean(%s)", ops.Mean, floats(1, 1), []int{0})
	over("a.sum(%s)", ops.Sum, ints(-100, 100, 3, 4, 5), sets...)
	over("a.sum(%s)", ops.Sum, masks(3, 40), []int{1})
	over("a.amax(%s)", ops.Max, ints(-100, 100, 3, 4, 5), []int{1})
	over("a.amin(%s)", ops.Min, ints(-100, 100, 3, 4, 5), []int{2})
	over("a.logsumexp(%s)", ops.LogSumExp, x, sets[1:]...)
	over("a.logsumexp(%s)", ops.LogSumExp, floats(2, 0), []int{1})
	over("a.any(%s)", ops.Any, masks(9, 2, 2), sets...)
	over("a.all(%s)", ops.All, ints(0, 3, 9, 2, 2), sets...)
	over("F.normalize(a, 3, %s)", func(a node, axes ...int) node { return ops.Normalize(a, 3, axes...) }, x, sets[2:]...)
	for _, in := range []input{x, ints(-3, 3, 3, 4, 5)} {
		cases = append(cases,
			unary("a.argmax()", func(a node) node { return ops.ArgMax(a) }, in),
			unary("a.argmax(1)", func(a node) node { return ops.ArgMax(a, 1) }, in),
			unary("a.argmin(-1)", func(a node) node { return ops.ArgMin(a, -1) }, in),
			unary("a.prod(1)", func(a node) node { return ops.Prod(a, 1) }, in))
	}
	return append(cases,
		unary("a.prod(1)", func(a node) node { return ops.Prod(a, 1) }, floats(2, 0)),
		unary("a.relu().prod(1)", func(a node) node { return ops.Prod(ops.ReLU(a), 1) }, floats(20, 3)),
		unary("a.softmax(1)", func(a node) node { return ops.Softmax(a, 1) }, x),
		unary("a.softmax(-1)", func(a node) node { return ops.Softmax(a, -1) }, floats(2, 0)),
		unary("a.log_softmax(-1)", func(a node) node { return ops.LogSoftmax(a, -1) }, x),
		unary("a.log_softmax(0)", func(a node) node { return ops.LogSoftmax(a, 0) }, floats(1, 3)),
		unary("F.layer_norm(a, (4, 5))", func(a node) node { return ops.Standardize(a, 1e-5, 1, 2) }, x),
		unary("F.rms_norm(a, (5,), eps=0.1)", func(a node) node { return ops.RMSNorm(a, 0.1, -1) }, x),
		// PyTorch adds 1e-7 to the norm, so its own renorm would not do as a reference.
		unary("a * (6.5 / norm(a, 2, (0, 2), True)).clamp(max=1)", func(a node) node { return ops.Renorm(a, 2, 1, 6.5) }, x),
		unary("a * (1 / a.abs()).clamp(max=1)", func(a node) node { return ops.Renorm(a, 1.5, 0, 1) }, floats(9)),
		binary("torch.dist(a, b, 3)", func(a, b node) node { return ops.Dist(a, b, 3) }, x, floats(5)),
		binary("F.cosine_similarity(a, b, 1)", func(a, b node) node { return ops.CosineSimilarity(a, b, 1) }, x, floats(4, 1)),
		binary("F.cross_entropy(a, b)", func(a, b node) node { return nn.CrossEntropy(a, b) }, floats(7, 5), indices(5, 7)),
		binary("F.cross_entropy(a.movedim(2, 1), b, reduction='none')",
			func(a, b node) node { return nn.CrossEntropy(a, b, nn.PerExample()) }, x, indices(5, 3, 4)),
	)
}
