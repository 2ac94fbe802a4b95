package lower

import (
	"slices"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

func init() { routines[ir.Attention{}.Name()] = (*builder).attend }

// halfAttentionArch is the first with the bfloat16 tensor cores that attention_half.cu needs.
const halfAttentionArch = 80

// AttentionTarget says where a GPU has the routine: up to the width for which the kernels have the registers.
func AttentionTarget(arch int) ir.AttentionTarget {
	return ir.AttentionTarget{MaxWidth: 128, Half: arch >= halfAttentionArch, MinBytes: 256 << 20, Suits: func(r ir.Attention, _ int) bool {
		return r.Sequences == 0 && r.Window == 0 && r.Group == 1
	}}
}

func (b *builder) attend(k *plan.Kernel) error {
	r, t := k.Value.Routine.(ir.Attention), k.Value.Type
	params := []codegen.Param{b.Pointer(k.Out.Buffer)}
	for _, in := range k.In {
		params = append(params, b.Pointer(in.Buffer))
	}
	// A block owns `side` queries or keys.
	file, class, threads, side := "attention.cu", "Attention<G>::", 256, 256/t.Size()
	if t == dtype.BFloat16 {
		file, class, threads, side = "attention_half.cu", "HalfAttention<G>::", 128, 64
	}
	launch := func(function string, rows int) {
		g, blocks := b.attentionSizes(r, params[0].Type), divideUp(rows, side)
		g.Divisor("Blocks", blocks)
		b.launch(g.Call(file, class+function, r.Batch*blocks, threads, params...))
	}
	if !r.Backward {
		launch("forward", r.Queries)
		return nil
	}
	params = slices.Insert(params, 1, b.Pointer(b.scratch(dtype.Compute(t), r.Batch*r.Queries)))
	launch("query_gradient", r.Queries)
	launch("key_gradients", r.Keys)
	return nil
}

// attentionSizes returns the struct G of the kernels.
func (b *builder) attentionSizes(r ir.Attention, element string) *codegen.Sizes {
	g := b.Sizes("u32")
	g.Printf(`  using Element = %s;
  static constexpr i64 Heads = %d, Width = %d, ValueWidth = %d, Threshold = %d;
  static constexpr bool Causal = %t;
  static constexpr double Scale = %x, Rescale = %x;
`, element, r.Heads, r.Width, r.ValueWidth, r.Dropout.Threshold(), r.Causal, r.Scale, r.Dropout.Rescale())
	g.Size("i64", "Batch", r.Batch)
	g.Size("i64", "Queries", r.Queries)
	g.Size("i64", "Keys", r.Keys)
	repeat := func(name string, m ir.Repetition) {
		g.Printf("  static constexpr Repetition %s = Repetition::%s;\n", name, [...]string{"None", "AllQueries", "EachQuery"}[min(m.Rows, 2)])
		g.Divisor(name+"Count", m.Count)
		g.Divisor(name+"Each", m.Each)
	}
	repeat("Mask", r.Mask)
	repeat("Bias", r.Bias)
	return g
}
