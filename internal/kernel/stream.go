package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/layout"
)

const cacheLine = 64

// StreamBytes is the size from which a result is better written past the caches,
// which it would only flush.
const StreamBytes = 24 << 20

// DistantBytes is the size from which it pays to ask ahead for memory that is read in order. Processors
// with AVX-512 tend to be far from their shared cache. The others keep up with theirs unaided.
func DistantBytes() int { return distantBytes }

var distantBytes = StreamBytes

var (
	streamLines   func(dst, src unsafe.Pointer, lines int) // to an aligned dst
	prefetchLines func(src unsafe.Pointer, offset, lines int)
)

// Stream copies bytes without first reading the destination into the cache. Other
// threads see them after the next atomic operation, such as the one that ends a part.
func Stream(dst, src unsafe.Pointer, bytes int) {
	to, from := Slice[byte](dst, bytes), Slice[byte](src, bytes)
	head := int(-uintptr(dst) % cacheLine)
	if lines := (bytes - head) / cacheLine; streamLines != nil && lines > 0 {
		copy(to[:head], from)
		streamLines(unsafe.Add(dst, head), unsafe.Add(src, head), lines)
		to, from = to[head+lines*cacheLine:], from[head+lines*cacheLine:]
	}
	copy(to, from)
}

// OnLine reports whether p is the start of a cache line.
func OnLine(p unsafe.Pointer) bool { return uintptr(p)%cacheLine == 0 }

// Prefetch asks for some bytes at an offset to be brought near the core. They need not exist.
func Prefetch(src unsafe.Pointer, offset, bytes int) {
	if prefetchLines != nil {
		prefetchLines(src, offset, layout.CeilDiv(bytes, cacheLine))
	}
}
