package nn

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// Copy sets each variable of dst to the value of its namesake in src, buffers and frozen ones too.
// The models then share nothing that they did not before. Random state, and what is frozen, stay as they are.
//
// Both must have the same names and shapes, or nothing changes. Floats are converted, and a quantised variable
// needs a source that is quantised alike. Calls that run meanwhile see the old values or the new, for which
// Copy holds one more copy of src until it returns.
func Copy(dst, src any) error {
	if err := copyModel(dst, src); err != nil {
		return fmt.Errorf("nn.Copy: %w", err)
	}
	return nil
}

func copyModel(dst, src any) error {
	pairs, err := pairUp(dst, src)
	if err != nil {
		return err
	}
	var to, from []*graph.Variable
	values := make([]*storage.Tensor, len(pairs))
	for i, p := range pairs {
		if to, from = append(to, p.to), append(from, p.from); quant.Of(p.from) == nil {
			values[i], err = storage.New(p.to.DataType(), p.to.Shape()...)
		} else {
			values[i], err = p.from.Value()
		}
		if err != nil {
			return err
		}
	}
	if err := graphs.Lock(from, false, func(views []*mem.View) (err error) {
		for i := 0; i < len(views) && err == nil; i++ {
			if quant.Of(from[i]) == nil {
				err = storage.Copy(values[i], bridge.TensorOf(*views[i]))
			}
		}
		return err
	}); err != nil {
		return err
	}
	return graphs.Lock(to, true, func(views []*mem.View) (err error) {
		for i := 0; i < len(views) && err == nil; i++ {
			err = storage.Copy(bridge.TensorOf(*views[i]), values[i])
		}
		return err
	})
}

// MovingAverage makes each call of g's Func move the parameters of average toward those of model, to
// decay·average + (1-decay)·model, and copy the buffers. Call it after the optimizer's step, and start average with [Copy],
// which says how the two must match. Keep the average of halves in Float32, or small steps are rounded away.
func MovingAverage(g *graph.Graph, average, model any, decay float64) {
	u := use{name: "MovingAverage"}
	u.fraction("the decay", decay)
	pairs, err := pairUp(average, model)
	u.check(err)
	values := make([]*graph.Node, len(pairs))
	for i, p := range pairs {
		if values[i] = g.Read(p.from); !p.verbatim && decay > 0 {
			old := widen(g.Read(p.to))
			values[i] = ops.Add(old, ops.Mul(ops.Sub(ops.Cast(values[i], old.DataType()), old), 1-decay))
		}
	}
	for i, p := range pairs {
		g.Assign(p.to, ops.StopGradient(ops.Cast(values[i], p.to.DataType())))
	}
}

// pair is the variables that two models have under one name.
type pair struct {
	to, from *graph.Variable
	verbatim bool // it is no float parameter
}

// pairUp returns each variable of dst once, unless src shares it.
func pairUp(dst, src any) (pairs []pair, err error) {
	targets, sources := entries(dst), map[string]entry{}
	for _, e := range entries(src) {
		if other, ok := sources[e.Name]; ok && other.Variable != e.Variable {
			return nil, fmt.Errorf("two variables of the source are called %q", e.Name)
		}
		sources[e.Name] = e
	}
	if err := cmp.Or(walk.CheckExported(dst), walk.CheckExported(src)); err != nil {
		return nil, err
	} else if len(targets) == 0 {
		return nil, fmt.Errorf("the destination, a %T, has no variables in its exported fields", dst)
	}
	var faults []string
	taken, named := map[*graph.Variable]entry{}, map[string]bool{}
	for _, to := range targets {
		from, found := sources[to.Name]
		earlier, isTied := taken[to.Variable]
		switch err := misfit(to.Variable, from.Variable); {
		case !found:
			faults = append(faults, to.Name+": it is not in the source")
		case err != nil:
			faults = append(faults, fmt.Sprintf("%s: %v", to.Name, err))
		case isTied && earlier.Variable != from.Variable:
			faults = append(faults, fmt.Sprintf("%s: it is tied to %s, but not in the source", to.Name, earlier.Name))
		case isTied || to.Variable == from.Variable:
		case quant.Of(to.Variable) != nil:
			a, b := quant.Of(to.Variable), quant.Of(from.Variable)
			pairs = append(pairs, pair{a.Codes, b.Codes, true}, pair{a.Scales, b.Scales, true})
		default:
			pairs = append(pairs, pair{to.Variable, from.Variable, from.buffer || !from.Variable.DataType().IsFloat()})
		}
		if named[to.Name] = true; found {
			taken[to.Variable] = from
		}
	}
	for name := range sources {
		if !named[name] {
			faults = append(faults, name+": it is not in the destination")
		}
	}
	if slices.Sort(faults); faults != nil {
		return nil, errors.New("the models differ:\n\t" + strings.Join(faults, "\n\t"))
	}
	return pairs, nil
}

// misfit says why a variable cannot take the value of another.
func misfit(to, from *graph.Variable) error {
	if err := cmp.Or(failureOf(to), failureOf(from)); err != nil {
		return err
	}
	if a, b := to.DataType(), from.DataType(); !slices.Equal(to.Shape(), from.Shape()) || a != b && (!a.IsFloat() || !b.IsFloat()) {
		return fmt.Errorf("it is %v%v, but %v%v in the source", a, to.Shape(), b, from.Shape())
	}
	if a, b := quant.Of(to), quant.Of(from); a != nil && (b == nil || formatOf(a) != formatOf(b)) {
		return fmt.Errorf("it is quantised as %v, but not in the source", formatOf(a))
	}
	return nil
}
