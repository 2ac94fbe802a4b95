package main

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
)

func TestTrainsAndServes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model")
	scores, err := fit(graph.CPU(), customers(4000), path)
	if err != nil || !(scores["auc"] > 0.83) {
		t.Fatalf("got %v and %v", scores, err)
	}
	handler, err := load(graph.CPU(), path)
	if err != nil {
		t.Fatal(err)
	}
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(sampleRecord) }
	for body, want := range map[string]string{
		sampleRecord: `^0\.[89]`,
		with("basic", "Team", "2024-11-30", "2020-02-05"): `^0\.0`,
		with("2024-11-30", "soon"):                        `"joined": "soon" is not a date`,
		with("spend", "spent"):                            `needs one key "spend"`,
	} {
		w := httptest.NewRecorder()
		if handler(w, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(body))); !regexp.MustCompile(want).Match(w.Body.Bytes()) {
			t.Errorf("%s: got %q, want %s", body, w.Body, want)
		}
	}
}
