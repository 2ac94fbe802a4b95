package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// rescale is code that kernel.Rescale can run, with no tiles and no copies of what is equal along a row.
type rescale struct {
	operands [kernel.RescaleOperands]*op // loads and constants, or nil
	width    int                         // of the rows
	divides  bool
}

// rescaleOf returns nil unless a result is some of that kernel's steps, in their order, with a number for each row.
func (c *code) rescaleOf(result int) *rescale {
	value := &c.ops[result]
	if value.Op != ir.Map || value.Type != dtype.Float32 || !kernel.Vectorized() {
		return nil
	}
	var r rescale
	lastAxis := func(o *op) (size, stride int) {
		l := &o.Access.Layout
		return l.Shape[len(l.Shape)-1], l.Strides[len(l.Shape)-1]
	}
	fits := func(o *op, place int) bool {
		isNumber := place >= kernel.RescaleFactor && place <= kernel.RescaleScale
		if o.Op != ir.Param {
			return isNumber && o.Op == ir.Const
		}
		size, stride := lastAxis(o)
		return size%kernel.Lanes == 0 && (isNumber && stride == 0 || !isNumber && stride == 1)
	}
	steps := [...]*ir.Fn{kernel.RescaleFactor: ir.Mul, ir.Sub, ir.Sub, ir.Mul, ir.Mul, ir.Add}
	if r.divides = value.Fn == ir.Div; r.divides {
		steps[kernel.RescaleScale] = ir.Div
	}
	for place := kernel.RescaleBias; place > kernel.RescaleSrc; place-- {
		if value.Fn != steps[place] {
			continue
		}
		leadsOn := func(o *op) bool { return o.Op == ir.Map || fits(o, kernel.RescaleSrc) }
		if first, second := &c.ops[value.Args[0]], &c.ops[value.Args[1]]; fits(second, place) && leadsOn(first) {
			value, r.operands[place] = first, second
		} else if (value.Fn == ir.Add || value.Fn == ir.Mul) && fits(first, place) && leadsOn(second) {
			value, r.operands[place] = second, first
		}
	}
	if !fits(value, kernel.RescaleSrc) {
		return nil
	}
	r.operands[kernel.RescaleSrc] = value
	hasRows := false
	for _, o := range r.operands {
		if o != nil && o.Op == ir.Param {
			size, stride := lastAxis(o)
			r.width, hasRows = layout.GCD(r.width, size), hasRows || stride == 0 && !o.uniform
		}
	}
	if !hasRows {
		return nil
	}
	return new(r)
}

// run writes n results from index start on to dst. It reports false, and does nothing, unless those are whole vectors.
func (r *rescale) run(f *frame, dst unsafe.Pointer, start, n int, s *kernel.Scratch) bool {
	if r == nil || (start|n)%kernel.Lanes != 0 {
		return false
	}
	const mostRows = 1 << 9 // between two looks at s
	for done := 0; done < n && !s.Stopped(); {
		call := s.Rescale()
		call.Divides, call.Cols = r.divides, min(r.width-(start+done)%r.width, n-done, kernel.AffineCols)
		if call.Rows = 1; call.Cols == r.width {
			call.Rows = min((n-done)/r.width, mostRows)
		}
		call.Operands[kernel.RescaleDst] = kernel.Rows{At: uintptr(dst) + uintptr(4*done), Step: 4 * call.Cols}
		for i, o := range r.operands {
			if o != nil && o.Op == ir.Const {
				call.Operands[i].At = uintptr(o.constant.Ptr)
			} else if o != nil {
				pos, _, step, count := kernel.Lines(&o.Access.Layout, start+done, call.Cols)
				call.Operands[i] = kernel.Rows{At: uintptr(f.buffers[o.Access.Buffer]) + uintptr(4*pos), Step: 4 * step}
				call.Rows = min(call.Rows, count)
			}
		}
		done += call.Rows * call.Cols
		call.Run()
	}
	return true
}
