package jinja

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

// A value is nil, a bool, an int, a float64 or one of these. Only a namespace can change, as in transformers' sandbox.
type (
	text      []rune // each may have the bit fromUser
	list      []any  // or a tuple
	dict      struct{ keys, values list }
	namespace struct{ fields map[string]any }
	undefined string // the name that has no value
	function  func(r *run, a arguments) any
	loop      struct {
		items list
		at    int
	}
)

type arguments struct {
	list  list
	named map[string]any
}

// get returns the argument with that position or name.
func (a arguments) get(i int, name string, otherwise any) any {
	if i < len(a.list) {
		return a.list[i]
	} else if v, ok := a.named[name]; ok {
		return v
	}
	return otherwise
}

// input converts a variable, and adds its share to the budget.
func (r *run) input(v any) any {
	r.budget += inputShare * 4 * stepCost
	switch v := v.(type) {
	case Trusted:
		return text(v)
	case string:
		t := text(v)
		for i := range t {
			t[i] |= fromUser
		}
		r.budget += inputShare * len(t)
		return t
	case json.Number:
		return parseNumber(string(v))
	case json.RawMessage:
		d := json.NewDecoder(bytes.NewReader(v))
		d.UseNumber()
		return r.decode(d)
	case []any:
		items := make(list, len(v))
		for i := range v {
			items[i] = r.input(v[i])
		}
		return items
	case map[string]any:
		d := &dict{}
		for _, key := range slices.Sorted(maps.Keys(v)) {
			r.set(d, text(key), r.input(v[key]))
		}
		return d
	}
	return v
}

// decode reads JSON, and keeps the order of its keys.
func (r *run) decode(d *json.Decoder) any {
	r.enter()
	defer r.leave()
	first, err := d.Token()
	if err != nil {
		fail("%w", err)
	}
	if _, nested := first.(json.Delim); !nested {
		return r.input(first)
	}
	all := &dict{}
	for d.More() {
		if first == json.Delim('{') {
			all.keys = append(all.keys, r.decode(d))
		}
		all.values = append(all.values, r.decode(d))
	}
	if _, _ = d.Token(); first == json.Delim('{') {
		return all
	}
	return all.values
}

func describe(v any) string {
	switch v := v.(type) {
	case undefined:
		return "the undefined " + string(v)
	case nil:
		return "none"
	case text:
		return "a string"
	case list:
		return "a list"
	case *dict:
		return "a dict"
	case function:
		return "a function"
	case int:
		return "an integer"
	case bool, float64:
		return "a number"
	}
	return "a namespace"
}

func as[T any](v any) T {
	t, ok := v.(T)
	if !ok {
		fail("expected %s, not %s", describe(t), describe(v))
	}
	return t
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

// length is -1 for a value that has none.
func length(v any) int {
	switch v := v.(type) {
	case text:
		return len(v)
	case list:
		return len(v)
	case *dict:
		return len(v.keys)
	case undefined:
		return 0
	}
	return -1
}

func truth(v any) bool {
	if x, ok := numeric(v); ok {
		return x != 0
	}
	return v != nil && length(v) != 0
}

// items returns what a loop over v sees, and pays for that loop.
func (r *run) items(v any) (items list) {
	r.spend(stepCost * max(length(v), 0))
	switch v := v.(type) {
	case text:
		for i := range v {
			items = append(items, v[i:i+1])
		}
		return items
	case *dict:
		return v.keys
	case undefined:
		return nil
	}
	return as[list](v)
}

func (r *run) index(items list, v any) int {
	return slices.IndexFunc(items, func(item any) bool { return r.equal(item, v) })
}

func (r *run) set(d *dict, key, value any) {
	if i := r.index(d.keys, key); i >= 0 {
		d.values[i] = value
	} else {
		d.keys, d.values = append(d.keys, key), append(d.values, value)
	}
}

// attribute is v.key, for which a method comes before an item.
func (r *run) attribute(v, key any) any {
	if name, ok := key.(text); ok {
		if m := method(v, name.String()); m != nil {
			return m
		}
	}
	return r.item(v, key)
}

// item is v[key].
func (r *run) item(v, key any) any {
	name := "item"
	if t, ok := key.(text); ok && len(t) <= 256 {
		r.spend(len(t))
		name = t.String()
	}
	i, isIndex := key.(int)
	if i < 0 {
		i += length(v)
	}
	isIndex = isIndex && 0 <= i && i < length(v)
	switch v := v.(type) {
	case undefined:
		fail("%s is undefined", string(v))
	case text:
		if isIndex {
			return v[i : i+1]
		}
	case list:
		if isIndex {
			return v[i]
		}
	case *dict:
		if i := r.index(v.keys, key); i >= 0 {
			return v.values[i]
		}
	case *namespace:
		if field, ok := v.fields[name]; ok {
			return field
		}
	case *loop:
		return v.field(name)
	}
	return undefined(name)
}

func (l *loop) field(name string) any {
	switch n := len(l.items); {
	case name == "index":
		return l.at + 1
	case name == "index0":
		return l.at
	case name == "revindex":
		return n - l.at
	case name == "revindex0":
		return n - l.at - 1
	case name == "length":
		return n
	case name == "first":
		return l.at == 0
	case name == "last":
		return l.at == n-1
	case name == "previtem" && l.at > 0:
		return l.items[l.at-1]
	case name == "nextitem" && l.at < n-1:
		return l.items[l.at+1]
	}
	return undefined(name)
}

// slice is Python's s[start:stop:step]. An element has that cost.
func slice[S ~[]E, E any](r *run, s S, cost int, start, stop, step any) (part S) {
	by, low, high := 1, 0, len(s)
	if step != nil {
		if by = max(-len(s)-1, min(as[int](step), len(s)+1)); by == 0 {
			fail("the step of a slice is 0")
		}
	}
	from, to := low, high
	if by < 0 {
		low, high = -1, len(s)-1
		from, to = high, low
	}
	bound := func(v any, otherwise int) int {
		if v == nil {
			return otherwise
		}
		i := as[int](v)
		if i < 0 {
			i += len(s)
		}
		return max(low, min(i, high))
	}
	for i, end := bound(start, from), bound(stop, to); by > 0 && i < end || by < 0 && i > end; i += by {
		r.spend(cost)
		part = append(part, s[i])
	}
	return part
}
