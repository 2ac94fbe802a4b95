package main

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"strings"
)

var titles = map[string]string{
	reefSide: reefSide, cachedSide: cachedSide, importedSide: importedSide,
	eagerPeer: "Eager", replayPeer: "Replay", compiledPeer: "Compiled", ortPeer: "ORT",
}

// columns returns the sides that have a time, and those that have a first call.
func (s *suite) columns() (timed, started []string) {
	if timed = append([]string{reefSide}, s.peers...); s.exports {
		timed = slices.Insert(timed, 1, importedSide)
	}
	if s.gpu {
		return timed, slices.Insert(slices.Clone(timed), 1, cachedSide)
	}
	return timed, timed
}

func (s *suite) writeHeader(out io.Writer) {
	list := func(names []string, separator string) string {
		var all []string
		for _, name := range names {
			all = append(all, titles[name])
		}
		return strings.Join(all, separator)
	}
	timed, started := s.columns()
	fmt.Fprintf(out, "\n| Workload | %s | Ratio | Of limit | First call, s: %s | Peak, MiB: %s | Check |\n|---|%s\n",
		list(timed, " | "), list(started, " / "), list(timed, " / "), strings.Repeat("--:|", len(timed)+5))
}

func (s *suite) writeRow(out io.Writer, c *contest, l limits) row {
	list := func(names []string, separator string, figure func(*side) string) string {
		all := slices.Repeat([]string{"–"}, len(names))
		for i, name := range names {
			if s := c.side(name); s != nil {
				all[i] = figure(s)
			}
		}
		return strings.Join(all, separator)
	}
	r := row{workload: workload{name: c.name, bytes: c.bytes}, reef: c.own[0].warm}
	for _, p := range c.peers {
		if p.err == nil {
			r.torch = faster(r.torch, p.warm)
		}
	}
	share := ""
	if c.bytes > 0 {
		share = fmt.Sprintf("%.0f%%", 100*l.share(r.workload, r.reef.median()))
	} else if c.least > 0 {
		share = fmt.Sprintf("%.0f%%", 100*c.least/r.reef.median())
	}
	timed, started := s.columns()
	fmt.Fprintf(out, "| %s | %s | %s | %s | %s | %s | %s |\n", c.name,
		list(timed, " | ", func(s *side) string { return s.warm.String() }), r.ratio(r.torch), share,
		list(started, " / ", func(s *side) string { return threeDigits(s.firstCall()) }), list(timed, " / ", mebibytes), c.verdict())
	return r
}

// faster returns the timing with the lower median. a may be empty.
func faster(a, b timing) timing {
	if len(a) == 0 || b.median() < a.median() {
		return b
	}
	return a
}

func threeDigits(v float64) string {
	return fmt.Sprintf("%.*f", max(2-int(math.Floor(math.Log10(v))), 0), v)
}

func mebibytes(s *side) string {
	if s.peak <= 0 {
		return "–"
	}
	return fmt.Sprint(s.peak >> 20)
}

// verdict is the largest difference from the peers. Without peers it is a checksum of Reef's results, to compare builds by.
func (c *contest) verdict() string {
	worst, err := c.check()
	text := fmt.Sprintf("%.1e", worst)
	if !slices.ContainsFunc(c.peers, func(p *side) bool { return len(p.cold.Values) > 0 }) {
		text = fmt.Sprintf("#%08x", crc32.ChecksumIEEE(fmt.Append(nil, c.own[0].cold.Values)))
	}
	if errors.Is(err, errWrong) {
		return text + " WRONG"
	}
	return text
}

const (
	firstFew     = 5
	streamHeader = `
| Workload | Side | Whole stream | Ratio | First call, ms | First 5, ms | The rest, ms each | Slowest of the rest, ms | Slowest of the last half, ms | Peak, MiB | Check |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|
`
)

// writeStream prints a line for each side, with the details of its median run. A stream that was cut short has no ratio.
// The result has the times of Reef's last side.
func writeStream(out io.Writer, runs []*contest) row {
	first := runs[0]
	totals := func(name string) (times timing, median *side) {
		var all []*side
		for _, c := range runs {
			if s := c.side(name); s != nil && len(s.cold.Seconds) == c.Calls {
				all, times = append(all, s), append(times, sum(s.cold.Seconds))
			}
		}
		if len(all) == 0 {
			return nil, first.side(name)
		}
		return times, all[slices.Index(times, times.median())]
	}
	r := row{workload: workload{name: first.name}}
	for _, p := range first.peers {
		if times, _ := totals(p.name); len(times) > 0 {
			r.torch = faster(r.torch, times)
		}
	}
	for _, each := range first.sides() {
		times, s := totals(each.name)
		if s == nil {
			continue
		}
		calls := s.cold.Seconds
		whole, ratio, verdict := times.String(), "", ""
		if len(times) == 0 {
			whole = fmt.Sprintf("only %d of %d calls in %s s", len(calls), first.Calls, threeDigits(sum(calls)))
		} else if slices.Contains(first.own, each) {
			r.reef = times
			ratio = r.ratio(r.torch)
		}
		if each.name == reefSide {
			verdict = first.verdict()
		}
		slowest := func(from int) string {
			longest := slices.Max(calls[from:])
			return fmt.Sprintf("%s (call %d)", threeDigits(1e3*longest), slices.Index(calls, longest)+1)
		}
		later := " |  |  | "
		if len(calls) > firstFew {
			later = fmt.Sprintf("%s | %s | %s | %s", threeDigits(1e3*sum(calls[:firstFew])),
				threeDigits(1e3*sum(calls[firstFew:])/float64(len(calls)-firstFew)), slowest(firstFew), slowest(len(calls)/2))
		}
		fmt.Fprintf(out, "| %s | %s | %s | %s | %s | %s | %s | %s |\n",
			first.name, titles[s.name], whole, ratio, threeDigits(1e3*calls[0]), later, mebibytes(s), verdict)
	}
	if len(r.reef) == 0 {
		r.torch = nil
	}
	return r
}
