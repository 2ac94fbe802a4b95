package train

import (
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/reef-ml/reef/nn/internal/bar"
)

// How often progress is shown within an epoch. Each time waits for the device.
var (
	barInterval  = 250 * time.Millisecond
	lineInterval = 15 * time.Second
)

// progress reports on a run. A failure to write is no reason to stop training, so it ignores them.
type progress struct {
	out    io.Writer
	bar    *bar.Bar // nil unless out is a terminal
	epochs int

	done, total         int64     // steps since start
	start, first, shown time.Time // first is when the first step ended
	// The sums of the epoch when it was last shown, so that the loss is that of the steps since.
	loss, examples float64
}

var barOn = bar.On

func newProgress(out io.Writer, epochs int, steps float64) *progress {
	if out == nil {
		out = os.Stderr
	}
	// The limit is for a run that only Patience is meant to end.
	return &progress{out: out, bar: barOn(out), epochs: epochs, total: int64(min(steps, 1<<53)), start: time.Now(), shown: time.Now()}
}

// step counts a step, and now and then shows the loss.
func (p *progress) step(epoch int, t *tally) error {
	if p.done++; p.done == 1 {
		p.first = time.Now()
	}
	interval := lineInterval
	if p.bar != nil {
		interval = barInterval
	}
	if p.out == io.Discard || time.Since(p.shown) < interval {
		return nil
	}
	sums, err := t.read()
	if err != nil {
		return err
	}
	loss := (sums[metricsAt] - p.loss) / (sums[examplesAt] - p.examples)
	p.loss, p.examples, p.shown = sums[metricsAt], sums[examplesAt], time.Now()
	text := fmt.Sprintf("epoch %d/%d  loss %s  %s", epoch, p.epochs, formatScore(loss), p.pace())
	if p.bar == nil {
		p.line("%s  (step %.0f)", text, sums[batchesAt])
		return nil
	}
	p.bar.Draw(p.done, p.total, text)
	return nil
}

// pace leaves out the first step once there are others, since compiling it may take seconds.
func (p *progress) pace() string {
	steps, since := p.done, p.start
	if p.done > 1 {
		steps, since = p.done-1, p.first
	}
	rate := float64(steps) / max(time.Since(since).Seconds(), 1e-9)
	text := fmt.Sprintf("%.3g steps/s", rate)
	if rate >= 100 {
		text = fmt.Sprintf("%.0f steps/s", rate)
	}
	if left := float64(p.total-p.done) / rate; left > 0 && left < 1e9 {
		text += fmt.Sprintf("  %v left", time.Duration(math.Ceil(left))*time.Second)
	}
	return text
}

func (p *progress) endEpoch(number int, e Epoch) {
	text := fmt.Sprintf("epoch %d/%d%s", number, p.epochs, formatScores(e.Train))
	if e.Validation != nil {
		text += "  | validation" + formatScores(e.Validation)[min(1, len(e.Validation)):]
	}
	p.line("%s  | %s", text, p.pace())
	p.loss, p.examples, p.shown = 0, 0, time.Now()
}

func formatScores(scores Scores) (text string) {
	for _, name := range scores.Names() {
		text += fmt.Sprintf("  %s %s", name, formatScore(scores[name]))
	}
	return text
}

func formatScore(v float64) string {
	if size := max(v, -v); size != 0 && size < 1e-3 || size >= 1e6 {
		return fmt.Sprintf("%.2e", v)
	}
	return fmt.Sprintf("%.4f", v)
}

// line writes a line where the bar was, which is drawn again below it.
func (p *progress) line(format string, args ...any) {
	p.close()
	fmt.Fprintf(p.out, format+"\n", args...)
}

func (p *progress) close() { p.bar.Clear() }
