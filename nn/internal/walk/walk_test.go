package walk

import (
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

func TestSnakeCase(t *testing.T) {
	for name, want := range map[string]string{
		"Weight": "weight", "QKVProj": "qkv_proj", "BN1": "bn1", "Conv2D": "conv2d", "Conv2DBlock": "conv2d_block",
		"FC1Bias": "fc1_bias", "RunningMean": "running_mean", "LMHead": "lm_head", "OutMLP": "out_mlp", "W": "w",
		"Ln_1": "ln_1", "Weight_IH": "weight_ih", "TokenIDs": "token_ids", "MLPsOut": "mlps_out",
		"KVEstimate": "kv_estimate", "ÜberAll": "über_all",
	} {
		if got := snakeCase(name); got != want {
			t.Errorf("%s becomes %s, want %s", name, got, want)
		}
	}
}

type Layer struct{ Weight, Bias *graph.Variable }

type hidden struct{ Gain *graph.Variable }

type Sequence []any

type ring struct {
	Weight *graph.Variable
	Next   *ring
}

func TestNames(t *testing.T) {
	v := graph.NewVariable(storage.Scalar(1.0))
	layer := &Layer{Weight: v}
	loop := &ring{Weight: v}
	loop.Next = &ring{v, loop}
	selfMap, selfSlice := map[string]any{"w": v}, []any{v, nil}
	selfMap["self"], selfSlice[1] = selfMap, selfSlice
	for _, c := range []struct {
		model any
		want  string // a buffer is marked with *
	}{
		{nil, ""},
		{(*Layer)(nil), ""},
		{Layer{v, v}, "weight bias"},
		{&layer, "weight"},
		{struct{ A, B *Layer }{layer, layer}, "a.weight b.weight"},
		{struct{ Public, private *Layer }{layer, layer}, "public.weight"},
		{struct {
			A *Layer `nn:"attn.c_proj"`
			B *Layer `nn:"-"`
			C *Layer `nn:",buffer"`
			D *Layer `nn:"stats,buffer"`
		}{layer, layer, layer, layer}, "attn.c_proj.weight *c.weight *stats.weight"},
		{struct {
			*Layer
			hidden
		}{layer, hidden{v}}, "weight gain"},
		{struct{ *hidden }{&hidden{v}}, "gain"},
		{struct{ *hidden }{}, ""},
		{struct {
			*Layer `nn:"base"`
		}{layer}, "base.weight"},
		{Sequence{layer, nil, func() {}, *layer}, "0.weight 3.weight"},
		{struct{ Sequence }{Sequence{layer}}, "0.weight"},
		{struct{ Blocks [1][]*Layer }{[1][]*Layer{{nil, layer}}}, "blocks.0.1.weight"},
		{struct{ Body any }{layer}, "body.weight"},
		{map[string]*Layer{"b": layer, "KeepCase": layer, "a": layer}, "KeepCase.weight a.weight b.weight"},
		{map[int]*graph.Variable{10: v, 2: v, -1: v}, "-1 2 10"},
		{map[uint8]*graph.Variable{10: v, 2: v}, "2 10"},
		{loop, "weight next.weight"},
		{selfMap, "w"},
		{selfSlice, "0"},
	} {
		var got []string
		Root(c.model).All(func(n Node) {
			if n.Variable() == v {
				got = append(got, map[bool]string{true: "*"}[n.Buffer]+n.Name)
			}
		})
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%T: got %q, want %q", c.model, got, c.want)
		}
	}
}

func TestPlainDataIsNotEntered(t *testing.T) {
	visits := 0
	Root([]any{make([]float32, 100), make([]string, 100), map[string]int{"a": 1}}).All(func(Node) { visits++ })
	if visits != 4 {
		t.Errorf("%d visits, want 4", visits)
	}
}
