package cpu

import (
	"math"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

func init() { routines[ir.Attention{}.Name()] = byFloat(newAttention[float32], newAttention[float64]) }

var attentionTarget = ir.AttentionTarget{MaxWidth: math.MaxInt, Suits: suitsAttention}

// suitsAttention reports whether the routine is about as fast as the composed form, gradients included, or saves much memory.
// It copies strided operands, and its gradients take one more product, which only pays if the weights outnumber the operands.
// Where they do not, the composed form's memory is linear too.
func suitsAttention(r ir.Attention, bytes int) bool {
	const large = 32 << 20
	length, width := min(r.Queries, r.Keys), max(r.Width, r.ValueWidth)
	return length >= 8*max(width, 32) || length >= 2*max(width, 64) && (r.Causal || bytes >= large)
}

// attentionWork estimates the time of the routine, in additions.
func attentionWork(r ir.Attention) float64 {
	weights := float64(r.Queries) * float64(r.Keys)
	if side := float64(min(r.Queries, r.Keys)); r.Causal {
		weights = side * (float64(r.Queries) - (side-1)/2)
	}
	const softmax, multiplyAdd = 16, 1.0 / 8
	depth := r.Width + r.ValueWidth
	if r.Backward {
		depth += 2*r.Width + r.ValueWidth
	}
	return float64(r.Batch) * weights * (softmax + multiplyAdd*float64(depth))
}

// attentionStep is passes, one after another, that share some memory.
type attentionStep[T float32 | float64] struct {
	*plan.Kernel
	routine ir.Attention
	shared  int // elements
	passes  []*pass
}

func newAttention[T float32 | float64](k *plan.Kernel) step {
	r := k.Value.Routine.(ir.Attention)
	a := kernel.NewAttention[T](k.Value.Type, kernel.AttentionShape{
		Batch: r.Batch, Queries: r.Queries, Keys: r.Keys, Width: r.Width, ValueWidth: r.ValueWidth,
		Scale: r.Scale, Causal: r.Causal, Threshold: r.Dropout.Threshold(), Rescale: r.Dropout.Rescale(),
	})
	step, cost := &attentionStep[T]{Kernel: k, routine: r}, int(min(attentionWork(r), math.MaxInt/2))
	if !r.Backward {
		step.shared = a.ForwardShared()
		step.add(a.ForwardParts(), cost, a.Forward)
		step.add(a.MergeParts(), 8*step.shared, a.Merge)
		return step
	}
	step.shared = a.BackwardShared()
	step.add(a.PrepareParts(), step.shared+2*k.Out.Layout.Len(), a.Prepare)
	for wave := range a.Waves() {
		step.add(a.BackwardParts(), cost/a.Waves(), func(part int, x kernel.AttentionArgs[T], s *kernel.Scratch) {
			a.Backward(wave, part, x, s)
		})
	}
	step.add(a.GatherParts(), step.shared, a.Gather)
	return step
}

func (a *attentionStep[T]) add(parts, cost int, work func(int, kernel.AttentionArgs[T], *kernel.Scratch)) {
	if parts > 0 {
		a.passes = append(a.passes, newPass(parts, cost, func(f *frame, part int, s *kernel.Scratch) { work(part, a.args(f), s) }))
	}
}

func (a *attentionStep[T]) run(f *frame) {
	a.memory(f) // grown here, so that the parts only look it up
	for _, p := range a.passes {
		p.run(f)
	}
}

func (a *attentionStep[T]) memory(f *frame) []T {
	return kernel.Slice[T](f.shared.Memory(a.shared*a.Value.Type.Size()), a.shared)
}

func (a *attentionStep[T]) args(f *frame) kernel.AttentionArgs[T] {
	in, optional := func(i int) []T { return elements[T](f, &a.In[i]) }, 3
	x := kernel.AttentionArgs[T]{Q: in(0), K: in(1), V: in(2), Result: elements[T](f, &a.Out), Shared: a.memory(f)}
	if a.routine.Backward {
		x.Result, x.OutputGrad, x.Grads, optional = in(3), in(4), x.Result, 5
	}
	for i := optional; i < len(a.In); i++ {
		switch a.Value.Args[i].Type {
		case dtype.Bool:
			x.Mask = repeated(elements[uint8](f, &a.In[i]), a.routine.Mask)
		case dtype.Int64:
			key := elements[uint64](f, &a.In[i])
			x.Seed, x.Stream = key[0], key[1]
		default:
			x.Bias = repeated(in(i), a.routine.Bias)
		}
	}
	return x
}

func repeated[T any](data []T, r ir.Repetition) kernel.Repeated[T] {
	return kernel.Repeated[T]{Data: data, Count: r.Count, Each: r.Each, Rows: r.Rows}
}
