package graph

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
)

// RNG is the state of the random ops: a seed, and a count of the draws so far.
// Each random op of each call is one draw, and gets a stream of the counter-based
// generator Philox4x32-10 to itself. So the same seed and the same calls give the
// same numbers on every device and with any number of threads.
//
// Any goroutine may use an RNG, and calls that draw from it run side by side. A
// call that fails may still count its draws.
type RNG struct {
	mu          sync.Mutex
	seed, draws uint64
	branch      atomic.Uint64 // changes the seed that draws see, but not the one that is saved
}

// NewRNG returns a generator that has drawn nothing.
func NewRNG(seed uint64) *RNG { return &RNG{seed: seed} }

const (
	rngPrefix = "philox:"
	rngBytes  = 16
)

var errNilRNG = errors.New("graph: the RNG is nil; make one with NewRNG")

// MarshalBinary returns the state, from which UnmarshalBinary continues the same draws.
func (r *RNG) MarshalBinary() ([]byte, error) {
	if r == nil {
		return nil, errNilRNG
	}
	data := append([]byte(rngPrefix), make([]byte, rngBytes)...)
	r.advance(data[len(rngPrefix):], 0, 0)
	return data, nil
}

// UnmarshalBinary sets the state. Funcs that draw from r use it from their next call on.
func (r *RNG) UnmarshalBinary(data []byte) error {
	if r == nil {
		return errNilRNG
	}
	state, ok := bytes.CutPrefix(data, []byte(rngPrefix))
	if !ok || len(state) != rngBytes {
		return errors.New("graph: the data is not the saved state of an RNG")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seed, r.draws = binary.LittleEndian.Uint64(state), binary.LittleEndian.Uint64(state[8:])
	return nil
}

// advance writes the state, and then counts more draws.
func (r *RNG) advance(state []byte, branch uint64, draws int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	binary.LittleEndian.PutUint64(state, r.seed^branch)
	binary.LittleEndian.PutUint64(state[8:], r.draws)
	r.draws += uint64(draws)
}

// drawFeed is a bridge.Feed that only draws from a generator, and so never waits for a call.
type drawFeed bridge.Feed

// rngUse is what one graph does with an RNG. Its draws share the one node that
// has the state, so a call uploads that once, and a stock machine, which runs
// each op alone, advances it once.
type rngUse struct {
	state *Node
	draws *int // apart, so that a compiled program does not keep the graph
}

func (internals) Branch(r *RNG, branch int) { r.branch.Store(uint64(branch) * 0x9e3779b97f4a7c15) }

func (internals) Draw(g *Graph, op string, r *RNG) (state *Node, draw int) {
	if g.check(op); r == nil {
		panic(newError(op, nil, "the generator is nil; make one with graph.NewRNG"))
	}
	use, known := g.rngs[r]
	if !known {
		draws := new(int)
		feed := drawFeed(func(state []byte) { r.advance(state, r.branch.Load(), *draws) })
		use = rngUse{draws: draws, state: g.apply(bridge.Op[*Node]{
			Name:  "RNG",
			Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Param(feed, dtype.Int64, []int{2}) },
		})}
		g.rngs[r] = use
	}
	*use.draws++
	return use.state, *use.draws - 1
}
