package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["extreme gradients are clipped"] = hugeGradientNorms
	suites["extreme gradients freeze no weight"] = hugeGradients
	suites["extreme steadiness in centered RMSProp"] = steadyGradients
	suites["extreme rounding of half weights"] = smallUpdates
	suites["extreme statistics of half batch norms"] = halfStatistics
	suites["extreme products"] = productGradients
}

// stepper is a table of one row, whose gradient each step is given.
type stepper struct {
	device
	weight *graph.Variable
	step   *graph.Func
}

// forSteppers runs a test for a dense table and for a sparse one.
func (d device) forSteppers(name string, dt storage.DataType, start array, create newOptimizer, test func(s stepper)) {
	for kind, opts := range map[string][]nn.LayerOption{"dense": nil, "sparse": {nn.Sparse()}} {
		d.run(fmt.Sprint(name, " ", dt, " ", kind), func(d device) {
			table := nn.NewEmbedding(seeded(name), 2, len(start.data), append(opts, nn.DataType(dt))...)
			opt := create(nn.Params(table))
			s := stepper{d, table.Weight, graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
				opt.Apply(graph.VJP(table.Forward(ops.Zeros(g, storage.Int64)), in[0], g.Read(table.Weight)))
				return nil
			})}
			s.set(start)
			test(s)
		})
	}
}

func (s stepper) set(row array) {
	s.check(s.weight.Set(s.tensor(s.weight.DataType(), vector(slices.Repeat(row.data, 2)...).shaped(2, len(row.data)))))
}

// after returns the row after so many more steps.
func (s stepper) after(steps int, grad ...float64) array {
	in := s.tensor(s.weight.DataType(), vector(grad...))
	for range steps {
		s.call(s.step, in)
	}
	return vector(s.value(s.weight).data[:len(grad)]...)
}

func hugeGradientNorms(d device) {
	for _, dt := range []storage.DataType{storage.Float32, storage.BFloat16} {
		const size = 0x7p125
		got := d.eval(func(_ *graph.Graph, in []node) []node {
			n := optim.GradNorm(in)
			return []node{n, graph.Grad(n, in[0])[0]}
		}, d.tensor(dt, vector(size, -size)))
		d.near("the norm", got[0], vector(size*math.Sqrt2).shaped(), 1e-6, 0)
		d.near("its gradient", got[1], vector(math.Sqrt2/2, -math.Sqrt2/2), epsilon[dt], 0)
		for _, limit := range []float64{1, 1e-9} {
			d.forSteppers(fmt.Sprint(limit), dt, vector(0, 0), withOptions(optim.NewSGD, 1, optim.ClipNorm(limit)), func(s stepper) {
				s.near("the weights", s.after(1, size, -size), vector(-limit/math.Sqrt2, limit/math.Sqrt2), 4*epsilon[dt], 0)
			})
		}
	}
}

// The references are the formulas in Float64, for a first gradient of 1e25.
func hugeGradients(d device) {
	for dt, huge := range map[storage.DataType]float64{storage.Float32: 1e25, storage.BFloat16: 3e38, storage.Float64: 1e200} {
		for name, c := range map[string]struct {
			create newOptimizer
			want   float64
		}{
			"Adam":     {withOptions(optim.NewAdam, 0.1), 0.67202},
			"AdamW":    {withOptions(optim.NewAdamW, 0.1, optim.WeightDecay(0)), 0.67202},
			"RMSProp":  {withOptions(optim.NewRMSProp, 0.05), 0.5},
			"centered": {withOptions(optim.NewRMSProp, 0.05, optim.Centered()), 1 - 0.05/math.Sqrt(0.0099)},
		} {
			d.forSteppers(name, dt, vector(1, -1, 1, 1), c.create, func(s stepper) {
				s.after(1, huge, -huge, inf, nan)
				s.near("the weights", s.after(5, 1, 1, 1, 1), vector(c.want, -c.want, nan, nan), max(epsilon[dt], 1e-4), 0)
			})
		}
	}
}

func steadyGradients(d device) {
	const steps = 1500
	want := 0.0
	for t := 1.0; t <= steps; t++ {
		kept := math.Pow(0.99, t)
		want -= 0.001 * 0.7 / (0.7*math.Sqrt(kept*(1-kept)) + 1e-8)
	}
	for dt, tolerance := range map[storage.DataType]float64{storage.Float64: 1e-9, storage.Float32: 1e-3, storage.BFloat16: 1e-2} {
		d.forSteppers("", dt, vector(0, 0, 0), withOptions(optim.NewRMSProp, 0.001, optim.Centered()), func(s stepper) {
			s.near("the weights", s.after(steps, 0.7, -0.7, 0), vector(want, -want, 0), tolerance, 0)
		})
	}
}

func smallUpdates(d device) {
	for dt, lr := range map[storage.DataType]float64{storage.BFloat16: 1e-3, storage.Float16: 1e-4} {
		for name, c := range map[string]struct {
			create newOptimizer
			steps  int
		}{
			"SGD":          {withOptions(optim.NewSGD, lr), 100},
			"Adam":         {withOptions(optim.NewAdam, lr), 100},
			"RMSProp":      {withOptions(optim.NewRMSProp, lr, optim.Alpha(0)), 100},
			"accumulation": {withOptions(optim.NewAdam, lr, optim.Accumulate(2)), 200},
		} {
			d.forSteppers(name, dt, vector(1, 1), c.create, func(s stepper) {
				s.equal("the weights", s.after(c.steps, 1, -1), s.rounded(dt, vector(1-100*lr, 1+100*lr)))
				s.set(vector(0.5, 4))
				s.equal("weights that were set meanwhile", s.after(c.steps, 1, -1), s.rounded(dt, vector(0.5-100*lr, 4+100*lr)))
			})
		}
		d.forSteppers("decay", dt, vector(1), withOptions(optim.NewAdamW, lr, optim.WeightDecay(1)), func(s stepper) {
			s.equal("the weight", s.after(100, 0), s.rounded(dt, vector(math.Pow(1-lr, 100))))
		})
	}
}

// The second channel's variance is beyond Float16.
func halfStatistics(d device) {
	for _, dt := range []storage.DataType{storage.Float16, storage.BFloat16} {
		l, x := nn.NewBatchNorm(2, nn.DataType(dt)), d.tensor(dt, vector(99, -1000, 101, 1000).shaped(2, 2))
		forward := func(_ *graph.Graph, in []node) []node { return []node{l.Forward(in[0])} }
		step := graph.NewFunc(d.dev, forward, graph.Training())
		for range 300 {
			d.call(step, x)
		}
		const y = math.Sqrt2 / 2
		d.near(dt.String(), d.eval(forward, x)[0], vector(-y, -y, y, y).shaped(2, 2), epsilon[dt], 0)
		d.check(l.RunningMean.Set(d.tensor(dt, vector(1, 2))))
		d.equal("a mean that was set to halves", d.value(l.RunningMean), vector(1, 2))
	}
}

func productGradients(d device) {
	rows := [][2][]float64{
		{{1e-200, 1e-200, 1, 1}, {1e-200, 1e-200, 0, 0}},
		{{1e200, -1e200, 1, 1}, {-1e200, 1e200, -inf, -inf}},
		{{1e-160, 1e-160, 1e10, 1}, {1e-150, 1e-150, 1e-320, 1e-310}},
		{{1e-300, 1e-300, 1e-300, 1e300}, {1e-300, 1e-300, 1e-300, 0}},
		{{1e200, 1e200, 0, 3}, {0, 0, inf, 0}},
		{{1e-200, 1e-200, -inf, 1}, {-inf, -inf, 0, -inf}},
		{{inf, 2, -3, 1}, {-6, -inf, inf, -inf}},
		{{inf, -inf, 2, 1}, {-inf, inf, -inf, -inf}},
		{{inf, 0, 2, 1}, {0, inf, nan, nan}},
		{{nan, 2, 3, 1}, {6, nan, nan, nan}},
		{{nan, inf, 3, 1}, {inf, nan, nan, nan}},
	}
	for dt, rows := range map[storage.DataType][][2][]float64{storage.Float64: rows, storage.Float32: rows[6:], storage.Float16: rows[6:]} {
		x, want := array{shape: []int{len(rows), 4}}, array{shape: []int{len(rows), 4}}
		for _, row := range rows {
			x.data, want.data = append(x.data, row[0]...), append(want.data, row[1]...)
		}
		for i, got := range d.eval(func(_ *graph.Graph, in []node) (grads []node) {
			apart := ops.Transpose(ops.Reshape(in[0], -1, 2, 2), 1, 0, 2)
			for _, y := range []node{ops.Prod(in[0], 1), ops.Prod(ops.Transpose(in[0]), 0), ops.Prod(apart, 2, 0)} {
				grads = append(grads, graph.Grad(ops.Sum(y), in[0])[0])
			}
			return grads
		}, d.tensor(dt, x)) {
			d.near(fmt.Sprint(dt, " in layout ", i), got, want, 1e-14, 1e-323)
		}
	}
}
