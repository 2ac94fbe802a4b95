package jinja

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/testing/tensortest"
)

func render(source string, vars map[string]any) (string, []Span, error) {
	t, err := Parse(source)
	if err != nil {
		return "", nil, err
	}
	return t.Render(vars)
}

type reference struct {
	Source, File string
	Variables    map[string]json.RawMessage
	Text         *string // nil for an error
}

func references(t testing.TB) (cases []reference) {
	if err := json.Unmarshal(tensortest.Must(os.ReadFile("testdata/cases.json")), &cases); err != nil {
		t.Fatal(err)
	}
	for i, c := range cases {
		if c.File != "" {
			cases[i].Source = string(tensortest.Must(os.ReadFile(filepath.Join("testdata", c.File))))
		}
	}
	return cases
}

func TestAgreesWithJinja2(t *testing.T) {
	for _, c := range references(t) {
		vars := map[string]any{}
		for name, v := range c.Variables {
			vars[name] = v
		}
		switch got, _, err := render(c.Source, vars); {
		case c.Text == nil && err == nil:
			t.Errorf("%.80q gave %q, want an error", c.Source, got)
		case c.Text != nil && (err != nil || got != *c.Text):
			t.Errorf("%.80q gave\n%q, %v; want\n%q", c.Source, got, err, *c.Text)
		}
	}
}

func TestFollowsAUsersText(t *testing.T) {
	for source, want := range map[string][]string{
		"<{{ u }}>{{ t }}":                 {" é<a>\n"},
		"{{ ('<' + u | trim + '>')[1:] }}": {"é<a>"},
		"{{ u.split('<') | join('<') }}":   {" é", "a>\n"},
		"{{ u.upper().replace('A', t) }}":  {" É<", ">\n"},
		"{{ [u] | tojson }}":               {` é<a>\n`},
		"{% set x %}{{ u[2:5] }}{% endset %}{% for c in x %}{{ c }}{% endfor %}": {"<a>"},
		"{{ j | tojson }}": {"k", "v"},
	} {
		text, spans, err := render(source, map[string]any{"u": " é<a>\n", "t": Trusted("<s>"), "j": json.RawMessage(`{"k": "v"}`)})
		var got []string
		for _, s := range spans {
			got = append(got, text[s.Start:s.End])
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: the user's parts are %q, %v; want %q", source, got, err, want)
		}
	}
}

func TestBoundsItsWork(t *testing.T) {
	repeat := func(first, step, last string) string {
		return "{% set n = namespace(x=" + first + ") %}{% for i in range(1000) %}{% set n.x = " + step + " %}{% endfor %}" + last
	}
	for _, c := range [][2]string{
		{"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "too much"},
		{"{{ range(1000000000) }}", "a range"},
		{"{{ 'abc' * 2000000000 }}", "too much"},
		{"{{ 9 ** 999 }}", "too large"},
		{"{{ ('a' * 100000).find('a' * 50000 + 'b') }}", "too much"},
		{"{{ ('a' * 10000).replace('a', 'b' * 100000) }}", "too much"},
		{repeat("'a'", "n.x ~ n.x", ""), "too much"},
		{repeat("[1]", "n.x + n.x", ""), "too much"},
		{repeat("1", "[n.x, n.x] if i < 99 else n.x", "{{ n.x == n.x }}"), "too much"},
		{repeat("1", "[n.x]", "{{ n.x }}"), "deep"},
		{"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deep"},
		{"{{ " + strings.Repeat("(", 1000) + " }}", "deep"},
		{"{{ " + strings.Repeat("-", 1000) + "1 }}", "deep"},
		{"{{ 1" + strings.Repeat("|int", 1000) + " }}", "deep"},
		{strings.Repeat("{% if 1 %}", 1000), "deep"},
		{strings.Repeat(" ", maxSource+1), "the limit"},
		{"{% include 'x' %}", `"include"`},
		{"{{ 1 | wordwrap }}", `"wordwrap"`},
	} {
		if _, _, err := render(c[0], nil); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.80s: got %v, want an error with %q", c[0], err, c[1])
		}
	}
}

func FuzzRender(f *testing.F) {
	for _, c := range references(f) {
		f.Add(c.Source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		text, spans, _ := render(source, map[string]any{"messages": []any{map[string]any{"role": Trusted("user"), "content": "é"}}})
		if n := len(spans); n > 0 && spans[n-1].End > len(text) {
			t.Errorf("the span %v is outside of %q", spans[n-1], text)
		}
	})
}
