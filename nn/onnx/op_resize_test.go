package onnx

import "testing"

// Where the compiler fuses products, as on arm64, the first element could seem to lie outside, and be extrapolated.
func TestACropMeetsTheFirstElement(t *testing.T) {
	r := resizing{in: 2, out: 7, start: -0.25, end: 1.25}
	if got := sources["tf_crop_and_resize"](r, 1); got != 0 {
		t.Errorf("element 1 comes from %v, want 0", got)
	}
}
