package graph

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Variable is a tensor that outlives graphs, such as a weight or an optimizer's
// moment. It lives on the device that last used it, and its shape and type never
// change. Any goroutine may use it.
type Variable struct {
	id     uint64 // calls lock variables in this order
	mu     rwLock
	tensor *storage.Tensor
	err    error // why there is no tensor
	frozen atomic.Bool
	notes  bridge.Notes
	// replaced is set once, under the lock; see grow.go.
	replaced  atomic.Bool
	quantized atomic.Pointer[bridge.Quantized[*Variable]] // see quantized.go
}

var variableIDs atomic.Uint64

// NewVariable returns a variable that holds a copy of value. If value is nil or
// cannot be read, each use of the variable reports that.
func NewVariable(value *storage.Tensor) *Variable {
	v := &Variable{id: variableIDs.Add(1), mu: newRWLock()}
	if v.tensor, v.err = snapshot(value); v.err != nil {
		v.err = fmt.Errorf("graph.NewVariable: %w", v.err)
	}
	return v
}

func (internals) Failed(err error) *Variable { return &Variable{err: err} }

func (internals) Notes(v *Variable) *bridge.Notes { return &cmp.Or(v, new(Variable)).notes }

func (internals) Lookups(g *Graph, v *Variable) *bridge.Lookups {
	if v != nil && v.quantized.Load() != nil {
		return new(bridge.Lookups) // they serve optimizers
	}
	l := &g.use("Read", v).lookups
	for b := g.body; b != nil; b = b.parent {
		if !b.IsStatic() && !slices.Contains(l.Paddings, 0) {
			l.Paddings = append(l.Paddings, 0) // a step that does not run adds zeros to this row
		}
	}
	return l
}

// snapshot returns a contiguous copy, on the side where t is.
func snapshot(t *storage.Tensor) (*storage.Tensor, error) {
	if isNil(t) {
		return nil, errors.New("the tensor is nil")
	}
	out, err := storage.New(t.DataType(), t.Shape()...)
	if err == nil {
		err = viewOf(t).Check()
	}
	if err == nil && t.Storage().State() != storage.Nowhere {
		err = storage.Copy(out, t)
	}
	if err != nil {
		return nil, err
	}
	return out, nil
}

func isNil(t *storage.Tensor) bool { return t == nil || t.Storage() == nil }

func viewOf(t *storage.Tensor) *mem.View { return mem.ViewOf(t) }

func (v *Variable) check() error {
	if v == nil || v.tensor == nil && v.err == nil {
		return errors.New("the variable is nil; make one with graph.NewVariable")
	}
	return v.err
}

// Shape returns a copy of the sizes of the axes.
func (v *Variable) Shape() []int {
	if v.check() != nil {
		return nil
	}
	return v.tensor.Shape()
}

// DataType returns the type of the elements.
func (v *Variable) DataType() storage.DataType {
	if v.check() != nil {
		return 0
	}
	return v.tensor.DataType()
}

// Value returns a snapshot, which later assignments do not change.
func (v *Variable) Value() (*storage.Tensor, error) {
	if err := v.check(); err != nil {
		return nil, err
	}
	if v.quantized.Load() != nil {
		return v.restored()
	}
	v.mu.lock(false)
	defer v.mu.unlock(false)
	if v.replaced.Load() {
		return nil, v.whyReplaced()
	}
	return snapshot(v.tensor)
}

// String returns the value as storage.Tensor.String does, or else why there is none.
func (v *Variable) String() string { return fmt.Sprint(v) }

// Format prints the value as storage.Tensor.Format does.
func (v *Variable) Format(f fmt.State, verb rune) {
	switch value, err := v.Value(); {
	case v == nil || err == nil || f == nil:
		value.Format(f, verb)
	default:
		fmt.Fprintf(f, "(%v)", err)
	}
}

// Set copies t, which must have the variable's shape and type.
func (v *Variable) Set(t *storage.Tensor) error {
	if err := v.check(); err != nil {
		return err
	}
	if isNil(t) {
		return errors.New("graph: cannot set a variable to a nil tensor")
	}
	fits := t.DataType() == v.DataType() || v.notes.Widened.Load() && t.DataType().IsFloat()
	if !fits || !slices.Equal(t.Shape(), v.Shape()) {
		return fmt.Errorf("graph: cannot set a variable of %v%v to a tensor of %v%v", v.DataType(), v.Shape(), t.DataType(), t.Shape())
	}
	v.mu.lock(true)
	defer v.mu.unlock(true)
	v.notes.Sets.Add(1)
	if v.replaced.Load() {
		return v.whyReplaced()
	}
	return storage.Copy(v.tensor, t)
}

// SetFrozen makes optimizers leave the variable alone, or train it again, from the next call on.
func (v *Variable) SetFrozen(frozen bool) {
	if v != nil {
		v.frozen.Store(frozen)
	}
}

// Frozen reports whether optimizers leave the variable alone. A Func is built
// again if the answer changes for a variable that it reads. A quantised variable is always frozen.
func (v *Variable) Frozen() bool { return v != nil && (v.frozen.Load() || v.quantized.Load() != nil) }

// variableUse is what one graph does with a variable.
type variableUse struct {
	*Variable
	slot     int
	latest   *Node
	assigned bool
	frozen   bool // as the graph saw it
	lookups  bridge.Lookups
}

func (g *Graph) use(op string, v *Variable) *variableUse {
	g.check(op)
	if err := v.check(); err != nil {
		panic(newError(op, nil, "%v", err))
	}
	if !g.stock.owned {
		panic(newError(op, nil, "a stock Gorgonia machine cannot run Reef's variables; Adopt an input node instead"))
	}
	use := g.variables[v]
	if use == nil {
		if v.replaced.Load() {
			panic(newError(op, nil, "%v", v.whyReplaced()))
		}
		use = &variableUse{Variable: v, slot: len(g.root.Sources), frozen: v.Frozen()}
		use.latest, g.variables[v] = g.leaf("variable", use, v.tensor), use
		if g.onUse != nil {
			g.onUse(v, use.latest)
		}
		if g.tapes != nil {
			g.record(op, bridge.Call[*Node]{Name: "Read", Out: []*Node{use.latest}, Held: v})
		}
	}
	return use
}

// Read returns the node that was last assigned to v in this graph, or else the
// value that v has when the call begins.
func (g *Graph) Read(v *Variable) *Node {
	if v != nil && v.quantized.Load() != nil {
		return g.readQuantized(v)
	}
	return g.use("Read", v).latest
}

// Assign makes n, which must have v's shape and type, the new value of v. All
// assignments take effect together when the call ends, and none does if it fails.
func (g *Graph) Assign(v *Variable, n *Node) {
	use := g.use("Assign", v)
	g.checkOutside("Assign", "carry the value, and assign it afterwards", n)
	if g.check("Assign", n); !n.matches(v.DataType(), use.latest.value.Shape) {
		panic(newError("Assign", []*Node{use.latest, n}, "the node must have the variable's shape and type; see Reshape and Cast"))
	}
	if g.tapes != nil {
		panic(newError("Assign", []*Node{n}, "it cannot be exported, since a file keeps no state; take the state as an input and return the new one"))
	}
	use.latest, use.assigned = n, true
}

func (internals) OnUse(g *Graph, f func(*Variable, *Node)) { g.onUse = f }

func (internals) Influences(y *Node, nodes []*Node) []bool {
	reached, found := ancestors([]*Node{y}, (*Node).differentiable), make([]bool, len(nodes))
	for i, n := range nodes {
		found[i] = contains(reached, n)
	}
	return found
}
