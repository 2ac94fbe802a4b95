// Package storage holds tensors: typed memory that moves between the host and a
// device by itself, and strided views of it.
package storage

import (
	"fmt"
	"reflect"
	"strconv"

	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// DataType is the type of a tensor's elements. The zero value is not a valid type.
type DataType uint8

// The data types.
const (
	Bool     = DataType(dtype.Bool)
	Uint8    = DataType(dtype.Uint8)
	Int8     = DataType(dtype.Int8)
	Int16    = DataType(dtype.Int16)
	Int32    = DataType(dtype.Int32)
	Int64    = DataType(dtype.Int64)
	Float16  = DataType(dtype.Float16)
	BFloat16 = DataType(dtype.BFloat16)
	Float32  = DataType(dtype.Float32)
	Float64  = DataType(dtype.Float64)
)

// Element is the set of Go types that stand for the data types.
type Element interface {
	bool | uint8 | int8 | int16 | int32 | int64 | F16 | BF16 | float32 | float64
}

type typeInfo struct {
	goType  reflect.Type
	isFloat bool
}

var dataTypes = [...]typeInfo{
	Bool:     {reflect.TypeFor[bool](), false},
	Uint8:    {reflect.TypeFor[uint8](), false},
	Int8:     {reflect.TypeFor[int8](), false},
	Int16:    {reflect.TypeFor[int16](), false},
	Int32:    {reflect.TypeFor[int32](), false},
	Int64:    {reflect.TypeFor[int64](), false},
	Float16:  {reflect.TypeFor[F16](), true},
	BFloat16: {reflect.TypeFor[BF16](), true},
	Float32:  {reflect.TypeFor[float32](), true},
	Float64:  {reflect.TypeFor[float64](), true},
}

func init() {
	// Gorgonia's registry has no lock, so registering on first use would race.
	tensor.Register(Float16.Dtype())
	tensor.Register(BFloat16.Dtype())
}

// DataTypeOf returns the data type whose elements are of type T.
func DataTypeOf[T Element]() DataType { return dataTypeFor(reflect.TypeFor[T]()) }

func dataTypeFor(t reflect.Type) DataType {
	for dt := Bool; dt <= Float64; dt++ {
		if dataTypes[dt].goType == t {
			return dt
		}
	}
	return 0
}

func (dt DataType) info() typeInfo {
	if int(dt) >= len(dataTypes) {
		return typeInfo{}
	}
	return dataTypes[dt]
}

func (dt DataType) check() error {
	if dt.Size() == 0 {
		return fmt.Errorf("%v is not one of the data types", dt)
	}
	return nil
}

// Size returns the bytes of one element, or 0 for an invalid type.
func (dt DataType) Size() int {
	if t := dt.info().goType; t != nil {
		return int(t.Size())
	}
	return 0
}

// IsFloat reports whether dt is one of the four floating-point types.
func (dt DataType) IsFloat() bool { return dt.info().isFloat }

// String returns the name that NumPy and PyTorch use, such as "float32".
func (dt DataType) String() string {
	if dt.Size() > 0 {
		return dtype.Type(dt).String()
	}
	return "DataType(" + strconv.Itoa(int(dt)) + ")"
}

// F16 is an IEEE 754 half-precision number.
type F16 struct{ bits uint16 }

// NewF16 rounds v once, to the nearest F16 with ties to even.
func NewF16(v float64) F16 { return F16{kernel.F16Bits(v)} }

// F16FromBits returns the number with the given encoding.
func F16FromBits(bits uint16) F16 { return F16{bits} }

// Bits returns the encoding of h.
func (h F16) Bits() uint16 { return h.bits }

// Float32 returns the exact value of h.
func (h F16) Float32() float32 { return float32(kernel.F16Value(h.bits)) }

func (h F16) String() string { return fmt.Sprint(h.Float32()) }

// BF16 is a bfloat16 number: a float32 with 8 significant bits.
type BF16 struct{ bits uint16 }

// NewBF16 rounds v once, to the nearest BF16 with ties to even.
func NewBF16(v float64) BF16 { return BF16{kernel.BF16Bits(v)} }

// BF16FromBits returns the number with the given encoding.
func BF16FromBits(bits uint16) BF16 { return BF16{bits} }

// Bits returns the encoding of h.
func (h BF16) Bits() uint16 { return h.bits }

// Float32 returns the exact value of h.
func (h BF16) Float32() float32 { return float32(kernel.BF16Value(h.bits)) }

func (h BF16) String() string { return fmt.Sprint(h.Float32()) }
