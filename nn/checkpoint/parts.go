package checkpoint

import (
	"cmp"
	"encoding"
	"fmt"
	"reflect"
	"slices"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/statefile"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/storage"
)

type stateful interface{ State() nn.Parameters }

type marshaler interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// value is a part that is not a variable, with its form as one tensor of the file.
type value struct {
	name     string
	dataType storage.DataType
	rank     int
	settable bool
	encode   func() (*storage.Tensor, error)
	decode   func(*storage.Tensor) error
}

// parts is everything of a state that a checkpoint holds.
type parts struct {
	variables statefile.Variables
	values    []value
	err       error // the first
}

func findParts(state any) (*parts, error) {
	p := new(parts)
	var root walk.Node
	walk.Root(state).All(func(n walk.Node) {
		if !root.Value.IsValid() {
			root = n
		}
		p.visit(n)
	})
	if root.Value.Kind() == reflect.Struct {
		for _, field := range root.Fields() {
			p.addPlain(field, 0)
		}
	} else {
		p.fail(fmt.Errorf("the state must be a struct or a pointer to one, but is a %T", state))
	}
	seen := map[string]bool{}
	for _, v := range p.values {
		if seen[v.name] || p.variables.Has(v.name) {
			p.fail(statefile.NameClash(v.name))
		}
		seen[v.name] = true
	}
	if p.variables.Len()+len(p.values) == 0 {
		p.fail(fmt.Errorf("the state, a %T, has nothing to save in its exported fields", state))
	}
	p.fail(walk.CheckExported(state, "State", "MarshalBinary")) // a part gives its private variables itself
	return p, p.err
}

func (p *parts) fail(err error) { p.err = cmp.Or(p.err, err) }

// visit adds n if it is a part. The walk goes on into n all the same, because a
// struct that embeds a part has its methods, and may hold other parts beside it.
func (p *parts) visit(n walk.Node) {
	if v := n.Variable(); v != nil {
		p.fail(p.variables.Add(n.Name, v))
	}
	name := walk.Join(n.Name, n.Embedded)
	if s, _, ok := as[stateful](n.Value); ok {
		for _, param := range s.State() {
			p.fail(p.variables.Add(walk.Join(name, param.Name), param.Variable))
		}
	}
	if m, settable, ok := as[marshaler](n.Value); ok {
		p.values = append(p.values, bytesValue(name, settable, m.MarshalBinary, m.UnmarshalBinary))
	}
}

// as returns v or its address as a T. If v has no address and needs one, the
// result is that of a copy, and settable is false.
func as[T any](v reflect.Value) (_ T, settable, ok bool) {
	want := reflect.TypeFor[T]()
	switch {
	case !v.CanInterface() || !reflect.PointerTo(v.Type()).Implements(want):
		return *new(T), false, false
	case v.CanAddr():
		return v.Addr().Interface().(T), true, true
	}
	duplicate := reflect.New(v.Type())
	duplicate.Elem().Set(v)
	return duplicate.Interface().(T), v.Type().Implements(want), true
}

// givesVariables reports whether n is a variable or has them as its State.
func givesVariables(n walk.Node) bool {
	_, _, isStateful := as[stateful](n.Value)
	return isStateful || n.Variable() != nil
}

func isPart(n walk.Node) bool {
	_, _, isMarshaler := as[marshaler](n.Value)
	return isMarshaler || givesVariables(n)
}

// embedsPart reports whether n may have the methods of a part only by promotion.
func embedsPart(n walk.Node) bool {
	return n.Value.Kind() == reflect.Struct &&
		slices.ContainsFunc(n.Fields(), func(field walk.Node) bool { return field.Embedded != "" && holds(field, isPart) })
}

// holds reports whether n, or anything in it, passes a test.
func holds(n walk.Node, test func(walk.Node) bool) (found bool) {
	n.All(func(n walk.Node) { found = found || test(n) })
	return found
}

func bytesValue(name string, settable bool, get func() ([]byte, error), set func([]byte) error) value {
	return value{
		name: name, dataType: storage.Uint8, rank: 1, settable: settable,
		encode: func() (*storage.Tensor, error) {
			bytes, err := get()
			if err != nil {
				return nil, err
			}
			return storage.FromSlice(slices.Clone(bytes))
		},
		decode: func(t *storage.Tensor) error {
			bytes, err := storage.ToSlice[uint8](t)
			if err != nil {
				return err
			}
			return set(bytes)
		},
	}
}

func (p *parts) hasValue(name string) bool {
	return slices.ContainsFunc(p.values, func(v value) bool { return v.name == name })
}

func (p *parts) encode() (map[string]*storage.Tensor, error) {
	tensors := map[string]*storage.Tensor{}
	for _, v := range p.values {
		t, err := v.encode()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", v.name, err)
		}
		tensors[v.name] = t
	}
	return tensors, nil
}
