package pattern

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

const unbounded = math.MaxInt

// A piece is a parsed part of a pattern.
type piece struct {
	node        node
	size        int // in nodes
	least, most int // characters that it matches
}

// Compiler bounds the work of all the patterns that it compiles. Its zero value is ready for use.
type Compiler struct{ work int }

type parser struct {
	*Compiler
	rest string
	fold bool // ignore case
	err  error
}

// Compile compiles a regular expression. Syntax that it does not know is an error.
func (c *Compiler) Compile(source string) (*Pattern, error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("a pattern is longer than %d bytes", maxSource)
	}
	p := parser{Compiler: c, rest: source}
	whole := p.choices()
	if p.spend(whole.size); p.rest != "" {
		p.fail("an unopened group")
	}
	if p.err != nil {
		return nil, fmt.Errorf("pattern %#.60q: %w", source, p.err)
	}
	return &Pattern{source, whole.node(accept)}, nil
}

// fail records the first fault and ends the input.
func (p *parser) fail(what string) {
	if p.err == nil {
		p.err = fmt.Errorf("%s is not supported, before %#.20q", what, p.rest)
	}
	p.rest = ""
}

func (p *parser) spend(work int) {
	if p.work += work; p.work > maxWork {
		p.fail("so much repetition, or so many classes,")
	}
}

func (p *parser) eat(prefix string) (ok bool) {
	p.rest, ok = strings.CutPrefix(p.rest, prefix)
	return ok
}

// plus adds lengths, of which either may be unbounded.
func plus(a, b int) int { return a + min(b, unbounded-a) }

func (p *parser) choices() piece {
	var nodes []node
	all := piece{least: unbounded}
	for more := true; more; more = p.eat("|") {
		one := p.sequence()
		nodes = append(nodes, one.node)
		all = piece{either(nodes), all.size + one.size + 1, min(all.least, one.least), max(all.most, one.most)}
	}
	return p.bounded(all)
}

func (p *parser) bounded(x piece) piece {
	if x.size > maxSize {
		p.fail("so much repetition")
		return piece{node: sequence(nil)}
	}
	return x
}

func (p *parser) sequence() (all piece) {
	var nodes []node
	for p.rest != "" && p.rest[0] != '|' && p.rest[0] != ')' {
		one := p.term()
		nodes = append(nodes, one.node)
		all = p.bounded(piece{nil, all.size + one.size, all.least + one.least, plus(all.most, one.most)})
	}
	all.node = sequence(nodes)
	return all
}

// term parses an anchor, or a group or a set with its quantifiers.
func (p *parser) term() piece {
	for name, holds := range anchors {
		if p.eat(name) {
			return piece{node: check(holds), size: 1}
		}
	}
	if _, _, _, ok := p.quantifier(); ok {
		p.fail("a quantifier of nothing")
	}
	var x piece
	single := func(int, int) node { return nil }
	if p.eat("(") {
		x = p.group()
	} else {
		set := p.set()
		p.spend(len(set.Ranges))
		single = func(least, most int) node { return run(set, least, most) }
		x = piece{single(1, 1), 1, 1, 1}
	}
	for first := true; ; first = false {
		least, most, mode, ok := p.quantifier()
		if !ok {
			return x
		}
		n, size := single(least, most), 1
		if n == nil || !first || mode == '?' {
			if most == unbounded && x.least == 0 {
				p.fail("repeating what may be empty")
			}
			copies := most
			if most == unbounded {
				copies = least + 1
			}
			n, size = repeat(x.node, least, most, mode == '?'), (x.size+1)*max(copies, 1)
		}
		if mode == '+' {
			n = atomic(n)
		}
		if x.most < maxSize && most != unbounded {
			most *= x.most
		} else {
			most = unbounded
		}
		x = p.bounded(piece{n, size, min(x.least*least, maxSize), most})
	}
}

// quantifier parses one if there is one. Its mode is '?' for lazy, '+' for possessive, or 0.
func (p *parser) quantifier() (least, most int, mode byte, ok bool) {
	modes := "?+"
	switch {
	case p.eat("?"):
		most = 1
	case p.eat("*"):
		most = unbounded
	case p.eat("+"):
		least, most = 1, unbounded
	case strings.HasPrefix(p.rest, "{"):
		inside, rest, closed := strings.Cut(p.rest[1:], "}")
		lo, hi, ranged := strings.Cut(inside, ",")
		if !closed || lo+hi == "" || strings.Trim(lo+hi, "0123456789") != "" {
			return 0, 0, 0, false // a plain brace
		}
		// In this syntax {n}? and {n,m}+ are each two quantifiers.
		if p.rest, modes = rest, "?"; !ranged {
			hi, modes = lo, ""
		}
		if least, most = p.count("0"+lo), unbounded; hi != "" {
			most = p.count(hi)
		}
		if least > most {
			p.fail("a reversed count")
			most = least
		}
	default:
		return 0, 0, 0, false
	}
	if p.rest != "" && strings.IndexByte(modes, p.rest[0]) >= 0 {
		mode, p.rest = p.rest[0], p.rest[1:]
	}
	return least, most, mode, true
}

func (p *parser) count(digits string) int {
	n, err := strconv.ParseUint(digits, 10, 15)
	if err != nil {
		p.fail("so large a count")
	}
	return int(n)
}

// group parses what follows an opening parenthesis.
func (p *parser) group() piece {
	defer func(fold bool) { p.fold = fold }(p.fold)
	kind := ""
	for _, k := range []string{"?:", "?i:", "?i)", "?>", "?=", "?!", "?<=", "?<!", "?"} {
		if p.eat(k) {
			kind = k
			break
		}
	}
	if kind == "?" {
		p.fail("this kind of group")
	}
	p.fold = p.fold || strings.HasPrefix(kind, "?i")
	x := p.choices()
	if kind != "?i)" && !p.eat(")") { // (?i) holds to the end of the group around it
		p.fail("an unclosed group")
	}
	switch kind {
	case "?>":
		x.node = atomic(x.node)
	case "?=", "?!":
		x = piece{node: look(x.node, 0, kind == "?="), size: x.size}
	case "?<=", "?<!":
		if x.least != x.most {
			p.fail("a look-behind of varying length")
		}
		x = piece{node: look(x.node, x.least, kind == "?<="), size: x.size}
	}
	p.spend(x.size) // a look-around is built even if {0} then drops it
	return x
}
