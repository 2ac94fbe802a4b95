package lower

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
)

// Host is a step that runs Go code. Its operands are the result and then the arguments.
type Host struct {
	ir.Computer
	Sizes []int // of the operands, in elements
	// Code is that of the fault by which the host fails the call. Err is its cause, until the call's verdict has been read.
	Code int
	Err  error
}

func init() {
	routines[ir.Host{}.Name()] = func(b *builder, k *plan.Kernel) error {
		h, blame := &Host{Computer: k.Value.Routine.(ir.Host).Computer, Code: len(b.Faults) + 1}, k.Value.Blame
		b.Faults = append(b.Faults, func(int64) error { return blame(h.Err) })
		var operands []Operand
		for _, a := range append([]plan.Access{k.Out}, k.In...) {
			operands, h.Sizes = append(operands, Operand{Buffer: a.Buffer}), append(h.Sizes, a.Layout.Len())
		}
		b.call(b.libraries.Host(h), operands...)
		return nil
	}
}
