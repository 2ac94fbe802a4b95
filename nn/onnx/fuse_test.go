package onnx

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// program is a model of steps like "y=Mul x 0.5", whose output is y. Numbers are Float32 scalars, 1,2, is a list of
// integers, and axis:1 or perm:1,0, is an attribute.
func program(opset int, inputs, steps string) message {
	var parts []message
	ints := func(text string) (list []int) {
		for word := range strings.SplitSeq(strings.TrimSuffix(text, ","), ",") {
			list = append(list, tensortest.Must(strconv.Atoi(word)))
		}
		return list
	}
	made := map[string]bool{}
	for step := range strings.SplitSeq(steps, ";") {
		output, rest, _ := strings.Cut(strings.TrimSpace(step), "=")
		words := strings.Fields(rest)
		var args []string
		var attributes []message
		for _, word := range words[1:] {
			if name, list, ok := strings.Cut(word, ":"); ok {
				attributes = append(attributes, attr(name, ints(list)))
				continue
			}
			if number, err := strconv.ParseFloat(word, 32); err == nil && !made[word] {
				parts = append(parts, initializer(word, storage.Scalar(float32(number))))
			} else if strings.HasSuffix(word, ",") && !made[word] {
				parts = append(parts, initializer(word, i64(ints(word)...)))
			}
			args, made[word] = append(args, word), true
		}
		parts = append(parts, op(words[0], strings.Join(args, " "), output, attributes...))
	}
	return model(opset, graphOf(inputs, "y", parts...))
}

func normals(rng *rand.Rand, shape ...int) *storage.Tensor {
	values := make([]float64, count(shape))
	for i := range values {
		values[i] = rng.NormFloat64()
	}
	return tensortest.Of(storage.Float32, shape, values...)
}

// Each model must have the kernels, the results and the gradients of its twin. Some only look like a whole op.
func TestPiecesEndOnTheKernelsOfWholeOps(t *testing.T) {
	const (
		erf     = "u=Div x 1.4142135; e=Erf u; g=Add e 1;"
		spread  = "v=ReduceMean s axes:-1,; e=Add v 0.25; r=Sqrt e;"
		product = "t=Transpose k perm:0,1,3,2,; p=MatMul x t;"
		mix     = "w=Softmax s; y=MatMul w k"
		guarded = "w=Softmax s; n=IsNaN w; z=Where n 0 w; y=MatMul z k"
		causal  = "shape=Shape p start:2; o=Expand 1 shape; l=Trilu o upper:0; c=Cast l to:9;"
		halves  = "a=Slice x 0, 4, 3,; b=Slice x 4, 8, 3,; u=Mul x k;"
	)
	attention := func(opts ...ops.AttentionOption) func(x, k, mask node) node {
		return func(x, k, _ node) node { return ops.Attention(x, k, k, opts...) }
	}
	of := func(f func(node) node) func(x, k, mask node) node { return func(x, _, _ node) node { return f(x) } }
	rng := rand.New(rand.NewPCG(1, 2))
	for name, c := range map[string]struct {
		steps string
		twin  func(x, k, mask node) node
	}{
		"GELU":               {erf + "h=Mul x g; y=Mul h 0.5", of(ops.GELU)},
		"GELU, halved first": {erf + "h=Mul 0.5 g; c=Cast h to:1; y=Mul x c", of(ops.GELU)},
		"GELUTanh":           {"c=Pow x 3; d=Mul c 0.044715; s=Add x d; u=Mul s 0.79788456; t=Tanh u; g=Add t 1; h=Mul x 0.5; y=Mul h g", of(ops.GELUTanh)},
		"SiLU":               {"s=Sigmoid x; y=Mul s x", of(ops.SiLU)},
		"another gate":       {"s=Sigmoid k; y=Mul s x", func(x, k, _ node) node { return ops.Mul(ops.Sigmoid(k), x) }},
		"another slope":      {"u=Mul x 1.001; s=Sigmoid u; y=Mul s x", of(func(x node) node { return ops.Mul(ops.Sigmoid(ops.Mul(x, 1.001)), x) })},

		"layer norm": {"m=ReduceMean x axes:-1,; d=Sub x m; s=Pow d 2;" + spread + "y=Div d r", of(func(x node) node { return ops.Standardize(x, 0.25, -1) })},
		"RMS norm":   {"s=Mul x x;" + spread + "i=Div 1 r; y=Mul x i", of(func(x node) node { return ops.RMSNorm(x, 0.25, -1) })},
		"another mean": {"m=ReduceMean x axes:2,; d=Sub x m; s=Pow d 2;" + spread + "i=Reciprocal r; y=Mul i d",
			of(func(x node) node { return ops.RMSNorm(ops.Sub(x, ops.Unsqueeze(ops.Mean(x, 2), 2)), 0.25, -1) })},
		"another spread": {"s=Pow k 2;" + spread + "y=Div x r", func(x, k, _ node) node {
			return ops.Div(x, ops.Sqrt(ops.Add(ops.Unsqueeze(ops.Mean(ops.Pow(k, 2), 3), 3), 0.25)))
		}},

		"attention":        {product + "s=Div p 4;" + mix, attention(ops.Scale(0.25))},
		"causal attention": {product + causal + "b=Where c 0 -Inf; s=Add p b;" + guarded, attention(ops.Scale(1), ops.Causal())},
		"filled scores":    {product + causal + "s=Where c p -3e38;" + mix, attention(ops.Scale(1), ops.Causal())},
		"masked attention": {product + causal + "both=And c mask; b=Where both 0 -Inf; h=Mul p 0.5; s=Add b h;" + guarded,
			func(x, k, mask node) node {
				return ops.Attention(x, k, k, ops.Scale(0.5), ops.Causal(), ops.Mask(mask))
			}},
		"biased attention": {product + "b=Cast mask to:1; s=Add p b;" + mix,
			func(x, k, mask node) node {
				return ops.Attention(x, k, k, ops.Scale(1), ops.Mask(ops.Cast(mask, storage.Float32)))
			}},
		"shared heads": {"f=Slice k 0, 2, 1,; u=Unsqueeze f 2,; e=Expand u 1,1,2,1,1,; r=Reshape e 2,4,-1,8,; t=Transpose r perm:0,1,3,2,; s=MatMul x t; w=Softmax s; y=MatMul w r",
			func(x, k, _ node) node {
				return ops.Attention(x, ops.Slice(k, 1, 0, 2), ops.Slice(k, 1, 0, 2), ops.Scale(1), ops.GroupedHeads())
			}},
		"another softmax": {product + "w=Softmax p axis:2; y=MatMul w k",
			func(x, k, _ node) node { return ops.MatMul(ops.Softmax(ops.MatMul(x, ops.SwapAxes(k, 2, 3)), 2), k) }},

		"rotary": {halves + "n=Neg b; t=Concat n a axis:3; v=Mul t k; y=Add u v", func(x, k, _ node) node {
			pairs, table := ops.Reshape(x, 2, 4, -1, 2, 4), ops.Reshape(k, 2, 4, -1, 2, 4)
			return ops.Flatten(rotated(pairs, table, ops.Concat(3, ops.Neg(ops.Slice(table, 3, 0, 1)), ops.Slice(table, 3, 1, 2)), 3), 3)
		}},
		"another turn": {halves + "n=Neg a; t=Concat n b axis:3; v=Mul t k; y=Add u v", func(x, k, _ node) node {
			return ops.Add(ops.Mul(x, k), ops.Mul(ops.Concat(3, ops.Neg(ops.Slice(x, 3, 0, 4)), ops.Slice(x, 3, 4, 8)), k))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			m := load(t, program(17, "x k mask", c.steps))
			for _, length := range []int{5, 256} { // either side of the routine for attention
				mask := slices.Repeat([]bool{true}, length)
				mask[0], mask[3] = false, false
				in := []*storage.Tensor{normals(rng, 2, 4, length, 8), normals(rng, 2, 4, length, 8), must(storage.FromSlice(mask))}
				var kernels []int
				var results [][]*storage.Tensor
				for _, f := range []func(x, k, mask node) node{func(x, k, mask node) node { return m.Forward(x, k, mask)[0] }, c.twin} {
					plan := tensortest.Must(graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node { return []node{f(in[0], in[1], in[2])} }).Plan(in...))
					kernels = append(kernels, tensortest.Must(strconv.Atoi(strings.Fields(plan)[0])))
					results = append(results, tensortest.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node {
						y := f(in[0], in[1], in[2])
						return append(graph.Grad(ops.Sum(ops.Sin(y)), in[0], in[1]), y)
					}, in...)))
				}
				if kernels[0] != kernels[1] {
					t.Errorf("at the length %d it has %d kernels, and its twin %d", length, kernels[0], kernels[1])
				}
				for i, tolerance := range []float64{1e-5, 1e-5, 0} {
					if err := compareTensors(results[0][i], results[1][i], tolerance, tolerance); err != nil {
						t.Errorf("at the length %d, result %d: %v", length, i, err)
					}
				}
			}
		})
	}
}

// A padded query may have all its scores filled. They are then equal, whatever was added before.
func TestFillHidesTheMaskBeneath(t *testing.T) {
	m := load(t, program(17, "x bias mask", "t=Transpose x; p=MatMul x t; a=Add p bias; s=Where mask a -3e38; w=Softmax s; y=MatMul w x"))
	expectRun(t, m, as(f32(2, 2), 2, 1), as(f32(1, 3), 2, 1), f32(0, -3e38), storage.Scalar(false))
}

// Filled scores pass no gradient, also where a query has no others to attend to.
func TestFilledScoresHaveNoGradient(t *testing.T) {
	const fill = "t=Transpose k perm:0,2,1,; p=MatMul q t; f=Where mask p -3e38;"
	rng := rand.New(rand.NewPCG(1, 2))
	for _, length := range []int{5, 256} { // either side of the routine for attention
		for _, shape := range [][]int{{}, {length}, {length, 1}, {2, 1, length}, {2, length, length}} {
			for _, steps := range []string{fill + "w=Softmax f;", fill + "s=Add f bias; w=Softmax s;"} {
				open, bias := make([]bool, count(shape)), make([]float64, length)
				for i := len(open) / 2; i < len(open)-1; i++ {
					open[i] = true
				}
				for i := length / 2; i < length; i++ {
					bias[i] = math.Inf(-1)
				}
				m := load(t, program(17, "q k v mask bias", steps+"y=MatMul w v"))
				got := tensortest.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) (out []node) {
					scores := ops.Where(in[3], ops.MatMul(in[0], ops.SwapAxes(in[1], 1, 2)), -3e38)
					if strings.Contains(steps, "bias") {
						scores = ops.Add(scores, in[4])
					}
					for _, y := range []node{m.Forward(in...)[0], ops.MatMul(ops.Softmax(scores, -1), in[2])} {
						out = append(append(out, y), graph.Grad(ops.Sum(ops.Sin(y)), in[:3]...)...)
					}
					return out
				}, normals(rng, 2, length, 4), normals(rng, 2, length, 4), normals(rng, 2, length, 4), as(must(storage.FromSlice(open)), shape...), f32(bias...)))
				for i := range 4 {
					if err := compareTensors(got[i], got[4+i], 1e-4, 1e-4); err != nil {
						t.Errorf("%s with a mask of %v, result %d: %v", steps, shape, i, err)
					}
				}
			}
		}
	}
}

func TestGuardedSoftmaxHasAFiniteGradient(t *testing.T) {
	m := load(t, program(17, "x bias", "s=Add x bias; w=Softmax s; n=IsNaN w; y=Where n 0 w"))
	got := tensortest.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		y := m.Forward(in...)[0]
		return append(graph.Grad(ops.Sum(ops.Slice(y, 1, 0, 1)), in[0]), y)
	}, as(f32(1, 1, 1, 1), 2, 2), as(f32(math.Inf(-1), 0), 2, 1)))
	tensortest.Equal(t, "the gradient", got[0], as(f32(0, 0, 0.25, -0.25), 2, 2))
	tensortest.Equal(t, "the weights", got[1], as(f32(0, 0, 0.5, 0.5), 2, 2))
}

func TestFoldedMasksAreNotTrained(t *testing.T) {
	for _, n := range []int{2, 100} {
		mask := make([]float64, n)
		mask[n-1] = math.Inf(-1)
		if m := load(t, model(17, graphOf("x", "y", initializer("mask", f32(mask...)), op("Add", "x mask", "y")))); len(m.Weights) > 0 {
			t.Errorf("a mask of %d is a weight", n)
		}
	}
}
