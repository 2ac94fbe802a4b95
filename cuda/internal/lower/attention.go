package lower

import (
	"fmt"
	"slices"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

func init() { routines[ir.Attention{}.Name()] = (*builder).attend }

// halfAttentionArch is the first with the bfloat16 tensor cores that attention_half.cu needs.
const halfAttentionArch = 80

// AttentionTarget has the width for which the kernels have the registers.
func AttentionTarget(arch int) ir.AttentionTarget {
	return ir.AttentionTarget{MaxWidth: 128, Half: arch >= halfAttentionArch, MinBytes: 256 << 20}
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
		call := codegen.Call(file, class+function, r.Batch*divideUp(rows, side), threads, params...)
		call.Declarations = attentionSettings(r, params[0].Type)
		b.launch(call)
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

// attentionSettings returns the struct G of the kernels.
func attentionSettings(r ir.Attention, element string) string {
	repetition := func(m ir.Repetition) string {
		return fmt.Sprintf("Repetition<%d, %d, %d, Keys>", m.Count, m.Each, m.Rows)
	}
	return fmt.Sprintf(`struct G {
  using Element = %s;
  static constexpr i64 Batch = %d, Heads = %d, Queries = %d, Keys = %d, Width = %d, ValueWidth = %d, Threshold = %d;
  static constexpr bool Causal = %t;
  static constexpr double Scale = %x, Rescale = %x;
  using Mask = %s;
  using Bias = %s;
};
`, element, r.Batch, r.Heads, r.Queries, r.Keys, r.Width, r.ValueWidth, r.Dropout.Threshold(), r.Causal, r.Scale, r.Dropout.Rescale(),
		repetition(r.Mask), repetition(r.Bias))
}
