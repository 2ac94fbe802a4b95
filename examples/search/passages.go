package main

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
)

// passage is a paragraph or a part of a list, under its heading.
type passage struct {
	file          string
	line          int
	heading, text string
}

func (p passage) String() string { return p.heading + ": " + p.text }

// enough is the length in bytes after which a passage takes no more lines, so that the embedder sees all of it.
const enough = 500

// readPassages splits the Markdown files of a folder, and leaves out their tables and blocks of code.
func readPassages(pages fs.FS) (passages []passage, err error) {
	entries, err := fs.ReadDir(pages, ".")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".md" {
			continue
		}
		content, err := fs.ReadFile(pages, entry.Name())
		if err != nil {
			return nil, err
		}
		heading, inCode, open := entry.Name(), false, false
		for i, line := range strings.Split(string(content), "\n") {
			switch line = strings.TrimSpace(line); {
			case strings.HasPrefix(line, "```"):
				inCode, open = !inCode, false
			case inCode || line == "" || line[0] == '|':
				open = false
			case strings.HasPrefix(line, "#"):
				heading, open = strings.TrimLeft(line, "# "), false
			case open && len(passages[len(passages)-1].text) < enough:
				passages[len(passages)-1].text += " " + line
			default:
				passages, open = append(passages, passage{entry.Name(), i + 1, heading, line}), true
			}
		}
	}
	if len(passages) == 0 {
		return nil, errors.New("there is no text in .md files")
	}
	return passages, nil
}
