package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/nn/pretrained"
)

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "data.tsv")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTunesSavesAndServes(t *testing.T) {
	j := job{families.Folder(t, "bert", "wordpiece"), file(t, strings.Repeat("alive\tcoral fish\r\ndead\tstone\n\n", 12)), t.TempDir(), 30}
	classifier, err := j.run(t.Context(), graph.CPU(), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	post := func(body string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		routes(classifier).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/classify", strings.NewReader(body)))
		return w
	}
	var got [][]pretrained.Label
	if err := json.Unmarshal(post(`{"texts": ["stone", "coral fish"]}`).Body.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	if got[0][0].Name != "dead" || got[1][0].Name != "alive" {
		t.Errorf("got %v", got)
	}
	for _, body := range []string{"", "{}", `{"texts": [1]}`, `{"texts": ["` + strings.Repeat("a", maxBytes) + `"]}`, `{"texts": [` + strings.Repeat(`"",`, maxTexts) + `""]}`} {
		if w := post(body); w.Code != http.StatusBadRequest {
			t.Errorf("%.20q gets %d: %s", body, w.Code, w.Body)
		}
	}
}

func TestRead(t *testing.T) {
	if examples, labels, err := read(""); len(examples) != 72 || len(labels) != 3 || err != nil {
		t.Errorf("the built-in data has %d examples and the labels %q: %v", len(examples), labels, err)
	}
	for content, want := range map[string]string{"a\tb\nc d": "line 2", "a\tb": "at least two", "": "at least two"} {
		if _, _, err := read(file(t, content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", content, err, want)
		}
	}
}
