package main

import (
	"fmt"
	"log"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

// timing is the seconds per repeat in each round.
type timing []float64

func (t timing) median() float64 { return slices.Sorted(slices.Values(t))[len(t)/2] }

// spread is the range of the rounds, relative to their median.
func (t timing) spread() float64 { return (slices.Max(t) - slices.Min(t)) / t.median() }

// row is the outcome of one workload. A peer that did not run has no timing.
type row struct {
	workload
	reef, torch, stock timing // for a real model, torch is the best peer's
	compile            time.Duration
	allocations        float64 // per call
}

// session is what all workloads of one run share.
type session struct {
	dev      graph.Device
	python   *python // or nil
	compiled bool
	profile  bool
	stock    bool
	rounds   int
}

// A round runs each peer for about this long.
const roundSeconds = 0.04

// takeTurns alternates the peers, since a machine's speed drifts. A first round finds their repeats.
func takeTurns(peers []peer, rounds int) ([]timing, error) {
	return takeTurnsOf(roundSeconds, 2, peers, rounds)
}

func takeTurnsOf(turn float64, leastRepeats int, peers []peer, rounds int) ([]timing, error) {
	times, repeats := make([]timing, len(peers)), make([]int, len(peers))
	for round := -1; round < rounds; round++ {
		for i, p := range peers {
			runtime.GC()
			seconds, err := p.time(max(repeats[i], leastRepeats))
			if err != nil {
				return nil, err
			}
			if repeats[i] = int(turn / seconds); round >= 0 {
				times[i] = append(times[i], seconds)
			}
		}
	}
	return times, nil
}

// turn is a peer with the place for its times.
type turn struct {
	name string
	peer
	*timing
}

// agreeing sets up the peers, and checks that up to so many of their results agree with Reef's.
func (s session) agreeing(p problem, out *row, checked int) (own *reef, turns []turn, err error) {
	if s.python != nil {
		turns = append(turns, turn{"PyTorch", s.python, &out.torch})
		if err := s.python.setUp(p, s.compiled); err != nil {
			return nil, nil, err
		}
	}
	if s.stock && p.stock != nil {
		old, err := newStock(p, nil)
		if err != nil {
			return nil, nil, err
		}
		turns = append(turns, turn{"Gorgonia", old, &out.stock})
	}
	if own, err = newReef(s.dev, p); err != nil {
		return nil, nil, err
	}
	got, err := own.results()
	if err != nil {
		return nil, nil, err
	}
	for _, t := range turns {
		want, err := t.results()
		if err != nil {
			return nil, nil, err
		}
		if i := disagreement(got, want[:min(checked, len(want))], p.tolerance(t.peer)); i >= 0 {
			return nil, nil, fmt.Errorf("checked value %d is %v in Reef, but %v in %s", i, got[i], want[i], t.name)
		}
	}
	return own, append(turns, turn{"Reef", own, &out.reef}), nil
}

// measure checks that the peers agree, and then times them.
func (s session) measure(w workload) (row, error) {
	out, checked := row{workload: w}, math.MaxInt
	p, err := newProblem(w)
	if err != nil {
		return out, err
	}
	if w.onMachine {
		return s.measureMachine(p)
	}
	// Each side rounds to TF32 in its own way, and a step magnifies that if it takes the input of a ReLU across zero.
	// So the steps are checked without TF32, and with it only the loss before them.
	if w.convolves && s.dev != graph.CPU() {
		p.strict = true
		if _, _, err := s.agreeing(p, &out, checked); err != nil {
			return out, fmt.Errorf("without TF32: %w", err)
		}
		if p, err = newProblem(w); err != nil {
			return out, err
		}
		checked = 1
	}
	own, turns, err := s.agreeing(p, &out, checked)
	if err != nil {
		return out, err
	}
	peers := make([]peer, len(turns))
	for i, t := range turns {
		peers[i] = t.peer
	}
	times, err := takeTurns(peers, s.rounds)
	if err != nil {
		return out, err
	}
	for i, t := range turns {
		*t.timing = times[i]
	}
	out.compile = own.compile
	out.allocations, err = allocations(own)
	if s.profile && err == nil {
		var kernels graph.Profile
		kernels, err = own.f.Profile(own.in...)
		log.Print(w.name, ": ", kernels)
	}
	return out, err
}

func allocations(p peer) (perCall float64, err error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err = p.time(10)
	runtime.ReadMemStats(&after)
	return float64((after.Mallocs - before.Mallocs) / 10), err
}

// tolerance is relative to the largest checked value.
func (p problem) tolerance(other peer) float64 {
	switch _, isStock := other.(*stock); {
	case p.mixed || p.inputs[0].DataType() == storage.BFloat16:
		return 0x1p-7
	case isStock || p.net != nil:
		return 1e-3 // sums in float32 that drift, or steps that magnify rounding
	case p.flops > 0:
		return 1e-5
	}
	return 2e-6
}

// disagreement returns the index of a value that differs, or -1.
func disagreement(got, want []float64, tolerance float64) int {
	limit := tolerance * max(slices.Max(want), -slices.Min(want))
	for i, w := range want {
		if !(math.Abs(got[i]-w) <= limit) {
			return i
		}
	}
	return -1
}
