package data_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/data"
)

func tokenFile(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "tokens")
	must(0, os.WriteFile(path, content, 0o600))
	return path
}

func npyFile(t testing.TB, descr, fortran, shape string, values any) string {
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': %s}\n", descr, fortran, shape)
	order := map[byte]binary.ByteOrder{'<': binary.LittleEndian, '>': binary.BigEndian}[descr[0]]
	return tokenFile(t, must(binary.Append(slices.Concat([]byte("\x93NUMPY\x01\x00"), []byte{byte(len(header)), 0}, []byte(header)), order, values)))
}

func TestTokens(t *testing.T) {
	source := must(data.Tokens(2,
		npyFile(t, "<u2", "False", "(6,)", []uint16{1, 2, 3, 4, 50256, 6}), npyFile(t, "<u1", "False", "(2,)", []uint8{0, 0}),
		npyFile(t, ">i4", "False", "(1, 3)", []int32{7, -100, 9}), npyFile(t, "<u1", "False", "(3,)", []uint8{200, 201, 202})))
	batch := must(source.Batch(nil, []int{2, 1, 3, 0}))
	got := fmt.Sprint(source.Len(), batch[1].Shape(), ints(batch[0]), ints(batch[1]))
	if got != "4 [4 2] [7 -100 3 4 200 201 1 2] [-100 9 4 50256 201 202 2 3]" {
		t.Errorf("got %s", got)
	}
}

func TestTokensReadOnlyTheirBatch(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the file must be sparse")
	}
	const size = 1 << 40
	path := tokenFile(t, nil)
	file := must(os.OpenFile(path, os.O_WRONLY, 0))
	defer file.Close()
	must(file.WriteAt([]byte{0x50, 0xc4, 7, 0}, size-2))
	tensortest.AllocatesAtMost(t, 1<<20, func() {
		source := must(data.RawTokens(1024, 2, path))
		if batch := must(source.Batch(nil, []int{source.Len() - 1})); source.Len() != size/2048 || !slices.Equal(ints(batch[1])[1022:], []int64{50256, 7}) {
			t.Errorf("the last of %d runs is %v", source.Len(), batch[1])
		}
	})
	source := must(data.RawTokens(4, 2, path))
	must(0, file.Truncate(3))
	_, err := source.Batch(nil, []int{0})
	wantError(t, err, path+": unexpected EOF")
}

func TestTokensRefuse(t *testing.T) {
	raw, good := tokenFile(t, make([]byte, 7)), npyFile(t, "<u2", "False", "(2,)", []uint16{1, 2})
	errOf := func(_ data.Source, err error) error { return err }
	for want, err := range map[string]error{
		"no files":                errOf(data.Tokens(1)),
		"at least 1":              errOf(data.Tokens(0, good)),
		"no file has more than 2": errOf(data.Tokens(2, good)),
		"not a regular file":      errOf(data.Tokens(1, t.TempDir())),
		"use RawTokens":           errOf(data.Tokens(1, raw)),
		"use Tokens":              errOf(data.RawTokens(1, 2, good)),
		"not a whole number":      errOf(data.RawTokens(1, 2, raw)),
		"bytes, not 16":           errOf(data.RawTokens(1, 16, raw)),
		"holds float32":           errOf(data.Tokens(1, npyFile(t, "<f4", "False", "(2,)", []float32{1, 2}))),
		"Fortran order":           errOf(data.Tokens(1, npyFile(t, "<u1", "True", "(2, 2)", []uint8{1, 2, 3, 4}))),
		"truncated":               errOf(data.Tokens(1, npyFile(t, "<u2", "False", "(9,)", []uint16{1, 2}))),
	} {
		wantError(t, err, want)
	}
}

// FuzzTokens wants each run of a file that opens to be readable.
func FuzzTokens(f *testing.F) {
	f.Add(must(os.ReadFile(npyFile(f, "<u2", "False", "(6,)", []uint16{1, 2, 3, 4, 50256, 6}))), 2)
	f.Add(must(os.ReadFile(npyFile(f, ">i8", "False", "(1, 3)", []int64{7, -100, 9}))), 1)
	f.Add([]byte("raw tokens"), 3)
	path := tokenFile(f, nil)
	f.Fuzz(func(t *testing.T, file []byte, length int) {
		must(0, os.WriteFile(path, file, 0o600))
		source, err := data.Tokens(length, path)
		if err != nil {
			source, err = data.RawTokens(length, 2, path)
		}
		if err != nil {
			return
		}
		if _, err := source.Batch(nil, []int{0, source.Len() - 1}); err != nil && !strings.Contains(err.Error(), "does not fit") {
			t.Error(err)
		}
	})
}
