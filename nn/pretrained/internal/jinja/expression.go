package jinja

import "strconv"

type expression func(r *run) any

func constant(v any) expression { return func(*run) any { return v } }

func listOf(items []expression) expression {
	return func(r *run) any {
		values := make(list, len(items))
		for i, e := range items {
			values[i] = r.eval(e)
		}
		return values
	}
}

// commas parses items up to and with end.
func (p *parser) commas(end string, item func()) {
	for !p.accept(end) {
		if item(); !p.sees(end) {
			p.expect(",")
		}
	}
}

// tuple parses an expression, or several with commas, which make a list.
func (p *parser) tuple() expression {
	items := []expression{p.expression()}
	if !p.sees(",") {
		return items[0]
	}
	for p.accept(",") && !p.sees(")") {
		items = append(items, p.expression())
	}
	return listOf(items)
}

func (p *parser) expression() expression {
	defer p.nest()()
	then := p.binary(0)
	if !p.accept("if") {
		return then
	}
	condition, otherwise := p.binary(0), constant(undefined("else"))
	if p.accept("else") {
		otherwise = p.expression()
	}
	return func(r *run) any {
		if truth(r.eval(condition)) {
			return r.eval(then)
		}
		return r.eval(otherwise)
	}
}

// operators go from the loosest to the tightest.
var operators = [][]string{{"or"}, {"and"}, {"==", "!=", "<", "<=", ">", ">=", "in", "not"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

const comparisons = 2

func (p *parser) binary(level int) expression {
	if level == len(operators) {
		return p.filters(p.unary())
	}
	if level == comparisons && p.accept("not") {
		defer p.nest()()
		x := p.binary(level)
		return func(r *run) any { return !truth(r.eval(x)) }
	}
	first := p.binary(level + 1)
	var names []string
	var rest []expression
	for p.sees(operators[level]...) {
		if names = append(names, p.next().text); names[len(names)-1] == "not" {
			p.expect("in")
		}
		rest = append(rest, p.binary(level+1))
	}
	if rest == nil {
		return first
	}
	return func(r *run) any {
		x := r.eval(first)
		for i, name := range names {
			if level < comparisons && truth(x) == (name == "or") {
				return x
			}
			switch y := r.eval(rest[i]); {
			case level > comparisons:
				x = r.arithmetic(name, x, y)
			case level == comparisons && !r.compare(name, x, y):
				return false
			default:
				x = y
			}
		}
		if level == comparisons {
			return true
		}
		return x
	}
}

func (p *parser) unary() expression {
	if !p.sees("-", "+") {
		return p.postfix(p.primary())
	}
	defer p.nest()()
	sign, x := p.next().text, p.unary()
	return func(r *run) any { return r.arithmetic(sign, 0, r.eval(x)) }
}

var literals = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func (p *parser) primary() expression {
	var items []expression
	switch t := p.peek(0); {
	case t.kind == word:
		name := p.name()
		if v, ok := literals[name]; ok {
			return constant(v)
		}
		return func(r *run) any { return r.lookup(name) }
	case t.kind == number:
		return constant(parseNumber(p.next().text))
	case t.kind == quoted:
		var joined text
		for p.peek(0).kind == quoted {
			joined = append(joined, text(p.next().text)...)
		}
		return constant(joined)
	case p.accept("["):
		p.commas("]", func() { items = append(items, p.expression()) })
		return listOf(items)
	case p.accept("{"):
		p.commas("}", func() {
			key := p.expression()
			p.expect(":")
			items = append(items, key, p.expression())
		})
		return func(r *run) any {
			d := &dict{}
			for i := 0; i < len(items); i += 2 {
				r.set(d, r.eval(items[i]), r.eval(items[i+1]))
			}
			return d
		}
	}
	if p.expect("("); p.accept(")") {
		return listOf(nil)
	}
	inner := p.tuple()
	p.expect(")")
	return inner
}

func parseNumber(s string) any {
	if n, err := strconv.Atoi(s); err == nil {
		return n
	}
	x, _ := strconv.ParseFloat(s, 64) // infinite if too large, as in Python
	return x
}

func (p *parser) postfix(e expression) expression {
	for {
		switch x := e; {
		case p.accept("."):
			var key any
			if p.peek(0).kind == number {
				key = parseNumber(p.next().text)
			} else {
				key = text(p.name())
			}
			e = func(r *run) any { return r.attribute(r.eval(x), key) }
		case p.accept("["):
			e = p.subscript(x)
		case p.sees("("):
			args := p.arguments()
			e = func(r *run) any { return as[function](r.eval(x))(r, args(r)) }
		default:
			return e
		}
	}
}

func (p *parser) subscript(x expression) expression {
	parts, n := [3]expression{constant(nil), constant(nil), constant(nil)}, 0
	for ; ; n++ {
		if !p.sees(":", "]") {
			parts[n] = p.expression()
		}
		if n == 2 || !p.accept(":") {
			break
		}
	}
	if p.expect("]"); n == 0 {
		return func(r *run) any { return r.item(r.eval(x), r.eval(parts[0])) }
	}
	return func(r *run) any {
		v, start, stop, step := r.eval(x), r.eval(parts[0]), r.eval(parts[1]), r.eval(parts[2])
		if t, ok := v.(text); ok {
			return slice(r, t, 1, start, stop, step)
		}
		return slice(r, as[list](v), stepCost, start, stop, step)
	}
}

// arguments parses those in brackets, if there are any.
func (p *parser) arguments() func(r *run) arguments {
	var names []string
	var values []expression
	if p.accept("(") {
		p.commas(")", func() {
			name := ""
			if p.peek(1) == (token{symbol, "="}) {
				name, _ = p.name(), p.next()
			}
			names, values = append(names, name), append(values, p.expression())
		})
	}
	return func(r *run) (a arguments) {
		for i, name := range names {
			v := r.eval(values[i])
			if name == "" {
				a.list = append(a.list, v)
				continue
			}
			if a.named == nil {
				r.spend(8 * stepCost)
				a.named = map[string]any{}
			}
			a.named[name] = v
		}
		return a
	}
}

// filters parses the filters and tests after e. One that is unknown fails only if it is reached.
func (p *parser) filters(e expression) expression {
	for {
		switch x := e; {
		case p.accept("|"):
			name, args := p.name(), p.arguments()
			e = func(r *run) any { return r.filter(name, r.eval(x), args(r)) }
		case p.accept("is"):
			negated, name := p.accept("not"), p.name()
			var args func(*run) arguments
			if k := p.peek(0).kind; k == number || k == quoted || p.sees("[", "{") || k == word && !p.sees("and", "or", "else", "if", "is") {
				only := p.postfix(p.primary())
				args = func(r *run) arguments { return arguments{list: list{r.eval(only)}} }
			} else {
				args = p.arguments()
			}
			e = func(r *run) any { return r.test(name, r.eval(x), args(r).get(0, "", nil)) != negated }
		default:
			return e
		}
	}
}
