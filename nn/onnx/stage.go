package onnx

import (
	endian "encoding/binary"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// A runner is replaced by an empty one when its stages have this many bytes. Its Func has a bound of its own.
const maxStageBytes = 32 << 20

// runner has the stages of a model on one device. They share one Func, and so its working memory and its cache.
// Since a Func tells programs apart by shapes, its first input is an empty tensor whose shape has the stage's number.
type runner struct {
	*graph.Func
	bytes int // under the model's lock, like byKey
	byKey map[stageKey]*stage
	byTag sync.Map
}

// stageKey has all that a trace can depend on.
type stageKey struct {
	block *block
	first int
	given string // the names, types and shapes of the live values, and the elements of the static ones
}

// stage is the program for the steps of a block from one on, as far as they can be traced.
type stage struct {
	stageKey
	tag   *storage.Tensor
	live  []id
	given []*value // with no tensor where the Func has an input
	end   atomic.Pointer[stageEnd]
}

// stageEnd is what tracing a stage has found.
type stageEnd struct {
	next    int      // the first step that is left
	needed  id       // the value whose elements that step needs; if there is none, the step is run eagerly
	made    []id     // the new values that are still live
	values  []*value // of made, with no tensor where the Func has a result
	results int
}

// mapLeaves copies a value, with f applied to each tensor of it.
func mapLeaves(v *value, f func(*value) *value) *value {
	if v == nil {
		return nil
	} else if !v.isSequence {
		return f(v)
	}
	out := &value{isSequence: true}
	for _, item := range v.items {
		out.items = append(out.items, f(item))
	}
	return out
}

func pop[T any](list *[]T) T {
	first := (*list)[0]
	*list = (*list)[1:]
	return first
}

func writeInts(key *strings.Builder, numbers ...int) {
	var buffer [endian.MaxVarintLen64]byte
	for _, n := range numbers {
		key.Write(endian.AppendVarint(buffer[:0], int64(n)))
	}
}

// describe adds the type and the shape of t to a key, and perhaps its elements.
func describe(key *strings.Builder, t *storage.Tensor, withElements bool) {
	writeInts(key, -2, int(t.DataType()), len(t.Shape()))
	if writeInts(key, t.Shape()...); withElements {
		writeInts(key, -3)
		raise(tensorio.Write(key, t, endian.NativeEndian))
	}
}

// runStage runs the steps of b from first on, as far as one program can, and stores the values that they make.
func (e *execution) runStage(b *block, first int, live []id) *stageEnd {
	var key strings.Builder
	in, given := []*storage.Tensor{nil}, make([]*value, len(live))
	for i, name := range live {
		v := e.values[name]
		if writeInts(&key, int(name)); v != nil && v.isSequence {
			writeInts(&key, -1, len(v.items))
		}
		given[i] = mapLeaves(v, func(v *value) *value {
			t := v.elements()
			if describe(&key, t, v.static); !v.static {
				in = append(in, t)
				return new(value)
			}
			return constantOf(t)
		})
	}
	r, s := e.model.stage(e.device, stageKey{b, first, key.String()}, live, given)
	var out []*storage.Tensor
	if end := s.end.Load(); end == nil || end.results > 0 {
		var err error
		in[0] = s.tag
		out, err = r.CallContext(e.ctx, in...)
		refuseIf(err)
	}
	end := s.end.Load()
	for i, name := range end.made {
		e.values[name] = mapLeaves(end.values[i], func(v *value) *value {
			if v.static {
				return constantOf(v.tensor)
			}
			return &value{tensor: pop(&out), isFresh: true}
		})
	}
	return end
}

func (m *Model) stage(dev graph.Device, key stageKey, live []id, given []*value) (*runner, *stage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.runners[dev]
	if r == nil || r.bytes > maxStageBytes {
		r = &runner{byKey: map[stageKey]*stage{}}
		r.Func = graph.NewFunc(dev, func(g *graph.Graph, in []node) []node {
			s, _ := r.byTag.Load(size(in[0], 1))
			return s.(*stage).trace(m.tracer(g), in[1:])
		}, m.runOptions...)
		m.runners[dev] = r
	}
	if r.byKey[key] == nil {
		const stageBytes, valueBytes = 2 << 10, 512
		s := &stage{stageKey: key, tag: must(storage.New(storage.Uint8, 0, len(r.byKey))), live: slices.Clone(live), given: given}
		r.byTag.Store(len(r.byKey), s)
		r.byKey[key], r.bytes = s, r.bytes+stageBytes+valueBytes*len(live)+2*len(key.given)
	}
	return r, r.byKey[key]
}

func (s *stage) trace(t *tracer, in []node) (results []node) {
	for i, name := range s.live {
		t.set(name, mapLeaves(s.given[i], func(v *value) *value {
			if v.static {
				return constantOf(v.tensor)
			}
			return &value{node: pop(&in)}
		}))
	}
	end, steps := &stageEnd{next: s.first}, s.block.steps
	for end.next < len(steps) && t.try(steps[end.next], &end.needed) {
		end.next++
	}
	for _, step := range steps[s.first:end.next] {
		for _, name := range step.outputs {
			if name == 0 || s.block.lastUse[name] < end.next {
				continue
			}
			end.made = append(end.made, name)
			end.values = append(end.values, mapLeaves(t.values[name], func(v *value) *value {
				if v.static && end.next < len(steps) && count(t.nodeOf(v).Shape()) <= smallConstant {
					return constantOf(t.know(v))
				}
				results = append(results, t.nodeOf(v))
				return new(value)
			}))
		}
	}
	end.results = len(results)
	s.end.Store(end)
	return results
}

// try traces a step, or reports that the stage must end before it.
func (t *tracer) try(s *step, needed *id) bool {
	r := catch(func() { t.step(s) })
	u, isUnknown := r.(unknown)
	_, isError := r.(*graph.Error)
	if r == nil || operators[s.op].eager != nil && (isUnknown || isError) {
		return r == nil // a true error comes again when it is run
	} else if !isUnknown {
		panic(r)
	}
	i := slices.IndexFunc(s.uses, func(v id) bool { return t.value(v) == u.value })
	if i < 0 {
		panic(graphs.Error(s.op, nil, "%v: the shapes in its body depend on values that it computes", s))
	}
	*needed = s.uses[i]
	return false
}
