// Package kernel holds the CPU's inner loops over raw memory and the workers that
// run them. Each assembly kernel has a portable Go twin, which serves other
// processors and the noasm build tag.
package kernel

import (
	"strings"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

//go:generate go -C gen run . -out vector_amd64.s -stubs vector_amd64.go -pkg kernel
//go:generate go -C gen run . -neon -out vector_arm64.s -stubs vector_arm64.go -pkg kernel

// Lanes is the granularity of a Map: it may read and write up to the next
// multiple of Lanes elements.
const Lanes = 16

// Varying is the Mask of an Operand with one element per result.
const Varying = -1

// Operand is one input of a Map. Element i is at index i&Mask, so with a Mask of
// zero it is uniform: Ptr then points at Lanes copies of one value.
type Operand struct {
	Ptr  unsafe.Pointer
	Mask int
}

// Args are the arguments of a Map. Dst may be one of the sources of its own type.
type Args struct {
	Dst unsafe.Pointer
	N   int
	Src [3]Operand
	// Stream lets the kernel write as Stream does. Dst then starts on a cache line.
	Stream bool
}

// Map is an elementwise kernel.
type Map func(*Args)

// Family is one elementwise function for each operand Type that it accepts.
type Family [dtype.End]Map

// Vectorized reports whether the assembly kernels are in use.
func Vectorized() bool { return vectorized }

var vectorized bool

type (
	float  interface{ float32 | float64 }
	number interface{ float | int64 }
)

// pointer lets the generator write signatures, in which it cannot name package unsafe.
type pointer = unsafe.Pointer

// Slice views n elements at p.
func Slice[T any](p unsafe.Pointer, n int) []T { return unsafe.Slice((*T)(p), n) }

// Pointer returns the address of a slice's first element.
func Pointer[T any](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }

// Aligned returns n zeroed bytes that start on a cache line.
func Aligned(n int) []byte {
	if n < cacheLine {
		return Slice[byte](Pointer(make([]uint64, n/8+1)), n)
	}
	return alignedPart(make([]byte, n+cacheLine), n)
}

// Uncleared is Aligned with arbitrary contents. To clear gigabytes takes seconds, which nothing
// could interrupt, and a strings.Builder is the one way to get memory from Go without that.
func Uncleared(n int) []byte {
	var b strings.Builder
	b.Grow(n + cacheLine)
	b.WriteByte(0)
	return alignedPart(unsafe.Slice(unsafe.StringData(b.String()), n+cacheLine), n)
}

// Lasting is Aligned with arbitrary contents, for memory that many calls will read. Pieces that are taken one after another share huge pages.
func Lasting(n int) []byte {
	memory := Uncleared(n)
	if n >= 256<<10 {
		preferHugePages(memory)
	}
	return memory
}

func alignedPart(raw []byte, n int) []byte {
	if n >= 4<<20 {
		preferHugePages(raw)
	}
	skip := int(-uintptr(Pointer(raw)) % cacheLine)
	return raw[skip : skip+n : skip+n]
}

func element[T any](o Operand, i int) T {
	var v T
	return *(*T)(unsafe.Add(o.Ptr, (i&o.Mask)*int(unsafe.Sizeof(v))))
}
