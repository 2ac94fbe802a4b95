package graph

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/reef-ml/reef/storage"
)

func TestTooManyNodesAreAnError(t *testing.T) {
	_, err := Eval(CPU(), func(g *Graph, in []*Node) []*Node {
		g.nodes = maxNodes
		return Grad(in[0], in[0])
	}, storage.Scalar[float32](1))
	if err == nil || !strings.Contains(err.Error(), "above the limit of 2000000 nodes") {
		t.Errorf("got %v", err)
	}
}

func TestAContextEndsABuild(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Eval(CPU(), func(g *Graph, in []*Node) []*Node {
		for g.ctx = ctx; ; {
			fill(in[0], 1)
		}
	}, storage.Scalar[float32](1))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
