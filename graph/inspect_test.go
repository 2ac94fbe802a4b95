package graph_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
)

func rowNorms(_ *graph.Graph, in []node) []node { return []node{ops.Norm(ops.Sigmoid(in[0]), 2, 1)} }

func ExampleFunc_Plan() {
	listing, _ := graph.NewFunc(graph.CPU(), rowNorms).Plan(zeros(8, 100))
	fmt.Print(listing)
	// Output:
	// 1 kernels, 0 bytes of intermediate values
	// 0: root_square [8 100 1] sigmoid
	//     %0 float32 = tensor0
	//     %1 float32 = sigmoid %0
	//     write tensor1
}

func ExampleFunc_Graphviz() {
	dot, _ := graph.NewFunc(graph.CPU(), rowNorms).Graphviz(zeros(8, 100))
	fmt.Print(dot)
	// Output:
	// digraph {
	// 	node [shape=box];
	// 	n0 [label="input\nfloat32[8 100]"];
	// 	n1 [label="Sigmoid\nfloat32[8 100]"];
	// 	n0 -> n1;
	// 	n2 [label="Norm\nfloat32[8]\nresult 0"];
	// 	n1 -> n2;
	// }
}

func TestProfileIsOneCallAndNamesEachKernel(t *testing.T) {
	v := graph.NewVariable(vector(1))
	profile := must(graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		g.Assign(v, ops.Add(g.Read(v), 1))
		return rowNorms(g, in)
	}).Profile(zeros(8, 100)))
	if text := profile.String(); len(profile) != 2 || !strings.Contains(text, "1× root_square [8 100 1] sigmoid") || !strings.Contains(text, "1× assign [1] add") {
		t.Errorf("got %v", text)
	}
	wantElements(t, must(v.Value()), 2)
}

func TestProfileKeepsConvolutionsApartAndHasTheirLimits(t *testing.T) {
	profile := must(graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		y := ops.Conv2D(ops.Conv2D(in[0], in[1], ops.Padding(1), ops.Groups(8)), in[2])
		return []node{ops.Conv2D(y, in[2], ops.Stride(2))}
	}).Profile(zeros(2, 8, 30, 30), zeros(8, 1, 3, 3), zeros(8, 8, 1, 1)))
	for _, row := range []string{
		"% of limit   1× conv [2 8 30 30] to [2 8 30 30] window 3×3 padding 1×1 groups 8\n",
		"% of limit   1× conv [2 8 30 30] to [2 8 30 30] window 1×1\n",
		"% of limit   1× conv [2 8 30 30] to [2 8 15 15] window 1×1 stride 2×2\n",
	} {
		if !strings.Contains(profile.String(), row) {
			t.Errorf("no row ends in %q: %v", row, profile)
		}
	}
	for _, k := range profile {
		if k.Least <= 0 {
			t.Errorf("%s has no limit", k.Kernel)
		}
	}
}
