package kernel

import (
	"math/rand/v2"
	"testing"
)

func TestRescaleAgreesWithTwinAndStaysInBounds(t *testing.T) {
	usual := rescale
	defer func() { rescale = usual }()
	rng := rand.New(rand.NewPCG(1, 1))
	for trial := range 80 {
		r := Rescale{Rows: 3, Cols: Lanes * (1 + trial%5), Divides: trial >= 64}
		for i := RescaleSrc; i < RescaleOperands; i++ {
			if i == RescaleSrc || trial>>(i-RescaleFactor)&1 == 1 {
				f := newGuarded(3*r.Cols, rng.Float32)
				t.Cleanup(func() { clear(f.all) }) // which also keeps it alive
				r.Operands[i] = Rows{addressOf(f.data), 4 * r.Cols * rng.IntN(2)}
			}
		}
		var results [2]guarded[float32]
		for i, f := range []func(*Rescale){usual, rescaleGo} {
			rescale, results[i] = f, newGuarded(3*r.Cols+10, func() float32 { return 7 })
			own := r
			own.Operands[RescaleDst] = Rows{addressOf(results[i].data), 4 * (r.Cols + 5)}
			own.Run()
		}
		if !results[0].equal(results[1]) {
			t.Errorf("trial %d differs", trial)
		}
	}
}
