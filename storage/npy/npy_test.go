package npy_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/npy"
)

type tensors = map[string]*storage.Tensor

func file(header string, data ...byte) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header))), []byte(header), data)
}

func array(descr, shape string, data ...byte) []byte {
	return file("{'descr': '"+descr+"', 'fortran_order': False, 'shape': "+shape+", }\n", data...)
}

func readNPZ(archive []byte) (tensors, error) {
	return npy.ReadNPZ(bytes.NewReader(archive), int64(len(archive)))
}

// matchesNumPy checks that want is read from a member of an archive that NumPy wrote, and is written as that.
func matchesNumPy(t *testing.T, path, name string, want *storage.Tensor, opts ...npy.Option) {
	t.Helper()
	tt.Equal(t, name, tt.Must(npy.LoadNPZ(path, name))[name], want)
	archive := tt.Must(zip.OpenReader(path))
	defer archive.Close()
	var ours bytes.Buffer
	theirs := tt.Must(io.ReadAll(tt.Must(archive.Open(name + ".npy"))))
	if err := npy.Write(&ours, want, opts...); err != nil || !bytes.Equal(ours.Bytes(), theirs) {
		t.Errorf("%s: wrote %q, %v, want %q", name, &ours, err, theirs)
	}
}

func TestTypesAndOrders(t *testing.T) {
	for dt := storage.Bool; dt <= storage.Float64; dt++ {
		for name, opts := range map[string][]npy.Option{
			"C <": nil, "C >": {npy.BigEndian()}, "F <": {npy.FortranOrder()}, "F >": {npy.FortranOrder(), npy.BigEndian()},
		} {
			if dt != storage.BFloat16 {
				matchesNumPy(t, "testdata/types.npz", dt.String()+" "+name, tt.Sample(dt), opts...)
			}
		}
	}
}

func TestShapes(t *testing.T) {
	const path = "testdata/shapes.npz"
	matchesNumPy(t, path, "scalar", storage.Scalar[float32](2.5))
	matchesNumPy(t, path, "empty", tt.Must(storage.New(storage.Float32, 2, 0)))
	matchesNumPy(t, path, "vector", tt.Of(storage.Int8, []int{3}, 0, 1, 2))
	matchesNumPy(t, path, "cube", tt.Of(storage.Int16, []int{2, 2, 3}, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11), npy.FortranOrder())
	if all := tt.Must(npy.LoadNPZ(path)); len(all) != 4 || !all["cube"].IsContiguous() {
		t.Errorf("got %v", all)
	}
}

func TestVersionsInOneStream(t *testing.T) {
	var stream bytes.Buffer
	for major := 1; major <= 3; major++ {
		path := fmt.Sprintf("testdata/version%d.npy", major)
		tt.Equal(t, path, tt.Must(npy.Load(path)), tt.Sample(storage.Float32))
		stream.Write(tt.Must(os.ReadFile(path)))
	}
	for range 3 {
		tt.Equal(t, "stream", tt.Must(npy.Read(&stream)), tt.Sample(storage.Float32))
	}
	if _, err := npy.Read(&stream); err != io.EOF { //nolint:errorlint // callers compare with ==
		t.Errorf("got %v at the end", err)
	}
}

func TestOtherWritersHeaders(t *testing.T) {
	for _, header := range []string{
		"{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }",
		`{"shape":(1,2,),"fortran_order":True,"descr":"<u1"}`,
		"{ u'descr' : u'u1' ,\n u'fortran_order' : False , u'shape' : ( 1 , 2 ) }  \n",
	} {
		tt.Equal(t, header, tt.Must(npy.Read(bytes.NewReader(file(header, 3, 4)))), tt.Of(storage.Uint8, []int{1, 2}, 3, 4))
	}
}

func TestOtherSpellingsOfTypes(t *testing.T) {
	data := []byte{1, 2, 3, 4, 5, 6, 7, 8}
	read := func(descr string) (*storage.Tensor, error) {
		return npy.Read(bytes.NewReader(array(descr, "(1,)", data...)))
	}
	for usual, others := range map[string]string{ // as numpy.dtype(other).str has it
		"|b1": "? |? bool bool_", "|u1": "B <B uint8 ubyte", "|i1": "b |b int8 byte",
		"=i2": "h int16 short", "=i4": "i int32 intc", "=i8": "q int64 longlong",
		"=f2": "e float16 half", "=f4": "f =f float32 single", "=f8": "d float64 double float",
		"=u2": "H uint16 ushort", "=u4": "I uint32 uintc", "=u8": "Q uint64 ulonglong",
		">i2": ">h", "<f8": "<d", ">f8": ">d",
	} {
		for other := range strings.FieldsSeq(others) {
			tt.Equal(t, other, tt.Must(read(other)), tt.Must(read(usual)))
		}
	}
	for _, descr := range []string{"<float32", "<l", "long", "int", "p", "L", "uint"} {
		if _, err := read(descr); err == nil {
			t.Errorf("%q was read", descr)
		}
	}
}

func TestViewsWriteTheirValues(t *testing.T) {
	path, sizes := filepath.Join(t.TempDir(), "file"), []int64{}
	for _, opts := range [][]npy.Option{nil, {npy.Compressed()}, {npy.FortranOrder(), npy.BigEndian()}} {
		views := tt.Views()
		got := tt.Must(npy.LoadNPZ(tt.Must(path, npy.SaveNPZ(path, views, opts...))))
		for name, want := range tt.Views() {
			tt.Equal(t, name, got[name], want)
			tt.Equal(t, name+" afterwards", views[name], want)
		}
		sizes = append(sizes, tt.Must(os.Stat(path)).Size())
	}
	if sizes[1] >= sizes[0] {
		t.Errorf("compression made %d bytes of %d", sizes[1], sizes[0])
	}
	view := tt.Views()["transposed"]
	tt.Equal(t, "Save", tt.Must(npy.Load(tt.Must(path, npy.Save(path, view)))), view)
}

func TestBoolBytes(t *testing.T) {
	got, raw := tt.Must(npy.Read(bytes.NewReader(array("|b1", "(3,)", 0, 2, 255)))), tt.Must(storage.New(storage.Uint8, 3))
	tt.Equal(t, "bytes", tt.Must(raw, storage.CopyBytes(raw.Storage(), got.Storage())), tt.Of(storage.Uint8, []int{3}, 0, 1, 1))
}

func TestWideUnsigned(t *testing.T) {
	read := func(file []byte) (*storage.Tensor, error) { return npy.Read(bytes.NewReader(file)) }
	tt.Equal(t, "uint16", tt.Must(read(array("<u2", "(2,)", 7, 0, 0x50, 0xc4))), tt.Of(storage.Int32, []int{2}, 7, 50256))
	tt.Equal(t, "uint32", tt.Must(read(array(">u4", "()", 255, 255, 255, 254))), tt.Of(storage.Int64, []int{}, 1<<32-2))
	tt.Equal(t, "uint64", tt.Must(read(array("<u8", "(1,)", 0, 0, 0, 0, 0, 1, 0, 0))), tt.Of(storage.Int64, []int{1}, 1<<40))
	tt.Equal(t, "empty", tt.Must(read(array("<u2", "(0, 3)"))), tt.Of(storage.Int32, []int{0, 3}))
	tt.Equal(t, "NumPy's", tt.Must(npy.LoadNPZ("testdata/foreign.npz", "uint32"))["uint32"], tt.Of(storage.Int64, []int{1}, 0))
	columns := file("{'descr': '>u2', 'fortran_order': True, 'shape': (2, 2)}", 0, 1, 0, 2, 0, 3, 255, 255)
	tt.Equal(t, "by columns", tt.Must(read(columns)), tt.Of(storage.Int32, []int{2, 2}, 1, 3, 2, 65535))
	for want, file := range map[string][]byte{
		"9223372036854775808 does not fit": array(">u8", "(1,)", 128, 0, 0, 0, 0, 0, 0, 0), "uint16[2] needs 4 bytes": array("<u2", "(2,)", 7, 0),
	} {
		if _, err := read(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, name := range []string{"complex64", "object", "str", "datetime64", "structured"} {
		_, err := npy.LoadNPZ("testdata/foreign.npz", "int8", name)
		if err == nil || strings.Count(err.Error(), name) != 2 || !strings.Contains(err.Error(), "no counterpart") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	var b bytes.Buffer
	_, absent := npy.LoadNPZ("testdata/shapes.npz", "x")
	for want, err := range map[string]error{
		`no array "x" among ["cube"`: absent,
		"bfloat16":                   npy.Write(&b, tt.Sample(storage.BFloat16)),
		`"b": the tensor is nil`:     npy.WriteNPZ(&b, tensors{"a": storage.Int(1), "b": nil}),
		"only an archive":            npy.Write(&b, storage.Int(1), npy.Compressed()),
	} {
		if err == nil || !strings.Contains(err.Error(), want) || b.Len() > 0 {
			t.Errorf("got %v after %d bytes, want %q", err, b.Len(), want)
		}
	}
}

func TestNames(t *testing.T) {
	longest := strings.Repeat("x", 65531)
	for _, name := range []string{"", "a/b", "a/", "é☃", "a.npy", longest} {
		var b bytes.Buffer
		got := tt.Must(readNPZ(tt.Must(&b, npy.WriteNPZ(&b, tensors{name: storage.Int(1)})).Bytes()))
		if len(got) != 1 || got[name] == nil {
			t.Errorf("%.20q came back as %.100v", name, got)
		}
	}
	for _, name := range []string{"a\x00b", "\xe9", longest + "x"} {
		var b bytes.Buffer
		if err := npy.WriteNPZ(&b, tensors{name: storage.Int(1)}); err == nil || !strings.Contains(err.Error(), "cannot be named") {
			t.Errorf("%.20q: got %v", name, err)
		}
	}
}

func zipped(method uint16, members ...[]byte) []byte {
	var b bytes.Buffer
	w := zip.NewWriter(&b)
	for _, member := range members {
		tt.Must(tt.Must(w.CreateHeader(&zip.FileHeader{Name: "x.npy", Method: method})).Write(member))
	}
	return tt.Must(&b, w.Close()).Bytes()
}

func refuses(t *testing.T, want string, read func() error) {
	t.Helper()
	var err error
	if n := tt.Allocated(func() { err = read() }); n > 1<<20 || err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v after allocating %d bytes, want %q", err, n, want)
	}
}

func TestBadFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, c := range []struct {
		want string
		file []byte
	}{
		{"empty", nil},
		{"not a .npy", []byte("1.5,2.5,3.5")},
		{"LoadNPZ", zipped(zip.Store)},
		{"version 4.0", []byte("\x93NUMPY\x04\x00")},
		{"above the limit", []byte("\x93NUMPY\x02\x00\xff\xff\xff\xff")},
		{"truncated", []byte("\x93NUMPY\x01\x00\xff\xff")},
		{"not a dict", file("")},
		{"not a dict", file("{'descr': '<f4', 'shape': ()}")},
		{"not a dict", file("{'descr': '<f4', 'fortran_order': 7, 'shape': ()}")},
		{"not a dict", array("<f4", "[1]")},
		{"not a dict", array("<f4", "(), 'shape': ()")},
		{"not a dict", array("<f4", "(), 'more': ()")},
		{"no counterpart", array("", "()")},
		{"no counterpart", array("<>f4", "()")},
		{"invalid syntax", array("<f4", "(1,,2)")},
		{"out of range", array("<f4", "(99999999999999999999,)")},
		{"negative", array("<f4", "(-1, -1)")},
		{"rank 33", array("<f4", "("+strings.Repeat("1,", 33)+")")},
		{"above the limit", array("<f4", "(4294967296, 4294967296)")},
		{"truncated", array("<f4", "(100000000000,)", 0)},
		{"more data", array("|u1", "(1,)", 0, 0)},
	} {
		if err := os.WriteFile(path, c.file, 0o600); err != nil {
			t.Fatal(err)
		}
		refuses(t, c.want, func() error { _, err := npy.Load(path); return err })
		for _, archive := range [][]byte{zipped(zip.Store, c.file), zipped(zip.Deflate, c.file)} {
			refuses(t, c.want, func() error { _, err := readNPZ(archive); return err })
		}
	}
	whole := array("<i2", "(2,)", 1, 0, 2, 0)
	for n := 1; n < len(whole); n++ {
		if _, err := npy.Read(bytes.NewReader(whole[:n])); err == nil || errors.Is(err, io.EOF) {
			t.Errorf("the first %d bytes gave %v", n, err)
		}
	}
}

func TestBadArchives(t *testing.T) {
	one := array("|u1", "(4,)", []byte("data")...)
	inflated := zipped(zip.Store, array("|u1", "(1000000000,)"))
	directory := inflated[bytes.Index(inflated, []byte("PK\x01\x02")):]
	copy(directory[20:], "\x00\x00\x00\x7f\x00\x00\x00\x7f") // both sizes
	for want, archive := range map[string][]byte{
		"checksum":     bytes.Replace(zipped(zip.Store, one), []byte("data"), []byte("date"), 1),
		"twice":        zipped(zip.Store, one, one),
		"truncated":    zipped(zip.Deflate, one)[:100],
		"inconsistent": inflated,
	} {
		refuses(t, want, func() error { _, err := readNPZ(archive); return err })
	}
}
