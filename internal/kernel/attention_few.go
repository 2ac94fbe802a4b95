package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// A few queries, as in decoding, would not repay packing the keys and values, and their time is that of the
// memory. So each query in turn passes over a few rows while those are in the L1 cache, and the
// kernels meanwhile fetch what is read next.
const fewQueries, fewBytes = 12, 8 << 10

// sweepArgs describe one pass of a query over rows that lie stride bytes apart. For each 64 bytes
// that a kernel reads of them, it prefetches the address ahead and adds step to that.
type sweepArgs struct {
	dst, x, rows  unsafe.Pointer
	count, stride int
	ahead         uintptr
	step          int
}

var (
	// dotSweeps set dst[i] to the product of x and row i. count is a multiple of 4, and stride of 64.
	dotSweeps = [dtype.End]func(*sweepArgs){dtype.Float32: portableDotSweep[float32], dtype.Float64: portableDotSweep[float64]}
	// mixSweeps[t][n] add x[i] times the first 64<<n bytes of row i to dst.
	mixSweeps = [dtype.End][3]func(*sweepArgs){dtype.Float32: portableMixSweeps[float32](), dtype.Float64: portableMixSweeps[float64]()}
)

func portableDotSweep[T float](a *sweepArgs) {
	for i := 0; i < a.count; i += 4 {
		portableDots[T](unsafe.Pointer(at[T](a.dst, i)), a.x, unsafe.Add(a.rows, i*a.stride), a.stride, a.stride)
	}
}

func portableMixSweeps[T float]() (sweeps [3]func(*sweepArgs)) {
	for n := range sweeps {
		sweeps[n] = func(a *sweepArgs) {
			for col := 0; col < 64<<n/int(unsafe.Sizeof(T(0))); col += 4 {
				var s0, s1, s2, s3 T
				for i, w := range Slice[T](a.x, a.count) {
					row := (*[4]T)(unsafe.Pointer(at[T](unsafe.Add(a.rows, i*a.stride), col)))
					s0, s1, s2, s3 = s0+w*row[0], s1+w*row[1], s2+w*row[2], s3+w*row[3]
				}
				sums := (*[4]T)(unsafe.Pointer(at[T](a.dst, col)))
				*sums = [4]T{sums[0] + s0, sums[1] + s1, sums[2] + s2, sums[3] + s3}
			}
		}
	}
	return sweeps
}

// sweepOf starts the passes of some queries over y, during which next is fetched. It returns the rows of one pass.
func sweepOf[T float](y []T, width, queries int, next []byte, s *Scratch) (_ *sweepArgs, rows int) {
	size := int(unsafe.Sizeof(y[0]))
	s.sweep = sweepArgs{stride: width * size, ahead: uintptr(Pointer(y))}
	if len(next) > 0 {
		s.sweep.ahead, s.sweep.step = uintptr(Pointer(next)), min(ceilDiv(len(next)*cacheLine, queries*len(y)*size), cacheLine)
	}
	return &s.sweep, max(fewBytes/s.sweep.stride&^3, 4)
}

// compareFew is compare for few queries.
func (a *Attention[T]) compareFew(c []T, pitch int, x, y []T, width int, next []byte, s *Scratch) {
	queries, keys := len(x)/width, len(y)/width
	args, rows := sweepOf(y, width, queries, next, s)
	for first := 0; first < keys&^3; first += rows {
		args.rows, args.count = Pointer(y[first*width:]), min(rows, keys&^3-first)
		for r := range queries {
			args.dst, args.x = Pointer(c[r*pitch+first:]), Pointer(x[r*width:])
			dotSweeps[a.t](args)
		}
	}
	sums := Slice[T](s.Memory(4*a.t.Size()), 4)
	for key := keys &^ 3; key < keys; key++ { // each as four equal rows
		for r := range queries {
			fourDots[a.t](Pointer(sums), Pointer(x[r*width:]), Pointer(y[key*width:]), 0, args.stride)
			c[r*pitch+key] = sums[0]
		}
	}
}

// mixFew is mix for few queries, whose weights are contiguous.
func (a *Attention[T]) mixFew(c, weights []T, pitch int, y []T, width int, next []byte, s *Scratch) {
	queries, keys := len(c)/width, len(y)/width
	args, rows := sweepOf(y, width, queries, next, s)
	for first := 0; first < keys; first += rows {
		args.count = min(rows, keys-first)
		for r := range queries {
			for done, n := 0, 2; done < args.stride; done += 64 << n {
				for done+64<<n > args.stride {
					n--
				}
				args.dst, args.rows = unsafe.Add(Pointer(c[r*width:]), done), unsafe.Add(Pointer(y[first*width:]), done)
				args.x = Pointer(weights[r*pitch+first:])
				mixSweeps[a.t][n](args)
			}
		}
	}
}

// fourDots multiply x with four vectors that lie stride bytes apart, over a positive multiple of 64 bytes.
var fourDots = [dtype.End]func(dst, x, y unsafe.Pointer, stride, bytes int){dtype.Float32: portableDots[float32], dtype.Float64: portableDots[float64]}

func portableDots[T float](dst, x, y unsafe.Pointer, stride, bytes int) {
	n := bytes / int(unsafe.Sizeof(T(0)))
	a, b, c, d := Slice[T](y, n), Slice[T](unsafe.Add(y, stride), n), Slice[T](unsafe.Add(y, 2*stride), n), Slice[T](unsafe.Add(y, 3*stride), n)
	var s0, s1, s2, s3 T
	for k, v := range Slice[T](x, n) {
		s0, s1, s2, s3 = s0+v*a[k], s1+v*b[k], s2+v*c[k], s3+v*d[k]
	}
	*(*[4]T)(dst) = [4]T{s0, s1, s2, s3}
}
