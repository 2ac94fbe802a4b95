package nn

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"weak"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// maker makes the variables of one layer.
type maker struct {
	use
	layerOptions
}

func (u use) check(err error) { u.require(err == nil, "%v", err) }

func (u use) random(rng *rand.Rand) *rand.Rand {
	u.require(rng != nil, "the random source is nil; make one with rand.New")
	return rng
}

// lazySources has a weak pointer to each source that Lazy returned.
var lazySources sync.Map

// Lazy returns a source for the constructors of a model whose weights will be loaded. With it they
// take no memory for a weight, and draw it only if it is read before it is set, as that of a new
// head is. The values depend on rng alone, but are not those that rng itself would give.
func Lazy(rng *rand.Rand) *rand.Rand {
	if rng == nil {
		return nil
	}
	lazy := rand.New(rand.NewPCG(rng.Uint64(), rng.Uint64()))
	key := weak.Make(lazy)
	lazySources.Store(key, nil)
	runtime.AddCleanup(lazy, lazySources.Delete, any(key))
	return lazy
}

// variable returns a variable whose elements come from draw, which gets their row-major index, now or when
// they are first needed. With a nil draw they are zeros.
func (m maker) variable(now bool, draw func(i int) float64, shape ...int) *graph.Variable {
	zeros, err := storage.New(m.dataType, shape...) // which takes no memory
	m.check(err)
	v := graph.NewVariable(zeros)
	m.check(graphs.Lock([]*graph.Variable{v}, true, func(views []*mem.View) error {
		if view := *views[0]; now {
			return fill(&view, draw)
		} else if draw != nil {
			view.Block.Defer(func(host []byte) error {
				return fill(&mem.View{Block: mem.Borrow(host), Type: view.Type, Layout: view.Layout}, draw)
			})
		}
		return nil
	}))
	return v
}

// drawn returns a variable of random elements. A lazy one has a source of its own, so the order of first uses does not matter.
func (m maker) drawn(rng *rand.Rand, draw func(rng *rand.Rand, i int) float64, shape ...int) *graph.Variable {
	_, lazy := lazySources.Load(weak.Make(m.random(rng)))
	if lazy {
		rng = rand.New(rand.NewPCG(rng.Uint64(), rng.Uint64()))
	}
	return m.variable(!lazy, func(i int) float64 { return draw(rng, i) }, shape...)
}

// fill draws a few elements at a time, so that a large table needs no second copy in Float64.
func fill(view *mem.View, draw func(i int) float64) error {
	n := view.Layout.Len()
	drawn := make([]float64, min(n, 1<<14))
	block := mem.Borrow(kernel.Slice[byte](kernel.Pointer(drawn), 8*len(drawn)))
	for first := 0; first < n; first += len(drawn) {
		part := layout.Contiguous([]int{min(len(drawn), n-first)})
		for i := range part.Len() {
			drawn[i] = draw(first + i)
		}
		from, to := mem.View{Block: block, Type: dtype.Float64, Layout: part}, mem.View{Block: view.Block, Type: view.Type, Layout: part}
		to.Layout.Offset = first
		if err := mem.Copy(nil, &to, &from); err != nil {
			return err
		}
	}
	return nil
}

func (m maker) full(value float64, shape ...int) *graph.Variable {
	if value == 0 {
		return m.variable(false, nil, shape...)
	}
	return m.variable(false, func(int) float64 { return value }, shape...)
}

func (m maker) uniform(rng *rand.Rand, bound float64, shape ...int) *graph.Variable {
	return m.drawn(rng, func(rng *rand.Rand, _ int) float64 { return (2*rng.Float64() - 1) * bound }, shape...)
}

// weight draws from ±1/√fanIn.
func (m maker) weight(rng *rand.Rand, fanIn int, shape ...int) *graph.Variable {
	return m.uniform(rng, 1/math.Sqrt(float64(max(fanIn, 1))), shape...)
}

// bias is like weight, but nil with NoBias.
func (m maker) bias(rng *rand.Rand, fanIn, size int) *graph.Variable {
	if m.noBias {
		return nil
	}
	return m.weight(rng, fanIn, size)
}

func (m maker) zeroBias(size int) *graph.Variable {
	if m.noBias {
		return nil
	}
	return m.full(0, size)
}
