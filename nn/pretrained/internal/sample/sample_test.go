package sample

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func normal(rng *rand.Rand, n int, spread float64) []float32 {
	logits := make([]float32, n)
	for i := range logits {
		logits[i] = float32(spread * rng.NormFloat64())
	}
	return logits
}

// probabilities applies the settings by sorting.
func probabilities(s Settings, logits []float32) []float64 {
	sorted := slices.SortedFunc(slices.Values(logits), func(a, b float32) int { return cmp.Compare(b, a) })
	weight := func(x float32) float64 { return math.Exp(float64(x-sorted[0]) / s.Temperature) }
	sum := func(n int) (total float64) {
		for _, x := range sorted[:n] {
			total += weight(x)
		}
		return total
	}
	n := min(cmp.Or(s.TopK, len(logits)), len(logits))
	for whole := sum(n); n > 1 && (s.TopP < 1 && sum(n-1) >= s.TopP*whole || weight(sorted[n-1]) < s.MinP); {
		n--
	}
	p := make([]float64, len(logits))
	for i, x := range logits {
		if x >= sorted[n-1] {
			p[i] = weight(x) / sum(n)
		}
	}
	return p
}

func TestKeepsWhatSortingKeeps(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		logits := normal(rng, 1+rng.IntN(400), 3*rng.Float64())
		s := Settings{1, 0.5 + rng.Float64(), rng.IntN(3) * rng.IntN(60), min(1, max(0, 1.4*rng.Float64()-0.1)), max(0, rng.Float64()-0.8), 0}
		floor := New(s, nil).floor(logits, slices.Max(logits))
		for i, p := range probabilities(s, logits) {
			if logits[i] >= floor != (p > 0) {
				t.Fatalf("%+v: logit %v has probability %v, but the floor is %v", s, logits[i], p, floor)
			}
		}
	}
}

func TestDrawsInProportion(t *testing.T) {
	const draws = 40_000
	logits := append(normal(rand.New(rand.NewPCG(1, 2)), 30, 1.5), float32(math.Inf(-1)))
	for _, s := range []Settings{{1, 1, 0, 1, 0, 1}, {1, 0.6, 10, 0.9, 0, 2}, {1, 1e-300, 0, 0.5, 0, 3}} {
		sampler, counts := New(s, nil), make([]float64, len(logits))
		for range draws {
			id, _ := sampler.Next(all(logits))
			counts[id]++
		}
		for id, p := range probabilities(s, logits) {
			if math.Abs(counts[id]-draws*p) > 4.5*math.Sqrt(draws*p*(1-p)) {
				t.Errorf("%+v: token %d came %v times, want about %.0f", s, id, counts[id], draws*p)
			}
		}
	}
}

func TestRefusesLogitsThatAreNotFinite(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for _, logits := range [][]float32{{1, nan, 2}, {1, inf}, {-inf, -inf}} {
		if id, err := New(Settings{Penalty: 1}, nil).Next(all(logits)); err == nil {
			t.Errorf("%v gave token %d", logits, id)
		}
	}
}

func BenchmarkNext(b *testing.B) {
	logits := normal(rand.New(rand.NewPCG(1, 2)), 150_000, 3)
	for _, s := range []Settings{{1, 0, 0, 1, 0, 0}, {1, 1, 50, 0.9, 0, 0}, {1, 1, 0, 1, 0, 0}, {1, 1, 0, 0.9, 0, 0}} {
		b.Run(fmt.Sprintf("t=%v,k=%d,p=%v", s.Temperature, s.TopK, s.TopP), func(b *testing.B) {
			for sampler := New(s, nil); b.Loop(); {
				_, _ = sampler.Next(all(logits))
			}
		})
	}
}

func all(logits []float32) Logits {
	return Logits{All: func() ([]float32, error) { return logits, nil }}
}

func TestTheGreatestLogitsGiveTheSameTokens(t *testing.T) {
	rng, spared := rand.New(rand.NewPCG(5, 6)), 0
	for seed := range uint64(300) {
		pick := func(of ...float64) float64 { return of[rng.IntN(len(of))] }
		s := Settings{pick(1, 1, 1.5, 0.7), pick(0, 0.7, 2), int(pick(0, 1, 10, 15, 16, 40)), pick(1, 0.8), pick(0, 0.1), seed}
		whole, part := New(s, []int{1, 2}), New(s, []int{1, 2})
		for step := range 20 {
			logits, ids := normal(rng, 60, 2), make([]int, 60)
			for i := range ids {
				ids[i], logits[i] = i, float32(math.Round(float64(logits[i])*8))/8 // with ties
			}
			slices.SortFunc(ids, func(i, j int) int { return cmp.Or(cmp.Compare(logits[j], logits[i]), j-i) })
			l := Logits{IDs: slices.Sorted(slices.Values(ids[:16])), All: func() ([]float32, error) { spared--; return slices.Clone(logits), nil }}
			for _, id := range l.IDs {
				l.Greatest = append(l.Greatest, logits[id])
			}
			spared++
			got, _ := part.Next(l)
			if want, _ := whole.Next(all(logits)); got != want {
				t.Fatalf("%+v, step %d: the token is %d, want %d", s, step, got, want)
			}
		}
	}
	if spared < 2000 {
		t.Errorf("only %d of 6,000 steps did without all logits", spared)
	}
}
