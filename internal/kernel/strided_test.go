package kernel

import (
	"testing"
	"unsafe"
)

func TestShortStridesMoveAsInPlainGo(t *testing.T) {
	for _, c := range []struct{ srcRow, srcCol int }{{2, -1}, {1, 0}, {40, -1}, {80, 2}} {
		for rows := 1; rows < 14; rows++ {
			for cols := 1; cols < 35; cols++ {
				next := float32(0)
				src := newGuarded(40+rows*c.srcRow+2*cols, func() float32 { next++; return next })
				got := newGuarded(rows*cols, func() float32 { return 0 })
				want := newGuarded(rows*cols, func() float32 { return 0 })
				move(4, Pointer(got.data), cols, 1, unsafe.Pointer(&src.data[40]), c.srcRow, c.srcCol, rows, cols)
				for i := range want.data {
					want.data[i] = src.data[40+i/cols*c.srcRow+i%cols*c.srcCol]
				}
				if !got.equal(want) {
					t.Fatalf("%d×%d elements at strides %v: got %v, want %v", rows, cols, c, got.data, want.data)
				}
			}
		}
	}
}
