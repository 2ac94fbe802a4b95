package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFolderThatIsHalfReplacedHasNoConfig(t *testing.T) {
	dir := t.TempDir()
	save := func(config, rest string) error {
		return Folder{Config: "config", Weights: "weights"}.Write(dir, func(staged string) (err error) {
			for name, text := range map[string]string{"config": config, "weights": rest, "vocabulary": config} {
				err = errors.Join(err, os.WriteFile(filepath.Join(staged, name), []byte(text), 0o600))
			}
			return err
		})
	}
	config, vocabulary := filepath.Join(dir, "config"), filepath.Join(dir, "vocabulary")
	if err := save("a", "1"); err != nil {
		t.Fatal(err)
	}
	// A link keeps the file's number from being used again.
	kept := filepath.Join(t.TempDir(), "kept")
	if err := errors.Join(os.Link(config, kept), save("a", "2")); err != nil {
		t.Fatal(err)
	}
	before, _ := os.Stat(kept)
	if after, err := os.Stat(config); err != nil || !os.SameFile(before, after) {
		t.Errorf("new weights alone replaced the config too: %v", err)
	}

	// No file can take the place of this folder, so the save ends where a crash might.
	if err := errors.Join(os.Remove(vocabulary), os.MkdirAll(filepath.Join(vocabulary, "inside"), 0o700)); err != nil {
		t.Fatal(err)
	}
	err := save("b", "3")
	if _, absent := os.Stat(config); err == nil || absent == nil {
		t.Fatalf("the save returned %v, and the config is still there", err)
	}
	_, rest, _ := strings.Cut(err.Error(), "the rest of the files are in ")
	if text, err := os.ReadFile(filepath.Join(rest, "config")); string(text) != "b" {
		t.Errorf("the new config is lost: %v", err)
	}
}
