package schedule

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// MaxTaps is the largest window of which a step of a tile takes all taps.
const MaxTaps = 9

const (
	// Fewer columns would leave most of a tile unused.
	minTiledColumns = 16
	// Unless a step takes packs of channels, a warp copies single elements from many pixels. That repays only for few channels.
	maxScatteredChannels = 7
	// Past so many multiplications NVIDIA's larger tiles gain more than the map after them costs.
	maxTiledWork, maxTiledTF32Work, maxTiledHalfWork = 1 << 30, 1 << 29, 1 << 28
)

// tilesOf returns nil unless a kernel is a product or convolution that suits Products in tiles.
func (f *fuser) tilesOf(k *plan.Kernel) *Products {
	if !f.mayTile(k) {
		return nil
	}
	isHalf := k.Value.Type != dtype.Float32
	p := &Products{Input: k.In[0], Tiled: true, TF32: f.TF32.Products && !isHalf}
	one := Product{Weights: k.In[1], AlongDepth: true, Scales: k.In[1].Buffer, Result: k.Out.Buffer}
	if x, w := k.In[0].Layout, k.In[1].Layout; k.Op == ir.MatMul {
		p.Count, p.Depth, one.Columns = x.Shape[1], x.Shape[2], w.Shape[2]
		one.AlongDepth, one.Lead = w.Strides[2] != 1, max(w.Strides[1], w.Strides[2])
		if p.Count <= f.shortText || x.Strides[2] != 1 || x.Strides[1] != p.Depth || isHalf && !p.HasWholePacks(one, f.Buffers) {
			return nil
		}
	} else {
		c := k.Value.Routine.(ir.Conv).Conv
		p.Count, p.Depth, p.TF32 = c.Batch*c.H.Out*c.W.Out, c.In*c.Taps(), f.TF32.Convolutions
		if one.Columns, one.Lead = c.Out, p.Depth; !c.IsPointwise() {
			p.Conv = &c
		}
		if isScattered := c.Taps() > MaxTaps || c.Taps() > 1 && c.In%4 != 0; isScattered && c.In > maxScatteredChannels || max(c.H.Extent(), c.W.Extent()) >= 1<<30 {
			return nil
		}
	}
	work := maxTiledWork
	if p.TF32 {
		work = maxTiledTF32Work
	} else if isHalf {
		work = maxTiledHalfWork
	}
	if p.Conv != nil && one.Columns < 2*minTiledColumns { // the narrower tiles of conv.cu waste less
		work /= 8
	}
	// A sum that is long for its columns would want more blocks than a cluster has.
	if one.Columns < minTiledColumns || p.Depth > max(2048, 16*one.Columns) || k.Value.Len() > work/p.Depth ||
		max(f.Buffers[p.Input.Buffer].Len, f.Buffers[one.Weights.Buffer].Len) >= 1<<30 {
		return nil
	}
	p.Each = []Product{one}
	return p
}

// mayTile is the part of tilesOf that does not depend on sizes.
func (f *fuser) mayTile(k *plan.Kernel) bool {
	if !f.HasClusters || f.trains || k.Value.Type == dtype.Float64 {
		return false
	}
	if k.Op == ir.MatMul {
		return k.Out.Layout.Shape[0] == 1 && f.Buffers[k.In[0].Buffer].Type == k.Value.Type
	}
	c, ok := k.Value.Routine.(ir.Conv)
	return ok && k.Value.Type == dtype.Float32 && c.Result == ir.ConvOutput && c.Groups == 1
}

// HasWholePacks reports whether all lines of the input and of one product's weights begin and end at multiples of 16 bytes.
func (p *Products) HasWholePacks(one Product, buffers []plan.Buffer) bool {
	x, sizes := buffers[p.Input.Buffer], p.Depth|p.Input.Layout.Offset|one.Lead|one.Weights.Layout.Offset
	if !one.AlongDepth {
		sizes |= one.Columns
	}
	return (x.Type.Size()*sizes|x.Stride|buffers[one.Weights.Buffer].Stride)%16 == 0
}

// takeFilters has a convolution read its weights as models keep them, with the taps last. One of the tasks before copies
// them to have the channels last, and is then bypassed. It reports false if that task does something else.
func (f *fuser) takeFilters(p *Products, before []*Task) bool {
	c, one := p.Conv, &p.Each[0]
	if c == nil || c.Taps() == 1 || c.In == 1 {
		return true
	}
	for n, t := range slices.Backward(before) {
		if t == nil || !slices.Contains(t.writes, one.Weights.Buffer) {
			continue
		}
		k := t.Kernel
		if k == nil || k.Op != ir.Map || k.Commit || k.Updates || len(k.Code) != 1 || k.Code[0].Op != ir.Param || len(k.Stores) != 1 ||
			!k.Stores[0].Layout.Covers(c.Out*p.Depth) {
			return false
		}
		from, turned := k.Code[0].Access, layout.Contiguous([]int{c.Out, c.In, c.Taps()}).Permute([]int{0, 2, 1})
		if turned.Offset = from.Layout.Offset; !from.Layout.Coalesced().Equal(turned.Coalesced()) || f.Buffers[from.Buffer].Len >= 1<<30 ||
			from.Buffer == one.Result || !isFree(footprint{reads: t.reads}, before[n+1:]) {
			return false
		}
		one.Weights, one.Scales, f.bypassed = from, from.Buffer, append(f.bypassed, t)
		return true
	}
	return false
}

// dropBypassed deletes the copies of filters that no task reads any more.
func (f *fuser) dropBypassed(tasks []*Task) []*Task {
	dead := slices.DeleteFunc(f.bypassed, func(t *Task) bool {
		return f.Buffers[t.Kernel.Stores[0].Buffer].Slot != plan.Arena || slices.ContainsFunc(tasks, func(other *Task) bool { return meet(other.reads, t.writes) })
	})
	return slices.DeleteFunc(tasks, func(t *Task) bool { return slices.Contains(dead, t) })
}

// hoistTinyMaps moves before the first task those that need not follow it, and returns how many. Such
// a Map makes the scales of a batch norm, and would otherwise keep the norm from its convolution.
func hoistTinyMaps(tasks []*Task) (moved int) {
	for n, t := range tasks {
		if t != nil && t.isTinyMap() && !t.Commits() && !t.Kernel.Updates && isFree(t.footprint, tasks[moved:n]) {
			copy(tasks[moved+1:], tasks[moved:n])
			tasks[moved], moved = t, moved+1
		}
	}
	return moved
}
