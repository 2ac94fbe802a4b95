package nn_test

import (
	"math"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// ofThrees returns what a layer makes of threes, and its gradient.
func ofThrees(layer nn.Layer, shape []int, opts ...graph.Option) (y, grad []float64, err error) {
	out, err := graph.NewFunc(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		x := ops.Full(g, storage.Float16, 3, shape...)
		y := layer.Forward(x)
		return []*graph.Node{y, graph.Grad(ops.Sum(y), x)[0]}
	}, opts...).Call()
	if err != nil {
		return nil, nil, err
	}
	return tensortest.Values(out[0]), tensortest.Values(out[1]), nil
}

func TestDropoutOfChannelsAndPaths(t *testing.T) {
	shape := []int{2000, 2, 3}
	for together, layer := range map[int]*nn.Dropout{3: nn.NewChannelDropout(source(1), 0.75), 6: nn.NewDropPath(source(1), 0.75)} {
		y, grad, err := ofThrees(layer, shape, graph.Training())
		mustWork(t, err)
		kept, split := 0.0, false
		for i, v := range y {
			if v != 0 && v != 12 || v != y[i-i%together] || grad[i] != v/3 {
				t.Fatalf("element %d is %v with the gradient %v, and the first of its %d is %v", i, v, grad[i], together, y[i-i%together])
			}
			kept, split = kept+v/12/float64(len(y)), split || v != y[i-i%6]
		}
		if math.Abs(kept-0.25) > 0.04 || split != (together == 3) {
			t.Errorf("it kept %v, and whether it split an example is %v", kept, split)
		}
		if y, _, _ := ofThrees(layer, shape); slices.Min(y) != 3 || slices.Max(y) != 3 {
			t.Error("it dropped outside training")
		}
	}
	_, _, err := ofThrees(nn.NewChannelDropout(source(1), 0.5), []int{4})
	mustSay(t, err, "a rank of at least 2")
}

func TestResidual(t *testing.T) {
	square := nn.LayerFunc(func(x *graph.Node) *graph.Node { return ops.Mul(x, x) })
	for want, layer := range map[[2]float64]nn.Residual{{12, 7}: {Body: square}, {6, 5}: {Body: square, Shortcut: nn.LayerFunc(ops.Neg)}} {
		if y, grad, err := ofThrees(layer, nil); err != nil || [2]float64{y[0], grad[0]} != want {
			t.Errorf("got %v, %v and %v, want %v", y, grad, err, want)
		}
	}
	_, _, err := ofThrees(nn.Residual{Body: nn.LayerFunc(ops.Neg), Shortcut: nn.LayerFunc(func(x *graph.Node) *graph.Node { return ops.Sum(x) })}, []int{2})
	mustSay(t, err, "the shapes of the shortcut and the body differ")
	_, _, err = ofThrees(nn.Residual{}, nil)
	mustSay(t, err, "the Body is nil")
}
