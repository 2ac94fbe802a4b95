// Package npyheader reads and writes the header of a NumPy .npy file.
package npyheader

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

const (
	// Magic is how every file begins.
	Magic          = "\x93NUMPY"
	dataAlignment  = 64
	maxHeaderBytes = 1 << 16 // NumPy's own reader stops at 10,000
)

// typeCodes are NumPy's descriptions less the byte order: a kind and a size in bytes.
var typeCodes = []string{
	storage.Bool: "b1", storage.Uint8: "u1",
	storage.Int8: "i1", storage.Int16: "i2", storage.Int32: "i4", storage.Int64: "i8",
	storage.Float16: "f2", storage.Float32: "f4", storage.Float64: "f8",
}

// NumPy writes typeCodes, but the format allows whatever numpy.dtype takes. A letter may follow a byte order,
// and a name may not. Those whose size depends on the writer's machine, such as "l" and "int", are left out.
var (
	typeLetters = map[string]string{
		"?": "b1", "B": "u1", "H": "u2", "I": "u4", "Q": "u8", "b": "i1", "h": "i2", "i": "i4", "q": "i8", "e": "f2", "f": "f4", "d": "f8",
	}
	typeNames = map[string]string{
		"bool": "b1", "bool_": "b1", "uint8": "u1", "ubyte": "u1", "int8": "i1", "byte": "i1",
		"int16": "i2", "short": "i2", "int32": "i4", "intc": "i4", "int64": "i8", "longlong": "i8",
		"uint16": "u2", "ushort": "u2", "uint32": "u4", "uintc": "u4", "uint64": "u8", "ulonglong": "u8",
		"float16": "f2", "half": "f2", "float32": "f4", "single": "f4", "float64": "f8", "double": "f8", "float": "f8",
	}
)

// Has reports whether NumPy has a type.
func Has(dt storage.DataType) bool { return typeCodes[dt] != "" }

// Header describes the array that follows it.
type Header struct {
	Type     storage.DataType // of the same size, if Unsigned
	Unsigned bool             // for uint16, uint32 and uint64, which Reef lacks
	Order    binary.ByteOrder
	Fortran  bool
	Shape    []int
}

// CheckSize returns an error if the array needs more than the bytes that follow the header.
func (h Header) CheckSize(have int64) error {
	if need := h.Bytes(); have < need {
		name := h.Type.String()
		if h.Unsigned {
			name = "u" + name
		}
		return fmt.Errorf("the file is truncated: %s%v needs %d bytes, and %d follow the header", name, h.Shape, need, have)
	}
	return nil
}

// Bytes returns the size of the array in the file.
func (h Header) Bytes() int64 { return int64(layout.Count(h.Shape) * h.Type.Size()) }

// Encode returns the header in format version 1.0. Its Type must be one that NumPy has.
func (h Header) Encode() []byte {
	order, fortran := "<", "False"
	if h.Type.Size() == 1 {
		order = "|"
	} else if h.Order == binary.BigEndian {
		order = ">"
	}
	if h.Fortran {
		fortran = "True"
	}
	sizes := strings.ReplaceAll(strings.Trim(fmt.Sprint(h.Shape), "[]"), " ", ", ")
	if len(h.Shape) == 1 {
		sizes += ","
	}
	text := fmt.Sprintf("{'descr': '%s%s', 'fortran_order': %s, 'shape': (%s), }", order, typeCodes[h.Type], fortran, sizes)
	prefix := []byte(Magic + "\x01\x00")
	text += strings.Repeat(" ", -(len(prefix)+2+len(text)+1)&(dataAlignment-1)) + "\n"
	return append(binary.LittleEndian.AppendUint16(prefix, uint16(len(text))), text...)
}

// Read also returns how many bytes it read. The error is io.EOF only if there were none.
func Read(r io.Reader) (h Header, total int64, err error) {
	next := func(n int) ([]byte, error) {
		bytes := make([]byte, n)
		got, err := io.ReadFull(r, bytes)
		if total += int64(got); total > 0 && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)) {
			err = errors.New("the file is truncated: it ends within its header")
		}
		return bytes, err
	}
	prefix, err := next(len(Magic) + 2)
	if err != nil {
		return h, 0, err
	}
	lengthBytes := 4
	switch major, minor := prefix[len(Magic)], prefix[len(Magic)+1]; {
	case string(prefix[:2]) == "PK":
		return h, 0, errors.New("this is a zip archive, not a .npy file; use LoadNPZ")
	case string(prefix[:len(Magic)]) != Magic:
		return h, 0, errors.New("not a .npy file")
	case major < 1 || major > 3 || minor != 0:
		return h, 0, fmt.Errorf("format version %d.%d is not one of 1.0, 2.0 and 3.0", major, minor)
	case major == 1:
		lengthBytes = 2
	}
	field, err := next(lengthBytes)
	if err != nil {
		return h, 0, err
	}
	length := binary.LittleEndian.Uint32(append(field, 0, 0))
	if length > maxHeaderBytes {
		return h, 0, fmt.Errorf("the header has %d bytes, above the limit of %d", length, maxHeaderBytes)
	}
	text, err := next(int(length))
	if err != nil {
		return h, 0, err
	}
	h, err = parseHeader(string(text))
	return h, total, err
}

// item matches the next key of a Python dict, with a string, a name, a flat tuple or the start of a list.
var item = regexp.MustCompile(`^\s*u?['"](\w+)['"]\s*:\s*(?:\[|(u?'[^']*'|u?"[^"]*"|\w+|\([^()]*\))\s*(?:,\s*|$))`)

func parseHeader(text string) (h Header, err error) {
	malformed := fmt.Errorf("the header is not a dict of descr, fortran_order and shape: %.200q", strings.TrimSpace(text))
	rest, ok := inside(strings.TrimSpace(text), "{", "}")
	values := map[string]string{}
	for ok && rest != "" {
		match := item.FindStringSubmatch(rest)
		if match == nil || values[match[1]] != "" {
			return h, malformed
		}
		if match[1] == "descr" && match[2] == "" {
			return h, fmt.Errorf("the array has a structured type, which has no counterpart in Reef: %.200q", rest)
		}
		values[match[1]], rest = match[2], rest[len(match[0]):]
	}
	sizes, isTuple := inside(values["shape"], "(", ")")
	h.Fortran = values["fortran_order"] == "True"
	if len(values) != 3 || !isTuple || values["descr"] == "" || !h.Fortran && values["fortran_order"] != "False" {
		return h, malformed
	}
	if err = h.parseType(strings.Trim(strings.TrimPrefix(values["descr"], "u"), `'"`)); err != nil {
		return h, err
	}
	if sizes != "" {
		for size := range strings.SplitSeq(strings.TrimSuffix(sizes, ","), ",") {
			d, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(size), "L")) // Python 2 marks long integers
			if err != nil {
				return h, fmt.Errorf("shape %.200s: %w", values["shape"], errors.Unwrap(err))
			}
			h.Shape = append(h.Shape, d)
		}
	}
	return h, layout.Check(h.Shape, h.Type.Size())
}

func inside(text, opening, closing string) (string, bool) {
	text, opened := strings.CutPrefix(text, opening)
	text, closed := strings.CutSuffix(text, closing)
	return strings.TrimSpace(text), opened && closed
}

func (h *Header) parseType(descr string) error {
	code := strings.TrimLeft(descr, "<>|=")
	h.Order = map[string]binary.ByteOrder{
		"<": binary.LittleEndian, ">": binary.BigEndian, "|": binary.NativeEndian, "=": binary.NativeEndian, "": binary.NativeEndian,
	}[strings.TrimSuffix(descr, code)]
	usual := cmp.Or(typeNames[descr], typeLetters[code], code)
	if h.Unsigned = slices.Contains([]string{"u2", "u4", "u8"}, usual); h.Unsigned {
		usual = "i" + usual[1:]
	}
	dt := slices.Index(typeCodes, usual)
	if dt <= 0 || h.Order == nil {
		return fmt.Errorf("type %.40q (%s) has no counterpart in Reef", descr, typeName(code))
	}
	h.Type = storage.DataType(dt)
	return nil
}

// typeName returns what NumPy calls a type that Reef lacks.
func typeName(code string) string {
	if code != "" {
		if size, err := strconv.Atoi(code[1:]); err == nil {
			if kind := map[byte]string{'u': "uint", 'f': "float", 'c': "complex"}[code[0]]; kind != "" {
				return kind + strconv.Itoa(8*size)
			}
		}
		kinds := map[byte]string{'O': "object", 'U': "str", 'S': "bytes", 'V': "void", 'M': "datetime64", 'm': "timedelta64"}
		if kind := kinds[code[0]]; kind != "" {
			return kind
		}
	}
	return "unknown"
}
