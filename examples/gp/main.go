// Command gp fits a Gaussian process to 500 noisy samples of a curve. L-BFGS finds the length scale, the
// amplitude and the noise that make the samples likeliest, and the process then predicts the curve with error bars.
package main

import (
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"time"

	"gonum.org/v1/gonum/optimize"

	"github.com/reef-ml/reef/examples/internal/device"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/optim/objective"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

const samples, noise, span = 500, 0.2, 10

func curve(x float64) float64 { return math.Sin(2*x) + x/5 }

// process has the hyperparameters, as nodes.
type process struct{ length, amplitude, noise *graph.Node }

// newProcess takes their logarithms, which the optimizer may move freely.
func newProcess(logs *graph.Node) process {
	p := ops.Split(ops.Exp(logs), 0, 1, 1, 1)
	return process{p[0], p[1], p[2]}
}

func (p process) covariance(a, b *graph.Node) *graph.Node {
	distance := ops.Div(ops.Sub(ops.Unsqueeze(a, 1), b), p.length)
	return ops.Mul(ops.Pow(p.amplitude, 2), ops.Exp(ops.Mul(ops.Pow(distance, 2), -0.5)))
}

// factor returns the Cholesky factor of the covariance of noisy samples at x.
func (p process) factor(x *graph.Node) *graph.Node {
	eye := ops.Eye(x.Graph(), storage.Float64, x.Shape()[0])
	return ops.Cholesky(ops.Add(p.covariance(x, x), ops.Mul(eye, ops.Pow(p.noise, 2))))
}

// surprise is the negative log-likelihood for each sample, without its constant.
func surprise(logs *graph.Node, data []*graph.Node) *graph.Node {
	l := newProcess(logs).factor(data[0])
	whitened := ops.SolveTriangular(l, data[1], false)
	return ops.Mean(ops.Add(ops.Mul(ops.Pow(whitened, 2), 0.5), ops.Log(ops.Diag(l))))
}

// predict returns points, and the mean and the standard deviation of the curve there.
func predict(g *graph.Graph, in []*graph.Node) []*graph.Node {
	p, x, y, at := newProcess(in[0]), in[1], in[2], ops.Linspace(g, storage.Float64, 0, span+2, 7)
	l := p.factor(x)
	cross := ops.SolveTriangular(l, p.covariance(x, at), false)
	variance := ops.Sub(ops.Pow(p.amplitude, 2), ops.Sum(ops.Pow(cross, 2), 0))
	return []*graph.Node{ops.Stack(1, at, ops.MatMul(ops.SolveTriangular(l, y, false), cross), ops.Sqrt(variance))}
}

func run(dev graph.Device) (fit *optimize.Result, predictions [][]float64, err error) {
	rng, xs, ys := rand.New(rand.NewPCG(1, 2)), make([]float64, samples), make([]float64, samples)
	for i := range xs {
		xs[i] = span * rng.Float64()
		ys[i] = curve(xs[i]) + noise*rng.NormFloat64()
	}
	x, errX := storage.FromSlice(xs)
	y, errY := storage.FromSlice(ys)
	if err := errors.Join(errX, errY); err != nil {
		return nil, nil, err
	}
	fit, err = optimize.Minimize(objective.New(dev, surprise, x, y), []float64{0, 0, 0}, &optimize.Settings{GradientThreshold: 1e-5}, &optimize.LBFGS{})
	if err != nil {
		return nil, nil, err
	}
	logs, err := storage.FromSlice(fit.X)
	if err != nil {
		return nil, nil, err
	}
	out, err := graph.Eval(dev, predict, logs, x, y)
	if err == nil {
		predictions, err = storage.ToNested[[][]float64](out[0])
	}
	return fit, predictions, err
}

func main() {
	fit, predictions, err := run(device.ParseFlags())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("length %.4f, amplitude %.4f, noise %.4f after %d evaluations in %v\n",
		math.Exp(fit.X[0]), math.Exp(fit.X[1]), math.Exp(fit.X[2]), fit.FuncEvaluations, fit.Runtime.Round(time.Millisecond))
	for _, p := range predictions {
		fmt.Printf("x = %2.0f: %5.2f ± %.2f, truly %5.2f\n", p[0], p[1], p[2], curve(p[0]))
	}
}
