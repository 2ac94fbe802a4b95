package pretrained

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

var denseActivations = map[string]nn.LayerFunc{
	"Identity": func(x *graph.Node) *graph.Node { return x },
	"Tanh":     ops.Tanh, "ReLU": ops.ReLU, "GELU": ops.GELU, "SiLU": ops.SiLU, "Sigmoid": ops.Sigmoid,
}

// dense loads sentence-transformers' module of that name, for vectors of in elements. It stays in Float32.
func (s *source) dense(ctx context.Context, in int) (layer nn.Layer, out int, err error) {
	c := struct {
		In         int    `json:"in_features"`
		Out        int    `json:"out_features"`
		Bias       bool   `json:"bias"`
		Activation string `json:"activation_function"`
		Residual   bool   `json:"use_residual"`
		From       string `json:"module_input_name"`
		To         string `json:"module_output_name"`
	}{Bias: true, Activation: "torch.nn.Tanh", From: "sentence_embedding", To: "sentence_embedding"}
	if err := s.readJSON(ctx, "config.json", &c); err != nil {
		return nil, 0, err
	}
	activation := denseActivations[strings.TrimPrefix(path.Ext(c.Activation), ".")]
	switch {
	case activation == nil || !strings.HasPrefix(c.Activation, "torch."):
		err = fmt.Errorf("activation_function = %.80s is not supported", c.Activation)
	case c.Residual:
		err = errors.New("use_residual = true is not supported")
	case c.From != "sentence_embedding" || c.To != c.From:
		err = fmt.Errorf("module_input_name = %.40s with module_output_name = %.40s is not supported", c.From, c.To)
	case c.In != in || c.Out < 1:
		err = fmt.Errorf("in_features is %d and out_features %d, but the module gets %d", c.In, c.Out, in)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("%s/config.json: %w", s.dir, err)
	}
	var opts []nn.LayerOption
	if !c.Bias {
		opts = append(opts, nn.NoBias())
	}
	linear := nn.NewLinear(nn.Lazy(rand.New(rand.NewPCG(0, 0))), c.In, c.Out, opts...)
	weights, err := s.weights(ctx)
	if err == nil {
		err = nn.Load(weights, linear, nn.Prefix("linear"))
	}
	return nn.Sequential{linear, activation}, c.Out, err
}
