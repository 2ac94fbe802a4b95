package ir

import (
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Attention is the routine for Softmax(q·kᵀ·Scale)·v that never stores the weights. Its
// arguments are BFloat16, Float32 or Float64: q of shape [Batch, Queries, Width], k of shape
// [Batch/Group, Keys, Width] and v of shape [Batch/Group, Keys, ValueWidth]. Its result is flat: the
// output, followed by two numbers of Float32 or wider for each query, from which the weights can be made again.
//
// With Backward it also takes that result and the output's gradient, and
// returns the gradients of q, k and v, flat and one after another.
//
// Group neighbouring matrices of queries share one of keys and one of values. Heads is 1 unless the
// type is BFloat16. So many neighbouring matrices of the batch have their rows interleaved, as
// in [Batch/Heads, Queries, Heads, Width], in all arguments and results, and Heads/Group of k and v.
// With spans, k and v are not interleaved.
//
// Causal hides the keys after a query's position, and a Window that is not 0 those that are so far from it or further.
//
// Up to four more arguments come last, and their types tell them apart:
//   - a Bool mask, which is true where attention is allowed;
//   - a bias in the type that q is computed in. It is added to the scaled scores, and -Inf forbids;
//   - the Int64 seed and stream for Dropout, which takes one random word for each weight, in row-major order;
//   - the Int32 spans [Sequences, 3]. The batch is that many equal runs of matrices, and k and v are any
//     number of such runs. A span has the run of k and v that its queries read, which is their own if Backward,
//     the position of its first query, and its count of keys. No later key is read, and none costs any time.
//     With spans, k and v may have another float type than q, which is converted as it is read.
type Attention struct {
	Batch, Heads, Queries, Keys, Width, ValueWidth int
	Group, Sequences, Window                       int
	Mask, Bias                                     Repetition
	Dropout                                        Dropout
	Scale                                          float64
	Causal, Backward                               bool
	// Decodes says that there are spans, few queries, no Dropout and no BFloat16 q, and that only the output is needed.
	Decodes bool
	// Unrounded says that the type is BFloat16, but that the weights are not rounded to it. No Backward takes its result.
	// As a setting of Output, it says that q, k and v are casts of BFloat16 values, and that the output will be cast back.
	Unrounded bool
}

// Repetition says that an argument has the shape [Count, Rows, Keys], where Rows is 1 or Queries, and that
// matrix i of the batch goes with its matrix i / Each % Count. The zero value means that there is no such argument.
type Repetition struct{ Count, Each, Rows int }

// Name implements Routine.
func (Attention) Name() string { return "attention" }

// AttentionTarget says where a device has the routine Attention. The zero value means nowhere.
type AttentionTarget struct {
	// MaxWidth bounds Width and ValueWidth, unless the type is BFloat16.
	MaxWidth int
	// MaxHalfWidth bounds them for BFloat16, which needs them to be one multiple of 16.
	MaxHalfWidth int
	// MinBytes is the size of the weights from which the other types should use it. With spans, all do.
	MinBytes int
	// MinRatio is how many times the elements of its q, k, v and output a matrix of those weights must have too.
	MinRatio int
	// RecomputedBytes is the size up to which they should rather make the weights twice, unless the routine can skip some.
	RecomputedBytes int
	// FewQueries is the most queries for which the routine Decodes.
	FewQueries int
	// Hides says that a NaN has no effect in a key or a value that masks hide from all queries.
	Hides bool
	// Suits, if set, must agree too. It gets the weights' size in bytes, and a routine with the sizes of one matrix.
	Suits func(r Attention, bytes int) bool
}

// Suits reports whether the routine should stand in for the products of attention over these values, which
// need not have equal leading axes yet. scores is the weights' shape. It needs the settings that Output does.
func (r Attention) Suits(q, k, v *Value, scores []int) bool {
	t, bytes := q.builder.Target.Attention, layout.Count(scores)*q.Type.Size()
	r.Queries, r.Keys, r.Width, r.ValueWidth = scores[len(scores)-2], scores[len(scores)-1], width(q), width(v)
	isHalf := attentionType(q, v) == dtype.BFloat16 && !r.decodes(q)
	isLarge := bytes >= t.MinBytes && r.Queries*r.Keys > t.MinRatio*(r.Queries+r.Keys)*(r.Width+r.ValueWidth)
	return q.Len() > 0 && k.Len() > 0 && v.Len() > 0 && (t.Suits == nil || t.Suits(r, bytes)) &&
		(isHalf || max(width(q), width(v)) <= t.MaxWidth && (r.Sequences > 0 || isLarge))
}

// decodes reports whether there are spans and few queries.
func (r Attention) decodes(q *Value) bool {
	return r.Sequences > 0 && q.Shape[len(q.Shape)-2] <= q.builder.Target.Attention.FewQueries
}

func width(v *Value) int { return v.Shape[len(v.Shape)-1] }

func attentionType(q, v *Value) dtype.Type {
	if q.builder.Mixed && q.Type == dtype.Float32 && hasHalfWidths(q, v) {
		return dtype.BFloat16
	}
	return q.Type
}

func hasHalfWidths(q, v *Value) bool {
	return width(q) == width(v) && width(q)%16 == 0 && width(q) <= q.builder.Target.Attention.MaxHalfWidth
}

// Output returns the attention of in, which is q, k and v, and any optional arguments. Their leading axes are equal,
// but for Group and the spans. A mask or a bias need only broadcast to the weights. A Uint8 argument
// that broadcasts to k is zero for the keys that no query may see, and serves a device that does not hide them.
// Of the settings it needs only Scale, Causal, Window, Dropout, Group, Sequences and Unrounded.
func (r Attention) Output(in []*Value) *Value {
	q := in[0]
	r.Decodes = r.decodes(q) && r.Dropout == 0
	r.Unrounded = r.Unrounded && !r.Decodes && !q.builder.Mixed && hasHalfWidths(q, in[2]) && width(q) <= q.builder.Target.Attention.MaxWidth
	r, args := r.forward(in)
	return r.part(args[3], 0, append(slices.Clone(q.Shape[:len(q.Shape)-1]), width(in[2]))).Cast(q.Type)
}

// Gradient returns the gradient of in[i], given that of the Output.
func (r Attention) Gradient(in []*Value, grad *Value, i int) *Value {
	r.Unrounded = false
	r, args := r.forward(in)
	r.Backward = true
	t, starts := args[0].Type, []int{0, in[0].Len(), in[0].Len() + in[1].Len()}
	all := grad.builder.Call(r, t, []int{starts[2] + in[2].Len()}, slices.Insert(args, 4, r.interleave(grad.Cast(t)))...)
	return r.of(i).part(all, starts[i], in[i].Shape).Cast(in[i].Type)
}

// forward returns the routine with its sizes, and its arguments with its result as the fourth.
func (r Attention) forward(in []*Value) (_ Attention, args []*Value) {
	q, t := in[0], attentionType(in[0], in[2])
	if r.Decodes {
		t = q.Type
	} else if r.Unrounded {
		t = dtype.BFloat16
	}
	k, v := stored(in[1]), stored(in[2])
	inPlace := r.Sequences > 0 && k != nil && v != nil && k.Type == v.Type
	lead := q.Shape[:len(q.Shape)-2]
	r.Batch, r.Queries, r.Keys, r.Width, r.ValueWidth = layout.Count(lead), q.Shape[len(lead)], in[1].Shape[len(lead)], width(q), width(in[2])
	if r.Heads = 1; t == dtype.BFloat16 && r.hasSplitHeads(in[2]) {
		r.Heads = lead[len(lead)-1]
	}
	for i, x := range in[:3] {
		if x.builder.Mixed && t == dtype.Float32 {
			x = x.Cast(dtype.BFloat16) // as the composed form's products do
		}
		args = append(args, r.of(i).interleave(x.Cast(t)))
	}
	if inPlace {
		args[1], args[2] = k, v
	}
	for _, x := range in[3:] {
		switch {
		case x.Type == dtype.Uint8:
			if !inPlace && !q.builder.Target.Attention.Hides {
				seen := r.of(1).interleave(x.Cast(dtype.Bool).Broadcast(append(slices.Clone(in[1].Shape[:len(lead)+1]), 1)))
				args[1], args[2] = seen.Map(Where, args[1], args[1].Like(0)), seen.Map(Where, args[2], args[2].Like(0))
			}
			continue
		case x.Type == dtype.Bool:
			x, r.Mask = r.repeat(x, lead)
		case dtype.IsFloat(x.Type):
			x, r.Bias = r.repeat(x.Cast(dtype.Compute(t)), lead)
		}
		args = append(args, x)
	}
	result := q.builder.Call(r, t, []int{r.Batch * r.Queries * (r.ValueWidth + 2*dtype.Compute(t).Size()/t.Size())}, slices.Clone(args)...)
	return r, slices.Insert(args, 3, result)
}

// hasSplitHeads reports whether the heads were split off a wider row. They then stay that way, so that joining them again
// moves nothing. The values tell, since queries and keys may have been rotated since. Those of a cache do not, so spans count as a yes.
func (r Attention) hasSplitHeads(v *Value) bool {
	heads := len(v.Shape) - 3
	if r.Sequences > 0 {
		return heads > 0 // the first axis has the sequences
	}
	if v.Op == Cast {
		v = v.Args[0]
	}
	return heads >= 0 && v.Op == View && v.Layout.Strides[heads] == r.Width
}

// stored returns what v is, or is an exact cast of, if that lies in memory already, as a cache does. Otherwise it returns nil.
func stored(v *Value) *Value {
	switch {
	case v.Op == Cast && isExact(v.Type, v.Args[0].Type):
		return stored(v.Args[0])
	case v.Op == View && v.Layout.Covers(v.Args[0].Len()):
		if whole := stored(v.Args[0]); whole != nil {
			return whole.Reshape(v.Shape...)
		}
		return nil
	case slices.Contains([]Op{Const, View, Cast, Map, Gather}, v.Op):
		return nil
	}
	return v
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

// of returns r with the Heads that decide the order of q, k or v, which are 0, 1 and 2.
func (r Attention) of(argument int) Attention {
	if argument > 0 && r.Sequences > 0 {
		r.Heads = 1
	}
	return r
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

// LosesToProducts reports whether products are faster, even twice, than a routine that Suits.
func (r Attention) LosesToProducts(q, v *Value, scores []int) bool {
	return r.Sequences == 0 && r.Window == 0 && !r.Causal && attentionType(q, v) != dtype.BFloat16 &&
		layout.Count(scores)*q.Type.Size() <= q.builder.Target.Attention.RecomputedBytes
}
