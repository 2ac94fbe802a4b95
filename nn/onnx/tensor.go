package onnx

import (
	"bytes"
	endian "encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// dataTypes has Reef's types by their numbers in ONNX.
var dataTypes = map[int]storage.DataType{
	1: storage.Float32, 2: storage.Uint8, 3: storage.Int8, 5: storage.Int16, 6: storage.Int32,
	7: storage.Int64, 9: storage.Bool, 10: storage.Float16, 11: storage.Float64, 16: storage.BFloat16,
}

var typeNames = strings.Fields(`undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64
	complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2`)

// dataType returns the type of a number, or notes that it is not supported and returns 0.
func (r *reader) dataType(code int) storage.DataType {
	if dataTypes[code] == 0 && code >= 0 && code < len(typeNames) {
		r.unsupported["type "+typeNames[code]] = true
	} else if dataTypes[code] == 0 {
		r.unsupported[fmt.Sprint("type ", code)] = true
	}
	return dataTypes[code]
}

// tensor reads a TensorProto. The tensor is nil if its type is not supported.
func (r *reader) tensor(m message) (name string, t *storage.Tensor) {
	var shape []int
	var code int
	var raw []byte
	var external bool
	var data *io.SectionReader
	place := map[string]string{}
	for number, f := range m.fields() {
		switch number {
		case 1:
			shape = r.appendInts(shape, f)
		case 2:
			code = f.int()
		case 8:
			name = f.string()
		case 9:
			raw = f.message()
		case 13:
			key, value := r.pair(f.message())
			place[key] = value.string()
		case 14:
			external = f.int() == 1
		case skippedField:
			if place := r.appendInts(nil, f); len(place) == 2 && r.file != nil && min(place[0], place[1]) >= 0 {
				data = io.NewSectionReader(r.file, int64(place[0]), int64(place[1]))
			}
		}
	}
	dt := r.dataType(code)
	if dt == 0 {
		return name, nil
	}
	err := attempt(func() {
		refuseIf(layout.Check(shape, dt.Size()))
		want := count(shape) * dt.Size()
		if external {
			data = r.external(place, int64(want))
		} else if data == nil {
			if raw == nil {
				refuseIf(mem.Afford(2 * min(want, len(m)*dt.Size())))
				raw = listed(m, dt.Size(), want)
			}
			data = io.NewSectionReader(bytes.NewReader(raw), 0, int64(len(raw)))
		}
		if data.Size() != int64(want) {
			refuse("%v%v needs %d bytes, but it has %d", dt, shape, want, data.Size())
		}
		var err error
		if r.spendBytes(int64(want)); r.unread == nil || count(shape) <= smallConstant {
			t, err = tensorio.Read(data, dt, shape, endian.LittleEndian)
		} else if t, err = storage.New(dt, shape...); err == nil {
			r.unread[t] = tensorio.Stored{Data: data, Order: endian.LittleEndian, Type: dtype.Type(dt), Layout: layout.Contiguous(shape)}
		}
		refuseIf(err)
	})
	if err != nil {
		refuse("tensor %q: %w", name, err)
	}
	return name, t
}

var listKinds = map[protowire.Number]protowire.Type{4: protowire.Fixed32Type, 5: protowire.VarintType, 7: protowire.VarintType, 10: protowire.Fixed64Type}

// listed returns the bytes of a tensor that lists its elements as numbers. It stops soon after limit.
func listed(m message, size, limit int) (raw []byte) {
	for number, f := range m.fields() {
		if kind, ok := listKinds[number]; ok {
			for bits := range f.numbers(kind) {
				if raw = endian.LittleEndian.AppendUint64(raw, bits)[:len(raw)+size]; len(raw) > limit {
					return raw
				}
			}
		}
	}
	return raw
}

// pair reads a message of a string and another field.
func (r *reader) pair(m message) (key string, value field) {
	r.spend(1)
	value.kind = protowire.BytesType
	for number, f := range m.fields() {
		if number == 1 {
			key = f.string()
		} else {
			value = f
		}
	}
	return key, value
}

// external returns the part of another file that a tensor lies in.
func (r *reader) external(place map[string]string, want int64) *io.SectionReader {
	location := place["location"]
	path := r.resolve(filepath.FromSlash(location))
	if path == "" {
		refuse("its external data %q lies outside the model's folder", location)
	}
	if r.files[path] == nil {
		file, size := openRegular(path)
		r.files[path], r.bytes, r.opened = io.NewSectionReader(file, 0, size), r.bytes+maxExpansion*size, append(r.opened, file)
	}
	number := func(key string, otherwise int64) int64 {
		if place[key] == "" {
			return otherwise
		}
		n, err := strconv.ParseInt(place[key], 10, 64)
		refuseIf(err)
		return n
	}
	offset, size := number("offset", 0), r.files[path].Size()
	if length := number("length", want); length != want || offset < 0 || offset > size-want {
		refuse("it needs %d bytes, but has %d at offset %d of %q, which has %d", want, length, offset, location, size)
	}
	return io.NewSectionReader(r.files[path], offset, want)
}

func (r *reader) close() {
	for _, file := range r.opened {
		file.Close()
	}
}

// resolve follows the links of a location, and returns "" if it leaves the model's folder. A model that is
// itself a link, as in the hub's cache, also has the folder that it leads to.
func (r *reader) resolve(location string) string {
	if r.path == "" || !filepath.IsLocal(location) {
		return ""
	}
	follow := func(path string) string {
		path, err := filepath.EvalSymlinks(path)
		refuseIf(err)
		path, err = filepath.Abs(path)
		refuseIf(err)
		return path
	}
	path := follow(filepath.Join(filepath.Dir(r.path), location))
	for _, folder := range []string{follow(filepath.Dir(r.path)), filepath.Dir(follow(r.path))} {
		if inside, err := filepath.Rel(folder, path); err == nil && filepath.IsLocal(inside) {
			return path
		}
	}
	return ""
}

func openRegular(path string) (file *os.File, size int64) {
	file, size, err := tensorio.OpenRegular(path)
	refuseIf(err)
	return file, size
}
