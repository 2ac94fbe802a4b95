// Package walk visits the parts of a model and gives them PyTorch's names. The
// names go into files, so the rules that make them must not change.
package walk

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/override"
)

// Node is one value of a model. Pointers and interfaces have been followed.
type Node struct {
	Value  reflect.Value
	Name   string // the path from the root
	Buffer bool   // it is, or lies in, a field tagged as a buffer
	// Embedded is the name of an untagged embedded field, which Name leaves out.
	Embedded string
}

// Root returns the node of a whole model.
func Root(model any) Node { return Node{Value: reflect.ValueOf(model)} }

// Variable returns the variable that n is, or nil.
func (n Node) Variable() *graph.Variable {
	if n.Value.Type() != reflect.TypeFor[graph.Variable]() || !n.Value.CanAddr() {
		return nil
	}
	return n.Value.Addr().Interface().(*graph.Variable)
}

// IsNil reports whether a part is nil, or a nil pointer inside its interface.
func IsNil(part any) bool {
	v := reflect.ValueOf(part)
	return part == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// Join appends a name to a path. Either may be empty.
func Join(path, name string) string {
	if path == "" || name == "" {
		return path + name
	}
	return path + "." + name
}

// All calls visit for n and then for everything in it, in order. A value that is
// held twice is visited under both names, unless it holds itself.
func (n Node) All(visit func(Node)) { walker{visit, map[reference]bool{}}.walk(n) }

// Fields returns the fields of a struct that take part in a walk.
func (n Node) Fields() []Node {
	var fields []Node
	for field, value := range n.Value.Fields() {
		name, flag, _ := strings.Cut(field.Tag.Get("nn"), ",")
		promotes := field.Anonymous && reflect.Indirect(value).Kind() == reflect.Struct
		if name == "-" || !field.IsExported() && !promotes {
			continue
		}
		child := Node{Value: value, Buffer: n.Buffer || flag == "buffer"}
		if name == "" && field.Anonymous {
			child.Embedded = snakeCase(field.Name)
		} else if name == "" && flag != "inline" {
			name = snakeCase(field.Name)
		}
		child.Name = Join(n.Name, name)
		fields = append(fields, child)
	}
	if n.Value.Type() == override.Layer && n.Value.CanInterface() {
		if o := override.Of(n.Value.FieldByName("Weight").Interface().(*graph.Variable)); o != nil {
			fields = append(fields, Node{Value: reflect.ValueOf(o), Name: n.Name, Buffer: n.Buffer})
		}
	}
	return fields
}

type reference struct {
	reflect.Type
	address uintptr
}

type walker struct {
	visit  func(Node)
	inside map[reference]bool // guards against cycles
}

func (w walker) walk(n Node) {
	v := n.Value
	switch v.Kind() {
	case reflect.Invalid:
		return
	case reflect.Pointer, reflect.Map, reflect.Slice:
		here := reference{v.Type(), v.Pointer()}
		if w.inside[here] {
			return
		}
		w.inside[here] = true
		defer delete(w.inside, here)
	}
	if v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		n.Value = v.Elem()
		w.walk(n)
		return
	}
	w.visit(n)
	element := func(name string, v reflect.Value) { w.walk(Node{Value: v, Name: Join(n.Name, name), Buffer: n.Buffer}) }
	switch v.Kind() {
	case reflect.Slice, reflect.Array:
		if isBasic(v.Type().Elem()) {
			return
		}
		for i := range v.Len() {
			element(strconv.Itoa(i), v.Index(i))
		}
	case reflect.Map:
		if isBasic(v.Type().Elem()) {
			return
		}
		for _, key := range slices.SortedFunc(slices.Values(v.MapKeys()), compareKeys) {
			element(fmt.Sprint(key), v.MapIndex(key))
		}
	case reflect.Struct:
		for _, field := range n.Fields() {
			w.walk(field)
		}
	}
}

// isBasic reports whether t is a number, bool or string with no methods. A model
// may hold millions of those, and none is worth a visit.
func isBasic(t reflect.Type) bool {
	return (t.Kind() <= reflect.Complex128 || t.Kind() == reflect.String) && reflect.PointerTo(t).NumMethod() == 0
}

func compareKeys(a, b reflect.Value) int {
	switch {
	case a.CanInt():
		return cmp.Compare(a.Int(), b.Int())
	case a.CanUint():
		return cmp.Compare(a.Uint(), b.Uint())
	}
	return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
}

// snakeCase turns QKVProj into qkv_proj, BN1 into bn1 and TokenIDs into token_ids.
func snakeCase(name string) string {
	letters := []rune(name)
	isLower := func(i int) bool { return i < len(letters) && unicode.IsLower(letters[i]) }
	var out []rune
	for i, r := range letters {
		startsWord := isLower(i+1) && (letters[i+1] != 's' || isLower(i+2))
		if i > 0 && unicode.IsUpper(r) && letters[i-1] != '_' && (isLower(i-1) || startsWord) {
			out = append(out, '_')
		}
		out = append(out, unicode.ToLower(r))
	}
	return string(out)
}
