package tensorio

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// Each element of the file holds its own position, so a view must read as its layout.
func TestAnyViewOfAFileIsRead(t *testing.T) {
	const n = 48 * 128 * 256
	rng := rand.New(rand.NewPCG(1, 2))
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		data := make([]byte, 4*n)
		for i := range n {
			order.PutUint32(data[4*i:], uint32(i))
		}
		section := func(data []byte) *io.SectionReader {
			return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
		}
		for range 8 {
			l := layout.Contiguous([]int{48, 128, 256})
			for axis, size := range l.Shape {
				if first, step := rng.IntN(size), 1+rng.IntN(40); rng.IntN(2) == 0 {
					l = l.Slice(axis, first, (size-first+step-1)/step, step)
				}
			}
			l = l.Permute(rng.Perm(3))
			s, got := Stored{Data: section(data), Order: order, Type: dtype.Int32, Layout: l}, make([]int32, l.Len())
			raw := kernel.Slice[byte](kernel.Pointer(got), 4*len(got))
			to := mem.View{Block: mem.Borrow(raw), Type: dtype.Int32, Layout: layout.Contiguous(l.Shape)}
			if err := ReadAll([]Transfer{{"x", s, &to}}); err != nil {
				t.Fatal(err)
			}
			for i, v := range got {
				if int(v) != l.At(i) {
					t.Fatalf("element %d of %v is %d", i, l, v)
				}
			}
			for _, want := range []bool{true, false} {
				twin := Stored{Data: section(raw), Order: binary.NativeEndian, Type: dtype.Int32, Layout: to.Layout}
				if equal, err := Equal("x", s, twin); equal != want || err != nil {
					t.Fatalf("%v: equal is %v, %v", l, equal, err)
				}
				got[rng.IntN(len(got))]++
			}
		}
	}
}
