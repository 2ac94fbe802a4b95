package tensorio

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// Stored is a tensor that lies in a file. A change of its Layout gives a view of it.
type Stored struct {
	Data     *io.SectionReader
	Order    binary.ByteOrder
	Type     dtype.Type // Float32 if there is a Float8
	Float8   *Float8
	Unsigned int           // the bytes of a uint16, uint32 or uint64, of which Type is the Widened one; or else 0
	Layout   layout.Layout // with no negative stride
	Err      error         // why it cannot be read
}

// ElementSize returns the bytes of an element in the file.
func (s Stored) ElementSize() int {
	if s.Float8 != nil {
		return 1
	}
	return cmp.Or(s.Unsigned, s.Type.Size())
}

// Locator is embedded by a public reader, to tell Reef's own packages where its tensors lie.
type Locator struct{ locate func(name string) Stored }

// NewLocator returns the Locator of a function.
func NewLocator(locate func(name string) Stored) Locator { return Locator{locate} }

func (l Locator) stored(name string) Stored { return l.locate(name) }

// Locate returns a tensor of a reader that embeds a Locator.
func Locate(reader interface{ stored(string) Stored }, name string) Stored {
	return reader.stored(name)
}

const (
	directBytes   = 4 << 20   // of a read that goes straight to its place
	bufferedBytes = 256 << 10 // of one that is converted or rearranged
	maxReaders    = 8
)

// piece is a part of a Stored, and the host memory that it goes to.
type piece struct {
	name string
	src  Stored
	host []byte
	dst  mem.View // of host, with no Block
}

func (p *piece) isDirect() bool {
	return p.src.Type == p.dst.Type && p.src.Float8 == nil && p.src.Unsigned == 0 && p.src.Layout.IsContiguous() && p.dst.Layout.IsContiguous()
}

// split halves p along its longest stride until each part is a short and fairly dense run of the file.
func (p piece) split(yield func(piece) bool) bool {
	l := p.src.Layout
	lo, hi := l.Span()
	size := p.src.Type.Size()
	switch n := l.Len(); {
	case n == 0:
		return true
	case p.isDirect() && n*size <= directBytes, max(hi-lo, n)*size <= bufferedBytes && hi-lo <= 16*n+1024:
		return yield(p)
	}
	axis := -1
	for i, d := range l.Shape {
		if d > 1 && (axis < 0 || l.Strides[i] > l.Strides[axis]) {
			axis = i
		}
	}
	part := func(first, count int) piece {
		q := p
		q.src.Layout, q.dst.Layout = l.Slice(axis, first, count, 1), p.dst.Layout.Slice(axis, first, count, 1)
		return q
	}
	half := l.Shape[axis] / 2
	return part(0, half).split(yield) && part(half, l.Shape[axis]-half).split(yield)
}

// reader has the buffers of one goroutine.
type reader struct{ raw, wide []byte }

func sized(buffer *[]byte, n int) []byte {
	if len(*buffer) < n {
		*buffer = kernel.Aligned(max(n, bufferedBytes))
	}
	return (*buffer)[:n]
}

func (r *reader) read(p piece) error {
	lo, hi := p.src.Layout.Span()
	size := p.src.ElementSize()
	var raw []byte
	if p.isDirect() {
		raw = p.host[p.dst.Layout.Offset*size:][:(hi-lo)*size]
	} else {
		raw = sized(&r.raw, (hi-lo)*size)
	}
	if n, err := p.src.Data.ReadAt(raw, int64(lo)*int64(size)); n < len(raw) {
		if err == nil || errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return fmt.Errorf("tensor %q: %w", p.name, err)
	}
	normalize(raw, p.src.Type, size, p.src.Order)
	if p.isDirect() {
		return nil
	}
	if p.src.Float8 != nil {
		wide := sized(&r.wide, 4*len(raw))
		p.src.Float8.widen(kernel.Slice[float32](kernel.Pointer(wide), len(raw)), raw)
		raw = wide
	}
	if p.src.Unsigned != 0 {
		wide := sized(&r.wide, (hi-lo)*p.src.Type.Size())
		if err := readWidened(bytes.NewReader(raw), wide, size, binary.NativeEndian); err != nil {
			return fmt.Errorf("tensor %q: %w", p.name, err)
		}
		raw = wide
	}
	src := mem.View{Block: mem.Borrow(raw), Type: p.src.Type, Layout: p.src.Layout}
	src.Layout.Offset, p.dst.Block = 0, mem.Borrow(p.host)
	return mem.Copy(nil, &p.dst, &src)
}

// Transfer is a Stored and a whole, row-major view of its shape, in any type.
type Transfer struct {
	Name string
	From Stored
	To   *mem.View
}

// ReadAll overwrites the host sides of views, on several threads and with little memory of its own.
func ReadAll(transfers []Transfer) error {
	hosts := make([][]byte, len(transfers))
	for i, t := range transfers {
		ref, err := t.To.Acquire(nil, mem.Overwrite)
		if err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		defer t.To.Block.Release(nil)
		_, size := t.To.Span()
		hosts[i] = kernel.Slice[byte](ref.Host, size)
	}
	return readPieces(func(yield func(piece) bool) {
		for i, t := range transfers {
			if !(piece{t.Name, t.From, hosts[i], *t.To}).split(yield) {
				return
			}
		}
	})
}

func readPieces(pieces iter.Seq[piece]) error {
	queue := make(chan piece, 64)
	var failure atomic.Pointer[error]
	var readers sync.WaitGroup
	for range min(kernel.Threads(), maxReaders) {
		readers.Go(func() {
			var r reader
			for p := range queue {
				if err := r.read(p); err != nil {
					failure.CompareAndSwap(nil, &err)
				}
			}
		})
	}
	for p := range pieces {
		if queue <- p; failure.Load() != nil {
			break
		}
	}
	close(queue)
	if readers.Wait(); failure.Load() != nil {
		return *failure.Load()
	}
	return nil
}

// Equal reports whether two tensors of one shape have the same type and bits.
func Equal(name string, a, b Stored) (equal bool, err error) {
	if a.Type != b.Type || a.Float8 != b.Float8 || a.Unsigned != b.Unsigned {
		return false, nil
	}
	if *a.Data == *b.Data && a.Layout.Equal(b.Layout) {
		return true, nil
	}
	var r reader
	var buffers [2][]byte
	// A view with b's layout and no type is split along with a, and is never direct.
	equal = piece{src: a, dst: mem.View{Layout: b.Layout}}.split(func(p piece) bool {
		twin, to := b, mem.View{Type: a.Type, Layout: layout.Contiguous(p.src.Layout.Shape)}
		twin.Layout = p.dst.Layout
		_, size := to.Span()
		for i, s := range []Stored{p.src, twin} {
			if !(piece{name, s, sized(&buffers[i], size), to}).split(func(p piece) bool { err = r.read(p); return err == nil }) {
				return false
			}
		}
		return bytes.Equal(buffers[0][:size], buffers[1][:size])
	})
	return equal, err
}
