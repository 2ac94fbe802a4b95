package plan

import (
	"fmt"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
)

// Loop is the Group of an ir.Loop. Its plans have arenas of their own, which the device places.
type Loop struct {
	Steps   int
	Reverse bool
	// Count, unless None, is the buffer with the Int64 number of steps.
	Count int
	// Condition, unless nil, is what the Count of a branch is made from.
	Condition *Condition
	// Test, unless nil, runs before each step. The loop ends if it writes false to the last window.
	Test *Plan
	// Body runs for each step. Its commits assign the carries, whether or not there has been a fault.
	Body    *Plan
	Windows []Window // by slot
}

// None is the index of no buffer.
const None = noBuffer

// Window is what a slot of a Group's plan is bound to: a buffer, Step elements further on each time.
type Window struct {
	Buffer, Step int
	Written      bool
}

// Plans returns the Test, if there is one, and the Body.
func (l *Loop) Plans() []*Plan {
	if l.Test == nil {
		return []*Plan{l.Body}
	}
	return []*Plan{l.Test, l.Body}
}

// IsStatic reports whether all Steps run.
func (l *Loop) IsStatic() bool { return l.Test == nil && l.Count == None }

// Row returns the row of the windows that a step has, if count steps run.
func (l *Loop) Row(step, count int) int {
	if l.Reverse {
		return count - 1 - step
	}
	return step
}

// Reads has the written buffers too, since a carry is both.
func (l *Loop) Reads() []int {
	buffers := l.buffers(func(Window) bool { return true })
	if l.Count != None {
		buffers = append(buffers, l.Count)
	}
	return buffers
}

// Writes implements Step.
func (l *Loop) Writes() []int { return l.buffers(func(w Window) bool { return w.Written }) }

func (l *Loop) buffers(keep func(Window) bool) (buffers []int) {
	for _, w := range l.Windows {
		if w.Buffer != None && keep(w) {
			buffers = append(buffers, w.Buffer)
		}
	}
	return buffers
}

func (l *Loop) String() string {
	switch {
	case l.IsStatic():
		return fmt.Sprintf("loop of %d steps", l.Steps)
	case l.Steps == 1:
		return "branch"
	}
	return "loop of some steps"
}

// Listing implements Group.
func (l *Loop) Listing(outer *Plan) (text string) {
	for slot, w := range l.Windows {
		if w.Buffer != None {
			text += fmt.Sprintf("tensor%d is %s, %d further on in each step\n", slot, outer.BufferName(w.Buffer), w.Step)
		}
	}
	if l.Test != nil {
		text += "while " + l.Test.String() + "do "
	}
	return text + l.Body.String()
}

// wholeArguments returns those arguments of a Call that it reads where they lie. It notes the result of a loop.
func (p *planner) wholeArguments(n *node) (args []*node) {
	switch r := n.Routine.(type) {
	case ir.Result:
		if p.results == nil {
			p.results = map[*node][]*node{}
		}
		p.results[n.args[0]] = append(p.results[n.args[0]], n)
		return nil
	case *ir.Loop:
		last := len(n.args) - 1
		for slot, arg := range n.args[:last] {
			if r.Inputs[slot].Role != ir.Carry && arg != n.args[last] {
				args = append(args, arg)
			}
		}
		return args
	}
	return n.args
}

// draftLoop plans a loop for its live results, which have their buffers by now.
func (p *planner) draftLoop(n *node, loop *ir.Loop) {
	l := &Loop{Steps: loop.Steps, Reverse: loop.Reverse, Count: None, Condition: n.condition(), Windows: slices.Repeat([]Window{{Buffer: None}}, len(loop.Inputs))}
	var results []ir.Result
	var outputs, carries []Binding
	for _, node := range p.results[n] {
		r := node.Routine.(ir.Result)
		if results = append(results, r); r.Stacked {
			outputs, l.Windows = append(outputs, Binding{len(l.Windows), r.Of}), append(l.Windows, Window{node.buffer, r.Of.Len(), true})
		} else {
			l.Windows[r.Of.Slot].Buffer = node.buffer
		}
	}
	for _, slot := range liveInputs(loop, results) {
		switch in, w := loop.Inputs[slot], &l.Windows[slot]; in.Role {
		case ir.Carry:
			if w.Written = true; w.Buffer == None {
				w.Buffer = p.newBuffer(in.Value, Arena)
			}
			p.draftStart(n, in, w.Buffer)
			carries = append(carries, Binding{slot, in.Next})
		case ir.Row:
			*w = Window{Buffer: p.bufferOf(n.args[slot].unshaped()), Step: in.Value.Len()}
		default:
			if w.Buffer = p.bufferOf(n.args[slot].unshaped()); in.Role == ir.Count {
				l.Count = w.Buffer
			}
		}
	}
	if loop.Test != nil {
		l.Test = BuildBody(p.target, []Binding{{len(l.Windows), loop.Test}}, nil)
		l.Windows = append(l.Windows, Window{Buffer: p.newBuffer(loop.Test, Arena), Written: true})
	}
	l.Body = BuildBody(p.target, outputs, carries)
	p.newDraft(n.position, &Kernel{Op: Grouped, Group: l})
}

// draftStart gives a carry its first value.
func (p *planner) draftStart(call *node, in ir.Input, buffer int) {
	d := p.newMap(call.position, in.Value.Len())
	if !in.Zero {
		d.storeInOrder(call.args[in.Value.Slot], buffer)
		return
	}
	d.Code, d.Stores = []Instr{{Op: ir.Const, Type: in.Value.Type}}, []Store{{Access: Access{buffer, *d.inOrder}}}
}
