package models

import (
	"encoding/json"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// extent is a height and a width. JSON may have one number for both.
type extent [2]int

// UnmarshalJSON reads a number, or a list of two.
func (e *extent) UnmarshalJSON(text []byte) error {
	if side := e[0]; json.Unmarshal(text, &side) == nil {
		*e = extent{side, side}
		return nil
	}
	return json.Unmarshal(text, (*[2]int)(e))
}

// pixels checks a batch of images, and returns it in the type of the layer that comes first.
func (in Input) pixels(model string, channels int, first *nn.Conv2D) *graph.Node {
	if x := in.Pixels; x == nil || len(x.Shape()) != 4 || x.Shape()[1] != channels || !x.DataType().IsFloat() {
		refuse(model, "Input.Pixels must be floats of [batch, %d, height, width], but is %v", channels, x)
	}
	return ops.Cast(in.Pixels, first.Weight.DataType())
}

// patchEmbeddings turn an image into a class token, followed by a token for each patch.
type patchEmbeddings struct {
	ClsToken           *graph.Variable
	MaskToken          *graph.Variable // only pretraining uses it, but some checkpoints have it
	PositionEmbeddings *graph.Variable
	Projection         *nn.Conv2D `nn:"patch_embeddings.projection"`
	Dropout            *nn.Dropout

	channels int
	grid     extent // of the patches that the positions were learnt for
}

func (m *maker) patchEmbeddings(channels, hidden int, image, patch extent, dropout float64) *patchEmbeddings {
	m.size("num_channels", channels)
	for i := range image {
		m.within("image_size", image[i], 1, 1<<14)
		m.within("patch_size", patch[i], 1, image[i])
	}
	if m.err != nil {
		return nil
	}
	grid := extent{image[0] / patch[0], image[1] / patch[1]}
	return &patchEmbeddings{
		ClsToken: m.zeros(1, 1, hidden), PositionEmbeddings: m.zeros(1, 1+grid[0]*grid[1], hidden),
		Projection: nn.NewConv2D(m.rng, channels, hidden, patch[0], nn.KernelWidth(patch[1]), nn.Stride(patch[:]...), nn.DataType(m.dt)),
		Dropout:    m.dropout("hidden_dropout_prob", dropout), channels: channels, grid: grid,
	}
}

func (e *patchEmbeddings) forward(model string, in Input) *graph.Node {
	patches := e.Projection.Forward(in.pixels(model, e.channels, e.Projection))
	g, s := patches.Graph(), patches.Shape()
	x := ops.Concat(1, ops.Broadcast(g.Read(e.ClsToken), s[0], 1, s[1]), ops.SwapAxes(ops.Flatten(patches, 2), 1, 2))
	return e.Dropout.Forward(ops.Add(x, e.positions(g, extent{s[2], s[3]})))
}

// positions stretches the learnt ones over a grid. Their own changes nothing.
func (e *patchEmbeddings) positions(g *graph.Graph, grid extent) *graph.Node {
	learnt := g.Read(e.PositionEmbeddings)
	hidden := learnt.Shape()[2]
	parts := ops.Split(learnt, 1, 1, e.grid[0]*e.grid[1])
	image := ops.Transpose(ops.Reshape(parts[1], 1, e.grid[0], e.grid[1], hidden), 0, 3, 1, 2)
	return ops.Concat(1, parts[0], ops.SwapAxes(ops.Flatten(ops.Interpolate(image, ops.Cubic, grid[:]), 2), 1, 2))
}

// patchAttention lets each token of an image see all the others.
type patchAttention struct {
	Query   *nn.Linear `nn:"attention.query"`
	Key     *nn.Linear `nn:"attention.key"`
	Value   *nn.Linear `nn:"attention.value"`
	Output  *nn.Linear `nn:"output.dense"`
	Weights *weightDropout
	Dropout *nn.Dropout

	heads int
}

func (m *maker) patchAttention(hidden, heads int, bias bool, weightDropout, dropout float64) *patchAttention {
	var opts []nn.LayerOption
	if !bias {
		opts = append(opts, nn.NoBias())
	}
	return &patchAttention{
		m.linear(hidden, hidden, opts...), m.linear(hidden, hidden, opts...), m.linear(hidden, hidden, opts...), m.linear(hidden, hidden),
		m.weightDropout("attention_probs_dropout_prob", weightDropout), m.dropout("hidden_dropout_prob", dropout), heads,
	}
}

func (a *patchAttention) forward(x *graph.Node) *graph.Node {
	q, k, v := splitHeads(a.Query.Forward(x), a.heads), splitHeads(a.Key.Forward(x), a.heads), splitHeads(a.Value.Forward(x), a.heads)
	return a.Dropout.Forward(a.Output.Forward(joinHeads(ops.Attention(q, k, v, a.Weights.options(nil)...))))
}
