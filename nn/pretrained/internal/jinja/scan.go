package jinja

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

type kind int

const (
	atEnd    kind = iota
	verbatim      // text outside of tags
	symbol        // an operator, or the end of a tag
	word
	number
	quoted
)

type token struct {
	kind kind
	text string
}

var (
	tagStart = regexp.MustCompile(`\{[{%#][-+]?`)
	lexeme   = regexp.MustCompile(`(?s)^(?:([\pL_][\pL\d_]*)|(\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)|('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|[=!<>]=|//|\*\*|[-+*/%~<>=()\[\]{},.:|])`)
	newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// scan splits a template, and drops white space as trim_blocks, lstrip_blocks and the signs in tags ask.
func scan(s string) (tokens []token) {
	s = strings.TrimSuffix(newlines.Replace(s), "\n")
	for atLineStart := true; ; {
		at := tagStart.FindStringIndex(s)
		if at == nil {
			return append(tokens, token{verbatim, s})
		}
		before, open, sign := s[:at[0]], s[at[0]:at[0]+2], s[at[0]+2:at[1]]
		line := strings.LastIndexByte(before, '\n') + 1
		if sign == "-" {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		} else if sign == "" && open != "{{" && (line > 0 || atLineStart) && strings.TrimSpace(before[line:]) == "" {
			before = before[:line]
		}
		tokens, s = append(tokens, token{verbatim, before}), s[at[1]:]
		if open == "{#" {
			end := strings.Index(s, "#}")
			if end < 0 {
				fail("a comment is not closed")
			}
			sign, s = s[max(end-1, 0):end], s[end+2:]
		} else {
			tokens, sign, s = scanTag(append(tokens, token{symbol, open}), s, map[string]string{"{{": "}}", "{%": "%}"}[open])
		}
		rest := s
		if sign == "-" {
			s = strings.TrimLeftFunc(s, unicode.IsSpace)
		} else if sign != "+" && open != "{{" {
			s = strings.TrimPrefix(s, "\n")
		}
		atLineStart = strings.HasSuffix(rest[:len(rest)-len(s)], "\n")
	}
}

// scanTag adds the tokens of a tag, and returns the sign before its end and what follows it.
func scanTag(tokens []token, s, end string) (_ []token, sign, rest string) {
	for braces := 0; ; {
		s = strings.TrimLeftFunc(s, unicode.IsSpace)
		for _, sign := range []string{"", "-", "+"} {
			if rest, ok := strings.CutPrefix(s, sign+end); ok && braces == 0 {
				return append(tokens, token{symbol, end}), sign, rest
			}
		}
		m := lexeme.FindStringSubmatch(s)
		if m == nil {
			fail("expected %s at %.20q", end, s)
		}
		t := token{symbol, m[0]}
		switch {
		case m[1] != "":
			t.kind = word
		case m[2] != "":
			t.kind = number
		case m[3] != "":
			t = token{quoted, unescape(m[3][1 : len(m[3])-1])}
		case t.text == "{":
			braces++
		case t.text == "}":
			braces--
		}
		tokens, s = append(tokens, t), s[len(m[0]):]
	}
}

// unescape reads the inside of a Python string, where a backslash that begins no escape stands for itself.
func unescape(s string) string {
	var out strings.Builder
	for s != "" {
		c, _, rest, err := strconv.UnquoteChar(s, 0)
		switch {
		case err == nil:
			out.WriteRune(c)
		case s[1] == '\n':
			rest = s[2:]
		case s[1] == '\'' || s[1] == '"':
			out.WriteByte(s[1])
			rest = s[2:]
		default:
			out.WriteByte('\\')
			rest = s[1:]
		}
		s = rest
	}
	return out.String()
}
