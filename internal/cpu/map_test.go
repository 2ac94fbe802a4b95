package cpu

import (
	"fmt"
	"slices"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

// evaluated runs the program of one Float32 result, and returns that with a guard of -7 after it.
func evaluated(t *testing.T, y *ir.Value, inputs ...unsafe.Pointer) (*program, []float32, error) {
	p, out := compiled(t, plan.Build(Backend{}.Target(), []plan.Binding{{Slot: len(inputs), Value: y}}, nil)), slices.Repeat([]float32{-7}, y.Len()+1)
	var slots []mem.Ref
	for _, at := range append(inputs, kernel.Pointer(out)) {
		slots = append(slots, mem.Ref{Host: at})
	}
	_, err := p.Run(t.Context(), slots)
	return p, out, err
}

func sawtooth(n int) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(i%1009-500) / 64
	}
	return x
}

func TestLongTilesKeepToRowsAndEnds(t *testing.T) {
	for _, width := range []int{tile + 16, 3*tile + 5, 2*longTile + 48, 5*longTile + 1} {
		b, data := ir.NewBuilder(Backend{}.Target()), sawtooth(5*width)
		x, scale := b.Param(nil, dtype.Float32, []int{5, width}), b.Param(nil, dtype.Float32, []int{5, 1})
		scaled := x.Map(ir.Mul, scale)
		inside := x.Map(ir.Less, x.Like(3)).Map(ir.And, x.Like(-3).Map(ir.Less, scaled))
		p, got, err := evaluated(t, inside.Map(ir.Where, x.Map(ir.Floor), scaled).Map(ir.Sub, scaled.Map(ir.Max, x.Like(1))), kernel.Pointer(data), kernel.Pointer(data[600:]))
		if m := p.steps[0].(*mapStep); err != nil || got[5*width] != -7 || kernel.Vectorized() && m.line != width {
			t.Fatalf("width %d: error %v, guard %v, line %d", width, err, got[5*width], m.line)
		}
		for i, v := range data {
			scaled := float32(v * data[600+i/width])
			want := scaled
			if v < 3 && scaled > -3 {
				want = float32(int(v+8) - 8)
			}
			if want -= max(scaled, 1); got[i] != want {
				t.Fatalf("width %d: element %d is %v, want %v", width, i, got[i], want)
			}
		}
	}
}

func TestCheckedIndicesAreReadWhereTheyLie(t *testing.T) {
	const n = 3*tile + 7
	for _, bad := range []int64{0, -1, n, -1 << 63} {
		b, data, indices := ir.NewBuilder(Backend{}.Target()), sawtooth(n), make([]int64, n)
		for i := range indices {
			indices[i] = int64(n - 1 - i)
		}
		indices[tile+40] = bad
		x, given := b.Param(nil, dtype.Float32, []int{n}), slices.Clone(indices)
		checked := b.Param(nil, dtype.Int64, []int{n}).Below(n, func(i int64) error { return fmt.Errorf("%d", i) })
		p, got, err := evaluated(t, b.Call(ir.TakeRows{}, dtype.Float32, []int{1, n, 1}, x.Reshape(1, n, 1), checked), kernel.Pointer(data), kernel.Pointer(given))
		if !p.steps[0].(*mapStep).unread[0] || !slices.Equal(given, indices) {
			t.Fatalf("with %d, the indices were copied or changed", bad)
		}
		if bad != 0 && fmt.Sprint(err) != fmt.Sprint(bad) || bad == 0 && err != nil {
			t.Fatalf("with %d, the error is %v", bad, err)
		}
		for i := 0; i < n && bad == 0; i++ {
			if got[i] != data[indices[i]] {
				t.Fatalf("element %d is %v, want %v", i, got[i], data[indices[i]])
			}
		}
	}
}

func TestRowsAreScaledAndDividedInOneKernel(t *testing.T) {
	for fn, want := range map[*ir.Fn]func(a, b float32) float32{
		ir.Mul: func(a, b float32) float32 { return a * b }, ir.Div: func(a, b float32) float32 { return a / b },
	} {
		b, data := ir.NewBuilder(Backend{}.Target()), sawtooth(40*48)
		y := b.Param(nil, dtype.Float32, []int{40, 48}).Map(fn, b.Param(nil, dtype.Float32, []int{40, 1}))
		p, got, err := evaluated(t, y, kernel.Pointer(data), kernel.Pointer(data))
		if err != nil || kernel.Vectorized() && p.steps[0].(*mapStep).rescale == nil {
			t.Fatalf("%s: error %v in %v", fn.Name, err, p.plan)
		}
		for i, v := range data {
			if got[i] != want(v, data[i/48]) {
				t.Fatalf("%s: element %d is %v, want %v", fn.Name, i, got[i], want(v, data[i/48]))
			}
		}
	}
}
