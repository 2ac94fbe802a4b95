package data_test

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/tensorio"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/storage"
)

func FuzzReadIDX(f *testing.F) {
	f.Add(idxBytes)
	f.Add(zipped(idxBytes))
	f.Add("\x00\x00\x0d\x00\x3f\xc0\x00\x00")
	f.Add("\x00\x00\x0e\x02\x00\x00\x00\x00\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, file string) {
		var x *storage.Tensor
		tt.AllocatesAtMost(t, tt.Expansion*len(file), func() { x, _ = data.ReadIDX(strings.NewReader(file)) })
		if x == nil || file[0] != 0 {
			return
		}
		again := bytes.NewBuffer([]byte{0, 0, file[2], byte(len(x.Shape()))})
		for _, size := range x.Shape() {
			again.Write(binary.BigEndian.AppendUint32(nil, uint32(size)))
		}
		if err := tensorio.Write(again, x, binary.BigEndian); err != nil || again.String() != file {
			t.Errorf("the tensor is that of %q: %v", again, err)
		}
	})
}

func FuzzLoaderPosition(f *testing.F) {
	source := tt.Must(data.Tensors(tt.Sample(storage.Float32)))
	fresh := func() *data.Loader { return tt.Must(data.NewLoader(source, 1, data.Shuffle(7), data.Prefetch(0))) }
	start := tt.Must(fresh().MarshalBinary())
	f.Add(start)
	f.Fuzz(func(t *testing.T, position []byte) {
		l := fresh()
		if err := l.UnmarshalBinary(position); err != nil && !bytes.Equal(tt.Must(l.MarshalBinary()), start) {
			t.Errorf("the position moved despite %v", err)
		}
		_, done := l.Position()
		for _, err := range l.Batches() {
			done = tt.Must(done+1, err)
		}
		if done != l.Len() {
			t.Errorf("the epoch had %d batches, want %d", done, l.Len())
		}
	})
}
