package storage_test

import (
	"fmt"
	"testing"

	"github.com/reef-ml/reef/storage"
)

func TestFormat(t *testing.T) {
	floats, _ := storage.FromSlice([]float32{0.1, -12.345, 1000, 2}, 2, 2)
	ints, _ := storage.FromSlice([]int64{7, 1<<62 + 1})
	bools, _ := storage.FromSlice([]bool{true, false})
	long, _ := storage.New(storage.Float16, 2000)
	for _, c := range []struct {
		format string
		x      *storage.Tensor
		want   string
	}{
		{"%v", floats, floats.String()},
		{"%+v", floats, floats.String()},
		{"%s", floats, floats.String()},
		{"%q", bools, `"bool[2] [true false]"`},
		{"%.1f", floats, "float32[2 2]\n[[   0.1  -12.3]\n [1000.0    2.0]]"},
		{"%.2v", floats, "float32[2 2]\n[[  0.1   -12]\n [1e+03     2]]"},
		{"%g", floats, "float32[2 2]\n[[    0.1 -12.345]\n [   1000       2]]"},
		{"%+.10e", storage.Scalar(1.0 / 3), "float64[] +3.3333333333e-01"},
		{"%03d", ints, "int64[2] [007 4611686018427387905]"},
		{"%.3v", ints, ints.String()},
		{"%.1e", ints, "int64[2] [7.0e+00 4.6e+18]"},
		{"%d", bools, "bool[2] [1 0]"},
		{"%5v", bools, "bool[2] [ true false]"},
		{"%.1f", long, "float16[2000] [0.0 0.0 0.0 ... 0.0 0.0 0.0]"},
		{"%.1f", nil, "<nil>"},
	} {
		if got := fmt.Sprintf(c.format, c.x); got != c.want {
			t.Errorf("%s gave\n%s\nwant\n%s", c.format, got, c.want)
		}
	}
}
