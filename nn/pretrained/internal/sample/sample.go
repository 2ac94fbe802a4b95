// Package sample chooses tokens from logits, in time that is linear in the vocabulary.
package sample

import (
	"cmp"
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
)

// Settings apply in the order of their fields, as in transformers.
type Settings struct {
	Penalty     float64 // of tokens that have occurred; 1 is none
	Temperature float64 // 0 is greedy
	TopK        int     // 0 is all
	TopP, MinP  float64
	Seed        uint64
}

// Sampler chooses the tokens of one text.
type Sampler struct {
	Settings
	seen map[int]bool
	rng  *rand.Rand
}

// New returns a sampler for what follows a prompt.
func New(s Settings, prompt []int) *Sampler {
	seen := map[int]bool{}
	for _, id := range prompt {
		seen[id] = true
	}
	return &Sampler{s, seen, rand.New(rand.NewPCG(s.Seed, 0))}
}

type candidate struct {
	logit, weight float32
}

// scratch is memory that samplers share.
type scratch struct{ kept []candidate }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// Logits are those of one step.
type Logits struct {
	// Greatest, if there are any, are the greatest logits, and IDs their tokens in ascending order.
	// A device finds them, so that the rest need not leave it.
	Greatest []float32
	IDs      []int
	All      func() ([]float32, error)
}

// Next returns a token, which is the same with Greatest as without. It overwrites the logits.
func (s *Sampler) Next(l Logits) (int, error) {
	if len(l.Greatest) > 0 && s.Penalty >= 1 {
		others := slices.Min(l.Greatest) // which none of the rest exceeds
		for i, id := range l.IDs {
			if s.seen[id] {
				l.Greatest[i] = s.penalized(l.Greatest[i])
			}
		}
		needed := 1
		if s.Temperature > 0 {
			needed = cmp.Or(s.TopK, math.MaxInt)
		}
		for _, x := range l.Greatest {
			if x > others {
				needed--
			}
		}
		if needed <= 0 {
			return s.choose(l.Greatest, l.IDs)
		}
	}
	logits, err := l.All()
	if err != nil {
		return 0, err
	}
	if s.Penalty != 1 {
		for id := range s.seen {
			logits[id] = s.penalized(logits[id])
		}
	}
	return s.choose(logits, nil)
}

func (s *Sampler) penalized(x float32) float32 {
	switch {
	case s.Penalty == 1 || x == 0:
		return x
	case x < 0:
		return max(x*float32(s.Penalty), -math.MaxFloat32)
	}
	return min(x/float32(s.Penalty), math.MaxFloat32)
}

// tokens are those of some logits, or nil for all.
type tokens []int

func (t tokens) at(i int) int {
	if t == nil {
		return i
	}
	return t[i]
}

func (s *Sampler) choose(logits []float32, ids tokens) (int, error) {
	best, top := 0, float32(math.Inf(-1))
	for i, x := range logits {
		if !(x <= top) {
			if best, top = i, x; math.IsNaN(float64(x)) {
				break
			}
		}
	}
	if !(math.Abs(float64(top)) <= math.MaxFloat32) {
		return 0, errors.New("the model's logits are not finite: its weights are damaged, or overflow their data type")
	}
	if s.Temperature > 0 {
		best = s.draw(logits, ids, best, s.floor(logits, top))
	}
	s.seen[ids.at(best)] = true
	return ids.at(best), nil
}

// floor returns the least logit that may be drawn. Those equal to it all stay.
func (s *Sampler) floor(logits []float32, top float32) float32 {
	floor := float32(math.Inf(-1))
	work := scratches.Get().(*scratch)
	defer scratches.Put(work)
	if 0 < s.TopK && s.TopK < len(logits) {
		kept := work.kept[:0]
		for _, x := range logits {
			if x > floor {
				if kept = append(kept, candidate{logit: x, weight: 1}); len(kept) == 2*s.TopK+64 {
					floor = cut(kept, float64(s.TopK))
					kept = kept[:s.TopK]
				}
			}
		}
		floor, work.kept = cut(kept, float64(s.TopK)), kept
	}
	if s.TopP < 1 {
		kept, total := work.kept[:0], 0.0
		for _, x := range logits {
			if x >= floor {
				weight := float32(math.Exp((float64(x) - float64(top)) / s.Temperature))
				// All the tokens that are as light as this one weigh less than what top-p cuts off.
				if total += float64(weight); float64(weight)*float64(len(logits)) >= (1-s.TopP)*total {
					kept = append(kept, candidate{logit: x, weight: weight})
				}
			}
		}
		floor, work.kept = cut(kept, s.TopP*total), kept
	}
	return max(floor, top+float32(s.Temperature*math.Log(s.MinP)))
}

// cut returns the greatest logit such that those from it up weigh at least want, or else the least.
// It moves those candidates to the front.
func cut(c []candidate, want float64) (logit float32) {
	for len(c) > 0 {
		logit = c[mix(uint64(len(c)))%uint64(len(c))].logit
		above, below, greater, equal := 0, len(c), 0.0, 0.0
		for i := 0; i < below; {
			switch x := c[i]; {
			case x.logit > logit:
				c[i], c[above] = c[above], x
				i, above, greater = i+1, above+1, greater+float64(x.weight)
			case x.logit < logit:
				below--
				c[i], c[below] = c[below], x
			default:
				i, equal = i+1, equal+float64(x.weight)
			}
		}
		switch {
		case above > 0 && greater >= want:
			c = c[:above]
		case greater+equal >= want:
			return logit
		default:
			c, want = c[below:], want-greater-equal
		}
	}
	return logit
}

// draw takes the greatest of the logits plus Gumbel noise. A token's noise depends only on its id and the step, so
// a logit's rounding, which varies with the batch, decides only between two tokens that nearly tie.
func (s *Sampler) draw(logits []float32, ids tokens, likeliest int, floor float32) int {
	key, top := s.rng.Uint64(), float64(logits[likeliest])
	best, record, scale := likeliest, math.Inf(-1), min(1/s.Temperature, math.MaxFloat64)
	for i, x := range logits {
		if x < floor {
			continue
		}
		// With u = noise/2⁶⁴, the Gumbel value -log(-log(1-u)) is below -log(u), which the leading zeros bound.
		noise, score := mix(key+uint64(ids.at(i))*0x9e3779b97f4a7c15), (float64(x)-top)*scale
		if score+math.Ln2*float64(bits.LeadingZeros64(noise)+1) > record {
			if score -= math.Log(-math.Log1p(-(float64(noise>>12) + 0.5) / (1 << 52))); score > record {
				best, record = i, score
			}
		}
	}
	return best
}

// mix is the finalizer of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
