package lora

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/override"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/storage"
)

// Attached reports whether a model has an adapter.
func Attached(model any) bool {
	a, _ := adapterOf(model)
	return a != nil
}

// adapter is all that Attach or Load does to one model. Nothing changes before commit.
type adapter struct {
	model     any
	layers    []*site
	variables []nn.Parameter // under each of their names, and as they will be
	trained   []*graph.Variable
	entries   []nn.Parameter // under their names in the file, without its prefix
	settings  map[string]any // of adapter_config.json
	thawed    nn.Parameters  // what trained before
}

// site is a layer of the model, and what it will be.
type site struct {
	name  string
	layer *nn.Linear
	next  nn.Linear
	over  override.Override
}

// commit makes layers what they will be. A weight that one gives up may be another's.
func commit(sites ...*site) {
	for _, s := range sites {
		override.Set(s.layer.Weight, nil) // so that the Funcs that read it are built again
	}
	for _, s := range sites {
		if *s.layer = s.next; s.over != nil {
			override.Set(s.next.Weight, s.over)
		}
	}
}

func newAdapter(model any) (_ *adapter, err error) {
	if Attached(model) {
		return nil, errors.New("the model has an adapter already; Merge that first")
	}
	a, seen := &adapter{model: model}, map[*nn.Linear]bool{}
	walk.Root(model).All(func(n walk.Node) {
		if v := n.Variable(); v != nil {
			if a.variables = append(a.variables, nn.Parameter{Name: n.Name, Variable: v}); v.DataType() == 0 {
				_, failure := v.Value()
				err = cmp.Or(err, failure)
			}
		} else if n.Value.Type() != reflect.TypeFor[nn.Linear]() {
			return
		} else if !n.Value.CanAddr() {
			err = cmp.Or(err, fmt.Errorf("the layer %q is a copy; give a pointer to the model", n.Name))
		} else if l := n.Value.Addr().Interface().(*nn.Linear); !seen[l] {
			seen[l], a.layers = true, append(a.layers, &site{n.Name, l, *l, override.Of(l.Weight)})
		}
	})
	if len(a.layers) == 0 {
		err = cmp.Or(err, fmt.Errorf("the model, a %T, has no nn.Linear in its exported fields", model))
	}
	return a, cmp.Or(err, walk.CheckExported(model))
}

// adapterOf returns the adapter that a model has.
func adapterOf(model any) (a *adapter, err error) {
	walk.Root(model).All(func(n walk.Node) {
		if n.Value.Type() == reflect.TypeFor[lowRank]() {
			owner := n.Value.Addr().Interface().(*lowRank).owner
			if a != nil && a != owner {
				err = errors.New("parts of the model have adapters of their own; give one part at a time")
			}
			a = owner
		}
	})
	if a == nil {
		return nil, errors.New("the model has no adapter")
	}
	return a, err
}

// site returns the layer of a name, or nil.
func (a *adapter) site(name string) *site {
	if i := slices.IndexFunc(a.layers, func(s *site) bool { return s.name == name }); i >= 0 {
		return a.layers[i]
	}
	return nil
}

// under returns the variables of the part with this whole name.
func (a *adapter) under(part string) []nn.Parameter {
	return slices.DeleteFunc(slices.Clone(a.variables), func(v nn.Parameter) bool { return !strings.HasPrefix(v.Name, part+".") })
}

// namesOf returns the names that the model has for a variable.
func (a *adapter) namesOf(v *graph.Variable) (names []string) {
	for _, p := range a.variables {
		if p.Variable == v {
			names = append(names, p.Name)
		}
	}
	return names
}

// keep makes the named parts train whole.
func (a *adapter) keep(parts []string) error {
	isKept := func(name string) bool { return inAny(name, parts...) }
	for _, s := range a.layers {
		weight := s.next.Weight
		names := a.namesOf(weight)
		if s.over != nil || len(weight.Shape()) != 2 || !slices.ContainsFunc(names, isKept) {
			continue
		}
		dt := weight.DataType()
		if isKept(s.name) && dt != trainingType(weight) {
			s.over, dt = &widened{dt}, storage.Float32
		}
		if len(names) > 1 || dt != weight.DataType() || quant.Of(weight) != nil && isKept(s.name) {
			if err := a.convert(s, dt); err != nil {
				return err
			}
		}
	}
	for _, v := range a.variables {
		if isKept(v.Name) {
			if quant.Of(v.Variable) != nil {
				return fmt.Errorf("%s is quantised, so it cannot be kept and trained; leave it out of nn.Quantize", v.Name)
			}
			a.entries, a.trained = append(a.entries, v), append(a.trained, v.Variable)
		}
	}
	return nil
}

// convert gives a layer variables of its own.
func (a *adapter) convert(s *site, dt storage.DataType) (err error) {
	s.next, err = converted(s.next, dt)
	for i, v := range a.variables {
		switch v.Name {
		case walk.Join(s.name, "weight"):
			a.variables[i].Variable = s.next.Weight
		case walk.Join(s.name, "bias"):
			a.variables[i].Variable = s.next.Bias
		}
	}
	return err
}

// adapt plans a low-rank term for the layer of a name.
func (a *adapter) adapt(rng *rand.Rand, name string, rank int, alpha float64, stabilised bool, dropout float64) error {
	s := a.site(name)
	scale, err := scaleOf(rank, alpha, stabilised)
	if err != nil {
		return err
	}
	if !(dropout >= 0 && dropout <= 1) {
		return fmt.Errorf("the dropout must be from 0 to 1, but is %v", dropout)
	}
	weight := s.next.Weight
	if len(weight.Shape()) != 2 {
		return fmt.Errorf("the weight of %q is not a matrix", name)
	}
	// The other layer would get the adapter too.
	if slices.ContainsFunc(a.layers, func(o *site) bool { return o != s && o.next.Weight == weight }) {
		if err := a.convert(s, weight.DataType()); err != nil {
			return err
		}
	}
	in, out, dt := weight.Shape()[1], weight.Shape()[0], trainingType(weight)
	zeros, err := storage.New(dt, out, rank)
	if err != nil {
		return err
	}
	r := &lowRank{
		Inner: s.over, A: nn.NewLinear(rng, in, rank, nn.NoBias(), nn.DataType(dt)), B: &nn.Linear{Weight: graph.NewVariable(zeros)},
		scale: scale, owner: a,
	}
	if dropout > 0 {
		r.Dropout = nn.NewDropout(rng, dropout)
	}
	s.over, a.trained = r, append(a.trained, r.A.Weight, r.B.Weight)
	a.entries = append(a.entries,
		nn.Parameter{Name: walk.Join(name, "lora_A.weight"), Variable: r.A.Weight},
		nn.Parameter{Name: walk.Join(name, "lora_B.weight"), Variable: r.B.Weight})
	return nil
}

func (a *adapter) commit() {
	commit(a.layers...)
	a.thawed = nn.Params(a.model)
	nn.SetFrozen(a.model, true)
	for _, v := range a.trained {
		v.SetFrozen(false)
	}
}

// isAny reports whether one of the names covers a part.
func isAny(part string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix("."+part, "."+name) })
}

// inAny reports whether one of the names covers a part, or a part around it.
func inAny(part string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.Contains("."+part+".", "."+name+".") })
}

func lastOf(name string) string { return name[strings.LastIndex(name, ".")+1:] }
