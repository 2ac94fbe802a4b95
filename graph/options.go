package graph

import (
	"fmt"

	"github.com/reef-ml/reef/internal/compile/plan"
)

// Option configures a Func or a Machine.
type Option func(*options)

type options struct {
	training, mixed    bool
	tf32               plan.TF32
	cacheBytes         int
	watchNaN, watchInf bool
	machineOptions
}

func (o *options) set(opts []Option) error {
	o.cacheBytes = defaultCacheBytes
	for _, opt := range opts {
		if opt != nil {
			opt(o)
		}
	}
	if o.cacheBytes <= 0 {
		return fmt.Errorf("CacheBytes is %d, but must be positive; 1 keeps only the newest program", o.cacheBytes)
	}
	return nil
}

// Training makes layers such as dropout and batch norm behave as in training.
func Training() Option { return func(o *options) { o.training = true } }

// MixedPrecision makes Float32 matrix products, convolutions and attention round
// their operands and results to BFloat16, and so do max pools that follow them. A GPU from Ampere on
// multiplies those much faster, and AMD's Zen 4 and 5 do so in matrix products. Nodes and variables stay Float32.
func MixedPrecision() Option { return func(o *options) { o.mixed = true } }

// TF32Products lets a GPU of compute capability 8.0 or later round the Float32 operands
// of matrix products to 11 significant bits, for its tensor cores. Sums stay Float32.
func TF32Products() Option { return func(o *options) { o.tf32.Products = true } }

// TF32Convolutions is TF32Products for convolutions, where it is PyTorch's default.
func TF32Convolutions() Option { return func(o *options) { o.tf32.Convolutions = true } }

const defaultCacheBytes = 256 << 20

// CacheBytes bounds the memory that a Func's compiled programs keep, by an estimate that counts their
// constants, but not variables or intermediate values. Beyond it the least recently used programs
// go, though never the newest. n must be positive, and is 256 MiB by default. A Machine ignores it.
func CacheBytes(n int) Option { return func(o *options) { o.cacheBytes = n } }
