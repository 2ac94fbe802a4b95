package exec

import (
	"testing"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// The reason stands at driver.MinDNNChannels.
func TestCuDNNGetsNoWeightGradientOfHalvesWithOneChannel(t *testing.T) {
	axis := layout.Window{In: 33, Out: 33, Size: 3, Stride: 1, Padding: 1, Dilation: 1}
	for _, dt := range []dtype.Type{dtype.Float16, dtype.BFloat16} {
		for _, groups := range []int{1, 6} {
			for channels, want := range map[int]bool{1: false, 32: true} {
				c := layout.Conv{Batch: 11, Groups: groups, In: channels, Out: 64, H: axis, W: axis}
				if got := suitsDNN(driver.Conv{Conv: c, Result: driver.ConvWeight, Type: dt}); got != want {
					t.Errorf("%v, %d groups of %d channels: offered is %v, want %v", dt, groups, channels, got, want)
				}
			}
		}
	}
}
