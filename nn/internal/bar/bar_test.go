package bar

import (
	"strings"
	"testing"
)

func TestALineFitsAndCoversTheOneBefore(t *testing.T) {
	var out strings.Builder
	if On(&out) != nil {
		t.Error("a string is no terminal")
	}
	b := &Bar{Out: &out, Columns: func() int { return 31 }}
	b.Draw(1, 5, "a text that is too long")
	b.Draw(9, 5, "é")
	b.Clear()
	b.Clear()
	want := "\r 20% |███            | a text " + "\r100% |███████████████| é      " + "\r" + strings.Repeat(" ", 24) + "\r"
	if out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
