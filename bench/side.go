package main

import (
	"fmt"
	"os/exec"
	"time"
)

// answer is what a side's process replies. Each method fills in some of it.
type answer struct {
	Seconds, Values   []float64
	Bytes             int
	Versions, Missing map[string]string // by library
}

// side is a fresh process in which Reef or a peer runs one real workload.
// Once it has failed, its methods do nothing.
type side struct {
	remote
	name  string
	err   error
	gpu   bool
	spins bool // whether its idle threads keep the cores busy for a while

	idle   int     // resident bytes before it got the model
	cold   answer  // of its first calls
	latest float64 // seconds per call
	warm   timing
	peak   int // bytes, or zero if unknown
}

func startSide(name string, gpu bool, cmd *exec.Cmd) *side {
	s := &side{remote: remote{cmd: cmd}, name: name, gpu: gpu}
	s.err = s.launch()
	return s
}

func (s *side) close() {
	if s.cmd.Process != nil && s.cmd.ProcessState == nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait() // which reports the kill
	}
}

func (s *side) ask(method string, args ...any) (a answer) {
	if s.err != nil {
		return a
	}
	if err := s.call(&a, method, args...); err != nil {
		s.err = fmt.Errorf("its process ended in %s: %w", method, err)
	}
	return a
}

func (s *side) load(what any) {
	if s.ask("ready"); s.err != nil {
		return
	}
	s.idle, _ = resident(s.cmd.Process.Pid, "VmRSS")
	if s.ask("load", what); resetPeak(s.cmd.Process.Pid) != nil {
		s.idle = 0
	}
}

func (s *side) start(limit time.Duration) {
	if s.cold = s.ask("start", limit.Seconds()); s.err == nil {
		s.latest = s.cold.Seconds[len(s.cold.Seconds)-1]
		s.rest()
	}
}

// startWithin is start, but gives the side up after the limit.
func (s *side) startWithin(limit time.Duration) {
	if s.err != nil {
		return
	}
	timer := time.AfterFunc(limit, func() { _ = s.cmd.Process.Kill() })
	if s.start(limit); !timer.Stop() {
		s.err = fmt.Errorf("it took longer than the -limit of %v", limit)
	}
}

func (s *side) rest() {
	if s.spins {
		time.Sleep(spinTime)
	}
}

func (s *side) results() ([]float64, error) { return s.cold.Values, nil }

// A call of this many seconds is a turn by itself.
const longCall = 0.1

// time returns no error, so that the other sides go on.
func (s *side) time(repeats int) (float64, error) {
	if s.latest > longCall {
		repeats = 1
	} else {
		s.ask("time", 1) // wakes the threads
	}
	a := s.ask("time", repeats)
	if s.err != nil {
		return longCall, nil
	}
	s.latest = a.Seconds[0]
	s.rest()
	return s.latest, nil
}

func (s *side) measurePeak() {
	if s.gpu {
		s.peak = s.ask("peak").Bytes
	} else if s.err == nil && s.idle > 0 {
		if peak, err := resident(s.cmd.Process.Pid, "VmHWM"); err == nil {
			s.peak = peak - s.idle
		}
	}
}

// firstCall is the seconds until the first result. Where PyTorch captures a CUDA graph, it lasts until the first replay's.
func (s *side) firstCall() float64 {
	if s.gpu && (s.name == replayPeer || s.name == compiledPeer) {
		return sum(s.cold.Seconds)
	}
	return s.cold.Seconds[0]
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}
