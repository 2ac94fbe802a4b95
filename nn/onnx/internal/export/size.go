package export

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/reef-ml/reef/storage"
)

// size is a whole number in each trace.
type size []int

func (s size) isStatic() bool { return slices.Min(s) == slices.Max(s) }

func (s size) is(n int) bool { return s[0] == n && s.isStatic() }

func (s size) equals(o size) bool { return slices.Equal(s, o) }

func (s size) with(o size, f func(a, b int) int) size {
	out := make(size, len(s))
	for i := range s {
		out[i] = f(s[i], o[i])
	}
	return out
}

func (e *emitter) fixed(n int) size { return slices.Repeat(size{n}, len(e.traces)) }

func (e *emitter) product(shape ...size) size {
	out := e.fixed(1)
	for _, s := range shape {
		out = out.with(s, arithmetic["Mul"])
	}
	return out
}

// axisOf is a dynamic axis of a tensor, which the file can read.
type axisOf struct {
	size
	*tensor
	axis int
}

// learn notes the axes of t that are like no earlier one.
func (e *emitter) learn(t *tensor, shape []size) {
	for axis, s := range shape {
		if !s.isStatic() && !slices.ContainsFunc(e.scope.axes, func(a *axisOf) bool { return a.equals(s) }) {
			e.scope.axes = append(e.scope.axes, &axisOf{s, t, axis})
		}
	}
}

// term is an expression of axes. emit returns it as an Int64 vector of one element.
type term struct {
	size
	emit func() *tensor
}

var arithmetic = map[string]func(a, b int) int{
	"Add": func(a, b int) int { return a + b },
	"Sub": func(a, b int) int { return a - b },
	"Mul": func(a, b int) int { return a * b },
	"Div": func(a, b int) int { return a / b },
	"Min": func(a, b int) int { return min(a, b) },
	"Max": func(a, b int) int { return max(a, b) },
}

func (e *emitter) number(n int) term {
	return term{e.fixed(n), func() *tensor { return e.ints(n) }}
}

func (e *emitter) combine(op string, a, b term) term {
	if op == "Add" && b.is(0) || (op == "Mul" || op == "Div") && b.is(1) {
		return a
	}
	return term{a.with(b.size, arithmetic[op]), func() *tensor { return e.op(op, a.emit(), b.emit()) }}
}

const maxDivisor = 128

// terms yields what s may be a multiple of, the simplest first: the axes, their
// products, the stairs that were found, the axes with a bound, the lesser or greater of two, and small quotients.
func (e *emitter) terms(axes []term, s size) iter.Seq[term] {
	quotient := func(t term, offset, width int) term {
		return e.combine("Div", e.combine("Add", t, e.number(offset)), e.number(width))
	}
	return func(yield func(term) bool) {
		all := slices.Clone(axes)
		for i, a := range axes {
			for _, b := range axes[i:] {
				all = append(all, e.combine("Mul", a, b))
			}
		}
		first := slices.Clone(all)
		for _, stair := range e.stairs { // the first axes are those of the inputs
			first = append(first, quotient(axes[stair.axis], stair.offset, stair.width))
		}
		for _, t := range append(first, e.bounded(axes, s)...) {
			if !yield(t) {
				return
			}
		}
		for i, a := range axes {
			for _, b := range axes[:i] {
				if !yield(e.combine("Min", a, b)) || !yield(e.combine("Max", a, b)) {
					return
				}
			}
		}
		for _, pair := range all[len(axes):] {
			for _, a := range axes {
				if !yield(e.combine("Mul", pair, a)) {
					return
				}
			}
		}
		for q := 2; q <= maxDivisor; q++ {
			for _, t := range all {
				for _, offset := range slices.Compact([]int{0, 1, q - 1}) {
					if !yield(quotient(t, offset, q)) {
						return
					}
				}
			}
		}
	}
}

// bounded returns each axis, held from above and from below to the range of s. Any
// number that differs in one far trace would fit, so it takes a third value or a trace at the bound.
func (e *emitter) bounded(axes []term, s size) (terms []term) {
	values := slices.Compact(slices.Sorted(slices.Values(s)))
	width := values[len(values)-1] - values[0]
	for _, a := range axes {
		if top := slices.Min(a.size) + width; len(values) > 2 || slices.Contains(a.size, top) {
			terms = append(terms, e.combine("Min", a, e.number(top)))
		}
		if bottom := slices.Max(a.size) - width; len(values) > 2 || slices.Contains(a.size, bottom) {
			terms = append(terms, e.combine("Max", a, e.number(bottom)))
		}
	}
	return terms
}

// line returns a·t+b, if that is s for whole numbers a and b.
func (e *emitter) line(t term, s size) (term, bool) {
	i := slices.IndexFunc(t.size, func(v int) bool { return v != t.size[0] })
	if i < 0 {
		return t, false
	}
	a := (s[i] - s[0]) / (t.size[i] - t.size[0])
	b := s[0] - a*t.size[0]
	for i, v := range t.size {
		if a*v+b != s[i] {
			return t, false
		}
	}
	if a == 0 {
		return e.number(b), true
	}
	return e.combine("Add", e.combine("Mul", t, e.number(a)), e.number(b)), true
}

// express returns the simplest expression that it finds to be s in every trace.
func (e *emitter) express(s size) (term, bool) {
	if s.isStatic() {
		return e.number(s[0]), true
	}
	var axes []term
	for _, a := range e.scope.axes {
		t := term{a.size, func() *tensor { return e.op("Shape", a.tensor, attr{"start", a.axis}, attr{"end", a.axis + 1}) }}
		if axes = append(axes, t); t.equals(s) {
			return t, true
		}
	}
	var less, more []size
	for _, a := range axes {
		less, more = append(less, s.with(a.size, arithmetic["Sub"])), append(more, s.with(a.size, arithmetic["Add"]))
	}
	for t := range e.terms(axes, s) {
		if t, ok := e.line(t, s); ok {
			return t, true
		}
		for i, a := range axes {
			if sum, ok := e.line(t, less[i]); ok {
				return e.combine("Add", sum, a), true
			} else if sum, ok := e.line(t, more[i]); ok {
				return e.combine("Sub", sum, a), true
			}
		}
	}
	return term{}, false
}

const inexpressible = "it has a number that no expression of the shapes was found for: %s"

// sizes returns an Int64 vector.
func (c *call) sizes(list ...size) *tensor {
	var parts []any
	var run []int // of static ones
	for _, s := range list {
		if s.isStatic() {
			run = append(run, s[0])
			continue
		}
		t, ok := c.express(s)
		c.require(ok, inexpressible, examples(c.program, s))
		if run != nil {
			parts, run = append(parts, c.ints(run...)), nil
		}
		parts = append(parts, t.emit())
	}
	if run != nil || parts == nil {
		parts = append(parts, c.ints(run...))
	}
	if len(parts) == 1 {
		return parts[0].(*tensor)
	}
	return c.op("Concat", append(parts, attr{"axis", 0})...)
}

// scalar returns a size without axes, in a type.
func (c *call) scalar(s size, dt storage.DataType) *tensor {
	if s.isStatic() {
		return c.constant(storage.Int(s[0]), dt)
	}
	return c.cast(c.op("Squeeze", c.sizes(s)), dt)
}

// real returns the step's float as a scalar. A dynamic one must be a size, or a multiple of a power of one, as in a mean or a scale.
func (c *call) real(dt storage.DataType) *tensor {
	if c.isFloatStatic() {
		return c.constant(storage.Scalar(c.floats[0]), dt)
	}
	for _, p := range []float64{1, -1, 0.5, -0.5} {
		whole := make(size, len(c.floats))
		for i, f := range c.floats {
			whole[i] = int(math.Round(math.Pow(f, 1/p)))
		}
		if y := c.power(whole, p, 1); y != nil {
			return c.cast(y, dt)
		}
		for _, a := range c.scope.axes {
			if y := c.power(a.size, p, c.floats[0]/math.Pow(float64(a.size[0]), p)); y != nil {
				return c.cast(y, dt)
			}
		}
	}
	c.require(false, inexpressible, examples(c.program, c.floats))
	return nil
}

// power returns factor·s^p as a Float64, if that is the step's float but for rounding, and else nil.
func (c *call) power(s size, p, factor float64) *tensor {
	for i, f := range c.floats {
		if got := factor * math.Pow(float64(s[i]), p); got != f && !(math.Abs(got/f-1) < 1e-15) {
			return nil
		}
	}
	y := c.scalar(s, storage.Float64)
	if p != 1 {
		y = c.op("Pow", y, p)
	}
	if factor != 1 {
		y = c.op("Mul", y, factor)
	}
	return y
}

func (s *step) isFloatStatic() bool {
	return !slices.ContainsFunc(s.floats, func(f float64) bool { return math.Float64bits(f) != math.Float64bits(s.floats[0]) })
}

// examples describes the first few different values of a number.
func examples[T comparable](p *program, values []T) string {
	var parts []string
	for i, v := range values {
		if slices.Index(values, v) == i && len(parts) < 3 {
			parts = append(parts, fmt.Sprint(v, " with ", p.describe(p.traces[i])))
		}
	}
	return strings.Join(parts, ", ")
}
