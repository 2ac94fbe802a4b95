package cpu

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// chain is instructions that run in one kernel call. The last of them stands for all among the steps of a tile.
type chain struct {
	kernel.Chain
	direct   []int // those that may write right into a buffer
	streamed []int
}

func (c *code) step(i int) kernel.Step {
	o := &c.ops[i]
	if o.Op != ir.Map && o.Op != ir.Cast {
		return kernel.Step{}
	}
	s := kernel.Step{To: o.Type, From: c.ops[o.Args[len(o.Args)-1]].Type, Result: i, Args: o.Args, Streamed: o.stream}
	if o.Op == ir.Map {
		s.Family = o.Fn.Kernels
	}
	for j, a := range o.Args {
		if c.ops[a].Type == dtype.Float32 {
			s.Numbers[j] = (*float32)(c.ops[a].constant.Ptr)
		}
	}
	return s
}

// schedule orders the instructions of a tile in stages: those that cannot be chained, then those that can, and so on in turn.
func (c *code) schedule() {
	for _, i := range c.perTile {
		o := &c.ops[i]
		for _, a := range o.Args {
			o.stage = max(o.stage, c.ops[a].stage)
		}
		if c.step(i).Chains() != (o.stage%2 == 1) {
			o.stage++
		}
	}
	slices.SortStableFunc(c.perTile, func(a, b int) int { return cmp.Compare(c.ops[a].stage, c.ops[b].stage) })
}

// formChains replaces the stages that can be chained.
func (c *code) formChains(p *plan.Plan) {
	order, loads := c.perTile, []int(nil) // that are distant, and that no chain asks for yet
	for _, i := range order {
		if o := &c.ops[i]; o.Op == ir.Param && isDistant(p, &o.Access) && c.fetches(p, o.Access.Buffer) {
			loads = append(loads, i)
		}
	}
	c.perTile = order[:0]
	for len(order) > 0 {
		stage, n := c.ops[order[0]].stage, 1
		for stage%2 == 1 && n < len(order) && c.ops[order[n]].stage == stage {
			n++
		}
		// A chain must save memory traffic or ask ahead. One map alone keeps the memory busy, unless it is among the many small ones of a band.
		if c.handsOn(order[:n]) || stage%2 == 1 && len(loads) > 0 && (n > 1 || p.IsBody) {
			c.ops[order[n-1]].chain, loads = c.newChain(p, order[:n], loads), nil
			c.perTile = append(c.perTile, order[n-1])
		} else {
			c.perTile = append(c.perTile, order[:n]...)
		}
		order = order[n:]
	}
}

// handsOn reports whether two instructions in a row would work in a chain's registers.
func (c *code) handsOn(members []int) bool {
	for j := 1; j < len(members); j++ {
		if c.step(members[j-1]).InRegisters() && c.step(members[j]).InRegisters() {
			return true
		}
	}
	return false
}

func (c *code) newChain(p *plan.Plan, members, distant []int) *chain {
	ch, steps := new(chain), make([]kernel.Step, len(members))
	prefetch := func(i int, a *plan.Access) {
		ahead := tile
		if p.IsBody {
			ahead = min(a.Layout.Len(), 1<<16) // the next band
		}
		ch.Prefetch(i, c.ops[i].size, ahead)
	}
	isKept := func(i int) bool { return c.ops[i].lastUse > c.ops[members[len(members)-1]].turn }
	for _, i := range distant {
		prefetch(i, &c.ops[i].Access)
	}
	for j, i := range members {
		o := &c.ops[i]
		steps[j], o.mask = c.step(i), kernel.Passing
		if steps[j].Kept = isKept(i); steps[j].Kept {
			o.mask = kernel.Varying
		} else if slices.ContainsFunc(members, func(other int) bool { return isKept(other) && c.ops[other].place == o.place }) {
			o.mask = tile - 1 // a longer tile has its Kept results elsewhere
		}
		if o.direct != nil {
			ch.direct = append(ch.direct, i)
		}
		if o.stream {
			ch.streamed = append(ch.streamed, i)
		} else if o.direct != nil && isDistant(p, &o.direct.Access) {
			prefetch(i, &o.direct.Access)
		}
	}
	ch.Append(steps)
	return ch
}

// isDistant reports whether an access goes in order through a buffer that is too large for the nearer caches.
func isDistant(p *plan.Plan, a *plan.Access) bool {
	return a.Layout.IsContiguous() && p.Buffers[a.Buffer].Bytes() >= kernel.DistantBytes()
}

// fetches reports whether it falls to this code to ask for a buffer. In a band that is the first kernel that computes with it.
func (c *code) fetches(p *plan.Plan, buffer int) bool {
	if !p.IsBody {
		return true
	}
	first := slices.IndexFunc(p.Kernels, func(k *plan.Kernel) bool { return len(k.Code) > 1 && slices.Contains(k.Reads(), buffer) })
	return first < 0 || &p.Kernels[first].Code[0] == c.first
}

func (m *machine) runChain(c *chain, start, n int) {
	for _, i := range c.direct {
		m.results[i].Ptr, _ = m.target(i, start, n)
	}
	stream := len(c.streamed) > 0
	for _, i := range c.streamed {
		o, p := &m.ops[i], m.results[i].Ptr
		stream = stream && o.stream && p != unsafe.Add(m.memory, o.place) && kernel.OnLine(p)
	}
	c.Run(m.results, n, !m.isNear, stream)
}
