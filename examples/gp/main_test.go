package main

import (
	"math"
	"testing"

	"github.com/reef-ml/reef/graph"
)

func TestTheProcessFindsTheNoiseAndTheCurve(t *testing.T) {
	fit, predictions, err := run(graph.CPU())
	if err != nil {
		t.Fatal(err)
	}
	if got := math.Exp(fit.X[2]); math.Abs(got-noise) > 0.02 {
		t.Errorf("the noise is %v, want about %v", got, noise)
	}
	for _, p := range predictions {
		if x, mean, deviation := p[0], p[1], p[2]; !(math.Abs(mean-curve(x)) < 3*deviation) || x <= span && deviation > noise {
			t.Errorf("at %v it predicts %v ± %v, but the curve is %v", x, mean, deviation, curve(x))
		}
	}
}
