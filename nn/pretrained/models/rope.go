package models

import (
	"cmp"
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// rope is the settings of rotary positions, in which 0 is transformers' default.
// Each kind of scaling slows some of the frequencies down by Factor.
type rope struct {
	Type     string  `json:"rope_type"` // "default", "dynamic", "linear", "llama3" or "yarn"
	Theta    float64 `json:"rope_theta"`
	Partial  float64 `json:"partial_rotary_factor"`
	Factor   float64 `json:"factor"`
	Original float64 `json:"original_max_position_embeddings"`

	Low  float64 `json:"low_freq_factor"` // llama3
	High float64 `json:"high_freq_factor"`

	Fast      float64 `json:"beta_fast"` // yarn
	Slow      float64 `json:"beta_slow"`
	Truncate  *bool   `json:"truncate"`
	Attention float64 `json:"attention_factor"`
	MScale    float64 `json:"mscale"`
	MScaleAll float64 `json:"mscale_all_dim"`

	magnitude float64 // of the rotated queries and keys
	positions int
}

// decodeRope reads transformers 5's rope_parameters, or transformers 4's rope_theta and rope_scaling.
func (r request) decodeRope(p *rope) error {
	type spelling struct {
		rope
		OldType string `json:"type"`
		// Settings for each type of layer.
		Full    *struct{} `json:"full_attention"`
		Sliding *struct{} `json:"sliding_attention"`
	}
	var top struct {
		Theta      float64  `json:"rope_theta"`
		Partial    float64  `json:"partial_rotary_factor"`
		Original   float64  `json:"original_max_position_embeddings"`
		Scaling    spelling `json:"rope_scaling"`
		Parameters spelling `json:"rope_parameters"`
	}
	err := r.decode(&top)
	s := cmp.Or(top.Scaling, top.Parameters)
	r.supported(s.Full == nil && s.Sliding == nil, "rope_parameters", "a set for each type of layer")
	*p = s.rope
	p.Type, p.Theta = cmp.Or(p.Type, s.OldType), cmp.Or(p.Theta, top.Theta)
	p.Partial, p.Original = cmp.Or(p.Partial, top.Partial), cmp.Or(top.Original, p.Original)
	return err
}

// check also fills in the defaults.
func (p *rope) check(r *maker, positions int) {
	p.Type, p.Theta, p.Partial = cmp.Or(p.Type, "default"), cmp.Or(p.Theta, 10000), cmp.Or(p.Partial, 1)
	p.Original, p.magnitude, p.positions = cmp.Or(p.Original, float64(positions)), 1, positions
	r.positive("rope_theta", p.Theta)
	r.positive("original_max_position_embeddings", p.Original)
	r.supported(p.Partial == 1, "partial_rotary_factor", p.Partial)
	switch p.Type {
	case "default", "dynamic": // which scales only past max_position_embeddings, where a text is refused
		p.Factor = 1
	case "linear":
	case "llama3":
		r.require(0 < p.Low && p.Low <= p.High, "low_freq_factor is %v, but must be positive and at most high_freq_factor, %v", p.Low, p.High)
	case "yarn":
		p.Factor, p.Fast, p.Slow = cmp.Or(p.Factor, float64(positions)/p.Original), cmp.Or(p.Fast, 32), cmp.Or(p.Slow, 1)
		r.positive("beta_fast", p.Fast)
		r.positive("beta_slow", p.Slow)
		r.supported(p.Theta > 1, "rope_theta", p.Theta)
		grown := func(by float64) float64 { return 1 + 0.1*by*math.Log(max(p.Factor, 1)) }
		if p.magnitude = grown(1); p.MScale != 0 && p.MScaleAll != 0 {
			p.magnitude = grown(p.MScale) / grown(p.MScaleAll)
		}
		p.magnitude, p.positions = cmp.Or(p.Attention, p.magnitude), max(positions, int(min(p.Factor*p.Original, maxSize)))
	default:
		r.supported(false, "rope_type", p.Type)
	}
	r.positive("the rope's factor", p.Factor)
}

// frequencies returns those of ops.Rotary for heads of a size.
func (p *rope) frequencies(g *graph.Graph, size int) *graph.Node {
	f := ops.RotaryFrequencies(g, size, p.Theta)
	var slowed *graph.Node // from 0 to 1, for each
	switch p.Type {
	case "llama3": // by how often it turns in the original context
		slowed = ops.Div(ops.Sub(p.High, ops.Mul(f, p.Original/(2*math.Pi))), max(p.High-p.Low, 1e-9))
	case "yarn": // by its index, between those that turn so many times
		index := func(turns float64) float64 {
			return float64(size/2) * math.Log(p.Original/(2*math.Pi*turns)) / math.Log(p.Theta)
		}
		first, last := index(p.Fast), index(p.Slow)
		if p.Truncate == nil || *p.Truncate {
			first, last = math.Floor(first), math.Ceil(last)
		}
		first, last = max(first, 0), min(last, float64(size-1))
		slowed = ops.Div(ops.Sub(ops.Arange(g, storage.Float64, size/2), first), cmp.Or(last-first, 0.001))
	default:
		return ops.Div(f, p.Factor)
	}
	return ops.Mul(f, ops.Sub(1, ops.Mul(ops.Clamp(slowed, 0, 1), 1-1/p.Factor)))
}
