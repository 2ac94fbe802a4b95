package onnx

import (
	"bytes"
	endian "encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// The functions here encode tiny models. Lists of names are strings with spaces, in which "_" is an absent one.

func put(number protowire.Number, parts ...message) message {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func putInts(number protowire.Number, values ...int) (m message) {
	for _, v := range values {
		m = protowire.AppendVarint(protowire.AppendTag(m, number, protowire.VarintType), uint64(v))
	}
	return m
}

func putNames(number protowire.Number, names string) (m message) {
	for name := range strings.FieldsSeq(names) {
		m = append(m, put(number, message(strings.TrimPrefix(name, "_")))...)
	}
	return m
}

func encodeTensor(t *storage.Tensor) message {
	var raw bytes.Buffer
	raise(tensorio.Write(&raw, t, endian.LittleEndian))
	for code, dt := range dataTypes {
		if dt == t.DataType() {
			return slices.Concat(putInts(1, t.Shape()...), putInts(2, code), put(9, raw.Bytes()))
		}
	}
	panic(t.DataType())
}

// attr is an attribute of a node. A message is a graph.
func attr(name string, value any) message {
	var m message
	switch v := value.(type) {
	case int:
		m = putInts(3, v)
	case []int:
		m = putInts(8, v...)
	case float64:
		m = protowire.AppendFixed32(protowire.AppendTag(nil, 2, protowire.Fixed32Type), math.Float32bits(float32(v)))
	case string:
		m = put(4, message(v))
	case *storage.Tensor:
		m = put(5, encodeTensor(v))
	default:
		m = put(6, v.(message))
	}
	return put(5, putNames(1, name), m)
}

// op is a node of a graph.
func op(name, inputs, outputs string, attributes ...message) message {
	dot := strings.LastIndex(name, ".")
	return put(1, putNames(1, inputs), putNames(2, outputs), putNames(4, name[dot+1:]), putNames(7, name[:max(dot, 0)]), slices.Concat(attributes...))
}

// initializer is a tensor of a graph.
func initializer(name string, t *storage.Tensor) message {
	return put(5, putNames(8, name), encodeTensor(t))
}

// graphOf is a graph of nodes and initializers, which declares no types.
func graphOf(inputs, outputs string, parts ...message) message {
	for name := range strings.FieldsSeq(inputs) {
		parts = append(parts, put(11, putNames(1, name)))
	}
	for name := range strings.FieldsSeq(outputs) {
		parts = append(parts, put(12, putNames(1, name)))
	}
	return slices.Concat(parts...)
}

func model(opset int, graph message, functions ...message) message {
	return slices.Concat(put(7, graph), put(8, putInts(2, opset)), slices.Concat(functions...))
}

func fileOf(t testing.TB, m message) string {
	path := filepath.Join(t.TempDir(), "model.onnx")
	if err := os.WriteFile(path, m, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t testing.TB, m message, opts ...Option) *Model {
	t.Helper()
	loaded, err := Load(fileOf(t, m), opts...)
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}
