// Package docs holds Reef's manual, so that examples/search can read it wherever it runs.
package docs

import (
	"embed"
	"io/fs"
)

//go:embed *.md
var pages embed.FS

// Pages returns the Markdown files. Their names and text change from release to release.
func Pages() fs.FS { return pages }
