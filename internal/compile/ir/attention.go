package ir

import (
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Attention is the routine for Softmax(q·kᵀ·Scale)·v that never stores the weights. Its
// arguments are BFloat16, Float32 or Float64: q of shape [Batch, Queries, Width], k of shape
// [Batch, Keys, Width] and v of shape [Batch, Keys, ValueWidth]. Its result is flat: the
// output, followed by two numbers of Float32 or wider for each query, from which the weights can be made again.
//
// With Backward it also takes that result and the output's gradient, and
// returns the gradients of q, k and v, flat and one after another.
//
// Heads is 1 unless the type is BFloat16. So many neighbouring matrices of the batch have their
// rows interleaved, as in [Batch/Heads, Queries, Heads, Width], in all arguments and results.
//
// Up to three more arguments come last, and their types tell them apart:
//   - a Bool mask, which is true where attention is allowed;
//   - a bias in the type that q is computed in. It is added to the scaled scores, and -Inf forbids;
//   - the Int64 seed and stream for Dropout, which takes one random word for each weight, in row-major order.
type Attention struct {
	Batch, Heads, Queries, Keys, Width, ValueWidth int
	Mask, Bias                                     Repetition
	Dropout                                        Dropout
	Scale                                          float64
	Causal, Backward                               bool
}

// Repetition says that an argument has the shape [Count, Rows, Keys], where Rows is 1 or Queries, and that
// matrix i of the batch goes with its matrix i / Each % Count. The zero value means that there is no such argument.
type Repetition struct{ Count, Each, Rows int }

// Name implements Routine.
func (Attention) Name() string { return "attention" }

// AttentionTarget says where a device has the routine Attention. The zero value means nowhere.
type AttentionTarget struct {
	// MaxWidth bounds Width and ValueWidth.
	MaxWidth int
	// Half says that it takes BFloat16, if the two widths are one multiple of 16.
	Half bool
	// MinBytes is the size of the weights from which the other types should use it.
	MinBytes int
	// Suits, if set, must agree too. It gets the weights' size in bytes, and a routine with only Causal and the sizes of one matrix.
	Suits func(r Attention, bytes int) bool
}

// HasAttention reports whether the routine should stand in for the products of attention
// over these values, which need not have equal leading axes yet. scores is the weights' shape.
func HasAttention(q, k, v *Value, scores []int, causal bool) bool {
	t, bytes := q.builder.Target.Attention, layout.Count(scores)*q.Type.Size()
	r := Attention{Queries: scores[len(scores)-2], Keys: scores[len(scores)-1], Width: width(q), ValueWidth: width(v), Causal: causal}
	return q.Len() > 0 && k.Len() > 0 && v.Len() > 0 && max(width(q), width(v)) <= t.MaxWidth &&
		(attentionType(q, v) == dtype.BFloat16 || bytes >= t.MinBytes) && (t.Suits == nil || t.Suits(r, bytes))
}

func width(v *Value) int { return v.Shape[len(v.Shape)-1] }

func attentionType(q, v *Value) dtype.Type {
	if b := q.builder; b.Mixed && b.Target.Attention.Half && q.Type == dtype.Float32 && width(q) == width(v) && width(q)%16 == 0 {
		return dtype.BFloat16
	}
	return q.Type
}

// Output returns the attention of in, which is q, k and v with equal leading axes, and any optional arguments.
// A mask or a bias need only broadcast to the weights. Of the settings it needs only Scale, Causal and Dropout.
func (r Attention) Output(in []*Value) *Value {
	r, args := r.forward(in)
	return r.part(args[3], 0, append(slices.Clone(in[0].Shape[:len(in[0].Shape)-1]), width(in[2]))).Cast(in[0].Type)
}

// Gradient returns the gradient of in[i], given that of the Output.
func (r Attention) Gradient(in []*Value, grad *Value, i int) *Value {
	r, args := r.forward(in)
	r.Backward = true
	t, starts := args[0].Type, []int{0, in[0].Len(), in[0].Len() + in[1].Len()}
	all := grad.builder.Call(r, t, []int{starts[2] + in[2].Len()}, slices.Insert(args, 4, r.interleave(grad.Cast(t)))...)
	return r.part(all, starts[i], in[i].Shape).Cast(in[i].Type)
}

// forward returns the routine with its sizes, and its arguments with its result as the fourth.
func (r Attention) forward(in []*Value) (_ Attention, args []*Value) {
	q, t := in[0], attentionType(in[0], in[2])
	lead := q.Shape[:len(q.Shape)-2]
	r.Batch, r.Queries, r.Keys, r.Width, r.ValueWidth = layout.Count(lead), q.Shape[len(lead)], in[1].Shape[len(lead)], width(q), width(in[2])
	// Heads that were split off a wider row stay that way, so that joining them again moves nothing.
	apart := func(x *Value) bool { return x.Op != View || x.Layout.Strides[len(lead)-1] != r.Width }
	if r.Heads = 1; t == dtype.BFloat16 && len(lead) > 0 && !slices.ContainsFunc(in[:3], apart) {
		r.Heads = lead[len(lead)-1]
	}
	for _, x := range in[:3] {
		if x.builder.Mixed && t == dtype.Float32 {
			x = x.Cast(dtype.BFloat16) // as the composed form's products do
		}
		args = append(args, r.interleave(x.Cast(t)))
	}
	for _, x := range in[3:] {
		if x.Type == dtype.Bool {
			x, r.Mask = r.repeat(x, lead)
		} else if dtype.IsFloat(x.Type) {
			x, r.Bias = r.repeat(x.Cast(dtype.Compute(t)), lead)
		}
		args = append(args, x)
	}
	result := q.builder.Call(r, t, []int{r.Batch * r.Queries * (r.ValueWidth + 2*dtype.Compute(t).Size()/t.Size())}, slices.Clone(args)...)
	return r, slices.Insert(args, 3, result)
}

// repeat returns a mask or a bias, broadcast over the keys and between the leading axes along which it varies.
func (r Attention) repeat(mask *Value, lead []int) (*Value, Repetition) {
	shape := append(slices.Repeat([]int{1}, len(lead)+2-len(mask.Shape)), mask.Shape...)
	first, end := 0, len(lead)
	for end > 0 && shape[end-1] == 1 {
		end--
	}
	for first < end && shape[first] == 1 {
		first++
	}
	copy(shape[first:end], lead[first:end])
	shape[len(lead)+1] = r.Keys
	return mask.Broadcast(shape), Repetition{layout.Count(lead[first:end]), layout.Count(lead[end:]), shape[len(lead)]}
}

// order returns the axes of an operand as they lie in memory. It is its own inverse.
func (r Attention) order(rank int) []int {
	axes := layout.AllAxes(rank)
	if r.Heads > 1 {
		axes[rank-3], axes[rank-2] = rank-2, rank-3
	}
	return axes
}

func (r Attention) interleave(v *Value) *Value { return v.Permute(r.order(len(v.Shape))...) }

// part returns the matrices of a flat result from start on.
func (r Attention) part(result *Value, start int, shape []int) *Value {
	order := r.order(len(shape))
	l := layout.Contiguous(layout.Pick(shape, order)).Permute(order)
	l.Offset = start
	return result.View(l)
}
