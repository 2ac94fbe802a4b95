package lower

import (
	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// warpgroupArch is the only one that has the instructions of warpgroups.cu.
const warpgroupArch = 90

// leastGroupWidth fills a row of the tiles of warpgroups.cu.
const leastGroupWidth = 64

// attendInGroups returns a kernel of attention_groups.cu. Its tiles are as large as the registers allow, and as many as fit.
func (b *builder) attendInGroups(g *codegen.Sizes, r ir.Attention, pass attentionPass, params []codegen.Param) codegen.Kernel {
	const (
		threads, mostSlots = 3 * 128, 8
		sharedBytes        = 227 << 10
		rest               = 2 << 10 // for alignment and barriers
		queryNumberBytes   = 12
	)
	owned, step, heldTiles, heldSlots := 128, 128, 2, 1
	if r.Width > 128 || pass == keyPass && r.Width > 64 || r.Mask.Rows > 1 || r.Bias.Count > 0 || r.Dropout != 0 {
		step = 64
	}
	if pass == keyPass && r.Width > 128 {
		owned = 64
	}
	if pass == forwardPass {
		heldTiles = 1
	}
	if heldTiles*r.Width <= 128 {
		heldSlots = 2
	}
	rowBytes := layout.RoundUp(r.Width, leastGroupWidth) * 2
	free := sharedBytes - rest - heldSlots*heldTiles*owned*rowBytes
	slots, numberSlots := min(free/(step*rowBytes), mostSlots), 1
	if pass == keyPass {
		slots = min(free/(step*(rowBytes+queryNumberBytes)), mostSlots)
		numberSlots = slots
	}
	g.Printf("  static constexpr int Owned = %d, Step = %d, HeldTiles = %d, HeldSlots = %d, Slots = %d, NumberSlots = %d, SharedBytes = %d;\n",
		owned, step, heldTiles, heldSlots, slots, numberSlots, sharedBytes)
	k := g.Call("attention_groups.cu", "GroupAttention<G>::"+string(pass), min(b.attentionTasks(g, r, pass, owned), b.Multiprocessors), threads, params...)
	k.SharedBytes, k.Resident, k.Follows = sharedBytes, 1, true
	return k
}
