package ops_test

import (
	"fmt"
	"log"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func ExampleConv2D() {
	out, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		image := ops.Reshape(ops.Arange(g, storage.Float32, 16), 1, 1, 4, 4)
		box := ops.Ones(g, storage.Float32, 1, 1, 3, 3)
		return []*graph.Node{ops.Squeeze(ops.Conv2D(image, box, ops.Stride(2), ops.Padding(1)))}
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(out[0])
	// Output:
	// float32[2 2]
	// [[10 24]
	//  [51 90]]
}

func ExampleMaxPool2D() {
	out, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		image := ops.Reshape(ops.Arange(g, storage.Float32, 16), 4, 4)
		return []*graph.Node{ops.MaxPool2D(image, 2)}
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(out[0])
	// Output:
	// float32[2 2]
	// [[ 5  7]
	//  [13 15]]
}

// With equal scores, each query averages the values that it may see.
func ExampleAttention() {
	out, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		same := ops.Ones(g, storage.Float32, 4, 8)
		position := ops.Arange(g, storage.Float32, 4)
		notPadding := ops.Less(position, 2)
		y := ops.Attention(same, same, ops.Unsqueeze(position, 1), ops.Causal(), ops.Mask(notPadding))
		return []*graph.Node{ops.Squeeze(y)}
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(storage.ToSlice[float32](out[0]))
	// Output: [0 0.5 0.5 0.5] <nil>
}

func ExampleDropWeights() {
	rng := graph.NewRNG(1)
	step := graph.NewFunc(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		x := ops.Normal(g, rng, storage.Float32, 2, 4, 16, 8) // batch, heads, time, features
		return []*graph.Node{ops.Attention(x, x, x, ops.Causal(), ops.DropWeights(0.1, rng))}
	}, graph.Training())
	out, err := step.Call()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(out[0].Shape())
	// Output: [2 4 16 8]
}

func ExampleEinsum() {
	out, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		m := ops.Reshape(ops.Arange(g, storage.Float32, 9), 3, 3)
		v := ops.Arange(g, storage.Float32, 3)
		return []*graph.Node{ops.Einsum("ii->i", m), ops.Einsum("ij,j", m, v), ops.Einsum("i,ij,j->", v, m, v)}
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, t := range out {
		fmt.Println(storage.ToSlice[float32](t))
	}
	// Output:
	// [0 4 8] <nil>
	// [5 14 23] <nil>
	// [60] <nil>
}
