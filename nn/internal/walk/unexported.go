package walk

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
)

// Overlooked returns the unexported fields of a model, as in "Net.hidden", that hold a
// variable which a walk does not reach. A field with the tag `nn:"-"` is left out on purpose,
// and so are the fields of an optimizer, and of a struct with one of the given methods.
func Overlooked(model any, methods ...string) (fields []string) {
	reached, candidates := map[uintptr]bool{}, []Node{}
	Root(model).All(func(n Node) {
		if v := n.Variable(); v != nil {
			reached[reflect.ValueOf(v).Pointer()] = true
		} else if n.Value.Kind() == reflect.Struct && !hasMethod(n.Value.Type(), "Minimize") && !hasMethod(n.Value.Type(), methods...) {
			for field, value := range n.Value.Fields() {
				if !field.IsExported() && field.Tag.Get("nn") != "-" && isModule(field.Type, map[reflect.Type]bool{}) {
					candidates = append(candidates, Node{Value: value, Name: Join(n.Value.Type().Name(), field.Name)})
				}
			}
		}
	})
	for _, field := range candidates {
		field.All(func(n Node) {
			isVariable := n.Value.Type() == reflect.TypeFor[graph.Variable]() && n.Value.CanAddr()
			if isVariable && !reached[n.Value.Addr().Pointer()] && !slices.Contains(fields, field.Name) {
				fields = append(fields, field.Name)
			}
		})
	}
	return fields
}

// CheckExported returns an error that names the fields which Overlooked finds, if there are any.
func CheckExported(model any, methods ...string) error {
	if fields := Overlooked(model, methods...); len(fields) > 0 {
		return fmt.Errorf("the variables in %s would be neither trained nor saved; export each field, or tag it `nn:\"-\"`", strings.Join(fields, ", "))
	}
	return nil
}

func hasMethod(t reflect.Type, anyOf ...string) bool {
	return slices.ContainsFunc(anyOf, func(name string) bool {
		_, ok := reflect.PointerTo(t).MethodByName(name)
		return ok
	})
}

// isModule goes by the type alone, so that a model's other private state is never read.
func isModule(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	switch seen[t] = true; t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return isModule(t.Elem(), seen)
	case reflect.Interface:
		_, ok := t.MethodByName("Forward")
		return ok
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() && isModule(field.Type, seen) {
				return true
			}
		}
	}
	return t == reflect.TypeFor[graph.Variable]()
}
