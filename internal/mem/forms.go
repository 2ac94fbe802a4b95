package mem

import (
	"sync"
	"unsafe"

	"github.com/reef-ml/reef/internal/kernel"
)

// Forms has what programs derive from the bytes of a Block, such as weights in the
// order of a kernel. All programs share them, and a write to the block drops them.
type Forms struct {
	mu   sync.Mutex
	list []form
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
	return &b.forms
}

// Get returns the form with the given key of the bytes at source, which fill makes unless it is stopped. It returns nil for
// a form's first use, since bytes that change between uses are not worth keeping anything of, and if memory is short.
func (f *Forms) Get(source unsafe.Pointer, key any, size int, fill func(dst unsafe.Pointer) (done bool)) unsafe.Pointer {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range f.list {
		if form := &f.list[i]; form.source == source && form.key == key {
			if form.bytes == nil {
				if bytes, err := fromHeap(size); err == nil && fill(kernel.Pointer(bytes)) {
					form.bytes = bytes
				}
			}
			return kernel.Pointer(form.bytes)
		}
	}
	f.list = append(f.list, form{source: source, key: key})
	return nil
}

func (f *Forms) drop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.list)
	f.list = f.list[:0]
}
