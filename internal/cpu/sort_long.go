package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

const (
	longRow    = 1 << 17
	sortChunks = 64
	sampleSize = 16 * kernel.Buckets
)

// longSort sorts whole rows in the place of its result, with about a byte per element beside it. It
// deals the indices of a row into buckets of about equal size, and then sorts each of those in the cache.
type longSort struct {
	*plan.Kernel
	kernel.Sorter
	rows, n, chunk        int
	count, deal, complete *pass
}

// dealing is the state of one row. The bucket of each element follows it in memory.
type dealing struct {
	row       int
	splitters kernel.Splitters
	next      [sortChunks][kernel.Buckets]int // first a count, and then where the chunk's next index goes
	starts    [kernel.Buckets + 1]int
}

func newLongSort(k *plan.Kernel, sorter kernel.Sorter) step {
	l := &longSort{Kernel: k, Sorter: sorter, rows: k.Out.Layout.Shape[0], n: sorter.K, chunk: layout.CeilDiv(sorter.K, sortChunks)}
	l.count = newPass(sortChunks, l.n*sortCost, func(f *frame, chunk int, s *kernel.Scratch) {
		d, buckets, x, _ := l.state(f)
		clear(d.next[chunk][:])
		for first, end := range s.Stretches(min(l.chunk, l.n-chunk*l.chunk)) {
			l.Classify(buckets[chunk*l.chunk:][first:end], &d.next[chunk], &d.splitters, x, chunk*l.chunk+first)
		}
	})
	l.deal = newPass(sortChunks, l.n*sortCost, func(f *frame, chunk int, s *kernel.Scratch) {
		d, buckets, _, out := l.state(f)
		next := &d.next[chunk]
		for first, end := range s.Stretches(min(l.chunk, l.n-chunk*l.chunk)) {
			for i := chunk*l.chunk + first; i < chunk*l.chunk+end; i++ {
				out[next[buckets[i]]] = int64(i)
				next[buckets[i]]++
			}
		}
	})
	l.complete = newPass(kernel.Buckets, l.n*sortCost, func(f *frame, bucket int, s *kernel.Scratch) {
		d, _, x, out := l.state(f)
		l.Reorder(out[d.starts[bucket]:d.starts[bucket+1]], x, s)
	})
	return l
}

func (l *longSort) memory(f *frame) *dealing {
	return (*dealing)(f.shared.Memory(int(unsafe.Sizeof(dealing{})) + l.n))
}

func (l *longSort) state(f *frame) (d *dealing, buckets []uint8, x unsafe.Pointer, out []int64) {
	d = l.memory(f)
	return d, kernel.Slice[uint8](unsafe.Add(unsafe.Pointer(d), unsafe.Sizeof(*d)), l.n),
		unsafe.Add(f.buffers[l.In[0].Buffer], d.row*l.n*l.Type.Size()), elements[int64](f, &l.Out)[d.row*l.n:]
}

func (l *longSort) run(f *frame) {
	for d, row := l.memory(f), 0; row < l.rows && !f.scratch.Stopped(); row++ {
		d.row = row
		_, _, x, out := l.state(f)
		l.Split(&d.splitters, x, l.n, out[:sampleSize], &f.scratch)
		l.count.run(f)
		place := 0
		for bucket := range kernel.Buckets {
			d.starts[bucket] = place
			for chunk := range d.next {
				d.next[chunk][bucket], place = place, place+d.next[chunk][bucket]
			}
		}
		d.starts[kernel.Buckets] = place
		l.deal.run(f)
		l.complete.run(f)
	}
}
