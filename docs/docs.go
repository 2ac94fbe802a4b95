// Package docs holds Reef's manual, so that examples/search can read it wherever it runs.
package docs

import "embed"

// Pages has the Markdown files.
//
//go:embed *.md
var Pages embed.FS
