package models

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// ODE is the shape of a solver of the Lotka-Volterra equations, whose four rates are trained.
type ODE struct{ Steps int }

// PredatorAndPrey takes 1,000 steps of the classic Runge-Kutta method.
var PredatorAndPrey = ODE{Steps: 1000}

// Solver maps [batch, 2] starts to the two populations five time units later, as logits.
func (c ODE) Solver(rng *rand.Rand) nn.Layer {
	return &solver{float32Weights(rng).draw(0.2, 4), c.Steps}
}

type solver struct {
	LogRates *graph.Variable
	steps    int
}

func (m *solver) Forward(x node) node {
	rates, h := ops.Split(ops.Exp(x.Graph().Read(m.LogRates)), 0, 1, 1, 1, 1), 5/float64(m.steps)
	slope := func(state node) node {
		both := ops.Split(state, 1, 1, 1)
		meetings := ops.Mul(both[0], both[1])
		return ops.Concat(1, ops.Sub(ops.Mul(rates[0], both[0]), ops.Mul(rates[1], meetings)), ops.Sub(ops.Mul(rates[2], meetings), ops.Mul(rates[3], both[1])))
	}
	final, _ := ops.Scan(m.steps, []node{ops.Add(ops.Sigmoid(x), 1)}, nil, func(carry, _ []node) (next, _ []node) {
		state := carry[0]
		k1 := slope(state)
		k2 := slope(ops.Add(state, ops.Mul(k1, h/2)))
		k3 := slope(ops.Add(state, ops.Mul(k2, h/2)))
		k4 := slope(ops.Add(state, ops.Mul(k3, h)))
		return []node{ops.Add(state, ops.Mul(ops.Add(ops.Add(k1, k4), ops.Mul(ops.Add(k2, k3), 2)), h/6))}, nil
	})
	return final[0]
}
