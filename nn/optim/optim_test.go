package optim_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// The conformance suite compares the trajectories with PyTorch's, on every device.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func variable[T storage.Element](values ...T) *graph.Variable {
	return graph.NewVariable(must(storage.FromSlice(values)))
}

func values(v *graph.Variable) []float32 { return must(storage.ToSlice[float32](must(v.Value()))) }

// applier returns the Func that takes the gradients as its inputs.
func applier(opt optim.Optimizer) *graph.Func {
	return graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		opt.Apply(in)
		return nil
	})
}

func TestBadArguments(t *testing.T) {
	p := nn.Parameters{{Name: "w", Variable: variable[float32](1)}}
	stranger := nn.Parameters{{Name: "other", Variable: variable[float32](1)}}
	for want, opt := range map[string]optim.Optimizer{
		"NewSGD: the learning rate must be finite and not negative, but is -1": optim.NewSGD(p, -1),
		"the learning rate must be finite and not negative, but is NaN":        optim.NewAdam(p, math.NaN()),
		"AdamW has no option Momentum; its own are [Betas Eps]":                optim.NewAdamW(p, 1, optim.Momentum(0.9)),
		"SGD has no option Eps":                                           optim.NewSGD(p, 1, optim.Eps(1)),
		"RMSProp has no option Nesterov":                                  optim.NewRMSProp(p, 1, optim.Nesterov()),
		"in a group: Adam has no option Alpha":                            optim.NewAdam(p, 1, optim.Group(p, optim.Alpha(0.5))),
		"Nesterov, which needs a Momentum above 0":                        optim.NewSGD(p, 1, optim.Nesterov()),
		"Betas: the second rate must be at least 0 and below 1, but is 1": optim.NewAdam(p, 1, optim.Betas(0.9, 1)),
		"Eps: eps must be finite and above 0":                             optim.NewAdam(p, 1, optim.Eps(0)),
		"WeightDecay: the decay must be":                                  optim.NewAdamW(p, 1, optim.WeightDecay(-1)),
		"ClipNorm: the norm must be":                                      optim.NewSGD(p, 1, optim.ClipNorm(0)),
		"Accumulate: the count must be":                                   optim.NewSGD(p, 1, optim.Accumulate(0)),
		"Warmup: the number of steps must be":                             optim.NewSGD(p, 1, optim.Warmup(-1)),
		"Cosine: the floor is a share":                                    optim.NewSGD(p, 1, optim.Cosine(5, 2)),
		"StepDecay: the number of steps must be":                          optim.NewSGD(p, 1, optim.StepDecay(0, 0.5)),
		"the 5 steps of Cosine include the 5 of Warmup":                   optim.NewSGD(p, 1, optim.Cosine(5, 0), optim.Warmup(5)),
		"ClipNorm applies to a whole optimizer":                           optim.NewSGD(p, 1, optim.Group(p, optim.ClipNorm(1))),
		`"other", which is not one of the optimizer's`:                    optim.NewSGD(p, 1, optim.Group(stranger)),
		`"w" is in two groups`:                                            optim.NewSGD(p, 1, optim.Group(p), optim.Group(p)),
		"the same variable":                                               optim.NewSGD(slices.Concat(p, p), 1),
		"there are no parameters":                                         optim.NewSGD(nil, 1),
		"is int32, but only floats can be trained":                        optim.NewSGD(nn.Params(variable[int32](1)), 1),
		`parameter "w": the variable is nil`:                              optim.NewSGD(nn.Parameters{{Name: "w"}}, 1),
		"the zero Option":                                                 optim.NewSGD(p, 1, optim.Option{}),
		"must come from a constructor":                                    new(optim.AdamW),
	} {
		_, stepErr := applier(opt).Call(must(p[0].Variable.Value()))
		if e := new(graph.Error); !errors.As(stepErr, &e) {
			t.Errorf("got %v, want a *graph.Error", stepErr)
		}
		_, lrErr := opt.LR()
		for _, err := range []error{stepErr, lrErr, opt.SetLR(1)} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	}
}

func TestBadUse(t *testing.T) {
	opt := optim.NewSGD(nn.Parameters{{Name: "w", Variable: variable[float32](1, 2)}}, 1)
	for want, grads := range map[string][]*storage.Tensor{
		"got 0 gradients for 1 parameters":                 nil,
		`parameter "w", so it must be floats of shape [2]`: {storage.Scalar[float32](1)},
		"Apply(int64[2])":                                  {must(storage.FromInts([]int{1, 2}))},
	} {
		if _, err := applier(opt).Call(grads...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if err := opt.SetLR(math.Inf(1)); err == nil || must(opt.LR()) != 1 {
		t.Errorf("an infinite rate gave %v and left %v", err, must(opt.LR()))
	}
}

func TestRatesChangeWithoutRebuilding(t *testing.T) {
	w, builds := variable[float32](0), 0
	opt := optim.NewSGD(nn.Params(w), 1, optim.Warmup(2), optim.Cosine(4, 0.25))
	step := graph.NewFunc(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		builds++
		opt.Minimize(ops.Neg(ops.Sum(g.Read(w))))
		return nil
	})
	var got []float32
	for i := range 7 {
		if i == 6 {
			must(0, opt.SetLR(8))
		}
		must(step.Call())
		got = append(got, values(w)[0])
	}
	if want := []float32{0.5, 1.5, 2.5, 3.125, 3.375, 3.625, 5.625}; !slices.Equal(got, want) || builds != 1 || must(opt.Steps()) != 7 {
		t.Errorf("got %v in %d builds and %d steps, want %v in 1 and 7", got, builds, must(opt.Steps()), want)
	}
}

// A thawed parameter starts as a new one would, and a frozen one adds nothing to the norm.
func TestFrozen(t *testing.T) {
	for _, accumulate := range []int{1, 2} {
		a, b, alone := variable[float32](1), variable[float32](1), variable[float32](1)
		opts := []optim.Option{optim.Accumulate(accumulate), optim.ClipNorm(1), optim.Eps(0.5)}
		both := applier(optim.NewAdamW(nn.Params([]*graph.Variable{a, b}), 0.1, opts...))
		one := applier(optim.NewAdamW(nn.Params(alone), 0.1, opts...))
		grad := must(storage.FromSlice([]float32{3}))
		for _, frozen := range []*graph.Variable{a, b} {
			frozen.SetFrozen(true)
			for range 4 {
				must(both.Call(grad, grad))
			}
			frozen.SetFrozen(false)
		}
		for range 4 {
			must(one.Call(grad))
		}
		if want := values(alone)[0]; values(a)[0] != want || values(b)[0] != want || want == 1 {
			t.Errorf("got %v and %v, want %v", values(a), values(b), want)
		}
	}
}

func TestStateNames(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	params := slices.Concat(nn.Params(nn.NewLinear(rng, 1, 1)), nn.Params(nn.NewLinear(rng, 1, 1, nn.NoBias())))
	for want, opt := range map[string]optim.Optimizer{
		"lr steps": optim.NewSGD(params, 1),
		"lr weight.momentum_buffer bias.momentum_buffer weight#2.momentum_buffer steps": optim.NewSGD(params, 1, optim.Momentum(0.9)),
		"lr weight.exp_avg weight.exp_avg_sq weight.grad_sum steps pending":             optim.NewAdamW(params[:1], 1, optim.Accumulate(2)),
		"lr square_avg grad_avg steps":                                                  optim.NewRMSProp(nn.Params(params[0].Variable), 1, optim.Centered()),
	} {
		var names []string
		for _, p := range opt.State() {
			names = append(names, p.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// The square of the gradient is below the range of Float16.
func TestHalfParametersHaveFloat32Moments(t *testing.T) {
	w, grad := must(storage.New(storage.Float16)), must(storage.New(storage.Float16))
	must(0, storage.Copy(grad, storage.Scalar(1e-4)))
	v := graph.NewVariable(w)
	must(applier(optim.NewAdam(nn.Params(v), 0.25)).Call(grad))
	if got := must(must(v.Value()).Item()); got != -0.25 {
		t.Errorf("got %v, want -0.25", got)
	}
}

func TestGradNormStaysInRange(t *testing.T) {
	for dt, scales := range map[storage.DataType][]float64{
		storage.Float16: {0, 16000}, storage.Float32: {1e-30, 8e37}, storage.Float64: {0, 1e-200, 1e200},
	} {
		for _, scale := range scales {
			out := must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
				return []*graph.Node{optim.GradNorm([]*graph.Node{ops.Cast(in[0], dt), nil, ops.Cast(in[1], dt)})}
			}, storage.Scalar(3*scale), storage.Scalar(-4*scale)))
			if got := must(out[0].Item()); !(math.Abs(got-5*scale) <= 1e-6*scale) {
				t.Errorf("%v: got %v, want %v", dt, got, 5*scale)
			}
		}
	}
}

func TestKernels(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	p := nn.Params([]*nn.Linear{nn.NewLinear(rng, 50, 40), nn.NewLinear(rng, 40, 30)})
	var grads []*storage.Tensor
	for _, param := range p {
		grads = append(grads, must(param.Variable.Value()))
	}
	for name, c := range map[string]struct {
		opt   optim.Optimizer
		other int // kernels, beside one per parameter
	}{
		"SGD":     {optim.NewSGD(p, 1, optim.Momentum(0.9), optim.Nesterov(), optim.WeightDecay(0.1)), 2},
		"RMSProp": {optim.NewRMSProp(p, 1, optim.Momentum(0.9), optim.Centered()), 2},
		"Adam":    {optim.NewAdam(p, 1), 2},
		"AdamW":   {optim.NewAdamW(p, 1), 2},
		"schedules and groups": {optim.NewAdamW(p, 1, optim.Warmup(5), optim.Cosine(50, 0), optim.StepDecay(9, 0.5),
			optim.Group(p[2:], optim.LRScale(2), optim.Betas(0.5, 0.5), optim.WeightDecay(0))), 2},
		"clipping":     {optim.NewAdamW(p, 1, optim.ClipNorm(1)), 3 + len(p)},
		"accumulation": {optim.NewAdamW(p, 1, optim.Accumulate(4)), 4},
	} {
		step := applier(c.opt)
		plan := must(step.Plan(grads...))
		kernels := regexp.MustCompile(`(?m)^\d+: .*`).FindAllString(plan, -1)
		updates := regexp.MustCompile(`: \w+ \[(2000|40|1200|30)\]`).FindAllString(plan, -1)
		if len(updates) != len(p) || len(kernels) > len(p)+c.other {
			t.Errorf("%s: want one kernel per parameter and %d more, got\n%s", name, c.other, plan)
		}
		if allocs := testing.AllocsPerRun(5, func() { must(0, step.CallInto(nil, grads...)) }); allocs > 0 {
			t.Errorf("%s: a step allocates %v times", name, allocs)
		}
	}
}

func TestClippingManyParametersTakesFewScalarKernels(t *testing.T) {
	var weights []*graph.Variable
	var grads []*storage.Tensor
	for range 150 {
		weights, grads = append(weights, variable[float32](1, 2)), append(grads, must(storage.FromSlice([]float32{1, 2})))
	}
	plan := must(applier(optim.NewAdamW(nn.Params(weights), 1, optim.ClipNorm(1))).Plan(grads...))
	if n := strings.Count(plan, ": map ["); n > 12 {
		t.Errorf("there are %d kernels beside the norms and the assignments", n)
	}
}

func TestLossMustBeAScalar(t *testing.T) {
	w := variable[float32](1, 2)
	_, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		optim.NewSGD(nn.Params(w), 1).Minimize(g.Read(w))
		return nil
	})
	if want := ": optim.SGD.Minimize(float32[2]): the loss must be a scalar"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}
