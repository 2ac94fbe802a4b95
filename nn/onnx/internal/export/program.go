package export

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// value is a node of the graph.
type value struct {
	id    int // the same in each trace
	dt    storage.DataType
	shape []size
	uses  int
}

// step is a bridge.Call that an output needs.
type step struct {
	name     string
	in, out  []*value
	settings []size
	floats   []float64 // the one setting, in each trace
	held     any
	content  any // what must not differ of held
	bodies   []*block
	fail     func(reason string) error
}

// block is a bridge.Tape without the calls that nothing needs.
type block struct {
	in, out []*value
	steps   []*step
}

var seed = maphash.MakeSeed()

func newBlock(t *bridge.Tape[*graph.Node]) *block {
	c := converter{map[*graph.Node]*value{}, map[*graph.Node]bool{}}
	return c.block(t)
}

type converter struct {
	values map[*graph.Node]*value
	needed map[*graph.Node]bool // and not made by any call that was met so far
}

func (c converter) block(t *bridge.Tape[*graph.Node]) *block {
	b := &block{in: c.valuesOf(t.In), out: c.need(t.Out)}
	for _, call := range slices.Backward(t.Calls) {
		if !slices.ContainsFunc(call.Out, func(n *graph.Node) bool { return c.needed[n] }) {
			continue
		}
		if call.Fail == nil {
			call.Fail = errors.New
		}
		if call.Opaque || rules[call.Name] == nil {
			panic(failure{call.Fail("it cannot be exported to ONNX")})
		}
		for _, n := range call.Out {
			delete(c.needed, n)
		}
		s := &step{name: call.Name, out: c.valuesOf(call.Out), in: c.need(call.In), floats: []float64{call.Float}, held: call.Held, content: call.Held, fail: call.Fail}
		for _, n := range call.Ints {
			s.settings = append(s.settings, size{n})
		}
		if t, ok := call.Held.(*storage.Tensor); ok && t.DataType() == storage.Int64 && len(t.Shape()) == 1 && t.Len() <= layout.MaxRank { // it may be a shape
			for _, n := range must(storage.ToSlice[int64](t)) {
				s.settings = append(s.settings, size{int(n)})
			}
			s.content = nil
		} else if ok {
			var hash maphash.Hash
			hash.SetSeed(seed)
			check(tensorio.Write(&hash, t, binary.LittleEndian))
			s.content = fmt.Sprint(t.Shape(), hash.Sum64())
		}
		for _, body := range call.Bodies {
			s.bodies = append(s.bodies, c.block(body))
		}
		b.steps = append(b.steps, s)
	}
	slices.Reverse(b.steps)
	return b
}

func (c converter) valuesOf(nodes []*graph.Node) []*value {
	values := make([]*value, len(nodes))
	for i, n := range nodes {
		if n != nil && c.values[n] == nil {
			v := &value{id: len(c.values), dt: n.DataType()}
			for _, length := range n.Shape() {
				v.shape = append(v.shape, size{length})
			}
			c.values[n] = v
		}
		values[i] = c.values[n]
	}
	return values
}

func (c converter) need(nodes []*graph.Node) []*value {
	values := c.valuesOf(nodes)
	for i, v := range values {
		if v != nil {
			c.needed[nodes[i]], v.uses = true, v.uses+1
		}
	}
	return values
}

func alike(a, b []*value) bool {
	return slices.EqualFunc(a, b, func(a, b *value) bool {
		return a == b || a != nil && b != nil && a.id == b.id && a.dt == b.dt && len(a.shape) == len(b.shape)
	})
}

// merge adds the numbers of another trace, which must have the same calls.
func (b *block) merge(other *block, when string) {
	if i := b.agreement(other); i < max(len(b.steps), len(other.steps)) {
		blamed := b
		if i >= len(b.steps) {
			blamed = other
		}
		panic(failure{blamed.steps[i].fail("the model does something else here " + when + ", so that cannot be dynamic")})
	}
	extend := func(to, from []size) {
		for i := range to {
			to[i] = append(to[i], from[i]...)
		}
	}
	for i, s := range b.steps {
		o := other.steps[i]
		if s.name == "Const" && (s.content != o.content || len(s.settings) != len(o.settings)) {
			panic(failure{s.fail("it has other elements " + when + "; for a dynamic axis, compute them with ops such as Arange")})
		} else if !alike(s.in, o.in) || !alike(s.out, o.out) || s.content != o.content || len(s.settings) != len(o.settings) {
			panic(failure{s.fail("it has other inputs, types or ranks " + when + ", so that cannot be dynamic")})
		}
		s.floats = append(s.floats, o.floats...)
		extend(s.settings, o.settings)
		for j, v := range s.out {
			extend(v.shape, o.out[j].shape)
		}
		for j, body := range s.bodies {
			body.merge(o.bodies[j], when)
		}
	}
	if !alike(b.in, other.in) || !alike(b.out, other.out) {
		fail("the model has other results %s, so that cannot be dynamic", when)
	}
	for i, v := range b.in {
		extend(v.shape, other.in[i].shape)
	}
}

// agreement returns how many of the first steps are of the same kinds.
func (b *block) agreement(other *block) (n int) {
	for n < min(len(b.steps), len(other.steps)) && b.steps[n].name == other.steps[n].name {
		n++
	}
	return n
}

// numbers yields the settings, a float as its bits, and the sizes of the results.
func (b *block) numbers(yield func(size) bool) {
	for _, s := range b.steps {
		all := slices.Clip(s.settings)
		if !s.isFloatStatic() {
			bits := make(size, len(s.floats))
			for i, f := range s.floats {
				bits[i] = int(math.Float64bits(f))
			}
			all = append(all, bits)
		}
		for _, v := range s.out {
			all = append(all, v.shape...)
		}
		for _, body := range s.bodies {
			all = slices.AppendSeq(all, body.numbers)
		}
		for _, n := range all {
			if !yield(n) {
				return
			}
		}
	}
}
