package onnx

import (
	"bufio"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/reef-ml/reef/internal/mem"
)

// The kinds of message on the way to a tensor's elements.
const (
	modelProto = iota + 1
	graphProto
	nodeProto
	attributeProto
	tensorProto
	tensorData
)

// innerKinds has those of their fields, by number.
var innerKinds = [...]map[protowire.Number]int{
	modelProto: {7: graphProto}, graphProto: {1: nodeProto, 5: tensorProto}, nodeProto: {5: attributeProto},
	attributeProto: {5: tensorProto, 6: graphProto}, tensorProto: {4: tensorData, 9: tensorData, 10: tensorData},
}

// skippedField stands for elements that are still in the file. It has their offset and their length.
const skippedField = 1 << 20

// skimmer reads a file without the elements of its tensors, so that those can go straight to their variables.
type skimmer struct {
	file   *io.SectionReader
	next   *bufio.Reader
	offset int64
}

func skim(file *io.SectionReader) message {
	s := skimmer{file, bufio.NewReader(io.NewSectionReader(file, 0, file.Size())), 0}
	return s.message(modelProto, file.Size(), 0)
}

func (s *skimmer) message(kind int, end int64, depth int) (m message) {
	const shortBytes, headerBytes = 1 << 10, 20
	for s.offset < end {
		header, err := s.next.Peek(int(min(end-s.offset, headerBytes)))
		refuseIf(err)
		number, encoding, n := protowire.ConsumeTag(header)
		if encoding != protowire.BytesType {
			_, rest := consume(encoding, skip(header, n))
			m = s.read(m, len(header)-len(rest))
			continue
		}
		body, rest := consume(protowire.VarintType, skip(header, n))
		n = len(header) - len(rest)
		if body.number > uint64(end-s.offset)-uint64(n) {
			skip(nil, -1)
		}
		length, inner := int64(body.number), innerKinds[kind][number]
		if length < shortBytes || inner == 0 || depth > 3*maxDepth {
			m = s.read(m, n+int(length))
			continue
		}
		var part message
		if s.read(nil, n); inner == tensorData {
			number, part = skippedField, protowire.AppendVarint(protowire.AppendVarint(nil, uint64(s.offset)), body.number)
			s.offset += length
			s.next.Reset(io.NewSectionReader(s.file, s.offset, s.file.Size()-s.offset))
		} else {
			part = s.message(inner, s.offset+length, depth+1)
		}
		m = protowire.AppendBytes(protowire.AppendTag(m, number, protowire.BytesType), part)
	}
	return m
}

// read appends the next n bytes.
func (s *skimmer) read(m message, n int) message {
	if len(m)+n > cap(m) {
		refuseIf(mem.Afford(len(m) + n))
		m = slices.Grow(m, n)
	}
	_, err := io.ReadFull(s.next, m[len(m):][:n])
	refuseIf(err)
	s.offset += int64(n)
	return m[:len(m)+n]
}
