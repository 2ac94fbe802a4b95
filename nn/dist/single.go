package dist

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

// Single returns the communicator of a job with one rank, which needs no library.
// Its Device is the CPU, but an optimizer that is wrapped with it works on any.
func Single() Communicator { return &communicator{collective.NewGroup(alone{}, 0, 1), graph.CPU()} }

// alone is the engine of Single.
type alone struct{}

func (alone) Name() string              { return "a single process" }
func (alone) Space() mem.Space          { return nil }
func (alone) Reduces(t dtype.Type) bool { return t != dtype.Bool }
func (alone) Close(bool) error          { return nil }

func (alone) Run(r collective.Request, dst, src mem.Ref) error {
	bytes := r.Count * r.Type.Size()
	copy(kernel.Slice[byte](dst.Host, bytes), kernel.Slice[byte](src.Host, bytes))
	return nil
}
