package mem

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/reef-ml/reef/internal/kernel"
)

// Forms has what programs derive from the bytes of a Block, such as weights in the
// order of a kernel. All programs share them, and a write to the block drops them.
type Forms struct {
	mu   sync.Mutex
	list []form
	room atomic.Int64 // a form is made only while all of them have fewer bytes
	kept int64
}

type form struct {
	source unsafe.Pointer
	key    any
	bytes  []byte // nil until its second use
}

// Forms returns nil if the block's bytes can change unseen.
func (b *Block) Forms() *Forms {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.shared || b.resident {
		return nil
	}
	b.forms.room.Store(3*int64(b.size) + 1<<20) // or each of many overlapping views would get one
	return &b.forms
}

// Get returns the form with the given key of the bytes at source, which fill makes unless it is stopped. It returns nil for
// a form's first use, since bytes that change between uses are not worth keeping anything of, if memory is short,
// and if the forms have three times the bytes of their block already.
func (f *Forms) Get(source unsafe.Pointer, key any, size int, fill func(dst unsafe.Pointer) (done bool)) unsafe.Pointer {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range f.list {
		if form := &f.list[i]; form.source == source && form.key == key {
			if form.bytes == nil && f.kept < f.room.Load() {
				form.bytes = filled(size, fill)
				f.kept += int64(len(form.bytes))
			}
			return kernel.Pointer(form.bytes)
		}
	}
	f.list = append(f.list, form{source: source, key: key})
	return nil
}

// filled returns nil if it fails.
func filled(size int, fill func(dst unsafe.Pointer) (done bool)) (bytes []byte) {
	if kernel.Afford(size, func() { bytes = kernel.Lasting(size) }) != nil || !fill(kernel.Pointer(bytes)) {
		return nil
	}
	return bytes
}

func (f *Forms) drop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.list)
	f.list, f.kept = f.list[:0], 0
}
