package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
)

func readText(path string) string {
	return strings.ReplaceAll(string(tensortest.Must(os.ReadFile(path))), "\r\n", "\n")
}

func TestThePageIsThisProgram(t *testing.T) {
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(readText("../tutorial.md"), -1) {
		blocks = append(blocks, match[1])
	}
	if strings.Join(blocks, "\n") != readText("main.go") {
		t.Error("the Go blocks of ../tutorial.md, with an empty line between them, must equal main.go")
	}
}

func TestTrainsSavesAndServes(t *testing.T) {
	session := regexp.MustCompile("(?s)\\$ printf '(.*?)'[^\n]*\n(.*?)```").FindStringSubmatch(readText("../tutorial.md"))
	path, table := tensortest.Must(filepath.Abs("fruit.csv")), readText("fruit.csv")
	t.Chdir(t.TempDir())
	if err := fit(t.Context(), graph.CPU(), path); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat("curves.png"); err != nil {
		t.Error(err)
	}
	model, schema, err := load()
	if err != nil {
		t.Fatal(err)
	}
	handler := newHandler(graph.CPU(), model, schema)
	post := func(body string) (int, string) {
		w := httptest.NewRecorder()
		handler(w, httptest.NewRequest("POST", "/predict", strings.NewReader(body)))
		return w.Code, w.Body.String()
	}

	if _, got := post(strings.ReplaceAll(session[1], `\n`, "\n")); got != session[2] {
		t.Errorf("the page's request got %q, but the page shows %q", got, session[2])
	}
	_, answer := post(table)
	rows, right := strings.Fields(table)[1:], 0
	for i, class := range strings.Fields(answer) {
		if strings.HasSuffix(rows[i], ","+class) {
			right++
		}
	}
	if right < len(rows)*95/100 {
		t.Errorf("%d of %d rows are right", right, len(rows))
	}
	if status, got := post("weight,width\n1,2\n"); status != http.StatusBadRequest || !strings.Contains(got, `no column "height"`) {
		t.Errorf("a request without a column got %d %s", status, got)
	}
}
