package jinja

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

var globals = map[string]any{
	"raise_exception": function(func(r *run, a arguments) any {
		fail("%.500s", r.str(a.only()))
		return nil
	}),
	"namespace": function(func(r *run, a arguments) any {
		r.spend(8 * stepCost)
		n := &namespace{map[string]any{}}
		maps.Copy(n.fields, a.named)
		return n
	}),
	"range": function(func(r *run, a arguments) any {
		if len(a.list) == 1 {
			a.list = list{0, a.list[0]}
		}
		items, stop, step := list{}, as[int](a.get(1, "", nil)), as[int](a.get(2, "", 1))
		for i := as[int](a.get(0, "", nil)); step >= 0 && i < stop || step < 0 && i > stop; i += step {
			if items = append(items, i); len(items) > maxRange {
				fail("a range has more than %d items", maxRange)
			}
		}
		return r.items(items)
	}),
	"strftime_now": function(func(r *run, a arguments) any {
		now, parts := time.Now(), r.split(as[text](a.only()), text("%"), -1)
		for i := 1; i < len(parts); i++ {
			t := parts[i].(text)
			code := t[:min(1, len(t))].String()
			if timeLayouts[code] == "" {
				fail("strftime_now does not support %%%s", code)
			}
			parts[i] = r.concat(text(now.Format(timeLayouts[code])), t[1:])
		}
		return r.join(parts, nil)
	}),
}

var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "B": "January", "b": "Jan", "d": "02", "A": "Monday", "a": "Mon",
	"H": "15", "I": "03", "M": "04", "S": "05", "p": "PM",
}

// method returns nil if v has no such method.
func method(v any, name string) function {
	switch v := v.(type) {
	case text:
		return textMethod(v, name)
	case *dict:
		switch name {
		case "items":
			return func(r *run, _ arguments) any { return r.pairs(v) }
		case "keys":
			return func(*run, arguments) any { return v.keys }
		case "values":
			return func(*run, arguments) any { return v.values }
		case "get":
			return func(r *run, a arguments) any {
				if i := r.index(v.keys, a.get(0, "", nil)); i >= 0 {
					return v.values[i]
				}
				return a.get(1, "", nil)
			}
		}
	}
	return nil
}

func (r *run) pairs(d *dict) (pairs list) {
	for i, key := range d.keys {
		r.spend(3 * stepCost)
		pairs = append(pairs, list{key, d.values[i]})
	}
	return pairs
}

// filter is "v | name(a)".
func (r *run) filter(name string, v any, a arguments) any {
	r.enter()
	defer r.leave()
	switch name {
	case "trim":
		return textMethod(r.str(v), "strip")(r, a)
	case "lower", "upper", "capitalize", "title", "replace":
		return textMethod(r.str(v), name)(r, a)
	case "string", "safe":
		return r.str(v)
	case "tojson":
		return r.toJSON(v, a)
	case "indent":
		lines, indent := r.split(r.str(v), text("\n"), -1), r.indentation(a.get(0, "width", 4))
		for i, line := range lines {
			if i == 0 && truth(a.get(1, "first", false)) || i > 0 && (truth(line) || truth(a.get(2, "blank", false))) {
				lines[i] = r.concat(indent, line.(text))
			}
		}
		return r.join(lines, text("\n"))
	case "int":
		x, ok := numeric(v)
		if !ok {
			var err error
			if x, err = strconv.ParseFloat(strings.TrimSpace(r.name(r.str(v))), 64); err != nil {
				return a.get(0, "default", 0)
			}
		}
		return integer(x)
	case "default", "d":
		if is[undefined](v) || truth(a.get(1, "boolean", false)) && !truth(v) {
			return a.get(0, "default_value", text{})
		}
		return v
	case "length", "count":
		if length(v) < 0 {
			fail("%s has no length", describe(v))
		}
		return length(v)
	case "list":
		return r.items(v)
	case "first":
		return r.item(r.items(v), 0)
	case "last":
		return r.item(r.items(v), -1)
	case "reverse":
		if t, ok := v.(text); ok {
			return slice(r, t, 1, nil, nil, -1)
		}
		return slice(r, r.items(v), stepCost, nil, nil, -1)
	case "join":
		return r.join(r.items(v), r.str(a.get(0, "d", text{})))
	case "items", "dictsort":
		if is[undefined](v) {
			return list{}
		}
		pairs := r.pairs(as[*dict](v))
		if key := func(pair any) any { return r.filter("lower", pair.(list)[0], arguments{}) }; name == "dictsort" {
			slices.SortStableFunc(pairs, func(a, b any) int { return r.order(key(a), key(b)) })
		}
		return pairs
	case "map", "select", "reject", "selectattr", "rejectattr":
		return r.sift(name, v, a)
	}
	fail("the filter %.40q is not supported", name)
	return nil
}

// sift is the filters that apply another filter, or a test, to each item.
func (r *run) sift(name string, v any, a arguments) (kept list) {
	if !truth(v) {
		return nil
	}
	for _, item := range r.items(v) {
		subject, rest := item, a.list
		if attribute, ok := a.named["attribute"]; ok {
			subject = r.filter("default", r.item(item, attribute), arguments{list: list{a.get(len(rest), "default", undefined("attribute"))}})
		} else if strings.HasSuffix(name, "attr") {
			subject, rest = r.item(item, a.get(0, "", nil)), rest[min(1, len(rest)):]
		}
		switch passes := truth(subject); {
		case name == "map" && len(rest) > 0:
			kept = append(kept, r.filter(r.name(rest[0]), subject, arguments{rest[1:], a.named}))
		case name == "map":
			kept = append(kept, subject)
		default:
			if len(rest) > 0 {
				passes = r.test(r.name(rest[0]), subject, arguments{list: rest}.get(1, "", nil))
			}
			if passes == strings.HasPrefix(name, "select") {
				kept = append(kept, item)
			}
		}
	}
	return kept
}
