package main

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"sync"
	"time"
)

//go:embed twins/*.py
var twins embed.FS

// suite is what the real workloads of one run share.
type suite struct {
	gpu      bool
	exports  bool   // whether PyTorch can write ONNX files
	self     string // this program
	folder   string
	peers    []string
	versions string // of the peers' libraries, each after a comma
}

func newSuite(gpu bool) (s *suite, err error) {
	s = &suite{gpu: gpu}
	if s.self, err = os.Executable(); err != nil {
		return nil, err
	}
	if s.folder, err = os.MkdirTemp("", "reef-bench"); err != nil {
		return nil, err
	}
	if *pythonPath == "" {
		return s, nil
	}
	if err := os.CopyFS(s.folder, twins); err != nil {
		return nil, errors.Join(err, s.close())
	}
	probe := s.startPeer(eagerPeer)
	defer probe.close()
	found := probe.ask("probe", *deviceName)
	if probe.err != nil {
		log.Printf("going on without peers, which need torch, numpy and safetensors in %s: %v", *pythonPath, probe.err)
	}
	for library, reason := range found.Missing {
		log.Printf("going on without %s: %s", library, reason)
	}
	for _, library := range slices.Sorted(maps.Keys(found.Versions)) {
		s.versions += fmt.Sprintf(", %s %s", library, found.Versions[library])
	}
	torch := found.Versions["PyTorch"] != ""
	s.exports = torch && found.Missing["ONNX"] == ""
	for i, available := range []bool{torch, torch && gpu, torch && *compiled, found.Versions["ONNX Runtime"] != ""} {
		if available {
			s.peers = append(s.peers, []string{eagerPeer, replayPeer, compiledPeer, ortPeer}[i])
		}
	}
	return s, nil
}

func (s *suite) close() error { return os.RemoveAll(s.folder) }

// report prints each workload's figures as it ends, and goes on after a failure.
// For the chart, it returns Reef's times with the best peer's.
func (s *suite) report(out io.Writer, chosen []realWorkload, l limits) (rows []row, failures error) {
	note := func(c *contest) {
		if _, err := c.check(); err != nil {
			log.Print(err)
			failures = errors.Join(failures, fmt.Errorf("%s failed", c.name))
		}
	}
	var fixed, huge, streams []realWorkload
	for _, w := range chosen {
		switch {
		case w.Stream:
			streams = append(streams, w)
		case w.huge:
			huge = append(huge, w)
		default:
			fixed = append(fixed, w)
		}
	}

	groups := slices.AppendSeq(slices.Collect(slices.Chunk(fixed, *together)), slices.Chunk(huge, 1))
	if len(groups) > 0 {
		s.writeHeader(out)
	}
	for _, group := range groups {
		contests := make([]*contest, len(group))
		var wg sync.WaitGroup
		for i, w := range group {
			wg.Go(func() { contests[i] = s.prepare(w) })
		}
		wg.Wait()
		for _, c := range contests {
			c.run()
			if note(c); c.side(reefSide) != nil {
				rows = append(rows, s.writeRow(out, c, l))
			}
		}
	}

	if len(streams) > 0 {
		fmt.Fprint(out, streamHeader)
	}
	for _, w := range streams {
		var runs []*contest
		for begin := time.Now(); len(runs) < *rounds && time.Since(begin) < streamPatience; {
			c := s.prepare(w)
			c.run()
			if note(c); c.side(reefSide) == nil {
				break
			}
			runs = append(runs, c)
		}
		if len(runs) > 0 {
			rows = append(rows, writeStream(out, runs))
		}
	}
	return rows, failures
}

// A stream is not started again once it has taken this long.
const streamPatience = 40 * time.Second
