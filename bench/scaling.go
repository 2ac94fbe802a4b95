package main

import (
	"fmt"
	"io"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// onThreads is Reef with GOMAXPROCS set for its turn.
type onThreads struct {
	*reef
	threads int
}

func (o onThreads) time(repeats int) (float64, error) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(o.threads))
	return o.reef.time(repeats)
}

// reportScaling times Reef against itself: at sizes that are no multiples of 8, at
// ten times the size, and on one thread. Each figure is the time per byte or
// operation, relative to that of the usual workload.
func reportScaling(out io.Writer, dev graph.Device, wanted *regexp.Regexp, rounds int) error {
	gpu, threads := dev != graph.CPU(), runtime.GOMAXPROCS(0)
	usual := workloads(sizesFor(gpu, false, 1))
	variants := [][]workload{usual, workloads(sizesFor(gpu, true, 1)), workloads(sizesFor(gpu, false, 10)), usual}
	fmt.Fprint(out, "| Workload | Odd sizes | Ten times the size | One thread |\n|---|--:|--:|--:|\n")
	for i, w := range usual {
		if !wanted.MatchString(w.name) {
			continue
		}
		var peers []peer
		for j, variant := range variants {
			own := onThreads{threads: threads}
			if j == len(variants)-1 {
				own.threads = 1
			}
			p, err := newProblem(variant[i])
			if err == nil {
				own.reef, err = newReef(dev, p)
			}
			if err == nil {
				_, err = own.results()
			}
			if err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
			peers = append(peers, own)
		}
		times, err := takeTurns(peers, rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		perUnit := func(j int) float64 { return times[j].median() / (variants[j][i].bytes + variants[j][i].flops) }
		fmt.Fprintf(out, "| %s | %.2f× | %.2f× | %.2f× |\n", w.name, perUnit(1)/perUnit(0), perUnit(2)/perUnit(0), perUnit(3)/perUnit(0))
	}
	return nil
}

// reportRealScaling continues that table. Ten times the size is ten times the batch, which streams and generators do not have.
func reportRealScaling(out io.Writer, dev graph.Device, reals []realWorkload, rounds int) error {
	for _, w := range reals {
		if w.Stream || strings.HasSuffix(w.Twin, ".generator") || w.Twin == "ode.Solver" {
			continue
		}
		s := &server{reef: reef{dev: dev}, w: w}
		if err := s.load(""); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		tenfold, err := graph.Eval(dev, func(_ *graph.Graph, in []node) (out []node) {
			for _, x := range in {
				out = append(out, ops.Concat(0, slices.Repeat([]node{x}, 10)...))
			}
			return out
		}, s.batches[0]...)
		var peers []peer
		for i, in := range [][]*storage.Tensor{s.batches[0], tenfold, s.batches[0]} {
			own := onThreads{&reef{dev: dev, f: s.f, in: in}, []int{runtime.GOMAXPROCS(0), 1}[i/2]}
			if peers = append(peers, own); err == nil {
				own.out, err = s.f.Call(in...)
			}
		}
		var times []timing
		if err == nil {
			times, err = takeTurnsOf(roundSeconds, 1, peers, rounds)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		fmt.Fprintf(out, "| %s | | %.2f× | %.2f× |\n", w.name, times[1].median()/10/times[0].median(), times[2].median()/times[0].median())
	}
	return nil
}
