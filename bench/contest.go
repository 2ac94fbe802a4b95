package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
)

// The names of the sides. Those of the peers are also what twins/serve.py calls them.
const (
	reefSide     = "Reef"
	cachedSide   = "Reef, cached" // on a GPU, with the kernels that reefSide compiled
	importedSide = "Reef, ONNX"   // runs the file that ortPeer does
	eagerPeer    = "eager"
	replayPeer   = "replay"
	compiledPeer = "compiled"
	ortPeer      = "ort"
)

// contest is one real workload, with a fresh process for each side.
type contest struct {
	realWorkload
	own, peers []*side // own[0] is reefSide
	imported   []*side // importedSide, if there is a file
	err        error   // of the preparation
	least      float64 // the seconds that Reef's kernels would take at the machine's limits, or 0
}

func (c *contest) sides() []*side { return slices.Concat(c.own, c.imported, c.peers) }

// side returns nil unless the named side has run without failing.
func (c *contest) side(name string) *side {
	for _, s := range c.sides() {
		if s.name == name && s.err == nil {
			return s
		}
	}
	return nil
}

// runs reports whether a peer can run the workload, and could be the fastest at it.
func (w realWorkload) runs(peer string) bool {
	if w.Integers {
		return peer == ortPeer
	}
	switch peer {
	case ortPeer:
		return w.Optimizer == "" && !w.bfloat16
	case eagerPeer:
		return !w.huge
	}
	if w.Optimizer == "sparse adam" {
		return false // SparseAdam counts its steps and its rows on the host, so it cannot be captured
	}
	return !w.Stream
}

// prepare does all that is not timed, and the compiled peer's first calls, which take long.
func (s *suite) prepare(w realWorkload) *contest {
	c := &contest{realWorkload: w}
	c.Device, c.Threads = *deviceName, runtime.GOMAXPROCS(0)
	if c.Folder, c.err = os.MkdirTemp(s.folder, "row"); c.err != nil {
		return c
	}
	c.own = []*side{s.startReef(reefSide, c)}
	if s.gpu && !w.huge {
		c.own = append(c.own, s.startReef(cachedSide, c))
	}
	for _, name := range s.peers {
		if w.runs(name) {
			c.peers = append(c.peers, s.startPeer(name))
		}
	}
	if s.exports && w.runs(ortPeer) && (w.format == 0 || w.Integers) { // or else the file has float weights
		c.imported = []*side{s.startReef(importedSide, c)}
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, own := range c.own[1:] {
		wg.Go(func() { own.load("") })
	}
	if len(c.peers) == 0 {
		c.own[0].load("")
		return c
	}
	if c.own[0].load(c.Folder); c.own[0].err != nil {
		return c
	}
	export := sync.OnceValue(func() error { // elsewhere, to keep the memory of its readers clean
		exporter := s.startPeer(eagerPeer)
		defer exporter.close()
		exporter.ask("export", c.job)
		return exporter.err
	})
	for _, p := range c.imported {
		wg.Go(func() {
			p.err = errors.Join(p.err, export())
			p.load(filepath.Join(c.Folder, "model.onnx"))
		})
	}
	for _, p := range c.peers {
		wg.Go(func() {
			if p.name == ortPeer {
				p.err = errors.Join(p.err, export())
			}
			if p.load(c.job); p.name == compiledPeer {
				p.startWithin(*limit)
			}
		})
	}
	return c
}

// startReef gives Reef's sides an empty kernel cache of their own, and NVIDIA's libraries too.
func (s *suite) startReef(name string, c *contest) *side {
	cmd := exec.Command(s.self, "-device", c.Device, "-serve", c.name)
	cache := filepath.Join(c.Folder, "cache")
	if name == importedSide {
		cache += "-imported"
	}
	cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+cache, "LocalAppData="+cache, "CUDA_CACHE_PATH="+filepath.Join(cache, "nvidia"))
	return startSide(name, s.gpu, cmd)
}

func (s *suite) startPeer(name string) *side {
	p := startSide(name, s.gpu, exec.Command(*pythonPath, filepath.Join(s.folder, "twins", "serve.py"), name))
	p.spins = !s.gpu
	return p
}

// run has the sides make their first calls one after another, and then take turns. It ends their processes.
func (c *contest) run() {
	defer c.close()
	if c.err != nil {
		return
	}
	var timed []*side
	for _, s := range c.sides() {
		if s.name != compiledPeer {
			s.start(*limit)
		}
		if c.own[0].err != nil {
			return
		}
		if c.Stream || s.name == cachedSide {
			s.measurePeak()
			s.close()
		} else {
			timed = append(timed, s)
		}
	}
	if c.Stream {
		return
	}
	peers := make([]peer, len(timed))
	for i, s := range timed {
		peers[i] = s
	}
	times, _ := takeTurns(peers, *rounds) // a side keeps its error
	for i, s := range timed {
		s.warm = times[i]
		s.measurePeak()
	}
	if c.Device == "cpu" && c.bytes == 0 {
		c.least = sum(c.own[0].ask("least").Seconds)
	}
	if *profile {
		c.own[0].ask("profile")
	}
}

func (c *contest) close() {
	var wg sync.WaitGroup
	for _, s := range c.sides() {
		wg.Go(s.close)
	}
	wg.Wait()
	_ = os.RemoveAll(c.Folder)
}

var errWrong = errors.New("the results differ")

// check returns the largest difference from a peer's results, relative to that peer's
// largest value. The error lists the sides that failed or that disagree with Reef.
func (c *contest) check() (worst float64, err error) {
	err = c.err
	for _, s := range c.sides() {
		if s.err != nil {
			err = errors.Join(err, fmt.Errorf("%s: %s: %w", c.name, s.name, s.err))
			continue
		}
		n := min(len(c.own[0].cold.Values), len(s.cold.Values)) // a stream may have been cut short
		if n == 0 {
			continue
		}
		got, want, tolerance := c.own[0].cold.Values[:n], s.cold.Values[:n], c.tolerance()
		if s.name == cachedSide {
			tolerance = 0
		}
		if i := disagreement(got, want, tolerance); i >= 0 {
			err = errors.Join(err, fmt.Errorf("%s: %w: value %d is %v in Reef, but %v in %s", c.name, errWrong, i, got[i], want[i], s.name))
		}
		largest := max(slices.Max(want), -slices.Min(want))
		for i := range want {
			worst = max(worst, math.Abs(got[i]-want[i])/largest)
		}
	}
	return worst, err
}
