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
	out    message
}

func skim(file *io.SectionReader) message {
	s := skimmer{file, bufio.NewReader(io.NewSectionReader(file, 0, file.Size())), 0, nil}
	const pointer = "version https://git-lfs"
	if start, _ := s.next.Peek(len(pointer)); string(start) == pointer {
		refuse("it is a Git LFS pointer; git lfs pull fetches the file")
	}
	s.message(modelProto, file.Size(), 0)
	return s.out
}

func (s *skimmer) message(kind int, end int64, depth int) {
	const shortBytes, headerBytes = 1 << 10, 20
	for s.offset < end {
		header, err := s.next.Peek(int(min(end-s.offset, headerBytes)))
		refuseIf(err)
		number, encoding, n := protowire.ConsumeTag(header)
		if encoding != protowire.BytesType {
			_, rest := consume(encoding, skip(header, n))
			s.read(len(header) - len(rest))
			continue
		}
		body, rest := consume(protowire.VarintType, skip(header, n))
		n = len(header) - len(rest)
		if body.number > uint64(end-s.offset)-uint64(n) {
			skip(nil, -1)
		}
		length, inner := int64(body.number), innerKinds[kind][number]
		if length < shortBytes || inner == 0 || depth > 3*maxDepth {
			s.read(n + int(length))
			continue
		}
		_, _ = s.next.Discard(n) // which it has peeked at
		if s.offset += int64(n); inner == tensorData {
			place := protowire.AppendVarint(protowire.AppendVarint(nil, uint64(s.offset)), body.number)
			s.out, s.offset = protowire.AppendBytes(protowire.AppendTag(s.out, skippedField, protowire.BytesType), place), s.offset+length
			s.next.Reset(io.NewSectionReader(s.file, s.offset, s.file.Size()-s.offset))
			continue
		}
		// The new length is not known yet, so it gets a varint of five bytes, whatever its value.
		s.out = append(protowire.AppendTag(s.out, number, protowire.BytesType), 0x80, 0x80, 0x80, 0x80, 0)
		start := len(s.out)
		s.message(inner, s.offset+length, depth+1)
		for i := range 5 {
			s.out[start-5+i] |= byte((len(s.out)-start)>>(7*i)) & 0x7f
		}
	}
}

// read copies the next n bytes.
func (s *skimmer) read(n int) {
	if len(s.out)+n > cap(s.out) {
		refuseIf(mem.Afford(len(s.out) + n))
	}
	s.out, s.offset = slices.Grow(s.out, n)[:len(s.out)+n], s.offset+int64(n)
	_, err := io.ReadFull(s.next, s.out[len(s.out)-n:])
	refuseIf(err)
}
