package models

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// A config is untrusted. Lazy weights of any size cost nothing until a file fails to fit them, but layers and labels do.
const maxSize, maxCount, maxLabels = 1 << 24, 1 << 10, 1 << 20

// maker checks the settings of a config, by their JSON names, and makes layers of one data type. It keeps the first
// error. A constructor returns that before it divides by a size or loops over a count, and again at its end.
type maker struct {
	rng *rand.Rand
	dt  storage.DataType
	err error
}

func newMaker(rng *rand.Rand, dt storage.DataType) *maker {
	m := &maker{rng: rng, dt: dt}
	if rng == nil {
		m.fail(errors.New("the random source is nil; make one with rand.New"))
	}
	m.require(dt.IsFloat(), "the data type must be a float, but is %v", dt)
	return m
}

func (m *maker) fail(err error) { m.err = cmp.Or(m.err, err) }

func (m *maker) require(ok bool, format string, args ...any) {
	if !ok {
		m.fail(fmt.Errorf(format, args...))
	}
}

// supported refuses a setting that would change the result.
func (m *maker) supported(ok bool, key string, value any) {
	m.require(ok, "%s = %.80s is not supported", key, fmt.Sprint(value))
}

func (m *maker) within(key string, n, least, most int) {
	m.require(least <= n && n <= most, "%s is %d, but must be from %d to %d", key, n, least, most)
}

func (m *maker) size(key string, n int)  { m.within(key, n, 1, maxSize) }
func (m *maker) count(key string, n int) { m.within(key, n, 1, maxCount) }

// divides checks a number of heads or groups.
func (m *maker) divides(key string, n int, wholeKey string, whole int) {
	m.require(n > 0 && whole%n == 0, "%s is %d, which does not divide %s, %d", key, n, wholeKey, whole)
}

func (m *maker) positive(key string, x float64) {
	m.require(x > 0, "%s is %v, but must be positive", key, x)
}

func (m *maker) linear(in, out int, opts ...nn.LayerOption) *nn.Linear {
	return nn.NewLinear(m.rng, in, out, append(opts, nn.DataType(m.dt))...)
}

func (m *maker) embedding(count, size int, opts ...nn.LayerOption) *nn.Embedding {
	return nn.NewEmbedding(m.rng, count, size, append(opts, nn.DataType(m.dt))...)
}

func (m *maker) layerNorm(size int, eps float64) *nn.LayerNorm {
	return nn.NewLayerNorm(size, nn.Eps(eps), nn.DataType(m.dt))
}

// zeros returns a variable that takes no memory until it is used.
func (m *maker) zeros(shape ...int) *graph.Variable {
	t, err := storage.New(m.dt, shape...)
	m.fail(err)
	return graph.NewVariable(t)
}

// dropout is nil for a probability of 0.
func (m *maker) dropout(key string, p float64) *nn.Dropout {
	if m.require(0 <= p && p <= 1, "%s is %v, but must be from 0 to 1", key, p); p == 0 {
		return nil
	}
	return nn.NewDropout(m.rng, p)
}

type activation func(x *graph.Node) *graph.Node

var activations = map[string]activation{
	"gelu": ops.GELU, "gelu_python": ops.GELU,
	"gelu_new": ops.GELUTanh, "gelu_fast": ops.GELUTanh, "gelu_pytorch_tanh": ops.GELUTanh, "gelu_accurate": ops.GELUTanh,
	"quick_gelu": func(x *graph.Node) *graph.Node { return ops.Mul(x, ops.Sigmoid(ops.Mul(x, 1.702))) },
	"relu":       ops.ReLU, "silu": ops.SiLU, "swish": ops.SiLU, "tanh": ops.Tanh, "sigmoid": ops.Sigmoid,
}

func (m *maker) activation(key, name string) activation {
	m.supported(activations[name] != nil, key, name)
	return activations[name]
}
