package jinja

import (
	"slices"
	"unicode"
)

const fromUser = 1 << 30

func (t text) String() string {
	plain := make([]rune, len(t))
	for i, c := range t {
		plain[i] = c &^ fromUser
	}
	return string(plain)
}

// name returns a string that selects something, such as a filter.
func (r *run) name(v any) string {
	r.spend(length(as[text](v)))
	return v.(text).String()
}

func same(c, d rune) bool { return (c^d)&^fromUser == 0 }

func isSpace(c rune) bool {
	c &^= fromUser
	return unicode.IsSpace(c) || 0x1c <= c && c <= 0x1f
}

func (r *run) begins(t, prefix text) bool {
	n := 0
	for n < len(t) && n < len(prefix) && same(t[n], prefix[n]) {
		n++
	}
	r.spend(n + 1)
	return n == len(prefix)
}

func (r *run) find(t, part text) int {
	for i := 0; i+len(part) <= len(t); i++ {
		if r.begins(t[i:], part) {
			return i
		}
	}
	return -1
}

// split cuts t at most limit times, if that is not negative. A nil separator is any run of white space.
func (r *run) split(t text, separator any, limit int) (parts list) {
	if separator != nil && length(separator) == 0 {
		fail("the separator is empty")
	}
	for ; ; limit-- {
		var at int
		if r.spend(stepCost); separator != nil {
			at = r.find(t, as[text](separator))
		} else if t = r.strip(t, nil, true, false); len(t) == 0 {
			return parts
		} else if at = slices.IndexFunc(t, func(c rune) bool { r.spend(1); return isSpace(c) }); at < 0 {
			limit = 0
		}
		if at < 0 || limit == 0 {
			return append(parts, t)
		}
		parts, t = append(parts, t[:at]), t[at+max(length(separator), 0):]
	}
}

func (r *run) join(items list, separator text) text {
	var parts []text
	for _, item := range items {
		parts = append(parts, separator, r.str(item))
	}
	return r.concat(parts[min(1, len(parts)):]...)
}

// strip removes the characters of set, or white space if that is nil.
func (r *run) strip(t text, set any, left, right bool) text {
	goes := func(c rune) bool {
		if r.spend(1); set == nil {
			return isSpace(c)
		}
		return r.find(as[text](set), text{c}) >= 0
	}
	for left && len(t) > 0 && goes(t[0]) {
		t = t[1:]
	}
	for right && len(t) > 0 && goes(t[len(t)-1]) {
		t = t[:len(t)-1]
	}
	return t
}

// textMethod returns nil if strings have no such method.
func textMethod(t text, name string) function {
	switch name {
	case "strip", "lstrip", "rstrip":
		return func(r *run, a arguments) any {
			return r.strip(t, a.get(0, "chars", nil), name != "rstrip", name != "lstrip")
		}
	case "split":
		return func(r *run, a arguments) any {
			return r.split(t, a.get(0, "sep", nil), as[int](a.get(1, "maxsplit", -1)))
		}
	case "replace":
		return func(r *run, a arguments) any {
			return r.join(r.split(t, as[text](a.get(0, "old", nil)), as[int](a.get(2, "count", -1))), as[text](a.get(1, "new", nil)))
		}
	case "join":
		return func(r *run, a arguments) any { return r.join(r.items(a.get(0, "", nil)), t) }
	case "find":
		return func(r *run, a arguments) any { return r.find(t, as[text](a.only())) }
	case "startswith", "endswith":
		return func(r *run, a arguments) any {
			choices, ok := a.only().(list)
			if !ok {
				choices = a.list
			}
			return slices.ContainsFunc(choices, func(v any) bool {
				if name == "endswith" {
					return r.begins(t[max(0, len(t)-len(as[text](v))):], v.(text))
				}
				return r.begins(t, as[text](v))
			})
		}
	case "lower", "upper", "capitalize", "title":
		return func(r *run, _ arguments) any {
			changed := r.concat(t)
			for i, c := range t {
				to := unicode.LowerCase
				if name == "upper" || name != "lower" && i == 0 || name == "title" && !unicode.IsLetter(t[i-1]&^fromUser) {
					to = unicode.UpperCase
				}
				changed[i] = unicode.To(to, c&^fromUser) | c&fromUser
			}
			return changed
		}
	}
	return nil
}

func (a arguments) only() any {
	if len(a.list) != 1 {
		fail("expected one argument, not %d", len(a.list))
	}
	return a.list[0]
}
