package pretrained

import (
	"context"
	"encoding/json"
	"fmt"
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// pooling is sentence-transformers' module of that name. It joins the vectors of its modes.
type pooling struct {
	IncludePrompt bool `json:"include_prompt"`

	modes []string
}

// poolers reduce x, which is [batch, time, size], over the tokens from first to end. Both are [batch, 1, 1], and at
// has the position of each token, as [time, 1].
var poolers = map[string]func(x, at, first, end *graph.Node) *graph.Node{
	"cls":       func(x, at, first, _ *graph.Node) *graph.Node { return sumWhere(ops.Equal(at, first), x) },
	"lasttoken": func(x, at, _, end *graph.Node) *graph.Node { return sumWhere(ops.Equal(at, ops.Sub(end, 1)), x) },
	"max": func(x, at, first, end *graph.Node) *graph.Node {
		return ops.Max(ops.Where(between(at, first, end), x, math.Inf(-1)), 1)
	},
	"mean": func(x, at, first, end *graph.Node) *graph.Node {
		return ops.Div(sumWhere(between(at, first, end), x), ops.Squeeze(ops.Sub(end, first), 1))
	},
	"mean_sqrt_len_tokens": func(x, at, first, end *graph.Node) *graph.Node {
		return ops.Div(sumWhere(between(at, first, end), x), ops.Sqrt(ops.Squeeze(ops.Sub(end, first), 1)))
	},
	"weightedmean": func(x, at, first, end *graph.Node) *graph.Node {
		pooled, weights := between(at, first, end), ops.Add(at, 1)
		return ops.Div(sumWhere(pooled, ops.Mul(x, weights)), sumWhere(pooled, weights))
	},
}

func between(at, first, end *graph.Node) *graph.Node {
	return ops.And(ops.GreaterEqual(at, first), ops.Less(at, end))
}

func sumWhere(mask, x *graph.Node) *graph.Node { return ops.Sum(ops.Where(mask, x, 0), 1) }

// forward leaves out the first skip tokens. A text that has no others gives zeros.
func (p pooling) forward(x, skip, lengths *graph.Node) *graph.Node {
	end := ops.Unsqueeze(ops.Cast(lengths, storage.Float32), 1, 2)
	first := ops.Broadcast(ops.Cast(skip, storage.Float32), end.Shape()...)
	at := ops.Unsqueeze(ops.Arange(x.Graph(), storage.Float32, x.Shape()[1]), 1)
	var vectors []*graph.Node
	for _, mode := range p.modes {
		vectors = append(vectors, poolers[mode](x, at, first, end))
	}
	return ops.Where(ops.Squeeze(ops.Less(first, end), 1), ops.Concat(1, vectors...), 0)
}

// pooling reads the module's config, which names its modes, or in older versions has a flag for each.
func (s *source) pooling(ctx context.Context) (pooling, error) {
	p, keys := pooling{IncludePrompt: true}, map[string]json.RawMessage{}
	if err := s.readJSON(ctx, "config.json", &p, &keys); err != nil {
		return p, err
	}
	switch mode := keys["pooling_mode"]; {
	case mode == nil || string(mode) == "null":
		for _, old := range [][2]string{
			{"cls_token", "cls"}, {"max_tokens", "max"}, {"mean_tokens", "mean"}, {"mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
			{"weightedmean_tokens", "weightedmean"}, {"lasttoken", "lasttoken"},
		} {
			if string(keys["pooling_mode_"+old[0]]) == "true" {
				p.modes = append(p.modes, old[1])
			}
		}
		if p.modes == nil {
			p.modes = []string{"mean"}
		}
	case json.Unmarshal(mode, &p.modes) != nil:
		p.modes = []string{""}
		_ = json.Unmarshal(mode, &p.modes[0]) // anything but a string stays unknown
	}
	known := 0 < len(p.modes) && len(p.modes) <= len(poolers)
	for _, mode := range p.modes {
		known = known && poolers[mode] != nil
	}
	if !known {
		return p, fmt.Errorf("%s/config.json: pooling_mode = %.80s is not supported", s.dir, keys["pooling_mode"])
	}
	return p, nil
}
