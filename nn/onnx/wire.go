package onnx

import (
	"fmt"
	"iter"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// refusal is the panic by which reading a file fails.
type refusal struct{ error }

func refuse(format string, args ...any) { panic(refusal{fmt.Errorf(format, args...)}) }

func refuseIf(err error) {
	if err != nil {
		panic(refusal{err})
	}
}

// attempt returns the refusal of read as an error.
func attempt(read func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case refusal:
			err = r.error
		default:
			panic(r)
		}
	}()
	read()
	return nil
}

// message is an encoded protocol buffer. Its fields are parts of it, not copies.
type message []byte

// field is one value of a message.
type field struct {
	kind   protowire.Type
	number uint64
	data   []byte
}

// fields yields each field after its number, as onnx.proto gives it.
func (m message) fields() iter.Seq2[protowire.Number, field] {
	return func(yield func(protowire.Number, field) bool) {
		for rest := []byte(m); len(rest) > 0; {
			number, kind, n := protowire.ConsumeTag(rest)
			var f field
			if f, rest = consume(kind, skip(rest, n)); !yield(number, f) {
				return
			}
		}
	}
}

func skip(data []byte, n int) []byte {
	if n < 0 {
		refuse("the file is truncated, or is not ONNX")
	}
	return data[n:]
}

func consume(kind protowire.Type, data []byte) (f field, rest []byte) {
	n := -1
	switch f.kind = kind; kind {
	case protowire.VarintType:
		f.number, n = protowire.ConsumeVarint(data)
	case protowire.Fixed32Type:
		var bits uint32
		bits, n = protowire.ConsumeFixed32(data)
		f.number = uint64(bits)
	case protowire.Fixed64Type:
		f.number, n = protowire.ConsumeFixed64(data)
	case protowire.BytesType:
		f.data, n = protowire.ConsumeBytes(data)
	}
	return f, skip(data, n)
}

func (f field) expect(kind protowire.Type) field {
	if f.kind != kind {
		refuse("the file is damaged, or is not ONNX: a field has the wrong encoding")
	}
	return f
}

func (f field) message() message { return f.expect(protowire.BytesType).data }

func (f field) string() string { return string(f.message()) }

func (f field) int() int { return toInt(int64(f.expect(protowire.VarintType).number)) }

// toInt saturates, so that "to the end" keeps its meaning on a 32-bit machine.
func toInt(v int64) int { return int(min(max(v, math.MinInt), math.MaxInt)) }

// numbers yields the bits of a repeated field, whether or not it is packed.
func (f field) numbers(kind protowire.Type) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if f.kind != protowire.BytesType {
			yield(f.expect(kind).number)
			return
		}
		for rest := f.data; len(rest) > 0; {
			var element field
			if element, rest = consume(kind, rest); !yield(element.number) {
				return
			}
		}
	}
}
