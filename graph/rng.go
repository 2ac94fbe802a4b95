package graph

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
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

// rngUse is what one graph, or one body, does with an RNG. Its draws share the one node that
// has the state, so a call uploads that once, and a stock machine, which runs
// each op alone, advances it once.
type rngUse struct {
	rng   *RNG
	state *Node
	draws *int // apart, so that a compiled program does not keep the graph
	slot  int  // of the carry that has the state in a body
}

func (internals) Branch(r *RNG, branch int) { r.branch.Store(uint64(branch) * 0x9e3779b97f4a7c15) }

func (internals) Draw(g *Graph, op string, r *RNG) (state *Node, draw int) {
	if g.check(op); r == nil {
		panic(newError(op, nil, "the generator is nil; make one with graph.NewRNG"))
	}
	return g.reserve(r, 1)
}

// reserve takes count streams, of which the first lies draw after the state's.
func (g *Graph) reserve(r *RNG, count int) (state *Node, draw int) {
	uses := &g.rngs
	if g.body != nil {
		uses = &g.body.rngs
	}
	i := slices.IndexFunc(*uses, func(use *rngUse) bool { return use.rng == r })
	if i < 0 {
		i, *uses = len(*uses), append(*uses, g.newRNGUse(r))
	}
	use := (*uses)[i]
	*use.draws += count
	return use.state, *use.draws - count
}

func (g *Graph) newRNGUse(r *RNG) *rngUse {
	draws := new(int)
	if b := g.body; b != nil { // the state is a carry, whose first value is known once the draws are counted
		slot := len(b.Inputs)
		return &rngUse{r, b.input(g, ir.Carry, g.constant(dtype.Int64, []int{2}, 0)), draws, slot}
	}
	feed := drawFeed(func(state []byte) { r.advance(state, r.branch.Load(), *draws) })
	return &rngUse{rng: r, draws: draws, state: g.apply(bridge.Op[*Node]{
		Name:  "RNG",
		Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Param(feed, dtype.Int64, []int{2}) },
	})}
}

// unboundedDraws is how many steps a loop without a bound reserves streams for. It is odd and
// irregular, so that the streams of nested ones, whose count wraps around, are still far apart.
const unboundedDraws = 0x9e3779b97f5

// carryRNGs gives each step the streams that it would have if the loop were unrolled.
func (g *Graph) carryRNGs(b *body) {
	skip := func(state *Node, draws int) *Node {
		return g.apply(bridge.Op[*Node]{Name: "RNG", Lower: func(b *ir.Builder, in []*ir.Value) *ir.Value {
			return in[0].Map(ir.Add, b.Iota(2).Map(ir.Mul, b.Int(dtype.Int64, int64(draws))))
		}}, state)
	}
	for _, use := range b.rngs {
		b.setNext(use.slot, skip(use.state, *use.draws))
		g.within(b.parent, func() { b.inputs[use.slot].outer = skip(g.reserve(use.rng, *use.draws*min(b.Steps, unboundedDraws))) })
	}
}
