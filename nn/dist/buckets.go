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
	"github.com/reef-ml/reef/nn/internal/sparse"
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
	dense, tables := o.sort(grads)
	if len(dense)+len(tables) == 0 {
		return grads
	}
	g := grads[slices.IndexFunc(grads, func(n *graph.Node) bool { return n != nil })].Graph()
	share := graphs.Apply(g, bridge.Fed[*graph.Node]("Share", func() float64 { return math.Float64frombits(o.share.Load()) }))
	o.exchangeRows(grads, tables, share)
	for _, b := range o.buckets(dense) {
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

// sort tells the dense gradients from the sparse. It leaves out those that the wrapped optimizer will skip or refuse.
func (o *Optimizer) sort(grads []*graph.Node) (dense []int, tables []table) {
	for i, grad := range grads {
		if grad == nil {
			continue
		}
		graphs.Check("Apply", grad)
		v := o.params[i].Variable
		if graphs.IsUnused(grad) || v.Frozen() || !grad.DataType().IsFloat() || !slices.Equal(grad.Shape(), v.Shape()) || layout.Count(v.Shape()) == 0 {
			continue
		}
		if rows, values := sparse.Split(v, grad); rows != nil {
			tables = append(tables, table{i, rows, values})
		} else {
			dense = append(dense, i)
		}
	}
	return dense, tables
}

// crossing returns the type in which a parameter's gradient crosses, which for halves is Float32.
func (o *Optimizer) crossing(param int) storage.DataType {
	return max(o.params[param].Variable.DataType(), storage.Float32)
}

func (o *Optimizer) buckets(order []int) (all []*bucket) {
	size := func(i int) int { return layout.Count(o.params[i].Variable.Shape()) }
	slices.Reverse(order) // as the backward pass finishes them, so that a bucket can cross while that goes on
	// With odd sizes last, the others start at addresses that suit vector loads.
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(min(size(i)%16, 1), min(size(j)%16, 1)) })
	open := map[storage.DataType]*bucket{}
	for _, i := range order {
		dt := o.crossing(i)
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
