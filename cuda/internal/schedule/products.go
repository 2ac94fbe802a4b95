package schedule

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Products multiplies one matrix by several others, in one launch with the work after. If it has few rows, the work before joins too.
type Products struct {
	Count, Depth int         // the rows of the input, and their length
	Input        plan.Access // whose elements are contiguous from its offset
	// Before, unless nil, computes the input as its instruction Kept. Each block does so again for its own rows.
	Before *Rows
	Kept   int
	Each   []Product
	Chunk  int // the rows that a block takes

	// Tiled says that there are many rows, and no Before or Chunk. Only then may the rest be set.
	Tiled, TF32 bool
	// Conv, unless nil, says that the rows are the patches of Input, and a column's weights are [In, H.Size, W.Size].
	Conv *layout.Conv
}

// Product is one of Products.
type Product struct {
	Columns    int
	Weights    plan.Access // floats or codes, in lines that begin at its offset
	AlongDepth bool        // whether a line is a column
	Lead       int         // how far apart the lines are
	Scales     int         // the buffer of those of codes
	// After is a Map over the results, which stand in for its loads of the buffer Result.
	After  *plan.Kernel
	Result int
}

const (
	// MaxChunk is the most rows that a block takes. With no more, a product only streams its weights.
	MaxChunk = 4
	// Up to these rows and weights, a product takes little more than its launch.
	fewRows, fewWeights = 32, 1 << 20
	// A longer sum would want several blocks.
	maxDepth = 1 << 15
	// Blocks compute their own input if it fits their registers, and there are not too many of them.
	maxKept, maxWeightsAfterKept = 1 << 12, 1 << 25
	maxProducts                  = 4
)

func chunkOf(rows int) int {
	if rows > 2 {
		return MaxChunk
	}
	return rows
}

// productOf returns nil unless a task is a product that suits Products.
func (f *fuser) productOf(t *Task) *Products {
	if t == nil || t.Kernel == nil || t.Kernel.Op != ir.MatMul && t.Kernel.Op != ir.Call {
		return nil
	}
	if p := f.fewRowsOf(t.Kernel); p != nil {
		return p
	}
	return f.tilesOf(t.Kernel)
}

func (f *fuser) fewRowsOf(k *plan.Kernel) *Products {
	shape := k.Out.Layout.Shape
	if _, ok := k.Value.Routine.(ir.QuantizedProduct); ok {
		one := Product{Columns: shape[1], Weights: k.In[1], AlongDepth: true, Lead: k.In[1].Layout.Shape[1], Scales: k.In[2].Buffer, Result: k.Out.Buffer}
		return &Products{Count: shape[0], Depth: k.In[0].Layout.Shape[1], Input: k.In[0], Each: []Product{one}, Chunk: chunkOf(shape[0])}
	}
	if k.Op != ir.MatMul || shape[0] != 1 || k.Value.Type == dtype.Float64 {
		return nil
	}
	x, w, size := k.In[0], k.In[1], k.Value.Type.Size()
	rows, columns, depth, alongDepth := shape[1], shape[2], x.Layout.Shape[2], w.Layout.Strides[2] != 1
	lead := max(w.Layout.Strides[1], w.Layout.Strides[2])
	chunk, isFew := chunkOf(rows), rows == 1 || f.steps && (rows <= MaxChunk || rows <= fewRows && depth*columns <= fewWeights)
	if f.dependsOnLength(k) {
		chunk, isFew = MaxChunk, rows <= f.shortText
	}
	isAligned := ((x.Layout.Offset|w.Layout.Offset|lead|depth)*size|f.Buffers[x.Buffer].Stride|f.Buffers[w.Buffer].Stride)%16 == 0
	if !isFew || depth > maxDepth || !isAligned || x.Layout.Strides[2] != 1 || rows > 1 && x.Layout.Strides[1] != depth || !alongDepth && columns%4 != 0 || max(columns, lead) >= 1<<30 {
		return nil
	}
	one := Product{Columns: columns, Weights: w, AlongDepth: alongDepth, Lead: lead, Scales: w.Buffer, Result: k.Out.Buffer}
	return &Products{Count: rows, Depth: depth, Input: x, Each: []Product{one}, Chunk: chunk}
}

// dependsOnLength reports whether a kernel is a product outside a step that suits Products if its text is short. Those are
// the ones for which cuBLAS has no tensor cores. Training is left out, since its many kernels would be compiled twice.
func (f *fuser) dependsOnLength(k *plan.Kernel) bool {
	return !f.steps && !f.commits && k.Op == ir.MatMul && k.Value.Type == dtype.Float32 && !f.TF32.Products &&
		k.Out.Layout.Shape[0] == 1 && k.Out.Layout.Shape[1] > 1 && k.In[1].Layout.Len() <= fewWeights
}

// otherLength returns the shortText that gives a plan the products that it would have if its rows were few and not many, or the reverse.
func (f *fuser) otherLength() (shortText int, differs bool) {
	for _, k := range f.Kernels {
		if f.dependsOnLength(k) || k.Op == ir.MatMul && !f.steps && f.mayTile(k) && k.Out.Layout.Shape[1] > 1 {
			if differs = true; k.Out.Layout.Shape[1] > fewRows {
				return math.MaxInt, true
			}
		}
	}
	return 0, differs
}

// isStep reports whether a plan is one step of a loop or of decoding. In any other the rows may count tokens.
func isStep(p *plan.Plan) bool {
	return p.IsBody || slices.ContainsFunc(p.Kernels, func(k *plan.Kernel) bool {
		if k.Op != ir.Call {
			return false
		}
		r, _ := k.Value.Routine.(ir.Attention)
		return r.Decodes && r.Queries == 1
	})
}

// joiner makes one task of products. Its footprint leaves out that they read the input.
type joiner struct {
	*fuser
	*Task
}

// fuseProducts makes Products of all that suit them.
func (f *fuser) fuseProducts(tasks []*Task) []*Task {
	for i := 0; i < len(tasks); i++ {
		first := tasks[i]
		p := f.productOf(first)
		if p == nil || !f.takeFilters(p, tasks[:i]) {
			continue
		}
		if p.Tiled {
			i += hoistTinyMaps(tasks[i:min(i+fusionWindow, len(tasks))])
		}
		j, one := joiner{f, &Task{Products: p}}, p.Each[0]
		p.Each, tasks[i] = nil, nil
		j.add(first, one)
		for n := i + 1; n < min(i+fusionWindow, len(tasks)); n++ {
			if t := tasks[n]; t != nil && isFree(t.footprint, tasks[i:n]) && (j.addProduct(t) || j.addAfter(t)) {
				tasks[n] = nil
			}
		}
		j.storeResults()
		for n := i - 1; n >= max(i-fusionWindow, 0) && !p.Tiled; n-- {
			if t := tasks[n]; t != nil && slices.Contains(t.writes, j.Products.Input.Buffer) {
				if isFree(t.footprint, tasks[n+1:i]) && j.addBefore(t) {
					tasks[n] = nil
				}
				break
			}
		}
		if tasks[i] = j.Task; j.Products.Before == nil {
			j.reads = append(j.reads, j.Products.Input.Buffer)
		}
	}
	return f.dropBypassed(slices.DeleteFunc(tasks, func(t *Task) bool { return t == nil }))
}

// isFree reports whether work may move past some tasks, of which any may be nil.
func isFree(work footprint, between []*Task) bool {
	return !slices.ContainsFunc(between, func(other *Task) bool { return other != nil && other.conflicts(work) })
}

func (j joiner) addProduct(t *Task) bool {
	p, own := j.Products, j.productOf(t)
	if own == nil || len(p.Each) == maxProducts || own.Input.Buffer != p.Input.Buffer || own.Input.Layout.Offset != p.Input.Layout.Offset ||
		own.Count != p.Count || own.Depth != p.Depth || t.conflicts(j.footprint) {
		return false
	}
	if own.Tiled != p.Tiled || p.Tiled && (own.TF32 != p.TF32 || own.Conv != nil || p.Conv != nil || own.Each[0].AlongDepth != p.Each[0].AlongDepth) {
		return false
	}
	j.add(t, own.Each[0])
	return true
}

func (j joiner) add(t *Task, one Product) {
	j.Products.Each, j.Origins = append(j.Products.Each, one), append(j.Origins, t.Origins...)
	j.include(footprint{[]int{one.Weights.Buffer, one.Scales}, t.writes})
}

// addAfter takes a Map that needs of the products only the result at its own index.
func (j joiner) addAfter(t *Task) bool {
	k, p := t.Kernel, j.Products
	i := slices.IndexFunc(p.Each, func(one Product) bool { return one.After == nil && slices.Contains(t.reads, one.Result) })
	if i < 0 || k == nil || k.Op != ir.Map || k.Updates || k.Commit && !j.IsBody || canFail(k) || k.N != p.Count*p.Each[i].Columns ||
		len(j.reads)+len(j.writes)+len(t.reads)+len(t.writes) > maxPointers {
		return false
	}
	result := p.Each[i].Result
	rest := footprint{without(t.reads, result), t.writes}
	if rest.conflicts(j.footprint) || slices.Contains(t.writes, p.Input.Buffer) || slices.ContainsFunc(k.Code, func(in plan.Instr) bool {
		return in.Access.Buffer == result && (in.Op == ir.Gather || in.Op == ir.Param && !in.Access.Layout.Covers(k.N))
	}) {
		return false
	}
	p.Each[i].After, j.Origins = k, append(j.Origins, t.Origins...)
	j.include(rest)
	return true
}

// storeResults has After store those that other kernels read.
func (j joiner) storeResults() {
	for i := range j.Products.Each {
		one := &j.Products.Each[i]
		if one.After != nil && !j.isReadOutside(one.Result, j.Origins) {
			j.writes = without(j.writes, one.Result)
			continue
		}
		k := plan.Kernel{Op: ir.Map, N: j.Products.Count * one.Columns}
		if one.After != nil {
			k = *one.After
		}
		all := plan.Access{Buffer: one.Result, Layout: layout.Contiguous([]int{k.N})}
		k.Stores = append(slices.Clip(k.Stores), plan.Store{Instr: len(k.Code), Access: all})
		k.Code = append(slices.Clip(k.Code), plan.Instr{Op: ir.Param, Type: j.Buffers[one.Result].Type, Access: all})
		one.After = &k
	}
}

// addBefore takes a task that computes the input row by row.
func (j joiner) addBefore(t *Task) bool {
	p, weights := j.Products, 0
	for _, one := range p.Each {
		weights += one.Columns * p.Depth
	}
	if p.Chunk*p.Depth > maxKept || weights > maxWeightsAfterKept || p.Input.Layout.Offset != 0 || t.conflicts(j.footprint) || slices.Contains(t.writes, verdict) ||
		slices.ContainsFunc(t.Origins, func(i int) bool { return !j.facts[i].fuses || j.Kernels[i].Commit }) {
		return false
	}
	m := j.newMerger(slices.Concat(t.Origins, j.Origins), p.Count, p.Depth)
	if !m.mergeRows(t.Origins) {
		return false
	}
	input := slices.IndexFunc(m.Stores, func(s Store) bool { return s.Buffer == p.Input.Buffer && !s.PerRow && s.Layout.Covers(p.Count*p.Depth) })
	if input < 0 {
		return false
	}
	p.Kept = m.Stores[input].Instr
	before := m.finish()
	p.Before, j.Origins, j.spare = &Rows{m.Count, m.Len, m.Code, m.Stores}, before.Origins, Rows{}
	j.include(before.footprint)
	return true
}
