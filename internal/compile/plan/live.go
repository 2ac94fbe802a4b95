package plan

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
)

// liveness finds the values that some roots need. It keeps its own stack, because graphs can be very deep.
type liveness struct {
	values []*ir.Value // by ID, and nil for a dead one
	count  int
	stack  []*ir.Value

	results map[*ir.Value][]ir.Result // by the call of a loop
	isStale map[*ir.Value]bool
	stale   []*ir.Value // the calls that have gained a result since their arguments were looked at
}

// live returns the values that roots need, by ID, and their number. If they are
// in the body of a loop, a live carry needs its next value too.
//
// A loop needs only the arguments that lead to its live results. Its call is replaced by one without the others.
func live(roots []*ir.Value, within *ir.Loop) (values []*ir.Value, count int) {
	ids := 0
	for _, r := range roots {
		ids = max(ids, int(r.ID)+1)
	}
	l := liveness{values: make([]*ir.Value, ids), stack: slices.Clone(roots)}
	for l.visit(within); len(l.stale) > 0; l.visit(within) {
		call := l.stale[len(l.stale)-1]
		l.stale, l.isStale[call] = l.stale[:len(l.stale)-1], false
		pruned := prune(call, l.results[call])
		l.values[call.ID], l.stack = pruned, append(l.stack, pruned.Args...)
	}
	return l.values, l.count
}

func (l *liveness) visit(within *ir.Loop) {
	for len(l.stack) > 0 {
		v := l.stack[len(l.stack)-1]
		l.stack = l.stack[:len(l.stack)-1]
		if more := int(v.ID) + 1 - len(l.values); more > 0 {
			l.values = append(l.values, make([]*ir.Value, more)...)
		}
		if l.values[v.ID] != nil {
			continue
		}
		l.values[v.ID], l.count = v, l.count+1
		switch r := v.Routine.(type) {
		case *ir.Loop:
			continue
		case ir.Result:
			l.addResult(v.Args[0], r)
		}
		if within != nil && v.Op == ir.Param && within.Inputs[v.Slot].Role == ir.Carry {
			l.stack = append(l.stack, within.Inputs[v.Slot].Next)
		}
		l.stack = append(l.stack, v.Args...)
	}
}

func (l *liveness) addResult(call *ir.Value, r ir.Result) {
	if l.results == nil {
		l.results, l.isStale = map[*ir.Value][]ir.Result{}, map[*ir.Value]bool{}
	}
	if l.results[call] = append(l.results[call], r); !l.isStale[call] {
		l.isStale[call], l.stale = true, append(l.stale, call)
	}
}

// prune returns the call of a loop, with its last argument in place of those that the results do not need.
func prune(call *ir.Value, results []ir.Result) *ir.Value {
	loop, pruned := call.Routine.(*ir.Loop), *call
	pruned.Args = slices.Repeat(call.Args[len(call.Args)-1:], len(call.Args))
	for _, slot := range liveInputs(loop, results) {
		if !loop.Inputs[slot].Zero {
			pruned.Args[slot] = call.Args[slot]
		}
	}
	return &pruned
}

// liveInputs returns the slots that a loop needs for some results.
func liveInputs(loop *ir.Loop, results []ir.Result) (slots []int) {
	var roots []*ir.Value
	for _, r := range results {
		roots = append(roots, r.Of)
	}
	if loop.Test != nil {
		roots = append(roots, loop.Test)
	}
	values, _ := live(roots, loop)
	for slot, in := range loop.Inputs {
		if in.Role == ir.Count || in.Value.Op == ir.Param && int(in.Value.ID) < len(values) && values[in.Value.ID] != nil {
			slots = append(slots, slot)
		}
	}
	return slots
}
