package kernel

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// Cast returns the kernel that converts elements. Unlike other maps it touches
// exactly N of them. Floats round once, to nearest even. Integers wrap. A float
// becomes an integer by truncation and saturates, with NaN as 0. Whatever is not
// zero is true.
func Cast(to, from dtype.Type) Map { return casts[to][from] }

var casts = portableCasts()

// codec reads and writes one element through float64 or int64, which between
// them hold every value of every type. A type has one of the two getters.
type codec struct {
	getFloat func(unsafe.Pointer) float64
	getInt   func(unsafe.Pointer) int64
	putFloat func(unsafe.Pointer, float64)
	putInt   func(unsafe.Pointer, int64)
}

var codecs = [dtype.End]codec{
	dtype.Bool: {
		getInt:   func(p unsafe.Pointer) int64 { return int64(min(*(*uint8)(p), 1)) },
		putFloat: func(p unsafe.Pointer, v float64) { *(*bool)(p) = v != 0 },
		putInt:   func(p unsafe.Pointer, v int64) { *(*bool)(p) = v != 0 },
	},
	dtype.Uint8:    intCodec[uint8](0, math.MaxUint8),
	dtype.Int8:     intCodec[int8](math.MinInt8, math.MaxInt8),
	dtype.Int16:    intCodec[int16](math.MinInt16, math.MaxInt16),
	dtype.Int32:    intCodec[int32](math.MinInt32, math.MaxInt32),
	dtype.Int64:    intCodec[int64](math.MinInt64, math.MaxInt64),
	dtype.Float16:  halfCodec(F16Value, F16Bits),
	dtype.BFloat16: halfCodec(BF16Value, BF16Bits),
	dtype.Float32:  floatCodec[float32](),
	dtype.Float64:  floatCodec[float64](),
}

type integer interface {
	uint8 | int8 | int16 | int32 | int64
}

func intCodec[T integer](lowest, highest T) codec {
	return codec{
		getInt: func(p unsafe.Pointer) int64 { return int64(*(*T)(p)) },
		putInt: func(p unsafe.Pointer, v int64) { *(*T)(p) = T(v) },
		putFloat: func(p unsafe.Pointer, v float64) {
			switch out := (*T)(p); {
			case v != v:
				*out = 0
			case v <= float64(lowest):
				*out = lowest
			case v >= float64(highest):
				*out = highest
			default:
				*out = T(v)
			}
		},
	}
}

func floatCodec[T float]() codec {
	return codec{
		getFloat: func(p unsafe.Pointer) float64 { return float64(*(*T)(p)) },
		putFloat: func(p unsafe.Pointer, v float64) { *(*T)(p) = T(v) },
		putInt:   func(p unsafe.Pointer, v int64) { *(*T)(p) = T(v) },
	}
}

func halfCodec(decode func(uint16) float64, encode func(float64) uint16) codec {
	return codec{
		getFloat: func(p unsafe.Pointer) float64 { return decode(*(*uint16)(p)) },
		putFloat: func(p unsafe.Pointer, v float64) { *(*uint16)(p) = encode(v) },
		putInt:   func(p unsafe.Pointer, v int64) { *(*uint16)(p) = encode(stickyFloat(v)) },
	}
}

func portableCasts() (table [dtype.End][dtype.End]Map) {
	for to := dtype.Bool; to < dtype.End; to++ {
		for from := dtype.Bool; from < dtype.End; from++ {
			if d, s := codecs[to], codecs[from]; s.getFloat != nil {
				table[to][from] = castThrough(s.getFloat, uintptr(from.Size()), d.putFloat, uintptr(to.Size()))
			} else {
				table[to][from] = castThrough(s.getInt, uintptr(from.Size()), d.putInt, uintptr(to.Size()))
			}
		}
		size := to.Size()
		table[to][to] = func(a *Args) { copy(Slice[byte](a.Dst, a.N*size), Slice[byte](a.Src[0].Ptr, a.N*size)) }
	}
	// Common pairs for which Go's own conversion is the rule.
	table[dtype.Float32][dtype.Float64], table[dtype.Float64][dtype.Float32] = convert[float32, float64], convert[float64, float32]
	table[dtype.Float32][dtype.Bool], table[dtype.Float32][dtype.Uint8] = convert[float32, uint8], convert[float32, uint8]
	table[dtype.Float32][dtype.Int64], table[dtype.Float64][dtype.Int64] = convert[float32, int64], convert[float64, int64]
	table[dtype.Int64][dtype.Int32], table[dtype.Int32][dtype.Int64] = convert[int64, int32], convert[int32, int64]
	table[dtype.Int64][dtype.Bool], table[dtype.Int64][dtype.Uint8] = convert[int64, uint8], convert[int64, uint8]
	return table
}

func castThrough[W any](get func(unsafe.Pointer) W, from uintptr, put func(unsafe.Pointer, W), to uintptr) Map {
	return func(a *Args) {
		for i := range uintptr(a.N) {
			put(unsafe.Add(a.Dst, i*to), get(unsafe.Add(a.Src[0].Ptr, i*from)))
		}
	}
}

func convert[D, S integer | float](a *Args) {
	dst := Slice[D](a.Dst, a.N)
	for i, v := range Slice[S](a.Src[0].Ptr, a.N) {
		dst[i] = D(v)
	}
}
