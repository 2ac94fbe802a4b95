package ir

import (
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
)

// Loop is the routine that runs a body again and again. All control flow is made of it.
//
// The body is the values of a Builder of its own, whose slots are the loop's Inputs. A call of the
// routine has an argument for each input, and no elements of its own: [Value.Final], [Value.Stack]
// and [Value.Total] ask it for results, also long after it was made. Only what live results need is run.
type Loop struct {
	Body   *Builder
	Inputs []Input
	// Steps is the number of steps, or with a Count or a Test, a bound of it.
	Steps int
	// Reverse runs the steps from the last to the first.
	Reverse bool
	// Test, unless nil, is a Bool of the body. It is computed before each step, and ends the loop if it is false.
	Test *Value

	hoisted    []Value // as they were before they became the last inputs
	varies     []bool  // by ID, for the values that the body had when it was closed
	multiplied map[*Value]bool
}

// Role is how a body sees an input.
type Role uint8

// The roles.
const (
	Whole Role = iota // the same in each step
	Row               // the step's slice of the argument's first axis
	Carry             // the argument in the first step, and later the Next of the step before
	Count             // an Int64 from 0 to Steps, the number of steps. Only the first input can be one.
)

// Input is a slot of a body.
type Input struct {
	Role  Role
	Value *Value // of the body
	Next  *Value // of a Carry
	Zero  bool   // whether it is a Carry that begins with zeros, and has no argument
}

// Result is the routine whose argument is a call of a Loop. It is the value of the Carry
// Of after the last step, or if Stacked, any value Of in each step. The rows of steps that did not run are arbitrary.
type Result struct {
	Of      *Value
	Stacked bool
}

// Name implements Routine.
func (*Loop) Name() string { return "loop" }

// Name implements Routine.
func (Result) Name() string { return "result" }

// NewLoop begins a loop for a program of b.
func (b *Builder) NewLoop(steps int, reverse bool) *Loop {
	body := NewBuilder(b.Target)
	body.Mixed = b.Mixed
	return &Loop{Body: body, Steps: steps, Reverse: reverse}
}

// Input adds an input for an argument like arg, and returns it as the body sees it.
func (l *Loop) Input(role Role, arg *Value) *Value {
	shape := arg.Shape
	if role == Row {
		shape = shape[1:]
	}
	v := l.Body.Param(nil, arg.Type, shape)
	if arg.Op == Const && role != Carry {
		v = l.Body.constant(arg.Type, shape, arg.Bits)
	}
	l.Inputs = append(l.Inputs, Input{Role: role, Value: v})
	return v
}

// IsCounted reports whether the first input is a Count.
func (l *Loop) IsCounted() bool { return len(l.Inputs) > 0 && l.Inputs[0].Role == Count }

// IsStatic reports whether all Steps run.
func (l *Loop) IsStatic() bool { return l.Test == nil && !l.IsCounted() }

// Varies reports whether a value of the body is computed in each step, and not once before the loop.
func (l *Loop) Varies(v *Value) bool { return int(v.ID) >= len(l.varies) || l.varies[v.ID] }

// Close ends the body, and moves the work that is the same in each step out of it. That excludes
// checks if no step may run, and all of a branch. It returns a routine that no body may have, if there is one.
func (l *Loop) Close() (refused Routine) {
	isBranch := !l.IsStatic() && l.Steps == 1
	l.varies, l.multiplied = make([]bool, len(l.Body.values)), map[*Value]bool{}
	for _, v := range l.Body.values {
		_, isLoop := v.Routine.(*Loop)
		if _, once := v.Routine.(Unrepeatable); once {
			return v.Routine
		}
		if v.Op == Param {
			l.varies[v.ID] = l.Inputs[v.Slot].Role == Row || l.Inputs[v.Slot].Role == Carry
			continue
		}
		stays := isLoop || isBranch && len(v.Args) > 0 && v.Op != View || v.CanFail() && !l.IsStatic()
		l.varies[v.ID] = stays || slices.ContainsFunc(v.Args, l.Varies)
	}
	for _, v := range l.Body.values {
		for i, arg := range v.Args {
			base := arg.viewed()
			if !isBranch && (v.Op == Call || v.Op == Gather && i == 0) {
				base = arg.unshaped() // each step would copy any other view
			}
			if l.Varies(v) && !l.Varies(base) && len(base.Args) > 0 {
				l.hoisted = append(l.hoisted, *base)
				l.Body.Sources, l.Inputs = append(l.Body.Sources, nil), append(l.Inputs, Input{Value: base})
				*base = Value{ID: base.ID, Op: Param, Type: base.Type, Shape: base.Shape, Slot: len(l.Inputs) - 1, settings: &noSettings, builder: l.Body}
			}
			if l.isShallow(v) {
				l.multiplied[arg.source()] = true
			}
		}
	}
	return nil
}

// viewed looks through views.
func (v *Value) viewed() *Value {
	for v.Op == View {
		v = v.Args[0]
	}
	return v
}

// source looks through views and casts.
func (v *Value) source() *Value {
	for v.Op == View || v.Op == Cast {
		v = v.Args[0]
	}
	return v
}

// Call returns a call of the closed loop with the arguments of the inputs that it had before
// Close. Its last argument is a constant, which stands in for any other that the plan does not need.
func (l *Loop) Call(b *Builder, given []*Value) *Value {
	args, made := slices.Clone(given), map[*Value]*Value{}
	var outside func(v *Value) *Value
	outside = func(v *Value) *Value {
		if made[v] != nil {
			return made[v]
		}
		was := *v
		if v.Op == Param && v.Slot < len(given) {
			return given[v.Slot]
		} else if v.Op == Param {
			was = l.hoisted[v.Slot-len(given)]
		}
		operands := make([]*Value, len(was.Args))
		for i, a := range was.Args {
			operands[i] = outside(a)
		}
		s := was.settings
		if s == &noSettings {
			s = nil
		}
		made[v] = b.add(was, s, operands...)
		return made[v]
	}
	for _, in := range l.Inputs[len(given):][:len(l.hoisted)] {
		args = append(args, outside(in.Value))
	}
	return b.Call(l, dtype.Float32, nil, append(args, b.Int(dtype.Bool, 0))...)
}

// Final returns the carry in a slot of the loop that v calls, after the last step.
func (v *Value) Final(slot int) *Value {
	l := v.Routine.(*Loop)
	in := l.Inputs[slot]
	if l.Steps == 0 || in.Next == in.Value && !in.Zero {
		return v.Args[slot]
	}
	return v.builder.Call(Result{Of: in.Value}, in.Value.Type, in.Value.Shape, v)
}

// Stack returns a value of the body of the loop that v calls, with a first axis for the steps.
func (v *Value) Stack(of *Value) *Value {
	l := v.Routine.(*Loop)
	shape := append([]int{l.Steps}, of.Shape...)
	switch {
	case of.Op == Const:
		return v.builder.constant(of.Type, shape, of.Bits)
	case of.Op == View && of.Layout.Covers(of.Args[0].Len()):
		return v.Stack(of.Args[0]).Reshape(shape...)
	case of.Op == Param && l.Inputs[of.Slot].Role != Carry:
		return v.Args[of.Slot].Broadcast(shape)
	}
	return v.builder.Call(Result{of, true}, of.Type, shape, v)
}
