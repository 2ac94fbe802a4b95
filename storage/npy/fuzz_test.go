package npy_test

import (
	"archive/zip"
	"bytes"
	"maps"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/npy"
)

// checkArray reads a file, and requires that an array is the same alone, in an archive, and written again.
func checkArray(t *testing.T, file []byte) {
	var x *storage.Tensor
	r := bytes.NewReader(file)
	tt.AllocatesAtMost(t, 200*len(file), func() { x, _ = npy.Read(r) })

	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	tt.Must(tt.Must(archive.CreateHeader(&zip.FileHeader{Name: "x.npy"})).Write(file))
	arrays, err := readNPZ(tt.Must(&b, archive.Close()).Bytes())
	if (err == nil) != (x != nil && r.Len() == 0) {
		t.Fatalf("alone it gives %v and leaves %d bytes, and in an archive %v", x, r.Len(), err)
	}
	if err != nil {
		return
	}
	tt.Equal(t, "in an archive", arrays["x"], x)
	for _, opts := range [][]npy.Option{nil, {npy.FortranOrder(), npy.BigEndian()}} {
		b.Reset()
		tt.Equal(t, "written again", tt.Must(npy.Read(tt.Must(&b, npy.Write(&b, x, opts...)))), x)
	}
}

func FuzzRead(f *testing.F) {
	for _, version := range []string{"1", "2", "3"} {
		f.Add(tt.Must(os.ReadFile("testdata/version" + version + ".npy")))
	}
	f.Fuzz(checkArray)
}

// FuzzHeader keeps the header's length right, which few changes to a whole file do.
func FuzzHeader(f *testing.F) {
	f.Add("{'descr': '>i2', 'fortran_order': True, 'shape': (1, 2L), }", []byte("abcd"))
	f.Add(`{u"shape":(9,0,3),"fortran_order":True,"descr":"|b1"}`, []byte{})
	f.Add("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': ()}", []byte("abcd"))
	f.Fuzz(func(t *testing.T, header string, data []byte) { checkArray(t, file(header, data...)) })
}

func FuzzReadNPZ(f *testing.F) {
	f.Add(tt.Must(os.ReadFile("testdata/shapes.npz")))
	for _, opt := range []npy.Option{nil, npy.Compressed()} {
		var b bytes.Buffer
		f.Add(tt.Must(&b, npy.WriteNPZ(&b, tensors{"a": tt.Sample(storage.Int16), "b/c": storage.Int(1)}, opt)).Bytes())
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		var arrays tensors
		tt.AllocatesAtMost(t, tt.Expansion*len(archive), func() { arrays, _ = readNPZ(archive) })
		maps.DeleteFunc(arrays, func(name string, _ *storage.Tensor) bool { // names that are read, but not written
			return strings.Contains(name, "\x00") || !utf8.ValidString(name) || len(name) > 65531
		})
		var b bytes.Buffer
		again := tt.Must(readNPZ(tt.Must(&b, npy.WriteNPZ(&b, arrays)).Bytes()))
		if len(again) != len(arrays) {
			t.Errorf("%d arrays came back as %d", len(arrays), len(again))
		}
		for name, x := range arrays {
			tt.Equal(t, name, again[name], x)
		}
	})
}
