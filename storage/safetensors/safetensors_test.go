package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

type tensors = map[string]*storage.Tensor

func open(file []byte) (*safetensors.Reader, error) {
	return safetensors.NewReader(bytes.NewReader(file), int64(len(file)))
}

func file(header string, data ...byte) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), data)
}

func TestPythonFileAndRoundTrip(t *testing.T) {
	want := tensors{"scalar": storage.Scalar[float32](2.5), "empty": tt.Must(storage.New(storage.Float32, 2, 0))}
	for dt := storage.Bool; dt <= storage.Float64; dt++ {
		want[dt.String()] = tt.Sample(dt)
	}
	note, ours := map[string]string{"note": "héllo"}, filepath.Join(t.TempDir(), "ours")
	if err := safetensors.Save(ours, want, note); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"testdata/types.safetensors", ours} {
		got, metadata, err := safetensors.Load(path)
		if err != nil || len(got) != len(want) || !maps.Equal(metadata, note) {
			t.Fatalf("%s: %d tensors, metadata %v, error %v", path, len(got), metadata, err)
		}
		for name := range want {
			tt.Equal(t, name, got[name], want[name])
		}
	}
}

func TestBytesWritten(t *testing.T) {
	var got bytes.Buffer
	err := safetensors.Write(&got, tensors{"a": storage.Scalar(true), "b": storage.Scalar[int16](258)}, nil)
	want := file(`{"a":{"dtype":"BOOL","shape":[],"data_offsets":[2,3]},"b":{"dtype":"I16","shape":[],"data_offsets":[0,2]}}      `, 2, 1, 1)
	if err != nil || !bytes.Equal(got.Bytes(), want) {
		t.Errorf("got %q, %v, want %q", &got, err, want)
	}
}

func TestViewsWriteTheirValues(t *testing.T) {
	var b bytes.Buffer
	if err := safetensors.Write(&b, tt.Views(), nil); err != nil {
		t.Fatal(err)
	}
	r := tt.Must(open(b.Bytes()))
	for name, want := range tt.Views() {
		tt.Equal(t, name, tt.Must(r.Tensor(name)), want)
	}
}

func TestLargeViewGoesInPieces(t *testing.T) {
	row := make([]int64, 1<<20+3)
	for i := range row {
		row[i] = int64(i)
	}
	view := tt.Must(tt.Must(storage.FromSlice(row)).Broadcast(1, 3, len(row)))
	path := filepath.Join(t.TempDir(), "large")
	if err := safetensors.Save(path, tensors{"x": view}, nil); err != nil {
		t.Fatal(err)
	}
	got, _, err := safetensors.Load(path)
	if err != nil || !slices.Equal(tt.Must(storage.ToSlice[int64](got["x"])), slices.Repeat(row, 3)) {
		t.Errorf("the values differ, or %v", err)
	}
}

func TestForeignType(t *testing.T) {
	if _, _, err := safetensors.Load("testdata/foreign.safetensors"); err == nil || !strings.Contains(err.Error(), "F8_E4M3") {
		t.Errorf("got %v", err)
	}
	r := tt.Must(open(tt.Must(os.ReadFile("testdata/foreign.safetensors"))))
	tt.Equal(t, "beside them", tt.Must(r.Tensor("float32")), tt.Of(storage.Float32, []int{2}, 1, 1))
	for name, want := range map[string]string{"float8_e4m3fn": "F8_E4M3", "absent": `no tensor "absent"`} {
		if _, err := r.Tensor(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestWideUnsigned(t *testing.T) {
	header := `{"a":{"dtype":"U16","shape":[2],"data_offsets":[0,4]},"b":{"dtype":"U32","shape":[],"data_offsets":[4,8]},` +
		`"c":{"dtype":"U64","shape":[1],"data_offsets":[8,16]}}`
	r := tt.Must(open(file(header, 7, 0, 0x50, 0xc4, 254, 255, 255, 255, 0, 0, 0, 0, 0, 0, 0, 128)))
	for name, want := range map[string]*storage.Tensor{"a": tt.Of(storage.Int32, []int{2}, 7, 50256), "b": tt.Of(storage.Int64, []int{}, 1<<32-2)} {
		tt.Equal(t, name, tt.Must(r.Tensor(name)), want)
		into := tt.Must(storage.New(want.DataType(), want.Shape()...))
		err := tensorio.ReadAll([]tensorio.Transfer{{Name: name, From: tensorio.Locate(r, name), To: mem.ViewOf(into)}})
		tt.Equal(t, name+" as nn.Load reads it", tt.Must(into, err), want)
	}
	if _, err := r.Tensor("c"); err == nil || !strings.Contains(err.Error(), "9223372036854775808 does not fit") {
		t.Errorf("got %v", err)
	}
}

func TestBoolBytes(t *testing.T) {
	got := tt.Must(tt.Must(open(file(`{"x":{"dtype":"BOOL","shape":[4],"data_offsets":[0,4]}}`, 0, 1, 2, 255))).Tensor("x"))
	raw := tt.Must(storage.New(storage.Uint8, 4))
	tt.Equal(t, "bytes", tt.Must(raw, storage.CopyBytes(raw.Storage(), got.Storage())), tt.Of(storage.Uint8, []int{4}, 0, 1, 1, 1))
}

func TestUnknownKeysAreIgnored(t *testing.T) {
	r := tt.Must(open(file(`{"__metadata__":null,"x":{"dtype":"U8","DTYPE":"I8","more":[1,{}],"shape":[],"data_offsets":[0,1]}}`, 255)))
	tt.Equal(t, "x", tt.Must(r.Tensor("x")), storage.Scalar[uint8](255))
}

func TestBadFiles(t *testing.T) {
	x := func(shape, offsets string) string {
		return `"x":{"dtype":"U8","shape":` + shape + `,"data_offsets":` + offsets + `}`
	}
	one := func(shape, offsets string, data ...byte) []byte { return file("{"+x(shape, offsets)+"}", data...) }
	for _, c := range []struct {
		want string
		file []byte
	}{
		{"truncated", nil},
		{"truncated", binary.LittleEndian.AppendUint64(nil, 99_000_000)},
		{"above the limit", bytes.Repeat([]byte{255}, 16)},
		{"package npy", []byte("\x93NUMPY\x01\x00")},
		{"torch.save", []byte("PK\x03\x04\x00\x00\x08\x08")},
		{"JSON object", file("")},
		{"JSON object", file("null")},
		{"JSON object", file("{} x")},
		{"JSON object", file("{\"\xff\":1}")},
		{"metadata", file(`{"__metadata__":{"a":1}}`)},
		{"not a string", file(`{"__metadata__":{"a":null}}`)},
		{"twice", file(`{"__metadata__":{},"__metadata__":{}}`)},
		{"twice", one(`[1],"dtype":"I8"`, "[0,1]", 0)},
		{"needs a dtype", file(`{"x":{"DTYPE":"U8","shape":[1],"data_offsets":[0,1]}}`, 0)},
		{"only numbers", one("[null]", "[0,0]")},
		{"only numbers", one("[1]", "[null,1]", 0)},
		{"limit of 32", one("["+strings.Repeat("1,", 200_000)+"1]", "[0,1]", 0)},
		{"needs a dtype", file(`{"x":null}`)},
		{"needs a dtype", one("null", "[0,1]", 0)},
		{"needs a dtype", one("[1]", "[0,1,1]", 0)},
		{"1.5", one("[1.5]", "[0,1]", 0)},
		{"negative", one("[-1,-1]", "[0,1]", 0)},
		{"not a range", one("[1]", "[-1,0]", 0)},
		{"not a range", one("[1]", "[1,0]", 0)},
		{"needs 2 bytes", one("[2]", "[0,1]", 0)},
		{"above the limit", one("[4294967296,4294967296]", "[0,0]")},
		{"truncated", one("[1000000000000]", "[0,1000000000000]", 0)},
		{"begins at offset 1", one("[1]", "[1,2]", 0, 0)},
		{"after its last", one("[1]", "[0,1]", 0, 0)},
		{"twice", file("{"+x("[1]", "[0,1]")+","+x("[1]", "[0,1]")+"}", 0)},
		{"begins at offset 0", file("{"+x("[1]", "[0,1]")+`,"y`+x("[1]", "[0,1]")[2:]+"}", 0)},
	} {
		var err error
		if n := tt.Allocated(func() { _, err = open(c.file) }); n > 1<<20 || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.200q: got %v after allocating %d bytes, want %q", c.file, err, n, c.want)
		}
	}
	whole := tt.Must(os.ReadFile("testdata/types.safetensors"))
	for n := range whole {
		if _, err := open(whole[:n]); err == nil {
			t.Fatalf("the first %d bytes passed for a file", n)
		}
	}
}

func TestBadTensors(t *testing.T) {
	closed := storage.Scalar(1.0)
	closed.Storage().Close()
	for want, bad := range map[string]tensors{
		"nil": {"x": nil}, "closed": {"x": closed}, "__metadata__": {"__metadata__": storage.Int(1)}, `\xff`: {"\xff": storage.Int(1)},
	} {
		var b bytes.Buffer
		if err := safetensors.Write(&b, bad, nil); err == nil || !strings.Contains(err.Error(), want) || b.Len() > 0 {
			t.Errorf("got %v after %d bytes, want %q", err, b.Len(), want)
		}
	}
	if err := safetensors.Write(io.Discard, nil, map[string]string{"k": "\xff"}); err == nil {
		t.Error("metadata that is not UTF-8 was written")
	}
}
