package exec

import (
	"errors"
	"sync"

	"github.com/reef-ml/reef/cuda/internal/driver"
)

const (
	stagingSegments = 8
	segmentBytes    = 2 << 20
	// From this size on, an upload takes longer than the calls that let it overlap.
	minOverlapBytes = 128 << 10
)

// staging is a ring of pinned memory that uploads pass through. An upload waits
// for the device only if that has not yet read what was put there a lap ago.
//
// Calls that are still queued may use the destination. So a large upload runs beside
// them into a twin of the ring on the device, and only the copy from there waits its turn.
type staging struct {
	mu      sync.Mutex
	memory  []byte
	read    [stagingSegments]driver.Event // follows the last upload from each segment
	segment int
	used    int // bytes of that segment

	twin    uint64
	stream  driver.Stream // fills the twin
	arrived driver.Event
}

func (s *staging) upload(g *GPU, dst uint64, src []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory == nil {
		if err := g.allocating(func() error { return s.start(g) }); err != nil {
			return err
		}
	}
	for len(src) > 0 {
		n := min(len(src), segmentBytes)
		if s.used+n > segmentBytes {
			if err := s.advance(g); err != nil {
				return err
			}
		}
		at := s.segment*segmentBytes + s.used
		copy(s.memory[at:], src[:n])
		s.used += (n + 255) &^ 255
		if err := s.send(g, dst, at, n); err != nil {
			return err
		}
		dst, src = dst+uint64(n), src[n:]
	}
	return nil
}

// send queues the upload of n bytes of the ring.
func (s *staging) send(g *GPU, dst uint64, at, n int) error {
	if n < minOverlapBytes {
		return g.Upload(g.stream, dst, s.memory[at:][:n])
	}
	if s.twin == 0 {
		if err := g.allocating(func() error { return s.startTwin(g) }); err != nil {
			return err
		}
	}
	via := s.twin + uint64(at)
	if err := g.Upload(s.stream, via, s.memory[at:][:n]); err != nil {
		return err
	}
	if err := errors.Join(g.Record(s.arrived, s.stream), g.Follow(g.stream, s.arrived)); err != nil {
		return err
	}
	return g.Copy(g.stream, dst, via, n)
}

func (s *staging) startTwin(g *GPU) (err error) {
	if s.stream == 0 {
		s.stream, err = g.NewStream()
	}
	if s.arrived == 0 && err == nil {
		s.arrived, err = g.NewEvent()
	}
	if err == nil {
		s.twin, err = g.Alloc(len(s.memory))
	}
	return err
}

func (s *staging) start(g *GPU) (err error) {
	for i := range s.read {
		if s.read[i] == 0 {
			if s.read[i], err = g.NewEvent(); err != nil {
				return err
			}
		}
	}
	s.memory, _, err = g.AllocPinned(stagingSegments * segmentBytes)
	return err
}

func (s *staging) advance(g *GPU) error {
	next := (s.segment + 1) % stagingSegments
	if err := g.Record(s.read[s.segment], g.stream); err != nil {
		return err
	}
	if err := g.Wait(s.read[next]); err != nil {
		return err
	}
	s.segment, s.used = next, 0
	return nil
}
