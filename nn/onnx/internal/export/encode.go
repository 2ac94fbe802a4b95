package export

import (
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/reef-ml/reef/nn/onnx/internal/encode"
	"github.com/reef-ml/reef/storage"
)

type message = encode.Message

var typeCodes = map[storage.DataType]int{
	storage.Float32: 1, storage.Uint8: 2, storage.Int8: 3, storage.Int16: 5, storage.Int32: 6,
	storage.Int64: 7, storage.Bool: 9, storage.Float16: 10, storage.Float64: 11, storage.BFloat16: 16,
}

// irVersions has the version of the format that each opset came with.
var irVersions = map[int]int{20: 9, 22: 10}

func (e *emitter) encodeModel(f *encode.File, main *subgraph) message {
	m := e.encodeGraph(f, main)
	for _, v := range e.variables {
		m = append(m, encode.Nest(5, encode.Text(8, e.weights[v].name), encodeTensor(f, f.Value(v)))...)
	}
	return slices.Concat(encode.Ints(1, irVersions[e.opset]), encode.Text(2, "Reef"), encode.Nest(7, m), encode.Nest(8, encode.Text(1, ""), encode.Ints(2, e.opset)))
}

func encodeTensor(f *encode.File, t *storage.Tensor) message {
	return slices.Concat(encode.Ints(1, t.Shape()...), encode.Ints(2, typeCodes[t.DataType()]), f.Place(encode.Elements(t), false))
}

func (e *emitter) encodeGraph(f *encode.File, g *subgraph) (m message) {
	for _, n := range g.nodes {
		parts := []message{encode.Text(3, n.out[0].name), encode.Text(4, n.op)}
		for _, t := range n.in {
			if t == nil {
				t = new(tensor)
			}
			parts = append(parts, encode.Text(1, t.name))
		}
		for _, t := range n.out {
			parts = append(parts, encode.Text(2, t.name))
		}
		for _, a := range n.attrs {
			parts = append(parts, encode.Nest(5, encode.Text(1, a.name), e.encodeAttribute(f, a.value)))
		}
		m = append(m, encode.Nest(1, parts...)...)
	}
	m = append(m, encode.Text(2, "reef")...)
	for i, t := range g.in {
		m = append(m, encode.Nest(11, e.encodeInfo(t, g.inLike[i].shape))...)
	}
	for i, t := range g.out {
		m = append(m, encode.Nest(12, e.encodeInfo(t, g.outLike[i].shape))...)
	}
	return m
}

func (e *emitter) encodeAttribute(f *encode.File, value any) message {
	of := func(kind int, m message) message { return append(m, encode.Ints(20, kind)...) }
	switch v := value.(type) {
	case float64:
		return of(1, encode.Raw(protowire.AppendFixed32(protowire.AppendTag(nil, 2, protowire.Fixed32Type), math.Float32bits(float32(v)))))
	case int:
		return of(2, encode.Ints(3, v))
	case string:
		return of(3, encode.Text(4, v))
	case *storage.Tensor:
		return of(4, encode.Nest(5, encodeTensor(f, v)))
	case *subgraph:
		return of(5, encode.Nest(6, e.encodeGraph(f, v)))
	}
	return of(7, encode.Ints(8, value.([]int)...))
}

// encodeInfo gives each axis its size, or the name of the dynamic axis that it equals, or neither.
func (e *emitter) encodeInfo(t *tensor, shape []size) message {
	var dims message
	for _, s := range shape {
		var dim message
		if s.isStatic() {
			dim = encode.Ints(1, s[0])
		}
		for axis, name := range e.axes {
			if slices.EqualFunc(s, e.traces, func(n int, sizes []int) bool { return n == sizes[axis] }) {
				dim = encode.Text(2, name)
			}
		}
		dims = append(dims, encode.Nest(1, dim)...)
	}
	return append(encode.Text(1, t.name), encode.Nest(2, encode.Nest(1, encode.Ints(1, typeCodes[t.dt]), encode.Nest(2, dims)))...)
}
