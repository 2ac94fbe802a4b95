package abuse_test

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/abuse"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/npy"
	"github.com/reef-ml/reef/storage/safetensors"
)

type digits struct{}

func (digits) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte("1\n"), len(p))), nil }

func claimingArchive(size uint64) *bytes.Reader {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	tt.Must(archive.CreateRaw(&zip.FileHeader{Name: "x.npy", Method: zip.Deflate, UncompressedSize64: size}))
	archive.Close()
	return bytes.NewReader(file.Bytes())
}

func wantOutOfMemory(t *testing.T, what string, err error) {
	if t.Helper(); err == nil || !strings.Contains(err.Error(), "out of memory") {
		t.Errorf("%s: got %v", what, err)
	}
}

// The operands and results fit, but not what the kernels need besides.
func TestTooMuchWorkingMemoryIsAnError(t *testing.T) {
	if !abuse.Capped(t, 500<<20) {
		return
	}
	const n = 1 << 25
	x, cache := tt.Must(storage.New(storage.Float32, n)), graph.NewVariable(tt.Of(storage.Float32, []int{64}, make([]float64, 64)...))
	topK := func(x node) node { values, _ := ops.TopK(x, n/8, 0); return values }
	for name, op := range map[string]func(x node) node{
		"TopK": topK,
		"Sort": func(x node) node { values, _ := ops.Sort(x, 0); return values },
		"ScatterAdd": func(x node) node {
			return ops.ScatterAdd(x, 0, ops.Zeros(x.Graph(), storage.Int64, n/8), ops.Slice(x, 0, 0, n/8))
		},
		"RFFT": func(x node) node { re, _ := ops.RFFT(ops.Slice(x, 0, 0, 4_000_037), 0); return re },
		"a loop": func(x node) node {
			last, _ := ops.Scan(2, []node{ops.Sum(x)}, nil, func(carry, _ []node) (next, y []node) {
				return []node{ops.Sum(topK(ops.Add(x, carry[0])))}, nil
			})
			return last[0]
		},
	} {
		f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
			updated := ops.CopyAt(g.Read(cache), 0, ops.Zeros(g, storage.Int64), ops.Ones(g, storage.Float32, 1))
			g.Assign(cache, updated)
			return []node{ops.Sum(op(ops.Add(in[0], ops.Sum(updated))))}
		})
		for range 2 {
			_, err := f.Call(x)
			wantOutOfMemory(t, name, err)
		}
		if tt.Values(tt.Must(cache.Value()))[0] != 0 {
			t.Fatalf("%s: the call that failed changed a variable", name)
		}
	}
}

func TestTooManySmallTensorsAreAnError(t *testing.T) {
	if !abuse.Capped(t, 400<<20) {
		return
	}
	const count, size = 250, 4 << 20
	entries, model := make([]string, count), map[string]*graph.Variable{}
	for i := range entries {
		entries[i] = fmt.Sprintf(`"%d":{"dtype":"U8","shape":[%d],"data_offsets":[%d,%d]}`, i, size, i*size, (i+1)*size)
		model[fmt.Sprint(i)] = graph.NewVariable(tt.Must(storage.New(storage.Uint8, size)))
	}
	header, path := "{"+strings.Join(entries, ",")+"}", filepath.Join(t.TempDir(), "weights")
	start := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	if err := errors.Join(os.WriteFile(path, start, 0o600), os.Truncate(path, int64(len(start))+count*size)); err != nil {
		t.Fatal(err)
	}
	wantOutOfMemory(t, "nn.Load", nn.Load(path, model))
	_, _, err := safetensors.Load(path)
	wantOutOfMemory(t, "safetensors.Load", err)
	for range count {
		if _, err := storage.ToSlice[uint8](tt.Must(storage.New(storage.Uint8, size/4))); err != nil {
			t.Fatalf("with that memory free again: %v", err)
		}
	}
}

func TestTooMuchIsAnErrorUnderAMemoryCap(t *testing.T) {
	if !abuse.Capped(t, 400<<20) {
		return
	}
	const huge, full = 1 << 16, "out of memory"
	want := func(cause string, _ any, err error) {
		if t.Helper(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error with %q", err, cause)
		}
	}
	eval := func(cause string, op func(x node) node) {
		t.Helper()
		out, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node { return []node{op(in[0])} }, storage.Scalar[float32](1))
		want(cause, out, err)
	}
	eval(full, func(x node) node { return ops.Broadcast(x, huge, huge) })
	eval(full, func(x node) node { return ops.Sum(ops.CumSum(ops.Broadcast(x, huge, huge), 1)) })
	eval("above the limit", func(x node) node { return ops.Broadcast(x, huge, huge, huge) })
	eval("above the limit", func(x node) node { return ops.Reshape(x, slices.Repeat([]int{1}, 33)...) })
	eval(full, nn.NewLinear(rand.New(rand.NewPCG(1, 2)), huge, huge).Forward)
	eval(full, func(x node) node { return ops.Interpolate(ops.Broadcast(x, 1, 1, 2), ops.Linear, []int{1 << 25}) })

	large := tt.Must(storage.New(storage.Float32, huge, huge))
	want(full, nil, nn.Init(rand.New(rand.NewPCG(1, 2)), graph.NewVariable(large), nn.Orthogonal(1)))
	want(full, nil, storage.Copy(large, storage.Scalar[float32](1)))
	flat, err := storage.ToSlice[float32](large)
	want(full, flat, err)
	nested, err := storage.ToNested[[][]float32](tt.Must(storage.New(storage.Float32, huge*huge, 0)))
	want(full, nested, err)
	small := tt.Must(storage.NewStorage(storage.Float32, 1))
	want(full, storage.Write(small, func([]float32) {}), small.Resize(huge*huge))

	for size, cause := range map[uint64]string{8 << 30: full, 65 << 30: "above the limit", 1<<64 - 1: "above the limit"} {
		archive := claimingArchive(size)
		arrays, err := npy.ReadNPZ(archive, archive.Size())
		want(cause, arrays, err)
	}
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	tt.Must(w.Write([]byte{0, 0, 8, 2, 0, 1, 0, 0, 0, 1, 0, 0}))
	w.Close()
	images, err := data.ReadIDX(&compressed)
	want(full, images, err)
	table, err := data.ReadCSV(io.MultiReader(strings.NewReader("label\n"), digits{}))
	want(full, table, err)

	eval("nodes", func(x node) node {
		for {
			x = ops.Neg(x)
		}
	})
}

// marked is a state whose parts all hold one number.
type marked struct {
	First  int
	Weight *graph.Variable
	Last   []int
}

func newMarked(mark, size int) *marked {
	return &marked{mark, graph.NewVariable(tt.Must(storage.FromInts(slices.Repeat([]int{mark}, size)))), []int{mark}}
}

func loadMark(t *testing.T, path string, size int) int {
	s := newMarked(-1, size)
	if err := checkpoint.Load(path, s); err != nil {
		t.Fatal(err)
	}
	weight := tt.Must(storage.ToSlice[int64](tt.Must(s.Weight.Value())))
	if slices.Min(weight) != int64(s.First) || slices.Max(weight) != int64(s.First) || s.Last[0] != s.First {
		t.Fatalf("the checkpoint of step %d has parts of another", s.First)
	}
	return s.First
}

func TestAHundredKillsLeaveAGoodCheckpoint(t *testing.T) {
	const size = 1 << 16
	if path := os.Getenv(abuse.ChildVariable); path != "" {
		for mark := loadMark(t, path, size) + 1; ; mark++ {
			state := newMarked(mark, size)
			fmt.Print(".")
			if err := checkpoint.Save(path, state); err != nil {
				t.Fatal(err)
			}
		}
	}
	path := filepath.Join(t.TempDir(), "checkpoint")
	if err := checkpoint.Save(path, newMarked(0, size)); err != nil {
		t.Fatal(err)
	}
	last := 0
	for kill := range 100 {
		abuse.KillSoon(t, abuse.Child(t, path), 1+kill%2, time.Duration(kill)*10*time.Microsecond)
		mark := loadMark(t, path, size)
		if mark < last+kill%2 {
			t.Fatalf("the checkpoint of step %d was lost", last+kill%2)
		}
		last = mark
	}
	if unfinished := tt.Must(filepath.Glob(path + ".*.tmp")); len(unfinished) == 0 {
		t.Error("no kill came in the middle of a save")
	}
}

func TestAFailingWriteLeavesTheLastCheckpoint(t *testing.T) {
	if !abuse.Limited(t, syscall.RLIMIT_FSIZE, 1<<16) {
		return
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "checkpoint")
	if err := checkpoint.Save(path, newMarked(1, 10)); err != nil {
		t.Fatal(err)
	}
	if err := checkpoint.Save(path, newMarked(2, 1<<16)); err == nil || !strings.Contains(err.Error(), "file too large") {
		t.Errorf("got %v", err)
	}
	if mark, files := loadMark(t, path, 10), tt.Must(os.ReadDir(dir)); mark != 1 || len(files) != 1 {
		t.Errorf("step %d is left, in %v", mark, files)
	}
}
