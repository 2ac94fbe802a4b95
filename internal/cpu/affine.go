package cpu

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// affine is an epilogue that kernel.Affine can run.
type affine struct {
	dst, src, residual, mean, scale, bias *plan.Access
	factor, low, high                     float32
	width                                 int // of the rows
}

// affineOf returns nil unless the Map is some of those steps, in their order.
func affineOf(m *plan.Kernel) *affine {
	a := &affine{dst: &m.Stores[0].Access, factor: 1, low: float32(math.Inf(-1)), high: float32(math.Inf(1))}
	isWhole := func(in *plan.Instr) bool { return in.Op == ir.Param && in.Access.Layout.Covers(m.N) }
	number := func(to *float32) func(*plan.Instr) bool {
		return func(in *plan.Instr) bool {
			v := math.Float32frombits(uint32(in.Bits))
			if in.Op == ir.Const && v == v {
				*to = v
			}
			return in.Op == ir.Const && v == v
		}
	}
	row := func(to **plan.Access) func(*plan.Instr) bool {
		return func(in *plan.Instr) bool {
			l := in.Access.Layout
			if in.Op != ir.Param || len(l.Shape) != 2 || l.Strides[0] != 0 || l.Strides[1] != 1 || a.width != 0 && a.width != l.Shape[1] {
				return false
			}
			*to, a.width = &in.Access, l.Shape[1]
			return true
		}
	}
	whole := func(in *plan.Instr) bool {
		if isWhole(in) {
			a.residual = &in.Access
		}
		return isWhole(in)
	}
	// From the last step to the first.
	value := &m.Code[m.Stores[0].Instr]
	for _, step := range []struct {
		fn    *ir.Fn
		takes func(*plan.Instr) bool
	}{
		{ir.Min, number(&a.high)}, {ir.Max, number(&a.low)}, {ir.Add, whole},
		{ir.Add, row(&a.bias)}, {ir.Mul, row(&a.scale)}, {ir.Sub, row(&a.mean)}, {ir.Mul, number(&a.factor)},
	} {
		if value.Fn != step.fn || value.Type != dtype.Float32 {
			continue
		}
		if first, second := &m.Code[value.Args[0]], &m.Code[value.Args[1]]; step.takes(second) {
			value = first
		} else if step.fn == ir.Add && second.Op == ir.Map && step.takes(first) {
			value = second
		}
	}
	if len(m.Stores) > 1 || !a.dst.Layout.Covers(m.N) || !isWhole(value) || value.Type != dtype.Float32 || a.width == 0 || !kernel.Vectorized() {
		return nil
	}
	a.src = &value.Access
	return a
}

// inTiles sets t, and reports whether that would do the same to the result of a convolution.
func (a *affine) inTiles(f *frame, result unsafe.Pointer, t *kernel.TileAffine) bool {
	at := func(access *plan.Access) unsafe.Pointer {
		if access == nil {
			return nil
		}
		return unsafe.Add(f.buffers[access.Buffer], 4*access.Layout.Offset)
	}
	suits := a.residual == nil && a.high != 0 && math.Float32bits(a.low) != 1<<31 && at(a.src) == result && at(a.dst) == result
	if suits {
		*t = kernel.TileAffine{Mean: at(a.mean), Scale: at(a.scale), Bias: at(a.bias), Factor: a.factor, Low: a.low, High: a.high}
	}
	return suits
}

// run reports false, and does nothing, for a block that does not suit the kernel.
func (a *affine) run(f *frame, first, rows, cols, stride int, s *kernel.Scratch) bool {
	col := first % a.width
	if stride%a.width != 0 || col+cols > a.width || cols%8 != 0 || cols > kernel.AffineCols {
		return false
	}
	at := func(access *plan.Access, i int) uintptr {
		if access == nil {
			return 0
		}
		return uintptr(f.buffers[access.Buffer]) + uintptr(4*(access.Layout.Offset+i))
	}
	kernel.Affine{
		Dst: at(a.dst, first), Src: at(a.src, first), Residual: at(a.residual, first), Mean: at(a.mean, col), Scale: at(a.scale, col), Bias: at(a.bias, col),
		Factor: a.factor, Low: a.low, High: a.high, Rows: rows, Cols: cols, Stride: stride,
	}.Run(s)
	return true
}
