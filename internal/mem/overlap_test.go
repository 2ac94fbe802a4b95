package mem

import (
	"math/rand/v2"
	"testing"

	"github.com/reef-ml/reef/internal/dtype"
)

func TestAliasesAgreeWithEveryPair(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	wholes := []View{NewView(dtype.Uint8, []int{40}), NewView(dtype.Uint8, []int{40})}
	var aliases Aliases
	for range 500 {
		views := make([]View, rng.IntN(10))
		for i := range views {
			first := rng.IntN(30)
			views[i] = wholes[rng.IntN(2)]
			views[i].Layout = views[i].Layout.Slice(0, first, first+1+rng.IntN(10), 1)
			aliases.Add(&views[i])
		}
		for i, got := range aliases.Find() {
			want := false
			for j := range views {
				want = want || i != j && Overlaps(&views[i], &views[j])
			}
			if got != want {
				t.Fatalf("view %d of %v: got %v", i, views, got)
			}
		}
	}
}
