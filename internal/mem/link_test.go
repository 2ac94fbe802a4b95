package mem_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/testing/tensortest"
)

type linked struct{ *tensortest.Device }

func (linked) Reaches(mem.Space) bool { return true }

func (l linked) Fetch(dst uint64, from mem.Space, src uint64, bytes int) error {
	copy(l.At(dst), from.(linked).At(src)[:bytes])
	return nil
}

func TestACastingTransposeCrossesALink(t *testing.T) {
	a, b, got := linked{tensortest.NewDevice(0)}, linked{tensortest.NewDevice(1)}, make([]byte, 6)
	src, dst := mem.NewView(dtype.Int32, []int{2, 3}), mem.NewView(dtype.Float64, []int{3, 2})
	in, out := mem.NewView(dtype.Uint8, []int{2, 3}), mem.NewView(dtype.Uint8, []int{3, 2})
	in.Block, out.Block = mem.Borrow([]byte{1, 2, 3, 4, 5, 6}), mem.Borrow(got)
	err := mem.Copy(a, &src, &in)
	src.Layout = src.Layout.Permute([]int{1, 0})
	a.Transfers.Store(0)
	err = errors.Join(err, mem.Copy(b, &dst, &src))
	if n := a.Transfers.Load() + b.Transfers.Load(); n != 0 {
		t.Errorf("the copy made %d transfers to and from the host", n)
	}
	if err = errors.Join(err, mem.Copy(nil, &out, &dst)); err != nil || !slices.Equal(got, []byte{1, 4, 2, 5, 3, 6}) {
		t.Errorf("got %v, %v", got, err)
	}
}
