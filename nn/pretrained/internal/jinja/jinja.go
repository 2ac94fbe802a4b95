// Package jinja renders the part of Jinja that chat templates use, with the settings of transformers.
//
// It differs from a general engine in two ways. A template is untrusted, so every step and every character is paid for
// from one budget, which bounds time and memory. And each character remembers whether it came from a user, through
// all that the template does with it, so that the tokenizer can keep it from becoming a special token.
//
// A template is compiled to closures. Failures are panics of one type, which Parse and Render turn into errors.
package jinja

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	maxSource = 1 << 20
	maxDepth  = 500 // of syntax, calls and values
	maxRange  = 100_000

	// A unit of work is one character that is made or read.
	baseBudget = 1 << 25
	inputShare = 16 // more units for each character of input
	stepCost   = 8  // of an expression, a statement or an item of a list
)

// Template is safe for concurrent use.
type Template struct{ body statement }

// Span is a range of bytes.
type Span struct{ Start, End int }

// Trusted is a string that is no user's text, such as a special token.
type Trusted string

type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func catch(err *error) {
	switch r := recover().(type) {
	case nil:
	case failure:
		*err = r.error
	default:
		panic(r)
	}
}

// Parse compiles a template.
func Parse(source string) (t *Template, err error) {
	defer catch(&err)
	if len(source) > maxSource {
		fail("it has %d bytes, and the limit is %d", len(source), maxSource)
	}
	body, _ := (&parser{tokens: scan(source)}).block()
	return &Template{body}, nil
}

// Render returns the text, and the parts of it that came from strings in vars that are not Trusted. A variable is nil,
// a bool, a string, a Trusted, a json.RawMessage, or a []any or a map[string]any of those.
func (t *Template) Render(vars map[string]any) (_ string, literal []Span, err error) {
	defer catch(&err)
	r := &run{budget: baseBudget, scope: &scope{vars: maps.Clone(globals)}}
	for name, v := range vars {
		r.scope.vars[name] = r.input(v)
	}
	t.body(r)
	var out strings.Builder
	for i, c := range r.out {
		if c&fromUser != 0 && (i == 0 || r.out[i-1]&fromUser == 0) {
			literal = append(literal, Span{Start: out.Len()})
		}
		if out.WriteRune(c &^ fromUser); c&fromUser != 0 {
			literal[len(literal)-1].End = out.Len()
		}
	}
	return out.String(), literal, nil
}

// A run is the state of one rendering.
type run struct {
	out           text
	scope         *scope
	budget, depth int
	jump          string // "break" or "continue", on the way to its loop
}

type scope struct {
	vars  map[string]any
	outer *scope
}

func (r *run) spend(n int) {
	if r.budget -= n; r.budget < 0 {
		fail("it takes too much time or memory")
	}
}

// enter pays for a step that may nest. The caller ends it with leave.
func (r *run) enter() {
	r.spend(stepCost)
	if r.depth++; r.depth > maxDepth {
		fail("it nests more than %d deep", maxDepth)
	}
}

func (r *run) leave() { r.depth-- }

func (r *run) eval(e expression) any {
	r.enter()
	defer r.leave()
	return e(r)
}

func (r *run) lookup(name string) any {
	for s := r.scope; s != nil; s = s.outer {
		r.spend(1)
		if v, ok := s.vars[name]; ok {
			return v
		}
	}
	return undefined(name)
}

// within calls f in a new scope inside outer.
func (r *run) within(outer *scope, f func()) {
	r.spend(8 * stepCost)
	old := r.scope
	r.scope = &scope{map[string]any{}, outer}
	f()
	r.scope = old
}

// capture returns what body writes.
func (r *run) capture(body statement) text {
	old := r.out
	r.out = nil
	body(r)
	old, r.out = r.out, old
	return old
}

func (r *run) concat(parts ...text) text {
	for _, p := range parts {
		r.spend(len(p) + 1)
	}
	return slices.Concat(parts...)
}
