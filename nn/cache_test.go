package nn_test

import (
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
)

func ExampleCache() {
	block := nn.NewTransformerBlock(rand.New(rand.NewPCG(1, 2)), 32, 4, 64, nn.Causal(), nn.KeyValueHeads(2), nn.Rotary(10000))
	cache := nn.NewCache(1, 2, 8)
	if err := cache.Reserve(3, 16); err != nil {
		log.Fatal(err)
	}
	next := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		step := cache.Extend(in[0], in[1], nil, nil)
		return []*graph.Node{step.Positions(in[0]), block.ForwardWith(in[0], nn.InCache(step, 0))}
	})
	tokens, _ := storage.New(storage.Float32, 2, 1, 32)
	for _, conversations := range [][]int{{0, 1}, {0, 2}, {1, 0}} {
		rows, _ := storage.FromInts(conversations)
		out, err := next.Call(tokens, rows) // compiles once
		if err != nil {
			log.Fatal(err)
		}
		positions, _ := storage.ToSlice[int64](out[0])
		fmt.Println(positions)
	}
	// Output:
	// [0 0]
	// [1 0]
	// [1 2]
}

func TestGrowingLetsGoOfStalePrograms(t *testing.T) {
	cache := nn.NewCache(1, 1, 4)
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		return []*graph.Node{cache.Extend(in[0], nil, nil, nil).Attend(0, in[0], in[0], in[0])}
	})
	step := func(rows int) {
		x, _ := storage.New(storage.Float32, rows, 1, 1, 4)
		if err := cache.Reserve(rows, 4); err != nil {
			t.Fatal(err)
		}
		if _, err := f.Call(x); err != nil {
			t.Fatal(err)
		}
	}
	step(1)
	old := weak.Make(cache.Keys[0])
	step(2)
	if runtime.GC(); old.Value() != nil {
		t.Error("the replaced keys are still reachable")
	}
	runtime.KeepAlive(f)
}

func TestCacheRefusesBadArguments(t *testing.T) {
	cache := nn.NewCache(1, 1, 4)
	if err := cache.Reserve(2, 4); err != nil {
		t.Fatal(err)
	}
	for want, err := range map[string]error{
		"the cache is nil":        new(nn.Cache).Reserve(1, 1),
		"must be positive":        nn.NewCache(1, 0, 4).Truncate(0, 0),
		"are not a size":          cache.Reserve(-1, 1),
		"nn: Reserve: ":           cache.Reserve(1<<40, 1<<40),
		"row 2 is out of range":   cache.Truncate(2, 0),
		"row 1 holds 0 positions": cache.Truncate(1, 1),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if rows, capacity := cache.Size(); rows != 2 || capacity != 4 {
		t.Errorf("it now has %d rows of %d", rows, capacity)
	}
}
