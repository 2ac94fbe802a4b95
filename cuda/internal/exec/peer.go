package exec

import (
	"errors"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/mem"
)

// The device's primary context is also that of other libraries, so addresses mean the same to them.
var _ mem.Peer = (*space)(nil)

// defaultStream is where other libraries queue their work unless they are told otherwise.
const defaultStream driver.Stream = 0

func (s *space) Ordinal() int { return s.gpu.Ordinal }

func (s *space) Drain() error {
	return wrap(errors.Join(s.gpu.Synchronize(s.gpu.stream), s.gpu.Synchronize(defaultStream)))
}
