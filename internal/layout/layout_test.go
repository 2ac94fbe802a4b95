package layout

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// randomView reshapes n elements and then permutes, slices, flips and broadcasts them.
func randomView(rng *rand.Rand, n int) Layout {
	var shape []int
	for n > 1 {
		if d := 1 + rng.IntN(n); n%d == 0 {
			shape, n = append(shape, d), n/d
		}
	}
	l := Contiguous(append(shape, 1))
	for range rng.IntN(3) {
		axis := rng.IntN(len(l.Shape))
		switch size := l.Shape[axis]; rng.IntN(4) {
		case 0:
			l = l.Permute(rng.Perm(len(l.Shape)))
		case 1:
			step := 1 + rng.IntN(2)
			first, count := Range(rng.IntN(size), size, step, size)
			l = l.Slice(axis, first, count, step)
		case 2:
			l = l.Slice(axis, size-1, size, -1)
		case 3:
			l, _ = l.Broadcast(append([]int{2}, l.Shape...))
		}
	}
	return l
}

func TestComposeVisitsWhatBothViewsVisit(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	composed := 0
	for range 5000 {
		inner := randomView(rng, 72)
		outer := randomView(rng, inner.Len())
		got, ok := Compose(outer, inner)
		if !ok {
			continue
		}
		composed++
		merged := got.Coalesced()
		for i := range outer.Len() {
			if want := inner.At(outer.At(i)); got.At(i) != want || merged.At(i) != want {
				t.Fatalf("Compose(%v, %v) = %v: index %d is at %d, want %d", outer, inner, got, i, got.At(i), want)
			}
		}
	}
	if composed < 3500 {
		t.Errorf("only %d of 5000 pairs composed", composed)
	}
}

func TestReshapeNeedsExpressibleStrides(t *testing.T) {
	transposed := Contiguous([]int{4, 6}).Permute([]int{1, 0})
	if l, ok := transposed.Reshape([]int{2, 3, 1, 4}); !ok || l.At(5) != transposed.At(5) {
		t.Errorf("splitting an axis gave %v, %v", l, ok)
	}
	if l, ok := transposed.Reshape([]int{24}); ok {
		t.Errorf("flattening a transpose gave %v", l)
	}
}

func TestBadShapesAreRefused(t *testing.T) {
	for _, shape := range [][]int{{-1}, {math.MaxInt, 2}, {0, math.MaxInt, math.MaxInt}, make([]int, MaxRank+1)} {
		if Check(shape, 4) == nil {
			t.Errorf("Check(%v) passed", shape)
		}
	}
	for _, want := range [][]int{{-1, -1}, {5, -1}, {0, -1}, {7}, {-2, -3}} {
		if got, err := Resolve([]int{2, 3}, want); err == nil {
			t.Errorf("Resolve to %v gave %v", want, got)
		}
	}
	if got, _ := Resolve([]int{2, 3}, []int{-1, 2}); !slices.Equal(got, []int{3, 2}) {
		t.Errorf("Resolve gave %v", got)
	}
}

func TestComposeTakesHighRanks(t *testing.T) {
	shape := slices.Repeat([]int{2}, 12)
	reversal, _ := Permutation(nil, len(shape))
	reversed := Contiguous(shape).Permute(reversal)
	if got, ok := Compose(reversed, reversed); !ok || !got.Equal(Contiguous(shape)) || !reversed.Coalesced().Equal(reversed) {
		t.Errorf("reversing the axes twice gave %v, %v", got, ok)
	}
}

func TestJoinAgreesWithBroadcast(t *testing.T) {
	shapes := [][]int{{}, {0}, {1}, {3}, {1, 1}, {2, 1}, {1, 3}, {2, 3}, {3, 2}, {0, 3}}
	for _, a := range shapes {
		for _, b := range shapes {
			want, wantErr := Broadcast(a, b)
			if got, err := Join(a, b); !slices.Equal(got, want) || (err == nil) != (wantErr == nil) {
				t.Errorf("Join(%v, %v) = %v, %v", a, b, got, err)
			}
		}
	}
}
