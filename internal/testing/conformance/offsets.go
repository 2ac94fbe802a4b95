package conformance

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["indices out of range"] = indexFaults
	suites["key-value cache"] = keyValueCache
	suites["overlapping regions"] = overlappingRegions
}

// fails requires a call, or the reading of its first result, to return a fault with the given text.
func (d device) fails(text string, f *graph.Func, in ...*storage.Tensor) {
	d.Helper()
	out, err := f.Call(in...)
	if err == nil {
		_, err = out[0].To(graph.CPU())
	}
	if fault := new(*graph.Error); !errors.As(err, fault) || !strings.Contains(err.Error(), text) {
		d.Errorf("got %v, want a fault with %q", err, text)
	}
}

func indexFaults(d device) {
	const inAxis, inSlice = "index %d is out of range for axis 1 of size 3", "start %d is out of range for 1 elements of axis 1 of size 3"
	column := func(x node) node { return ops.Slice(x, 1, 0, 1) }
	for name, c := range map[string]struct {
		format string
		op     func(x, i node) node
	}{
		"IndexSelect":   {inAxis, func(x, i node) node { return ops.IndexSelect(x, 1, i) }},
		"of a constant": {inAxis, func(x, i node) node { return ops.IndexSelect(ops.Ones(x.Graph(), storage.Int8, 2, 3), 1, i) }},
		"its gradient":  {inAxis, func(x, i node) node { return graph.Grad(ops.Sum(ops.IndexSelect(x, 1, i)), x)[0] }},
		"IndexAdd":      {inAxis, func(x, i node) node { return ops.IndexAdd(x, 1, ops.Reshape(i, 1), column(x)) }},
		"Gather":        {inAxis, func(x, i node) node { return ops.Gather(x, 1, ops.Broadcast(i, 2, 5)) }},
		"ScatterAdd":    {inAxis, func(x, i node) node { return ops.ScatterAdd(x, 1, ops.Broadcast(i, 2, 3), x) }},
		"OneHot":        {"index %d is out of range for 3 classes", func(_, i node) node { return ops.OneHot(i, 3, storage.Float32) }},
		"SliceAt":       {inSlice, func(x, i node) node { return ops.SliceAt(x, 1, i, 1) }},
		"CopyAt":        {inSlice, func(x, i node) node { return ops.CopyAt(x, 1, i, column(x)) }},
	} {
		d.run(name, func(d device) {
			f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node { return []node{c.op(in[0], in[1])} })
			x := d.tensor(storage.Float32, vector(1, 2, 3, 4, 5, 6).shaped(2, 3))
			for _, bad := range []int{3, -1, math.MaxInt, math.MinInt} {
				d.fails(fmt.Sprintf(c.format, bad), f, x, storage.Int(bad))
			}
			d.fails(fmt.Sprintf(c.format, -7), f, x, storage.Scalar[int32](-7))
			d.call(f, x, storage.Int(2))
		})
	}
}

func keyValueCache(d device) {
	cache, builds := d.variable(vector(make([]float64, 12)...).shaped(2, 3, 2)), 0
	step := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		builds++
		g.Assign(cache, ops.CopyAt(g.Read(cache), 1, in[0], in[1]))
		return []node{ops.SliceAt(g.Read(cache), 1, in[0], 1), ops.Sum(g.Read(cache))}
	})
	total := 0.0
	for position := range 3 {
		v := float64(10 * position)
		entry := vector(v+1, v+2, v+3, v+4).shaped(2, 1, 2)
		got := d.call(step, storage.Int(position), d.tensor(storage.Float32, entry))
		total += 4*v + 10
		d.equal("the new entry", got[0], entry)
		d.equal("the sum of the cache", got[1], vector(total).shaped())
	}
	full := vector(1, 2, 11, 12, 21, 22, 3, 4, 13, 14, 23, 24).shaped(2, 3, 2)
	d.equal("the cache", d.value(cache), full)

	entry := d.tensor(storage.Float32, vector(9, 9, 9, 9).shaped(2, 1, 2))
	_, err := step.Call(storage.Int(3), entry)
	if err == nil { // the device reports it late
		d.equal("the cache", d.value(cache), full)
		_, err = step.Call(storage.Int(0), entry)
	}
	if err == nil || !strings.Contains(err.Error(), "start 3 is out of range") {
		d.Errorf("writing past the end gave %v", err)
	}
	d.equal("the cache after a fault", d.value(cache), full)
	if builds != 1 {
		d.Errorf("the Func was built %d times", builds)
	}
}

func overlappingRegions(d device) {
	square, line := d.variable(vector(0, 1, 2, 3, 4, 5, 6, 7, 8).shaped(3, 3)), d.variable(vector(0, 1, 2, 3, 4))
	d.eval(func(g *graph.Graph, in []node) []node {
		x := g.Read(square)
		g.Assign(square, ops.CopyRegion(x, ops.Transpose(ops.Slice(ops.Slice(x, 0, 0, 2), 1, 0, 2))))
		g.Assign(line, ops.CopyAt(g.Read(line), 0, in[0], ops.Slice(g.Read(line), 0, 0, 4)))
		return nil
	}, storage.Int(1))
	d.equal("a block set to its transpose", d.value(square), vector(0, 3, 2, 1, 4, 5, 6, 7, 8).shaped(3, 3))
	d.equal("a vector shifted within itself", d.value(line), vector(0, 0, 1, 2, 3))
}
