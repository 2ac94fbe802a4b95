package nn

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/linalg"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Initializer is a distribution for [Init]. Each is that of PyTorch's nn.init.
type Initializer struct {
	err         error
	needsMatrix bool
	workBytes   int // for each element
	// draws returns the function that gives the elements of a shape, each once and in row-major order.
	draws func(rng *rand.Rand, shape []int) func(i int) float64
}

// Init draws new values for target. That is a *graph.Variable, or else a model or a part of one, of which it sets the
// weights: those of [Params] that have two or more axes. So biases and normalisations stay as they are, but the
// padding row of an embedding does not.
func Init(rng *rand.Rand, target any, init Initializer) error {
	if err := init.apply(rng, target); err != nil {
		return fmt.Errorf("nn.Init: %w", err)
	}
	return nil
}

func (init Initializer) apply(rng *rand.Rand, target any) error {
	params := slices.DeleteFunc(Params(target), func(p Parameter) bool { return failureOf(p.Variable) == nil && len(p.Variable.Shape()) < 2 })
	if v, ok := target.(*graph.Variable); ok {
		params = Parameters{{"the variable", v}}
	}
	switch {
	case init.err != nil:
		return init.err
	case init.draws == nil:
		return errors.New("the Initializer is not set")
	case len(params) == 0:
		return fmt.Errorf("the target, a %T, has no trainable weight of two or more axes; give each other variable by itself", target)
	case rng == nil:
		return errors.New("the random source is nil; make one with rand.New")
	}
	for _, p := range params {
		if err := failureOf(p.Variable); err != nil {
			return err
		} else if dt, shape := p.Variable.DataType(), p.Variable.Shape(); !dt.IsFloat() {
			return fmt.Errorf("%s is %v, but must be of floats", p.Name, dt)
		} else if init.needsMatrix && len(shape) < 2 {
			return fmt.Errorf("%s has shape %v, but the Initializer needs two or more axes", p.Name, shape)
		} else if err := mem.Afford(init.workBytes * layout.Count(shape)); err != nil {
			return fmt.Errorf("%s: %w", p.Name, err)
		}
	}
	for _, p := range params {
		value, err := storage.New(p.Variable.DataType(), p.Variable.Shape()...)
		if err == nil && value.Len() > 0 {
			err = fill(mem.ViewOf(value), init.draws(rng, value.Shape()))
		}
		if err == nil {
			err = p.Variable.Set(value)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.Name, err)
		}
	}
	return nil
}

// independent returns the Initializer that draws each element by itself.
func independent(draw func(rng *rand.Rand) float64) Initializer {
	return Initializer{draws: func(rng *rand.Rand, _ []int) func(int) float64 { return func(int) float64 { return draw(rng) } }}
}

// given makes init fail unless ok.
func (init Initializer) given(ok bool, format string, args ...any) Initializer {
	if !ok {
		init.err = fmt.Errorf(format, args...)
	}
	return init
}

func isFinite(v float64) bool { return math.Abs(v) < math.Inf(1) }

// Constant sets each element to value.
func Constant(value float64) Initializer {
	return independent(func(*rand.Rand) float64 { return value })
}

// Uniform draws from low to high.
func Uniform(low, high float64) Initializer {
	return independent(func(rng *rand.Rand) float64 { return low + (high-low)*rng.Float64() }).
		given(low <= high && isFinite(high-low), "Uniform needs finite bounds in order, not %v and %v", low, high)
}

// Normal draws from a normal distribution.
func Normal(mean, std float64) Initializer {
	return independent(func(rng *rand.Rand) float64 { return mean + std*rng.NormFloat64() }).
		given(std >= 0 && isFinite(mean+std), "Normal needs a finite mean and a finite std that is not negative, not %v and %v", mean, std)
}

// TruncatedNormal is [Normal] within low and high. Those are values, not multiples of std, and PyTorch's default to -2 and 2.
func TruncatedNormal(mean, std, low, high float64) Initializer {
	const leastShare = 1e-9 // below it, the draws would be coarse
	from, to := math.Erf((low-mean)/(std*math.Sqrt2)), math.Erf((high-mean)/(std*math.Sqrt2))
	return independent(func(rng *rand.Rand) float64 {
		share := min(max(from+(to-from)*rng.Float64(), -1+0x1p-53), 1-0x1p-53)
		return min(max(mean+std*math.Sqrt2*math.Erfinv(share), low), high)
	}).given(std > 0 && to-from > leastShare, "TruncatedNormal has next to nothing from %v to %v, with a mean of %v and a std of %v", low, high, mean, std)
}

// Fan says which size of a weight of [out, in, ...] sets its scale. Each is multiplied by the further axes, which are a kernel's.
type Fan int

// The fans.
const (
	FanIn  Fan = iota // keeps the variance of the activations
	FanOut            // keeps that of the gradients
)

// scaled gives a distribution of variance 1 the variance gain²/fan, where fan is the mean of the fans.
func scaled(unit Initializer, gain float64, fans ...Fan) Initializer {
	return Initializer{needsMatrix: true, draws: func(rng *rand.Rand, shape []int) func(int) float64 {
		sum := 0
		for _, fan := range fans {
			sum += shape[1-fan] * layout.Count(shape[2:])
		}
		draw, std := unit.draws(rng, shape), gain*math.Sqrt(float64(len(fans))/float64(sum))
		return func(i int) float64 { return std * draw(i) }
	}}.given(isFinite(gain), "the gain is %v", gain).given(fans[0] == FanIn || fans[0] == FanOut, "the fan must be FanIn or FanOut")
}

func unitUniform() Initializer { return Uniform(-math.Sqrt(3), math.Sqrt(3)) }

// XavierUniform is Glorot's: its variance is gain² over the mean of both fans. The usual gain is 1.
func XavierUniform(gain float64) Initializer { return scaled(unitUniform(), gain, FanIn, FanOut) }

// XavierNormal has the variance of [XavierUniform].
func XavierNormal(gain float64) Initializer { return scaled(Normal(0, 1), gain, FanIn, FanOut) }

// KaimingUniform is He's: its variance is gain² over the fan. The gain for ReLU is math.Sqrt2.
func KaimingUniform(gain float64, fan Fan) Initializer { return scaled(unitUniform(), gain, fan) }

// KaimingNormal has the variance of [KaimingUniform].
func KaimingNormal(gain float64, fan Fan) Initializer { return scaled(Normal(0, 1), gain, fan) }

// Orthogonal draws a matrix whose rows, or whose columns if those are fewer, are orthogonal and
// have the length gain. The axes after the first count as one.
func Orthogonal(gain float64) Initializer {
	return Initializer{needsMatrix: true, workBytes: 40, draws: func(rng *rand.Rand, shape []int) func(int) float64 {
		rows, columns := shape[0], layout.Count(shape[1:])
		q := orthonormal(rng, max(rows, columns), min(rows, columns))
		if rows >= columns {
			return func(i int) float64 { return gain * q[i] }
		}
		return func(i int) float64 { return gain * q[i%columns*rows+i/columns] }
	}}.given(isFinite(gain), "the gain is %v", gain)
}

// orthonormal returns the Q of a normal matrix of m ≥ n. With the signs that make R's diagonal positive, any is as likely.
func orthonormal(rng *rand.Rand, m, n int) []float64 {
	a, both := make([]float64, m*n), make([]float64, (m+n)*n)
	for i := range a {
		a[i] = rng.NormFloat64()
	}
	_ = linalg.QR{M: m, N: n}.Compute(both, [][]float64{a}, new(kernel.Scratch)) // which cannot fail
	q, r := both[:m*n], both[m*n:]
	for i := range q {
		q[i] *= math.Copysign(1, r[i%n*(n+1)])
	}
	return q
}
