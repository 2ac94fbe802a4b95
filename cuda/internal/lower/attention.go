package lower

import (
	"slices"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

func init() { routines[ir.Attention{}.Name()] = (*builder).attend }

// halfAttentionArch is the first with the bfloat16 tensor cores that attention_half.cu needs.
const halfAttentionArch = 80

// warpgroupArch is the only one that has the instructions of warpgroups.cu.
const warpgroupArch = 90

// AttentionTarget says where a GPU has the routine: up to the width for which the kernels have the registers.
func AttentionTarget(gpu driver.Properties) ir.AttentionTarget {
	return ir.AttentionTarget{MaxWidth: 128, Half: gpu.Arch >= halfAttentionArch, MinBytes: 256 << 20, RecomputedBytes: gpu.Memory / 32, FewQueries: 16}
}

func (b *builder) attend(k *plan.Kernel) error {
	r, t := k.Value.Routine.(ir.Attention), k.Value.Type
	params := []codegen.Param{b.Pointer(k.Out.Buffer)}
	for _, in := range k.In {
		params = append(params, b.Pointer(in.Buffer))
	}
	if r.Decodes {
		b.decode(r, t, params)
		return nil
	}
	element, stored := params[0].Type, params[2].Type
	launch := func(function string, matrices, rows int) {
		g := b.attentionSizes(r, element, stored)
		file, class, block := "attention.cu", "Attention<G>::", attentionBlock{threads: 256, owned: 256 / t.Size()}
		if t == dtype.BFloat16 {
			file, class, block = "attention_half.cu", "HalfAttention<G>::", b.halfAttentionBlock(g, function, r.Width)
		}
		g.Divisor("Blocks", divideUp(rows, block.owned))
		k := g.Call(file, class+function, matrices*divideUp(rows, block.owned), block.threads, params...)
		k.SharedBytes = block.sharedBytes
		b.launch(k)
	}
	if !r.Backward {
		launch("forward", r.Batch, r.Queries)
		return nil
	}
	params = slices.Insert(params, 1, b.Pointer(b.scratch(dtype.Compute(t), r.Batch*r.Queries)))
	launch("query_gradient", r.Batch, r.Queries)
	launch("key_gradients", r.Batch/r.Group, r.Keys)
	return nil
}

// attentionBlock is a block that owns some queries or keys.
type attentionBlock struct{ threads, owned, sharedBytes int }

// halfAttentionBlock adds the members of G that only attention_half.cu has.
func (b *builder) halfAttentionBlock(g *codegen.Sizes, function string, width int) attentionBlock {
	tile, step, pitch, tiles := "Tile", 64, width+8, 4
	if b.options.Arch == warpgroupArch && width%64 == 0 {
		if tile, pitch, tiles = "GroupTile", width, 6; function == "forward" {
			tiles = 5
		}
	} else if width > 64 {
		step = 32
	}
	const rest = 3 << 10 // for alignment, and the numbers of each query
	block := attentionBlock{threads: 128, owned: 64, sharedBytes: tiles*step*pitch*2 + rest}
	g.Printf("  using Passing = %s<%d, %d>;\n", tile, step, width)
	g.Fixed("int", "SharedBytes", block.sharedBytes)
	return block
}

// decode launches the kernels of attention_decode.cu. params are the result and the arguments.
func (b *builder) decode(r ir.Attention, t dtype.Type, params []codegen.Param) {
	const (
		threads, mostRows, leastChunk = 128, 8, 16
		wantedBlocks, mostSplits      = 512, 64
	)
	blocks := divideUp(r.Group*r.Queries, mostRows)
	groups := r.Batch / r.Group * blocks
	// The last bound leaves out only splits that could get no key, so it does not show in the result.
	splits := min(divideUp(wantedBlocks, groups), mostSplits, divideUp(r.Keys, leastChunk))
	launch := func(function string, grid int, own ...codegen.Param) {
		g := b.attentionSizes(r, params[0].Type, params[2].Type)
		g.Fixed("int", "Rows", divideUp(r.Group*r.Queries, blocks))
		g.Divisor("Blocks", blocks)
		g.Divisor("Splits", splits)
		b.launch(g.Call("attention_decode.cu", "Decode<G>::"+function, grid, threads, own...))
	}
	partials := b.Pointer(b.scratch(t, r.Batch*r.Queries*splits*(r.ValueWidth+2)))
	launch("split", groups*splits, slices.Concat([]codegen.Param{partials}, params[1:])...)
	launch("merge", r.Batch*r.Queries, slices.Concat([]codegen.Param{params[0], partials}, params[4:])...)
}

// attentionSizes returns the struct G of the kernels.
func (b *builder) attentionSizes(r ir.Attention, element, stored string) *codegen.Sizes {
	g := b.Sizes("u32")
	g.Printf(`  using Element = %s;
  using Stored = %s;
  static constexpr i64 Heads = %d, Group = %d, Width = %d, ValueWidth = %d, Threshold = %d;
  static constexpr bool Causal = %t, Windowed = %t, Spans = %t;
  static constexpr double Scale = %x, Rescale = %x;
`, element, stored, r.Heads, r.Group, r.Width, r.ValueWidth, r.Dropout.Threshold(),
		r.Causal, r.Window > 0, r.Sequences > 0, r.Scale, r.Dropout.Rescale())
	g.Size("i64", "Batch", r.Batch)
	g.Size("i64", "Queries", r.Queries)
	g.Size("i64", "Keys", r.Keys)
	g.Size("i64", "Window", r.Window)
	g.Divisor("SpanEach", r.Batch/max(r.Sequences, 1))
	repeat := func(name string, m ir.Repetition) {
		g.Printf("  static constexpr Repetition %s = Repetition::%s;\n", name, [...]string{"None", "AllQueries", "EachQuery"}[min(m.Rows, 2)])
		g.Divisor(name+"Count", m.Count)
		g.Divisor(name+"Each", m.Each)
	}
	repeat("Mask", r.Mask)
	repeat("Bias", r.Bias)
	return g
}
