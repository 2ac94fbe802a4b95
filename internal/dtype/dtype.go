// Package dtype names the types of elements, for every layer below package storage.
package dtype

// Type is how elements lie in memory. storage.DataType has the same numbering.
type Type uint8

// The element types. End is above them all, and so the length of a table by type.
const (
	Bool Type = iota + 1
	Uint8
	Int8
	Int16
	Int32
	Int64
	Float16
	BFloat16
	Float32
	Float64
	End
)

var sizes = [End]uint8{Bool: 1, Uint8: 1, Int8: 1, Int16: 2, Int32: 4, Int64: 8, Float16: 2, BFloat16: 2, Float32: 4, Float64: 8}

// Size returns the bytes of one element.
func (t Type) Size() int { return int(sizes[t]) }

// String returns the name that NumPy and PyTorch use.
func (t Type) String() string {
	return [End]string{"", "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"}[t]
}

// Compute returns the type in which elements of type t are computed.
func Compute(t Type) Type {
	switch t {
	case Float16, BFloat16:
		return Float32
	case Uint8, Int8, Int16, Int32:
		return Int64
	}
	return t
}

// IsFloat reports whether t is a floating-point type.
func IsFloat(t Type) bool { return t >= Float16 }
