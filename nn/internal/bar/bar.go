// Package bar draws a progress bar on a terminal. The common library for that links an HTTP server, which a
// program that only trains should not carry.
package bar

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

const cells = 15

// Bar redraws one line. It ignores failures to write.
type Bar struct {
	Out     io.Writer
	Columns func() int // of the terminal

	drawn int // characters
}

// On returns nil unless out is a terminal.
func On(out io.Writer) *Bar {
	file, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &Bar{Out: out, Columns: func() int {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
			return columns
		}
		return 80
	}}
}

// Draw shows done of total, followed by as much of the text as fits: a line that wraps could not be drawn over.
func (b *Bar) Draw(done, total int64, text string) {
	share := min(max(float64(done)/float64(max(total, 1)), 0), 1)
	line := []rune(fmt.Sprintf("%3d%% |%-*s| %s", int(100*share), cells, strings.Repeat("█", int(cells*share)), text))
	line = line[:min(len(line), b.Columns()-1)]
	fmt.Fprintf(b.Out, "\r%-*s", b.drawn, string(line))
	b.drawn = len(line)
}

// Clear leaves the cursor at the start of an empty line. The bar may be nil.
func (b *Bar) Clear() {
	if b != nil && b.drawn > 0 {
		fmt.Fprintf(b.Out, "\r%*s\r", b.drawn, "")
		b.drawn = 0
	}
}
