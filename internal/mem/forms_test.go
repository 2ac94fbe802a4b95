package mem

import (
	"testing"
	"unsafe"
)

func TestFormsOfOneBlockAreBounded(t *testing.T) {
	const size = 1 << 20
	block := NewBlock(size, nil)
	for range 2 { // a write makes room again
		ref, err := block.Acquire(nil, Update, size)
		if err != nil {
			t.Fatal(err)
		}
		kept := 0
		for use := range 20 {
			if block.Forms().Get(ref.Host, use/2, size, func(unsafe.Pointer) bool { return true }) != nil {
				kept++
			}
		}
		if block.Release(nil); kept != 4 {
			t.Errorf("it keeps %d forms, want 4", kept)
		}
	}
}
