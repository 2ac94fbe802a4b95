package nn_test

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
)

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func floatsOf(v *graph.Variable) []float32 {
	out := tt.Must(storage.New(storage.Float32, v.Shape()...))
	return tt.Must(storage.ToSlice[float32](tt.Must(out, storage.Copy(out, tt.Must(v.Value())))))
}

func TestLazyLayersTakeNoMemoryUntilRead(t *testing.T) {
	path := savedTo(t, nn.Sequential{nn.NewEmbedding(seeded(1), 2, 2), nn.NewBatchNorm(2)})
	if taken := allocatedBy(func() {
		huge := nn.Sequential{nn.NewEmbedding(nn.Lazy(seeded(1)), 1<<8, 1<<28), nn.NewBatchNorm(1 << 28)}
		if _, ok := errors.AsType[*nn.MismatchError](nn.Load(path, huge)); !ok {
			t.Error("the sizes were not refused")
		}
	}); taken > 1<<20 {
		t.Errorf("took %d bytes", taken)
	}

	a, b := nn.NewLinear(nn.Lazy(seeded(1)), 100, 50), nn.NewLinear(nn.Lazy(seeded(1)), 100, 50)
	bias, weight := floatsOf(a.Bias), floatsOf(a.Weight)
	if !slices.Equal(weight, floatsOf(b.Weight)) || !slices.Equal(bias, floatsOf(b.Bias)) || !slices.Equal(weight, floatsOf(a.Weight)) {
		t.Error("the values depend on when they are read")
	}
	if lo, hi := slices.Min(weight), slices.Max(weight); lo < -0.1 || lo > -0.099 || hi < 0.099 || hi > 0.1 || bias[0] == weight[0] {
		t.Errorf("drawn from %v to %v", lo, hi)
	}
}

func TestLoadTakesNoSecondCopy(t *testing.T) {
	const in, out = 2500, 4001
	transposed := nn.Places(func(name string) nn.Place { return nn.Place{Name: name, Transposed: true} })
	plain, half := nn.NewLinear(seeded(1), in, out), nn.NewLinear(seeded(2), in, out, nn.DataType(storage.BFloat16))
	for _, c := range []struct {
		source *nn.Linear
		option nn.FileOption
	}{{plain, nil}, {half, transposed}} {
		path, layer := savedTo(t, c.source, c.option), nn.NewLinear(nn.Lazy(seeded(3)), in, out)
		for _, limit := range []float64{1.15, 0.15} {
			taken := allocatedBy(func() { tt.Must(0, nn.Load(path, layer, c.option)) })
			if float64(taken) > limit*4*in*out || !slices.Equal(floatsOf(layer.Weight), floatsOf(c.source.Weight)) {
				t.Errorf("the values differ, or %d bytes are above %v times the model", taken, limit)
			}
			tt.Must(0, layer.Weight.Set(tt.Must(storage.New(storage.Float32, out, in))))
		}
	}
}

// failing is a folder whose files break after so many bytes.
type failing struct {
	dir  string
	left atomic.Int64
}

type failingFile struct {
	*os.File
	*failing
}

var errBroken = errors.New("the disk broke")

func (f *failing) Open(name string) (fs.File, error) {
	file, err := os.Open(filepath.Join(f.dir, name))
	return failingFile{file, f}, err
}

func (f failingFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.left.Add(-int64(len(p))) < 0 {
		clear(p)
		return 0, errBroken
	}
	return f.File.ReadAt(p, offset)
}

func TestAReloadThatBreaksOffChangesNothing(t *testing.T) {
	build := func(rng *rand.Rand) []*nn.Linear {
		return []*nn.Linear{nn.NewLinear(rng, 1000, 1000), nn.NewLinear(rng, 1000, 1000)}
	}
	same := func(a, b []*nn.Linear) bool {
		return slices.EqualFunc(nn.Params(a), nn.Params(b), func(p, q nn.Parameter) bool { return slices.Equal(floatsOf(p.Variable), floatsOf(q.Variable)) })
	}
	source := build(seeded(1))
	dir, name := filepath.Split(savedTo(t, source))
	for _, temp := range []string{t.TempDir(), filepath.Join(dir, "none")} {
		t.Setenv("TMPDIR", temp)
		for _, rng := range []func() *rand.Rand{func() *rand.Rand { return seeded(2) }, func() *rand.Rand { return nn.Lazy(seeded(2)) }} {
			m, files := build(rng()), &failing{dir: dir}
			files.left.Store(6_000_000)
			if err := nn.Load(name, m, nn.FromFS(files)); !errors.Is(err, errBroken) || !same(m, build(rng())) {
				t.Errorf("the model changed, or %v", err)
			}
			if err := nn.Load(dir+name, m); err != nil || !same(m, source) {
				t.Errorf("the model differs, or %v", err)
			}
		}
		if left, _ := os.ReadDir(temp); len(left) > 0 {
			t.Errorf("%v is left", left)
		}
	}
}

func BenchmarkLoad(b *testing.B) {
	build := func(rng *rand.Rand) nn.Sequential {
		m := nn.Sequential{nn.NewEmbedding(rng, 30522, 384)}
		for range 6 {
			m = append(m, nn.NewTransformerBlock(rng, 384, 12, 1536))
		}
		return m
	}
	m, path := build(seeded(1)), filepath.Join(b.TempDir(), "model.safetensors")
	tt.Must(0, nn.Save(path, m))
	for name, model := range map[string]func() nn.Sequential{"new": func() nn.Sequential { return build(nn.Lazy(seeded(1))) }, "again": func() nn.Sequential { return m }} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				tt.Must(0, nn.Load(path, model()))
			}
		})
	}
}
