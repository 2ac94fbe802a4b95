package cpu

import (
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/mem"
)

// filler makes a form of a buffer, such as weights in the order of a kernel. It may use the threads.
type filler interface {
	fill(f *frame, dst unsafe.Pointer)
}

// derived returns the form of a buffer that a comparable key describes, and notes it in f.form for the parts of the step.
// That of a constant is kept with it. Any other is made anew, and lasts until the next is.
func (f *frame) derived(buffer int, key any, bytes int, maker filler) unsafe.Pointer {
	source := f.buffers[buffer]
	f.form = nil
	if i := slices.IndexFunc(f.slots, func(r mem.Ref) bool { return r.Host == source && r.Forms != nil }); i >= 0 {
		f.form = f.slots[i].Forms.Get(source, key, bytes, func(dst unsafe.Pointer) bool {
			maker.fill(f, dst)
			return !f.scratch.Stopped()
		})
	}
	if f.form == nil {
		f.form = f.forms.Memory(bytes)
		maker.fill(f, f.form)
	}
	return f.form
}
