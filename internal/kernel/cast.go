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
		getInt:   func(p unsafe.Pointer) int64 { return int64(*(*T)(p)) },
		putInt:   func(p unsafe.Pointer, v int64) { *(*T)(p) = T(v) },
		putFloat: func(p unsafe.Pointer, v float64) { *(*T)(p) = saturate(v, lowest, highest) },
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
	// Between the types that Go has, loops need no call per element.
	directCasts[uint8](&table, dtype.Uint8, 0, math.MaxUint8)
	directCasts[int8](&table, dtype.Int8, math.MinInt8, math.MaxInt8)
	directCasts[int16](&table, dtype.Int16, math.MinInt16, math.MaxInt16)
	directCasts[int32](&table, dtype.Int32, math.MinInt32, math.MaxInt32)
	directCasts[int64](&table, dtype.Int64, math.MinInt64, math.MaxInt64)
	table[dtype.Float32][dtype.Float64], table[dtype.Float64][dtype.Float32] = convert[float32, float64], convert[float64, float32]
	table[dtype.Float32][dtype.Bool], table[dtype.Float64][dtype.Bool] = convert[float32, uint8], convert[float64, uint8]
	table[dtype.Bool][dtype.Float32], table[dtype.Bool][dtype.Int64] = truth[float32], truth[int64]
	table[dtype.Int64][dtype.Bool] = convert[int64, uint8]
	return table
}

func directCasts[T integer](table *[dtype.End][dtype.End]Map, t dtype.Type, lowest, highest T) {
	table[dtype.Float32][t], table[dtype.Float64][t] = convert[float32, T], convert[float64, T]
	table[t][dtype.Float32], table[t][dtype.Float64] = truncate[T, float32](lowest, highest), truncate[T, float64](lowest, highest)
	if t != dtype.Int64 {
		table[dtype.Int64][t], table[t][dtype.Int64] = convert[int64, T], convert[T, int64]
	}
}

func saturate[D integer, S float](v S, lowest, highest D) D {
	switch {
	case v >= S(highest):
		return highest
	case v > S(lowest):
		return D(v)
	case v != v:
		return 0
	}
	return lowest
}

func truncate[D integer, S float](lowest, highest D) Map {
	return func(a *Args) {
		dst, lo, hi := Slice[D](a.Dst, a.N), S(lowest), S(highest)
		for i, v := range Slice[S](a.Src[0].Ptr, len(dst)) {
			if v > lo && v < hi {
				dst[i] = D(v)
			} else {
				dst[i] = saturate(v, lowest, highest)
			}
		}
	}
}

func truth[S number](a *Args) {
	dst := Slice[bool](a.Dst, a.N)
	for i, v := range Slice[S](a.Src[0].Ptr, a.N) {
		dst[i] = v != 0
	}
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
