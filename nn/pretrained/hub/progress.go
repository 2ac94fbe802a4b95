package hub

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const (
	minShownBytes = 1 << 20
	lineInterval  = 15 * time.Second
)

// showing lets downloads share a writer.
var showing sync.Mutex

// progress reports on a download: with a bar on a terminal, and elsewhere with a line now and then.
type progress struct {
	out   io.Writer
	name  string
	bar   *progressbar.ProgressBar
	shown time.Time
}

// show takes a size of -1 for an unknown one.
func (p *progress) show(have, size int64) {
	if p.out == nil || max(have, size) < minShownBytes {
		return
	}
	showing.Lock()
	defer showing.Unlock()
	if file, ok := p.out.(*os.File); p.shown.IsZero() && size > 0 && ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		p.shown, p.bar = time.Now(), progressbar.NewOptions64(size, progressbar.OptionSetWriter(p.out), progressbar.OptionSetWidth(15),
			progressbar.OptionSetDescription(p.name[max(len(p.name)-32, 0):]), progressbar.OptionShowBytes(true),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	if p.bar != nil {
		_ = p.bar.Set64(have)
	} else if time.Since(p.shown) >= lineInterval {
		total := ""
		if p.shown = time.Now(); size >= 0 {
			total = fmt.Sprintf(" of %.1f", float64(size)/1e6)
		}
		fmt.Fprintf(p.out, "downloading %s: %.1f%s MB\n", p.name, float64(have)/1e6, total)
	}
}

func (p *progress) close() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
