package exec

import (
	"errors"
	"unsafe"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

// hostCall is the driver.Operation of Go code. It waits for the device, and so is never captured.
type hostCall struct {
	*lower.Host
	gpu *GPU
}

func (l *libraries) Host(h *lower.Host) driver.Operation { return hostCall{h, l.gpu} }

func (s *step) isOnHost() bool { _, ok := s.library.(hostCall); return ok }

func (hostCall) Release() {}

// Queue leaves zeros if the call has a fault, by now or through the code. The caller holds gpu.queue.
func (h hostCall) Queue(s driver.Stream, at []uint64) error {
	g, faults := h.gpu, new(deviceFaults)
	record := kernel.Slice[byte](unsafe.Pointer(faults), int(unsafe.Sizeof(*faults)))
	if err := g.Download(s, record, g.verdicts.faults); err != nil {
		return err
	}
	if faults.code != 0 { // the arguments may be anything
		return g.Zero(s, at[0], 8*h.Sizes[0])
	}
	operands := make([][]float64, len(at))
	for i, size := range h.Sizes {
		if h.Err = mem.Afford(8 * size); h.Err != nil {
			break
		}
		if operands[i] = make([]float64, size); i > 0 && size > 0 {
			if err := g.Download(s, bytesOf(operands[i]), at[i]); err != nil {
				return err
			}
		}
	}
	if h.Err == nil {
		var scratch kernel.Scratch
		defer scratch.Release()
		h.Err = h.Compute(operands[0], operands[1:], &scratch)
	}
	if h.Err == nil {
		return errors.Join(g.Upload(s, at[0], bytesOf(operands[0])), g.Synchronize(s))
	}
	faults.code, g.cancelled = uint32(h.Code), true // so the verdict is read before the next run can change Err
	return errors.Join(g.Zero(s, at[0], 8*h.Sizes[0]), g.Upload(s, g.verdicts.faults, record), g.Synchronize(s))
}

func bytesOf(data []float64) []byte { return kernel.Slice[byte](unsafe.Pointer(&data[0]), 8*len(data)) }
