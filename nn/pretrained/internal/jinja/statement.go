package jinja

import "slices"

type statement func(r *run)

type parser struct {
	tokens []token
	depth  int
}

func (p *parser) peek(ahead int) token {
	if ahead >= len(p.tokens) {
		return token{atEnd, "the end"}
	}
	return p.tokens[ahead]
}

func (p *parser) next() token {
	t := p.peek(0)
	p.tokens = p.tokens[min(1, len(p.tokens)):]
	return t
}

// sees reports whether the next token is one of these symbols or words.
func (p *parser) sees(texts ...string) bool {
	t := p.peek(0)
	return (t.kind == symbol || t.kind == word) && slices.Contains(texts, t.text)
}

func (p *parser) accept(text string) bool { return p.sees(text) && p.next().kind != atEnd }

func (p *parser) expect(text string) {
	if !p.accept(text) {
		fail("expected %s, not %.20q", text, p.peek(0).text)
	}
}

func (p *parser) name() string {
	if t := p.peek(0); t.kind != word || len(t.text) > 256 {
		fail("expected a name, not %.20q", t.text)
	}
	return p.next().text
}

// nest counts a level of syntax until its result is called.
func (p *parser) nest() func() {
	if p.depth++; p.depth > maxDepth {
		fail("it nests more than %d deep", maxDepth)
	}
	return func() { p.depth-- }
}

// block parses up to a tag that begins with one of ends, and returns that word too.
func (p *parser) block(ends ...string) (_ statement, end string) {
	defer p.nest()()
	var all []statement
	for end == "" && (len(ends) > 0 || len(p.tokens) > 0) {
		switch t := p.next(); {
		case t.kind == atEnd:
			fail("%s is missing", ends[0])
		case t.kind == verbatim:
			if t.text != "" {
				all = append(all, write(constant(text(t.text))))
			}
		case t.text == "{{":
			all = append(all, write(p.tuple()))
			p.expect("}}")
		case p.sees(ends...):
			end = p.name()
		default:
			all = append(all, p.statement())
			p.expect("%}")
		}
	}
	return func(r *run) {
		r.enter()
		defer r.leave()
		for i := 0; i < len(all) && r.jump == ""; i++ {
			r.spend(stepCost)
			all[i](r)
		}
	}, end
}

// body parses the end of a tag, and the block after it.
func (p *parser) body(ends ...string) (statement, string) {
	p.expect("%}")
	return p.block(ends...)
}

func write(e expression) statement {
	return func(r *run) {
		t := r.str(r.eval(e))
		r.spend(2 * len(t))
		r.out = append(r.out, t...)
	}
}

// statement parses all but the last "%}" of a statement.
func (p *parser) statement() statement {
	switch name := p.name(); name {
	case "if":
		return p.branch()
	case "for":
		return p.loop()
	case "set":
		return p.assignment()
	case "macro":
		return p.macro()
	case "break", "continue":
		return func(r *run) { r.jump = name }
	case "generation": // transformers' mark around an assistant's text
		body, _ := p.body("endgeneration")
		return body
	default:
		fail("the tag %q is misplaced or not supported", name)
		return nil
	}
}

// otherwise parses what follows a block that ended with found: an else, or nothing.
func (p *parser) otherwise(found, end string) statement {
	switch found {
	case end:
		return func(*run) {}
	case "elif":
		return p.branch()
	}
	body, _ := p.body(end)
	return body
}

func (p *parser) branch() statement {
	defer p.nest()()
	condition := p.expression()
	then, end := p.body("endif", "elif", "else")
	otherwise := p.otherwise(end, "endif")
	return func(r *run) {
		if truth(r.eval(condition)) {
			then(r)
		} else {
			otherwise(r)
		}
	}
}

// target parses a name, or several that unpack a list.
func (p *parser) target() func(r *run, v any) {
	bracketed := p.accept("(")
	names := []string{p.name()}
	for p.accept(",") {
		names = append(names, p.name())
	}
	if bracketed {
		p.expect(")")
	}
	return func(r *run, v any) {
		values := list{v}
		if len(names) > 1 {
			if values = r.items(v); len(values) != len(names) {
				fail("cannot unpack %d values into %d", len(values), len(names))
			}
		}
		for i, name := range names {
			r.scope.vars[name] = values[i]
		}
	}
}

func (p *parser) loop() statement {
	bind := p.target()
	p.expect("in")
	source, condition := p.binary(0), constant(true)
	if p.accept("if") {
		condition = p.expression()
	}
	body, end := p.body("endfor", "else")
	otherwise := p.otherwise(end, "endfor")
	return func(r *run) {
		var items list
		all := r.items(r.eval(source))
		r.within(r.scope, func() {
			for _, item := range all {
				if bind(r, item); truth(r.eval(condition)) {
					items = append(items, item)
				}
			}
		})
		for i := 0; i < len(items) && r.jump != "break"; i++ {
			r.jump = ""
			r.within(r.scope, func() {
				bind(r, items[i])
				r.scope.vars["loop"] = &loop{items, i}
				body(r)
			})
		}
		if r.jump = ""; len(items) == 0 {
			otherwise(r)
		}
	}
}

func (p *parser) assignment() statement {
	var bind func(r *run, v any)
	if p.peek(1) == (token{symbol, "."}) {
		name, _, field := p.name(), p.next(), p.name()
		bind = func(r *run, v any) {
			as[*namespace](r.lookup(name)).fields[field] = v
		}
	} else {
		bind = p.target()
	}
	if p.accept("=") {
		value := p.tuple()
		return func(r *run) { bind(r, r.eval(value)) }
	}
	body, _ := p.body("endset")
	return func(r *run) {
		var t text
		r.within(r.scope, func() { t = r.capture(body) })
		bind(r, t)
	}
}

func (p *parser) macro() statement {
	name := p.name()
	var names []string
	var defaults []expression
	p.expect("(")
	p.commas(")", func() {
		names = append(names, p.name())
		value := constant(undefined(names[len(names)-1]))
		if p.accept("=") {
			value = p.expression()
		}
		defaults = append(defaults, value)
	})
	body, _ := p.body("endmacro")
	return func(r *run) {
		outer := r.scope
		outer.vars[name] = function(func(r *run, a arguments) (result any) {
			r.within(outer, func() {
				for i, name := range names {
					r.scope.vars[name] = a.get(i, name, r.eval(defaults[i]))
				}
				result = r.capture(body)
			})
			return result
		})
	}
}
