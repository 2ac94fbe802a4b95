package train

import (
	"io"
	"testing"

	"github.com/reef-ml/reef/nn/internal/bar"
)

// ShowEveryStep makes progress appear after each step, as it would on a terminal or in a file.
func ShowEveryStep(t *testing.T, terminal bool) {
	drawing, line, was := barInterval, lineInterval, barOn
	t.Cleanup(func() { barInterval, lineInterval, barOn = drawing, line, was })
	if barInterval, lineInterval, barOn = 0, 0, bar.On; terminal {
		barOn = func(out io.Writer) *bar.Bar { return &bar.Bar{Out: out, Columns: func() int { return 120 }} }
	}
}
