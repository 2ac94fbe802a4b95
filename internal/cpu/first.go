package cpu

import (
	"math/bits"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

func init() { routines[ir.FirstEqual{}.Name()] = newFirstEqual }

// newFirstEqual looks each key up in a table that is at most half full, of positions counted from 1.
func newFirstEqual(k *plan.Kernel) step {
	rows, m := k.Value.Shape[0], k.Value.Shape[1]
	width := bits.Len(uint(2*m - 1))
	return newPass(rows, 8*rows*m, func(f *frame, row int, s *kernel.Scratch) {
		keys, out, table := elements[int64](f, &k.In[0])[row*m:], elements[int64](f, &k.Out)[row*m:], borrow[int64](s, 1<<width)
		clear(table)
		for i := 0; i < m && (i%tile != 0 || !s.Stopped()); i++ {
			at := int(uint64(keys[i]) * 0x9e3779b97f4a7c15 >> (64 - width))
			for table[at] != 0 && keys[table[at]-1] != keys[i] {
				at = (at + 1) & (len(table) - 1)
			}
			if table[at] == 0 {
				table[at] = int64(i + 1)
			}
			out[i] = table[at] - 1
		}
	})
}
