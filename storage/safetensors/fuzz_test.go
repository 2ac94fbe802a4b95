package safetensors_test

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"testing"

	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage/safetensors"
)

// checkFile reads a file, and requires that what it gave can be written and read again.
func checkFile(t *testing.T, file []byte) {
	var r *safetensors.Reader
	read := tensors{}
	tt.AllocatesAtMost(t, 200*len(file), func() {
		if r, _ = open(file); r == nil {
			return
		}
		for _, name := range r.Names() {
			dt, shape, described := r.Describe(name)
			x, err := r.Tensor(name)
			if (err == nil) != (described == nil) || err == nil && (x.DataType() != dt || !slices.Equal(x.Shape(), shape)) {
				t.Fatalf("Describe gives %v%v and %v, but Tensor %v and %v", dt, shape, described, x, err)
			}
			if err == nil {
				read[name] = x
			}
		}
	})
	if r == nil {
		return
	}
	var b bytes.Buffer
	again := tt.Must(open(tt.Must(&b, safetensors.Write(&b, read, r.Metadata())).Bytes()))
	if !maps.Equal(again.Metadata(), r.Metadata()) || len(again.Names()) != len(read) {
		t.Errorf("%q and %q came back as %q and %q", r.Names(), r.Metadata(), again.Names(), again.Metadata())
	}
	for name, x := range read {
		tt.Equal(t, name, tt.Must(again.Tensor(name)), x)
	}
}

func FuzzReader(f *testing.F) {
	f.Add(tt.Must(os.ReadFile("testdata/types.safetensors")))
	f.Add(tt.Must(os.ReadFile("testdata/foreign.safetensors")))
	f.Fuzz(checkFile)
}

// FuzzHeader keeps the header's length right, which few changes to a whole file do.
func FuzzHeader(f *testing.F) {
	f.Add(`{"__metadata__":{"a":"\u00e9"},"x":{"dtype":"I16","shape":[1,2],"data_offsets":[0,4]}}`, []byte("abcd"))
	f.Add(`{"":{"dtype":"F4","shape":[0,9],"more":[{}],"data_offsets":[0,0]},"y":{"dtype":"BOOL","shape":[],"data_offsets":[0,1]}}`, []byte{2})
	f.Fuzz(func(t *testing.T, header string, data []byte) { checkFile(t, file(header, data...)) })
}
