package hub

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/reef-ml/reef/nn/internal/bar"
)

const (
	minShownBytes = 1 << 20
	barInterval   = 100 * time.Millisecond
	lineInterval  = 15 * time.Second
)

// showing lets downloads share a writer.
var showing sync.Mutex

// progress reports on a download: with a bar on a terminal, and elsewhere with a line now and then.
type progress struct {
	out   io.Writer
	name  string
	bar   *bar.Bar
	shown time.Time
}

// show takes a size of -1 for an unknown one.
func (p *progress) show(have, size int64) {
	if p.out == nil || max(have, size) < minShownBytes {
		return
	}
	showing.Lock()
	defer showing.Unlock()
	if p.shown.IsZero() && size > 0 {
		p.bar = bar.On(p.out)
	}
	if since := time.Since(p.shown); since < barInterval || p.bar == nil && since < lineInterval {
		return
	}
	total := ""
	if p.shown = time.Now(); size >= 0 {
		total = fmt.Sprintf(" of %.1f", float64(size)/1e6)
	}
	if amount := fmt.Sprintf("%.1f%s MB", float64(have)/1e6, total); p.bar != nil {
		p.bar.Draw(have, size, amount+"  "+p.name)
	} else {
		fmt.Fprintf(p.out, "downloading %s: %s\n", p.name, amount)
	}
}

func (p *progress) close() { p.bar.Clear() }
