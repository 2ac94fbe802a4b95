// Package spec reads the JSON that describes a tokenizer. It refuses settings that nobody asked for, and walks a large
// vocabulary in place, several times faster than encoding/json decodes one.
package spec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxSettings = 4096 // in one object
	maxSteps    = 64   // in one Sequence, with those inside it
)

// Value is the text of one valid JSON value, or empty for one that is absent.
type Value string

// Parse checks that data is JSON.
func Parse(data []byte) (Value, error) {
	if !utf8.Valid(data) {
		return "", errors.New("not JSON: invalid UTF-8")
	}
	if !json.Valid(data) {
		return "", fmt.Errorf("not JSON: %w", json.Unmarshal(data, new(struct{})))
	}
	return Value(strings.TrimSpace(string(data))), nil
}

// Of returns x as JSON. It is for plain values, which always marshal.
func Of(x any) Value {
	data, _ := json.Marshal(x)
	return Value(data)
}

// Null reports whether v is null or absent.
func (v Value) Null() bool { return v == "" || v == "null" }

// IsArray reports whether v is an array.
func (v Value) IsArray() bool { return v != "" && v[0] == '[' }

// IsObject reports whether v is an object.
func (v Value) IsObject() bool { return v != "" && v[0] == '{' }

// Text returns the string that v holds, if it is one.
func (v Value) Text() (string, bool) {
	if v == "" || v[0] != '"' {
		return "", false
	}
	if strings.IndexByte(string(v), '\\') < 0 {
		return string(v[1 : len(v)-1]), true
	}
	var s string
	err := json.Unmarshal([]byte(v), &s)
	return s, err == nil
}

// Items yields the elements of an array, or an object's keys and values in turn.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if !v.IsArray() && !v.IsObject() {
			return
		}
		for i := 1; i < len(v)-1; {
			if separator(v[i]) {
				i++
				continue
			}
			end := v.end(i)
			if !yield(v[i:end]) {
				return
			}
			i = end
		}
	}
}

func separator(c byte) bool { return c <= ' ' || c == ',' || c == ':' }

// end returns where the value that begins at i ends.
func (v Value) end(i int) int {
	if c := v[i]; c != '"' && c != '[' && c != '{' {
		for !separator(v[i]) && v[i] != ']' && v[i] != '}' {
			i++
		}
		return i
	}
	for depth := 0; ; i++ {
		switch v[i] {
		case '"':
			for i++; v[i] != '"'; i++ {
				if v[i] == '\\' {
					i++
				}
			}
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
		if depth == 0 {
			return i + 1
		}
	}
}

// Pair returns the elements of an array of two.
func (v Value) Pair() (a, b Value, ok bool) {
	n := 0
	for item := range v.Items() {
		a, b, n = b, item, n+1
	}
	return a, b, n == 2 && v.IsArray()
}

// Members yields the keys and values of an object.
func (v Value) Members() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		if !v.IsObject() {
			return
		}
		key, isKey := "", true
		for item := range v.Items() {
			if isKey {
				key, _ = item.Text()
			} else if !yield(key, item) {
				return
			}
			isKey = !isKey
		}
	}
}

// Object is a JSON object of settings.
type Object map[string]Value

// Object returns the settings in v.
func (v Value) Object() (Object, error) {
	if !v.IsObject() {
		return nil, fmt.Errorf("want an object, got %#.40q", v)
	}
	o := Object{}
	for key, value := range v.Members() {
		if o[key] = value; len(o) > maxSettings {
			return nil, fmt.Errorf("an object has more than %d settings", maxSettings)
		}
	}
	return o, nil
}

// Value returns o as JSON.
func (o Object) Value() Value {
	var members []string
	for key, value := range o {
		members = append(members, string(Of(key)+":"+cmp.Or(value, "null")))
	}
	return Value("{" + strings.Join(members, ",") + "}")
}

// Fields says where each setting goes: to a pointer, or nowhere for one that is known and has no effect.
type Fields map[string]any

// Read is [Object.Read] on the settings in v.
func (v Value) Read(fields Fields) error {
	o, err := v.Object()
	if err != nil {
		return err
	}
	return o.Read(fields)
}

// Read is [Object.Pick], and refuses any other setting but "type".
func (o Object) Read(fields Fields) error {
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if _, known := fields[key]; !known && key != "type" {
			return fmt.Errorf("unknown setting %.60q", key)
		}
	}
	return o.Pick(fields)
}

// Pick stores the settings that fields names. One that is null or absent leaves its target as it is.
func (o Object) Pick(fields Fields) error {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if into := fields[key]; into == nil || o[key].Null() {
			continue
		} else if raw, ok := into.(*Value); ok {
			*raw = o[key]
		} else if err := json.Unmarshal([]byte(o[key]), into); err != nil {
			return fmt.Errorf("setting %q cannot be %#.40q", key, o[key])
		}
	}
	return nil
}

// Type returns the kind of component that o describes.
func (o Object) Type() string {
	s, _ := o["type"].Text()
	return s
}

// Char is a setting that holds exactly one character.
type Char rune

// UnmarshalText implements [encoding.TextUnmarshaler].
func (c *Char) UnmarshalText(text []byte) error {
	r, n := utf8.DecodeRune(text)
	if *c = Char(r); n == 0 || n != len(text) {
		return errors.New("want one character")
	}
	return nil
}

// ErrUnknown is the error for a type of component that is not supported.
var ErrUnknown = errors.New("unknown type")

// Each visits the component v, if there is one, or in order those that a Sequence lists under the key list.
func (v Value) Each(list string, visit func(Object) error) error {
	count := 0
	var walk func(Value) error
	walk = func(v Value) error {
		if count++; count > maxSteps {
			return fmt.Errorf("more than %d steps", maxSteps)
		}
		o, err := v.Object()
		if err != nil {
			return err
		}
		if o.Type() != "Sequence" {
			if err := visit(o); err != nil {
				return fmt.Errorf("%.60q: %w", o.Type(), err)
			}
			return nil
		}
		if err := o.Read(Fields{list: nil}); err != nil {
			return err
		}
		if !o[list].IsArray() {
			return fmt.Errorf("a Sequence needs a list of %s", list)
		}
		for item := range o[list].Items() {
			if err := walk(item); err != nil {
				return err
			}
		}
		return nil
	}
	if v.Null() {
		return nil
	}
	return walk(v)
}
