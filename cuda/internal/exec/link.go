package exec

import (
	"sync"

	"github.com/reef-ml/reef/internal/mem"
)

var _ mem.Linked = (*space)(nil)

// peerAccess is what a GPU knows of its way to another's memory.
type peerAccess uint8

const (
	peerUnknown peerAccess = iota
	peerEnabled
	peerUnavailable
)

// peerTable is one GPU's row of the table of peer access. An entry is probed on first
// use, because enabling access maps all of the other's memory and slows its allocations.
type peerTable struct {
	mu     sync.Mutex
	access map[*GPU]peerAccess
}

// Reaches takes any refusal, such as for having too many peers, as final: the copy then goes through the host.
func (s *space) Reaches(other mem.Space) bool {
	peer, ok := other.(*space)
	if !ok {
		return false
	}
	t := &s.peers
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.access == nil {
		t.access = map[*GPU]peerAccess{}
	}
	if t.access[peer.gpu] == peerUnknown {
		t.access[peer.gpu] = peerUnavailable
		if s.gpu.allocating(func() error { return s.gpu.EnablePeer(peer.gpu.Context) }) == nil {
			t.access[peer.gpu] = peerEnabled
		}
	}
	return t.access[peer.gpu] == peerEnabled
}

// Fetch waits on both sides, since nothing orders the streams of two GPUs.
func (s *space) Fetch(dst uint64, from mem.Space, src uint64, bytes int) error {
	g, peer := s.gpu, from.(*space).gpu
	if err := peer.Synchronize(peer.stream); err != nil {
		return wrap(err)
	}
	if err := g.Copy(g.stream, dst, src, bytes); err != nil {
		return wrap(err)
	}
	return wrap(g.Synchronize(g.stream))
}
