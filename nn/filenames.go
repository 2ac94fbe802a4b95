package nn

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/nn/internal/statefile"
	"github.com/reef-ml/reef/nn/internal/walk"
)

// placed is a variable under one of its names in the model, and where the file has it.
type placed struct {
	Parameter
	slot statefile.Slot
}

// named returns the variables of a model, where those in a list of Parameters go by their own names.
// Checkpoints and older files have them as a walk does, "0.variable" and so on, so a file with such a name decides. Save has none.
func (o *fileOptions) named(model any, file *statefile.File) []entry {
	names := map[string]string{}
	walk.Root(model).All(func(n walk.Node) {
		if list := reflect.TypeFor[Parameters](); n.Value.Type().AssignableTo(list) && n.Value.CanInterface() {
			for i, p := range n.Value.Convert(list).Interface().(Parameters) {
				names[walk.Join(n.Name, fmt.Sprint(i, ".variable"))] = walk.Join(n.Name, p.Name)
			}
		}
	})
	found := entries(model)
	for i, e := range found {
		if name, ok := names[e.Name]; ok && (file == nil || !file.Has(walk.Join(o.prefix, e.Name))) {
			found[i].Name = name
		}
	}
	return found
}

// place finds the variables of a model, and their slots.
func (o *fileOptions) place(model any, file *statefile.File) ([]placed, error) {
	found := o.named(model, file)
	if len(found) == 0 {
		return nil, fmt.Errorf("the model, a %T, has no variables in its exported fields", model)
	}
	var all []placed
	var parts []int
	rows := map[string]int{}
	for _, e := range found {
		p := Place{Name: e.Name}
		if o.places != nil {
			if p = o.places(e.Name); p.Name == "" {
				continue
			}
		}
		slot := statefile.Slot{Name: walk.Join(o.prefix, p.Name), Transposed: p.Transposed}
		if shape := e.Variable.Shape(); p.Part && len(shape) > 0 {
			slot.First, parts = rows[slot.Name], append(parts, len(all))
			rows[slot.Name] += shape[0]
		}
		all = append(all, placed{e.Parameter, slot})
	}
	for _, i := range parts {
		all[i].slot.Rows = rows[all[i].slot.Name]
	}
	return all, nil
}

// rename gives the entries of a file the names that the model expects, and returns those that concern it.
func (o *fileOptions) rename(file *statefile.File, all []placed) (names []string) {
	inside := func(name string) string {
		return strings.TrimPrefix(strings.TrimPrefix(name, o.prefix), ".")
	}
	top := func(name string) string {
		part, _, _ := strings.Cut(inside(name), ".")
		return part
	}
	base := walk.Join(o.prefix, o.base)
	expected, tops, modelHasBase := map[string]bool{}, map[string]bool{}, false
	for _, p := range all {
		expected[p.slot.Name], tops[top(p.slot.Name)] = true, true
		modelHasBase = modelHasBase || covers(base, p.slot.Name)
	}
	isScales := func(name string) bool { // of a weight that the model needs, which sorts before them
		weight := quant.WeightName(name)
		dt, _, err := file.Describe(weight)
		return expected[weight] && err == nil && !dt.IsFloat()
	}
	inFile := file.Names()
	fileHasBase := slices.ContainsFunc(inFile, func(name string) bool { return covers(base, name) })
	for _, name := range inFile {
		to := name
		switch {
		case o.prefix != "" && !covers(o.prefix, name):
			continue
		case o.base == "" || expected[name]:
		case covers(base, name):
			if !modelHasBase {
				to = walk.Join(o.prefix, strings.TrimPrefix(name, base+"."))
			}
		case tops[top(name)]:
		case fileHasBase: // the head of another task
			continue
		case modelHasBase:
			to = walk.Join(base, inside(name))
		}
		for old, modern := range map[string]string{"gamma": "weight", "beta": "bias"} {
			if stem, ok := strings.CutSuffix("."+to, "."+old); ok && !expected[to] && expected[(stem + "." + modern)[1:]] {
				to = (stem + "." + modern)[1:]
			}
		}
		if to = file.Rename(name, to); expected[to] || !o.ignores(to) || isScales(to) {
			names = append(names, to)
		}
	}
	return names
}

// derived has the buffers that some versions of a model store and others compute or lack.
var derived = []string{"position_ids", "rotary_emb.inv_freq", "num_batches_tracked"}

func (o *fileOptions) ignores(name string) bool {
	parts := strings.Split(name, ".")
	return slices.ContainsFunc(slices.Concat(derived, o.ignore), func(pattern string) bool {
		want := strings.Split(strings.TrimSuffix(pattern, "."), ".")
		for i := 0; i+len(want) <= len(parts); i++ {
			if slices.EqualFunc(want, parts[i:i+len(want)], func(w, part string) bool { return w == "*" || w == part }) {
				return true
			}
		}
		return false
	})
}

// choose returns the variables of the model and the entries of the file that the options keep. Save has no file.
func (o *fileOptions) choose(model any, file *statefile.File) (*statefile.Variables, []string, error) {
	all, err := o.place(model, file)
	if err != nil {
		return nil, nil, err
	}
	var inFile []string
	skip := slices.Clone(o.skip)
	if file != nil {
		inFile = o.rename(file, all)
		for _, part := range o.optional {
			if !slices.ContainsFunc(all, func(p placed) bool { return covers(strings.TrimSuffix(part, "."), p.Name) && file.Has(p.slot.Name) }) {
				skip = append(skip, part)
			}
		}
	}
	used := make([]bool, len(skip))
	isSkipped := func(name string) (out bool) {
		for i, part := range skip {
			if covers(walk.Join(o.prefix, strings.TrimSuffix(part, ".")), name) {
				used[i], out = true, true
			}
		}
		return out
	}
	variables, spare := new(statefile.Variables), map[string]bool{}
	for _, p := range all {
		if isSkipped(walk.Join(o.prefix, p.Name)) {
			spare[p.slot.Name] = true
		} else if err := variables.Place(p.slot, p.Variable); err != nil {
			return nil, nil, err
		}
	}
	// A checkpoint also holds the model's random state, which is no reason to refuse its weights.
	walk.Root(model).All(func(n walk.Node) {
		if reflect.PointerTo(n.Value.Type()).Implements(reflect.TypeFor[encoding.BinaryUnmarshaler]()) {
			spare[walk.Join(o.prefix, walk.Join(n.Name, n.Embedded))] = true
		}
	})
	isSpare := func(name string) bool { return !variables.Has(name) && (isSkipped(name) || spare[name]) }
	inFile = slices.DeleteFunc(inFile, func(name string) bool {
		return isSpare(name) || !variables.Has(name) && isSpare(quant.WeightName(name))
	})
	if i := slices.Index(used[:len(o.skip)], false); i >= 0 {
		var parts []string
		for _, p := range all {
			part, _, _ := strings.Cut(p.Name, ".")
			parts = append(parts, part)
		}
		return nil, nil, fmt.Errorf("there is no part %q to skip; the model has %q", o.skip[i], slices.Compact(parts))
	}
	return variables, inFile, nil
}

func covers(part, name string) bool { return name == part || strings.HasPrefix(name, part+".") }
