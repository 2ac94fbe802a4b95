package cpu

import (
	"math"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

func init() { routines[ir.Attention{}.Name()] = byFloat(newAttention[float32], newAttention[float64]) }

var attentionTarget = ir.AttentionTarget{MaxWidth: math.MaxInt, Hides: true, Suits: suitsAttention}

// suitsAttention reports whether the routine is about as fast as the composed form, gradients included, or saves much memory.
// It copies strided operands, and its gradients take one more product, which only pays if the weights outnumber the operands.
// Where they do not, the composed form's memory is linear too. With spans, only the routine's time follows them.
func suitsAttention(r ir.Attention, bytes int) bool {
	const large = 32 << 20
	length, width := min(r.Queries, r.Keys), max(r.Width, r.ValueWidth)
	return r.Sequences > 0 || length >= 8*max(width, 32) || length >= 2*max(width, 64) && (r.Causal || r.Window > 0 || bytes >= large)
}

// attentionWork estimates the longest time of the routine, in additions.
func attentionWork(r ir.Attention) float64 {
	weights := float64(r.Queries) * float64(r.Keys)
	if side := float64(min(r.Queries, r.Keys)); r.Causal && r.Sequences == 0 {
		weights = side * (float64(r.Queries) - (side-1)/2)
	}
	if r.Window > 0 {
		weights = min(weights, float64(r.Queries)*2*float64(r.Window))
	}
	return float64(r.Batch) * weights * weightWork(r)
}

func weightWork(r ir.Attention) float64 {
	const softmax, multiplyAdd = 16, 1.0 / 8
	depth := r.Width + r.ValueWidth
	if r.Backward {
		depth += 2*r.Width + r.ValueWidth
	}
	return softmax + multiplyAdd*float64(depth)
}

// attentionStep is passes, one after another, that share some memory.
type attentionStep[T float32 | float64] struct {
	*plan.Kernel
	routine ir.Attention
	kernel  *kernel.Attention[T]
	shared  int       // elements
	passes  [][]*pass // for each count of shares of the keys, from 1 on; the backward pass has one list
}

func newAttention[T float32 | float64](k *plan.Kernel) step {
	r := k.Value.Routine.(ir.Attention)
	a := kernel.NewAttention[T](k.Value.Type, kernel.AttentionShape{
		Batch: r.Batch, Queries: r.Queries, Keys: r.Keys, Width: r.Width, ValueWidth: r.ValueWidth,
		Group: r.Group, Stored: k.Value.Args[1].Type, Sequences: r.Sequences, Window: r.Window,
		Scale: r.Scale, Causal: r.Causal, Threshold: r.Dropout.Threshold(), Rescale: r.Dropout.Rescale(),
	})
	step, cost := &attentionStep[T]{Kernel: k, routine: r, kernel: a}, int(min(attentionWork(r), math.MaxInt/2))
	if !r.Backward {
		step.shared = a.ForwardShared()
		for shares := 1; shares <= a.MostShares(); shares++ {
			step.passes = append(step.passes, nil)
			step.add(a.ForwardParts(shares), cost, a.Forward)
			step.add(a.MergeParts(shares), 8*step.shared, a.Merge)
		}
		return step
	}
	step.shared, step.passes = a.BackwardShared(), [][]*pass{nil}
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
	if last := &a.passes[len(a.passes)-1]; parts > 0 {
		*last = append(*last, newPass(parts, cost, func(f *frame, part int, s *kernel.Scratch) { work(part, a.args(f), s) }))
	}
}

func (a *attentionStep[T]) run(f *frame) {
	x := a.args(f) // the shared memory grows here, so that the parts only look it up
	shares, weights := a.kernel.Extent(&x)
	for _, p := range a.passes[min(shares, len(a.passes))-1] {
		if a.routine.Backward || weights*weightWork(a.routine) > minWork {
			p.run(f)
			continue
		}
		for part := range p.parts { // short spans, which would not repay waking the threads
			p.work(f, part, &f.scratch)
		}
	}
}

func (a *attentionStep[T]) memory(f *frame) []T {
	return kernel.Slice[T](f.shared.Memory(a.shared*a.Value.Type.Size()), a.shared)
}

func (a *attentionStep[T]) args(f *frame) kernel.AttentionArgs[T] {
	in, optional := func(i int) []T { return elements[T](f, &a.In[i]) }, 3
	stored := func(i int) []byte {
		return kernel.Slice[byte](f.buffers[a.In[i].Buffer], a.In[i].Layout.Len()*a.kernel.Stored.Size())
	}
	x := kernel.AttentionArgs[T]{Q: in(0), K: stored(1), V: stored(2), Result: elements[T](f, &a.Out), Shared: a.memory(f)}
	if a.routine.Backward {
		x.Result, x.OutputGrad, x.Grads, optional = in(3), in(4), x.Result, 5
	}
	for i := optional; i < len(a.In); i++ {
		switch a.Value.Args[i].Type {
		case dtype.Bool:
			x.Mask = repeated(elements[uint8](f, &a.In[i]), a.routine.Mask)
		case dtype.Int32:
			x.Spans = elements[int32](f, &a.In[i])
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
