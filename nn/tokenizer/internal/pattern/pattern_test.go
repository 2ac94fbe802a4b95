package pattern

import (
	"reflect"
	"regexp"
	"testing"
	"unicode/utf8"
)

// shared is syntax that means the same here as in package regexp.
var shared = regexp.MustCompile(`^(?:[a-c.|()]|\[\^?[a-c]+\]|[a-c.\]][*+?]\??[a-c]|\)[+?][a-c])*$`)

func FuzzFind(f *testing.F) {
	for _, source := range []string{`a|ab`, `(a|bc)+c`, `a*?b|[^a]`, `(|a)b*c`, ``, `(?i:é)\p{L}{2,}(?<!a)[\s&&[^\n]]++\b`} {
		f.Add(source, "abcbcc éaab\n")
	}
	f.Fuzz(func(t *testing.T, source, text string) {
		if !utf8.ValidString(source) || !utf8.ValidString(text) || text == "" {
			return
		}
		p, err := new(Compiler).Compile(source)
		if err != nil {
			return
		}
		var got [][]int
		var budget Budget
		budget.Grant(len(text))
		err = p.Find([]byte(text), &budget, func(start, end int) { got = append(got, []int{start, end}) })
		if peer, peerErr := regexp.Compile(source); err == nil && peerErr == nil && shared.MatchString(source) {
			if want := peer.FindAllStringIndex(text, -1); !reflect.DeepEqual(got, want) {
				t.Errorf("%#q in %q: got %v, want %v", source, text, got, want)
			}
		}
	})
}
