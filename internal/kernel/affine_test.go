package kernel

import (
	"math/rand/v2"
	"testing"
)

func TestAffineAgreesWithTwinAndStaysInBounds(t *testing.T) {
	usual := affine
	defer func() { affine = usual }()
	rng := rand.New(rand.NewPCG(1, 1))
	for cols := 8; cols < 100; cols += 8 {
		random := func(n int) uintptr {
			f := newGuarded(n, rng.Float32)
			t.Cleanup(func() { clear(f.all) }) // which also keeps it alive
			return addressOf(f.data)
		}
		a := Affine{Mean: random(cols), Scale: random(cols), Bias: random(cols), Factor: 0.7, Low: 0.5, High: 1.2, Rows: 3, Cols: cols, Stride: cols + 5}
		a.Src, a.Residual = random(3*a.Stride-5), random(3*a.Stride-5)
		var results [2]guarded[float32]
		for i, f := range []func(*Affine){usual, affineGo} {
			affine, results[i] = f, newGuarded(3*a.Stride-5, func() float32 { return 7 })
			a.Dst = addressOf(results[i].data)
			a.Run(new(Scratch))
		}
		if !results[0].equal(results[1]) {
			t.Errorf("%d columns differ", cols)
		}
	}
}
