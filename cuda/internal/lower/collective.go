package lower

import (
	"fmt"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

func init() {
	routines[collective.Total{}.Name()] = func(b *builder, k *plan.Kernel) error {
		b.communicate(collective.RequestOf(k), k.Out.Buffer, k.In[0].Buffer)
		return nil
	}
}

func (b *builder) communicate(r collective.Request, dst, src int) {
	b.call(b.libraries.Collective(r), Operand{Buffer: dst}, Operand{Buffer: src})
	b.steps[len(b.steps)-1].Communicates = true
}

func (b *builder) await() {
	b.steps = append(b.steps, &Step{Library: b.libraries.Await(), Communicates: true})
}

// shareFaults makes the verdict that comes next a fault on all ranks if it is one on any.
func (b *builder) shareFaults() {
	ballot := b.scratch(dtype.Int32, 1)
	launch := func(label, function string) {
		b.label = label
		b.launch(codegen.Call("fault.cu", function, 1, 1, b.Pointer(codegen.Faults), b.Pointer(ballot)))
	}
	b.Faults = append(b.Faults, func(rank int64) error {
		return fmt.Errorf("rank %d failed: it met a fault in its data, and has the details", rank)
	})
	launch("vote", fmt.Sprintf("vote<%d>", b.group.Rank))
	b.communicate(collective.Request{Kind: collective.AllReduce, Op: collective.Max, Type: dtype.Int32, Count: 1}, ballot, ballot)
	b.await()
	launch("adopt", fmt.Sprintf("adopt<%d>", len(b.Faults)))
}
