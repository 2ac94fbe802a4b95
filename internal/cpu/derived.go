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

// kept returns the form of a constant that a comparable key describes, from its second use on. Otherwise it returns nil.
func (f *frame) kept(buffer int, key any, bytes int, maker filler) unsafe.Pointer {
	source := f.buffers[buffer]
	i := slices.IndexFunc(f.slots, func(r mem.Ref) bool { return r.Host == source && r.Forms != nil })
	if i < 0 {
		return nil
	}
	return f.slots[i].Forms.Get(source, key, bytes, func(dst unsafe.Pointer) bool {
		maker.fill(f, dst)
		return !f.scratch.Stopped()
	})
}

// derived notes the form of a buffer in f.form, for the parts of the step. Unless it is kept, it is made anew, and lasts until the next is.
func (f *frame) derived(buffer int, key any, bytes int, maker filler) unsafe.Pointer {
	if f.form = f.kept(buffer, key, bytes, maker); f.form == nil {
		f.form = f.forms.Memory(bytes)
		maker.fill(f, f.form)
	}
	return f.form
}
