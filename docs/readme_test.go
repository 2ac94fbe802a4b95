package docs_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheReadmeListsEveryPage(t *testing.T) {
	readme, err := os.ReadFile("../README.md")
	pages, _ := filepath.Glob("*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("there are %d pages, and the error %v", len(pages), err)
	}
	_, table, _ := strings.Cut(string(readme), "\n| [Tutorial]")
	for _, page := range pages {
		if !strings.Contains(table, "(docs/"+page+")") {
			t.Errorf("the README's table of pages lacks %s", page)
		}
	}
}
