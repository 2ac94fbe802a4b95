package torchfile

import (
	"archive/zip"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
)

func read(data []byte) (map[string]tensorio.Stored, error) {
	return Read(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
}

// archived returns a file with a pickle, and a storage "0" of 64 bytes.
func archived(pickle string) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for name, text := range map[string]string{"m/data.pkl": pickle, "m/data/0": strings.Repeat("\x01", 64)} {
		f, _ := w.CreateHeader(&zip.FileHeader{Name: name})
		_, _ = io.WriteString(f, text)
	}
	w.Close()
	return out.Bytes()
}

// vector is the pickle of a tensor, without its last instruction.
func vector(count, offset, size, stride string) string {
	return "ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpu" + count + "tQ" + offset + size + "\x85" + stride + "\x85tR"
}

func TestRefusals(t *testing.T) {
	const huge = "\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f"
	good := vector("K\x10", "K\x01", "K\x08", "K\x02")
	if tensors, err := read(archived(good + ".")); err != nil || tensors[""].Layout.Len() != 8 {
		t.Fatal(tensors, err)
	}
	for _, c := range [][2]string{
		{vector("K\x10", "K\x02", "K\x08", "K\x02"), "beyond its storage"},
		{vector("K\x10", "K\x00", "K\x03", huge), "beyond its storage"},
		{vector("K\x10", huge, "K\x01", "K\x01"), "beyond its storage"},
		{vector("K\x10", "K\x00", "K\x02", "J\xff\xff\xff\xff"), "malformed"},
		{vector("K\x11", "K\x00", "K\x02", "K\x01"), "truncated"},
		{vector("K\x10", "K\x00", huge, "K\x00"), "limit"},
		{"}(U\x01a" + good + "q\x00U\x01ah\x00u", "two tensors"},
		{"cmymodule\nNet\n)\x81", `"mymodule.Net"`},
		{"\x8e\xff\xff\xff\xff\xff\xff\xff\xff", "limit of 32 MiB"},
		{strings.Repeat("N", maxInstructions), "instructions"},
		{"]q\x00h\x00a", "32 levels"},
		{"N" + strings.Repeat("q\x00h\x00\x86", 30), "MiB of names"},
		{"I1\n", "instruction 0x49"},
	} {
		if _, err := read(archived(c[0] + ".")); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.60q: got %v, want %q", c[0], err, c[1])
		}
	}
}

// FuzzRead takes its input as a file and as a pickle. What is accepted must be readable.
func FuzzRead(f *testing.F) {
	paths, _ := filepath.Glob("../../testdata/torch/*.pt")
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		f.Add(data)
	}
	f.Add([]byte(vector("K\x10", "K\x01", "K\x08", "K\x02") + "."))
	f.Add([]byte("ccollections\nOrderedDict\n]](U\x01a" + vector("K\x10", "K\x00", "K\x02", "K\x00") + "ea\x85R."))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, archived(string(data))} {
			tensors, _ := read(file)
			for name, s := range tensors {
				if s.Err == nil && s.Layout.Len() < 1<<16 {
					if err := tensorio.ReadAll([]tensorio.Transfer{{Name: name, From: s, To: new(mem.NewView(s.Type, s.Layout.Shape))}}); err != nil {
						t.Error(err)
					}
				}
			}
		}
	})
}
