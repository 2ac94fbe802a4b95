// Package encode writes ONNX files, without a second copy of their weights in memory.
package encode

import (
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Message is a protocol buffer, or a run of its fields. Their numbers are those of onnx.proto.
type Message []piece

// piece has either data, or a function that writes size bytes.
type piece struct {
	data  []byte
	size  int64
	write func(io.Writer) error
}

// Raw returns bytes that are encoded already.
func Raw(data []byte) Message { return Message{{data: data, size: int64(len(data))}} }

// Later returns bytes that are made only as the file is written.
func Later(size int64, write func(io.Writer) error) Message {
	return Message{{size: size, write: write}}
}

// Ints returns an integer field, once for each value.
func Ints(number protowire.Number, values ...int) Message {
	var data []byte
	for _, v := range values {
		data = protowire.AppendVarint(protowire.AppendTag(data, number, protowire.VarintType), uint64(v))
	}
	return Raw(data)
}

// Text returns a string field.
func Text(number protowire.Number, text string) Message {
	return Raw(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), text))
}

// Nest returns a field that holds the parts.
func Nest(number protowire.Number, parts ...Message) Message {
	inner := slices.Concat(parts...)
	return append(Raw(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(inner.size()))), inner...)
}

func (m Message) size() (n int64) {
	for _, p := range m {
		n += p.size
	}
	return n
}

func (m Message) writeTo(w io.Writer) (err error) {
	for _, p := range m {
		if p.write != nil {
			err = p.write(w)
		} else {
			_, err = w.Write(p.data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
