package main

import (
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"path/filepath"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/npy"
)

// operand is a random tensor that the lines of the sweep call by name.
type operand struct {
	dt    storage.DataType
	draw  func(*rand.Rand) float64
	shape []int
}

// seeds is the operand whose first elements stand for the gradient of a result.
const seeds = "seeds"

// sweepOperands have the sizes of the activations of BERT and of ResNet's first stage. The CPU's batch is 8.
func sweepOperands(batch int) map[string]operand {
	const f32, i64, width = storage.Float32, storage.Int64, 768
	between := func(lo, hi float64) func(*rand.Rand) float64 {
		return func(r *rand.Rand) float64 { return lo + (hi-lo)*r.Float64() }
	}
	normal := func(shape ...int) operand { return operand{f32, (*rand.Rand).NormFloat64, shape} }
	rows := 256 * batch
	matrix := func(dt storage.DataType, lo, hi float64) operand {
		return operand{dt, between(lo, hi), []int{rows, width}}
	}
	mask := func(share float64) operand {
		return operand{storage.Bool, func(r *rand.Rand) float64 { return max(share-r.Float64(), 0) }, []int{rows, width}}
	}
	heads := normal(2*batch, 12, 128, 64)
	return map[string]operand{
		"x": normal(rows, width), "y": normal(rows, width), "gain": normal(width), "bias": normal(width), "weight": normal(width, width),
		"positive": matrix(f32, 1.1, 9), "unit": matrix(f32, -0.99, 0.99), "factor": matrix(f32, 0.98, 1.02),
		"mask": mask(0.5), "sparse": mask(0.001),
		"i": matrix(i64, -1e5, 1e5), "j": matrix(i64, 1, 20), "small": matrix(storage.Int32, -1e5, 1e5), "index": matrix(i64, 0, width),
		"rows": {i64, between(0, float64(rows)), []int{rows}}, "columns": {i64, between(0, width), []int{width}}, "start": {i64, between(50, 200), nil},
		"q": heads, "k": heads, "v": heads, "queries": normal(rows, 1024), "keys": normal(rows, 256), "values": normal(rows, 256),
		"signal": normal(batch, 64, 3000), "image": normal(batch, 64, 56, 56), "volume": normal(batch, 16, 16, 28, 28),
		"filter1": normal(64, 64, 3), "filter2": normal(64, 64, 3, 3), "filter3": normal(16, 16, 3, 3, 3),
		"slopes": normal(64), "levels": normal(64), "grid": {f32, between(-1.1, 1.1), []int{batch, 56, 56, 2}},
		seeds: normal(max(batch*64*113*113, 2048*width)),
	}
}

// supply makes each operand on its first use.
type supply struct {
	operands map[string]operand
	dev      graph.Device
	folder   string // for PyTorch's copies, or ""
	made     sync.Map
}

// tensor returns an operand on the device. Floats get the given type.
func (s *supply) tensor(name string, floats storage.DataType) (*storage.Tensor, error) {
	if !s.operands[name].dt.IsFloat() {
		floats = storage.Float32
	}
	get, _ := s.made.LoadOrStore(name+floats.String(), sync.OnceValues(func() (*storage.Tensor, error) {
		if floats == storage.Float32 {
			return s.draw(name)
		}
		t, err := s.tensor(name, storage.Float32)
		if err == nil {
			t, err = converted(t, floats)
		}
		if err != nil {
			return nil, err
		}
		return t.To(s.dev)
	}))
	return get.(func() (*storage.Tensor, error))()
}

func (s *supply) draw(name string) (*storage.Tensor, error) {
	o, rng := s.operands[name], rand.New(rand.NewPCG(1, uint64(crc32.ChecksumIEEE([]byte(name)))))
	data := make([]float64, layout.Count(o.shape))
	for i := range data {
		data[i] = o.draw(rng)
	}
	t, err := storage.FromSlice(data)
	if err == nil {
		t, err = t.Reshape(o.shape...)
	}
	if err == nil {
		t, err = converted(t, o.dt)
	}
	if err == nil && s.folder != "" {
		err = npy.Save(filepath.Join(s.folder, name+".npy"), t)
	}
	if err != nil {
		return nil, err
	}
	return t.To(s.dev)
}

// converted returns a copy on the host.
func converted(t *storage.Tensor, dt storage.DataType) (*storage.Tensor, error) {
	out, err := storage.New(dt, t.Shape()...)
	return out, errors.Join(err, storage.Copy(out, t))
}
