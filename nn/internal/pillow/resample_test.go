package pillow

import "testing"

// Where the compiler fuses products, as on arm64, a box's edge and its weights could disagree about a tie, and leave a pixel black.
func TestWeightsAddUpToOne(t *testing.T) {
	for f := Nearest; f <= Hamming; f++ {
		for from := 1; from < 24; from++ {
			for to := 1; to < 24; to++ {
				for i, s := range f.spans(from, to, 0, to) {
					rest := 1 << fraction
					for _, w := range s.weights {
						rest -= int(w)
					}
					if max(rest, -rest) > len(s.weights) {
						t.Fatalf("filter %d from %d to %d: pixel %d has the weights %v", f, from, to, i, s.weights)
					}
				}
			}
		}
	}
}
