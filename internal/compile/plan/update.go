package plan

import (
	"cmp"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// way is how an ir.Update gets the elements that it does not replace.
type way uint8

const (
	copied    way = iota
	inPlace       // it takes over the buffer of its base
	logged        // the same for a variable, whose old elements are saved in case the call fails
	committed     // the same for a variable that is not read again, so it waits until the call has succeeded
)

// maxHoisted bounds how many values move in front of an update to spare it a copy.
const maxHoisted = 64

// updater decides the way of each update, and orders the values so that those which read a base come first.
type updater struct {
	*planner
	uses     []uses       // by ID
	assigned map[int]bool // by slot
	placed   []*node

	readers, hoisted []*node // of the base at hand
}

type uses struct {
	users    []*node // only of views and of values that do not fuse
	bindings int
	onlyFor  *Binding // the assignment, if that is all that an update is for
	isPlaced bool
}

func (p *planner) orderUpdates(outputs, assignments []Binding) {
	if !slices.ContainsFunc(p.order, func(n *node) bool { return n.Op == ir.Update }) {
		return
	}
	u := updater{planner: p, uses: make([]uses, len(p.nodes)), assigned: map[int]bool{}, placed: make([]*node, 0, len(p.order))}
	u.findUses(outputs, assignments)
	for _, n := range p.order {
		if n.Op == ir.Update {
			u.decide(n)
		}
		u.place(n)
	}
	p.order = u.placed
}

func (u *updater) findUses(outputs, assignments []Binding) {
	for _, n := range u.order {
		for _, arg := range n.args {
			if of := &u.uses[arg.ID]; arg.Op == ir.View || !arg.fuses() {
				if of.users == nil {
					of.users = u.memory.args.Make(2)[:0]
				}
				of.users = append(of.users, n)
			}
		}
	}
	for _, b := range slices.Concat(outputs, assignments) {
		u.uses[b.Value.ID].bindings++
	}
	for i, a := range assignments {
		u.assigned[a.Slot] = true
		for n := u.nodes[a.Value.ID]; n.Op == ir.Update || n.reshapes(); n = n.args[0] {
			of := &u.uses[n.ID]
			if len(of.users)+of.bindings > 1 {
				break
			}
			of.onlyFor = &assignments[i]
		}
	}
}

// place gives n the next position, unless it has one. Positions are the IDs, dealt out anew.
func (u *updater) place(n *node) {
	if of := &u.uses[n.ID]; !of.isPlaced {
		of.isPlaced, n.position = true, int(u.order[len(u.placed)].ID)
		u.placed = append(u.placed, n)
	}
}

func (u *updater) decide(n *node) {
	base, slot := n.args[0].unshaped(), Arena
	if base.Op == ir.Param {
		base.buffer = u.slotBuffer(base.Slot, base.Value)
	}
	if base.buffer != noBuffer {
		slot = u.Buffers[base.buffer].Slot
	}
	// A base that fuses is computed right into the update's buffer.
	if base.fuses() || slot != Arena && !u.assigned[slot] {
		return
	}
	if a := u.uses[n.ID].onlyFor; a != nil && a.Slot == slot {
		n.way, n.buffer = committed, base.buffer
		return
	}
	if u.readers, u.hoisted = u.readers[:0], u.hoisted[:0]; !u.findReaders(base, n) {
		return
	}
	slices.SortFunc(u.hoisted, func(a, b *node) int { return cmp.Compare(a.ID, b.ID) })
	for _, early := range u.hoisted {
		u.place(early)
	}
	u.place(n)
	for _, r := range u.readers {
		r.deadline = min(r.deadline, n.position)
	}
	if n.way, n.buffer = inPlace, base.buffer; slot != Arena && !u.IsBody {
		n.way = logged
	}
}

// findReaders notes the values that read old, which is the base of an update or a view
// that is no smaller. It reports whether all of them can be computed before the update.
func (u *updater) findReaders(old, update *node) bool {
	if u.uses[old.ID].bindings > 0 {
		return false
	}
	for _, user := range slices.Backward(u.uses[old.ID].users) {
		switch {
		case user == update:
			if slices.Contains(update.args[1:], old) {
				return false
			}
		case user.way == logged || user.way == committed: // these read when the call ends
			return false
		case user.Op == ir.View && user.Len() >= old.Len():
			if !u.findReaders(user, update) {
				return false
			}
		case !u.hoist(user):
			return false
		default:
			u.readers = append(u.readers, user)
		}
	}
	return true
}

// hoist notes n and what it needs for an earlier position than they were written in, if they have none yet.
func (u *updater) hoist(n *node) bool {
	if u.uses[n.ID].isPlaced || slices.Contains(u.hoisted, n) {
		return true
	}
	if _, once := n.Routine.(ir.Unrepeatable); once || n.Op == ir.Update || len(u.hoisted) == maxHoisted {
		return false
	}
	u.hoisted = append(u.hoisted, n)
	return !slices.ContainsFunc(n.args, func(arg *node) bool { return !u.hoist(arg) })
}

// draftUpdate is for those that are not committed.
func (p *planner) draftUpdate(n *node) {
	if n.way == copied {
		p.newMap(n.position, n.Len()).storeInOrder(n.args[0], n.buffer)
	} else {
		n.args[0].unshaped().buffer = n.buffer
	}
	p.draftReplacement(n, n.position).isLogged = n.way == logged
}

// draftReplacement returns the kernel that writes the new elements of an update.
func (p *planner) draftReplacement(n *node, position int) *draft {
	src := n.args[1]
	d := p.newMap(position, src.Len())
	d.Updates = true
	if d.store(src, Access{n.buffer, n.Layout.Coalesced()}); len(n.args) > 2 {
		each, _ := layout.Contiguous(n.args[2].Shape).Broadcast(src.Shape)
		d.addRoot(root{node: n.args[2].unshaped(), from: new(each.Coalesced()), shifts: true})
	}
	return d
}
