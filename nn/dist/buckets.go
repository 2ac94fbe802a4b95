package dist

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// bucketBytes is large enough that latency does not count, and bounds the memory
// that packing takes. A larger gradient is a bucket by itself.
var bucketBytes = 25 << 20

// bucket is gradients that cross in one collective.
type bucket struct {
	dataType storage.DataType
	params   []int
	elements int
}

// average returns the gradients with each that an optimizer would use replaced by its average.
func (o *Optimizer) average(grads []*graph.Node) []*graph.Node {
	grads = slices.Clone(grads)
	var share *graph.Node
	for _, b := range o.buckets(grads) {
		if share == nil {
			share = graphs.Apply(grads[b.params[0]].Graph(), bridge.Fed[*graph.Node]("Share", func() float64 {
				return math.Float64frombits(o.share.Load())
			}))
		}
		parts := make([]*graph.Node, len(b.params))
		for j, i := range b.params {
			parts[j] = ops.Mul(ops.Reshape(ops.Cast(grads[i], b.dataType), -1), ops.Cast(share, b.dataType))
		}
		routine := collective.Total{Group: o.comm.group(), What: o.describe(b)}
		sum := graphs.Apply(share.Graph(), bridge.Op[*graph.Node]{Name: "AllReduce", Lower: func(b *ir.Builder, in []*ir.Value) *ir.Value {
			return b.Call(routine, in[0].Type, in[0].Shape, in[0])
		}}, ops.Concat(0, parts...))
		start := 0
		for j, i := range b.params {
			end := start + parts[j].Shape()[0]
			grads[i], start = ops.Reshape(ops.Slice(sum, 0, start, end), grads[i].Shape()...), end
		}
	}
	return grads
}

// buckets leaves out the gradients that the wrapped optimizer will skip or refuse. Halves cross as Float32.
func (o *Optimizer) buckets(grads []*graph.Node) (all []*bucket) {
	size := func(i int) int { return layout.Count(o.params[i].Variable.Shape()) }
	// With odd sizes last, the others start at addresses that suit vector loads.
	order := layout.AllAxes(len(grads))
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(min(size(i)%16, 1), min(size(j)%16, 1)) })
	open := map[storage.DataType]*bucket{}
	for _, i := range order {
		grad, v := grads[i], o.params[i].Variable
		if grad == nil {
			continue
		}
		graphs.Check("Apply", grad)
		if graphs.IsUnused(grad) || v.Frozen() || !grad.DataType().IsFloat() || !slices.Equal(grad.Shape(), v.Shape()) || size(i) == 0 {
			continue
		}
		dt := max(v.DataType(), storage.Float32)
		b := open[dt]
		if b == nil || (b.elements+size(i))*dt.Size() > bucketBytes {
			b = &bucket{dataType: dt}
			open[dt], all = b, append(all, b)
		}
		b.params, b.elements = append(b.params, i), b.elements+size(i)
	}
	return all
}

func (o *Optimizer) describe(b *bucket) string {
	members := crc32.NewIEEE()
	for _, i := range b.params {
		fmt.Fprintln(members, i, o.params[i].Name)
	}
	return fmt.Sprintf("averaging the gradients of %d parameters from %q on (%v[%d], set %08x)",
		len(b.params), o.params[b.params[0]].Name, b.dataType, b.elements, members.Sum32())
}
