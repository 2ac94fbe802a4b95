package onnx

import (
	"fmt"
	"slices"

	"github.com/reef-ml/reef/storage"
)

// id numbers a value of a model. Each has its own, also in nested graphs and in calls of functions. 0 is an absent one.
type id int

// block is a graph of the file, with its functions inlined.
type block struct {
	inputs, outputs []id
	steps           []*step
	captures        []id       // the values that it takes from outside
	lastUse         map[id]int // the last step that needs a value, or len(steps) for an output
	size            int        // the steps, with those of their graphs
}

// step is a node of the file.
type step struct {
	op, name        string
	opset           int
	inputs, outputs []id
	attributes      map[string]*attribute
	uses            []id // the inputs, and the captures of its graphs
}

func (s *step) String() string {
	if s.name == "" {
		return s.op + " node"
	}
	return fmt.Sprintf("%s node %q", s.op, s.name)
}

// attribute has a single number or string as a list of one.
type attribute struct {
	ints    []int
	floats  []float64
	strings []string
	tensor  *storage.Tensor
	graph   *block
}

// finish sorts the steps, drops those that no output needs, and finds the last uses.
func (b *block) finish() {
	b.sort()
	needed := map[id]bool{}
	need := func(values []id) {
		for _, v := range values {
			needed[v] = v != 0
		}
	}
	need(b.outputs)
	var kept []*step
	for _, s := range slices.Backward(b.steps) {
		if slices.ContainsFunc(s.outputs, func(v id) bool { return needed[v] }) {
			need(s.uses)
			kept = append(kept, s)
		}
	}
	slices.Reverse(kept)
	b.steps, b.lastUse = kept, map[id]int{}
	for i, s := range kept {
		for _, v := range s.uses {
			b.lastUse[v] = i
		}
		b.grow(1)
		for _, a := range s.attributes {
			if a.graph != nil {
				b.grow(a.graph.size)
			}
		}
	}
	for _, v := range b.outputs {
		b.lastUse[v] = len(kept)
	}
}

// grow keeps graphs that are arguments of functions from doubling at each level.
func (b *block) grow(steps int) {
	if b.size += steps; b.size > maxItems {
		refuse("it is above the limit of %d nodes", maxItems)
	}
}

// sort puts off each step until what it uses has been made.
func (b *block) sort() {
	waiting, lacking := map[id][]*step{}, map[*step]int{}
	for _, s := range b.steps {
		for _, v := range s.outputs {
			waiting[v] = nil
		}
	}
	delete(waiting, 0)
	sorted := make([]*step, 0, len(b.steps))
	for _, s := range b.steps {
		for _, v := range s.uses {
			if list, isUnmade := waiting[v]; isUnmade {
				waiting[v], lacking[s] = append(list, s), lacking[s]+1
			}
		}
		next := len(sorted)
		if lacking[s] == 0 {
			sorted = append(sorted, s)
		}
		for ; next < len(sorted); next++ {
			for _, v := range sorted[next].outputs {
				for _, user := range waiting[v] {
					if lacking[user]--; lacking[user] == 0 {
						sorted = append(sorted, user)
					}
				}
				delete(waiting, v)
			}
		}
	}
	if i := slices.IndexFunc(b.steps, func(s *step) bool { return lacking[s] > 0 }); i >= 0 {
		refuse("the graph is cyclic: the %v waits for a value that depends on itself", b.steps[i])
	}
	b.steps = sorted
}
