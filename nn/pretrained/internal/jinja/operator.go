package jinja

import (
	"cmp"
	"math"
	"slices"
)

func numeric(v any) (float64, bool) {
	switch v := v.(type) {
	case bool:
		if v {
			return 1, true
		}
		return 0, true
	case int:
		return float64(v), true
	}
	x, ok := v.(float64)
	return x, ok
}

func (r *run) equal(a, b any) bool {
	r.enter()
	defer r.leave()
	if x, ok := numeric(a); ok {
		y, ok := numeric(b)
		return ok && x == y
	}
	switch a := a.(type) {
	case text:
		b, ok := b.(text)
		return ok && len(a) == len(b) && r.begins(a, b)
	case list:
		b, ok := b.(list)
		return ok && slices.EqualFunc(a, b, r.equal)
	case *dict:
		b, ok := b.(*dict)
		return ok && len(a.keys) == len(b.keys) &&
			slices.EqualFunc(a.keys, a.values, func(key, value any) bool { return r.equal(value, r.item(b, key)) })
	case undefined:
		return is[undefined](b)
	case function:
		return false
	}
	return a == b
}

func (r *run) order(a, b any) int {
	x, ok := numeric(a)
	if y, also := numeric(b); ok && also {
		return cmp.Compare(x, y)
	}
	s, t := as[text](a), as[text](b)
	r.spend(stepCost + min(len(s), len(t)))
	return slices.CompareFunc(s, t, func(c, d rune) int { return cmp.Compare(c&^fromUser, d&^fromUser) })
}

// compare takes "not" for "not in".
func (r *run) compare(operator string, a, b any) bool {
	switch operator {
	case "==", "!=":
		return r.equal(a, b) == (operator == "==")
	case "<", ">=":
		return r.order(a, b) < 0 == (operator == "<")
	case ">", "<=":
		return r.order(a, b) > 0 == (operator == ">")
	}
	if t, ok := b.(text); ok {
		return r.find(t, as[text](a)) >= 0 == (operator == "in")
	}
	return r.index(r.items(b), a) >= 0 == (operator == "in")
}

func (r *run) arithmetic(operator string, a, b any) any {
	switch {
	case operator == "~":
		return r.concat(r.str(a), r.str(b))
	case operator == "+" && is[text](a):
		return r.concat(a.(text), as[text](b))
	case operator == "+" && is[list](a):
		return slices.Concat(r.items(a), r.items(as[list](b)))
	case operator == "*" && is[text](a):
		n := max(0, min(as[int](b), math.MaxInt32))
		r.spend(int(min(int64(n)*int64(length(a)), math.MaxInt32)))
		return slices.Repeat(a.(text), n)
	}
	x, ok := numeric(a)
	y, also := numeric(b)
	if !ok || !also {
		fail("%s does not apply to %s and %s", operator, describe(a), describe(b))
	}
	if y == 0 && (operator[0] == '/' || operator == "%") {
		fail("division by zero")
	}
	switch operator {
	case "+":
		x += y
	case "-":
		x -= y
	case "*":
		x *= y
	case "/":
		return x / y
	case "//":
		x = math.Round((x - remainder(x, y)) / y)
	case "%":
		x = remainder(x, y)
	case "**":
		x = math.Pow(x, y)
	}
	if is[float64](a) || is[float64](b) || x != math.Floor(x) {
		return x
	}
	return integer(x)
}

func integer(x float64) int {
	if !(math.Abs(x) <= min(1<<53, math.MaxInt)) {
		fail("the integer %g is too large", x)
	}
	return int(x)
}

var comparisonTests = map[string]string{
	"eq": "==", "equalto": "==", "==": "==", "ne": "!=", "!=": "!=", "in": "in",
	"lt": "<", "<": "<", "le": "<=", "<=": "<=", "gt": ">", ">": ">", "ge": ">=", ">=": ">=",
}

// test is "v is name(other)".
func (r *run) test(name string, v, other any) bool {
	if operator, ok := comparisonTests[name]; ok {
		return r.compare(operator, v, other)
	}
	switch name {
	case "defined", "undefined":
		return is[undefined](v) == (name == "undefined")
	case "none":
		return v == nil
	case "true", "false":
		return is[bool](v) && v == (name == "true")
	case "sameas":
		return is[bool](v) == is[bool](other) && r.equal(v, other)
	case "boolean":
		return is[bool](v)
	case "integer":
		return is[int](v)
	case "float":
		return is[float64](v)
	case "number":
		_, ok := numeric(v)
		return ok
	case "even", "odd":
		return as[int](v)%2 == 0 == (name == "even")
	case "string":
		return is[text](v)
	case "mapping":
		return is[*dict](v)
	case "iterable", "sequence":
		return length(v) >= 0
	case "callable":
		return is[function](v)
	}
	fail("the test %.40q is not supported", name)
	return false
}

// remainder is exact, and has the sign of y, as in Python.
func remainder(x, y float64) float64 {
	if x = math.Mod(x, y); x != 0 && x < 0 != (y < 0) {
		x += y
	}
	return math.Copysign(x, y)
}
