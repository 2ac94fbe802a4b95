package onnx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
)

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// oddInt is mostly small, so that many nodes are valid.
func oddInt(rng *rand.Rand) int {
	if rng.IntN(8) == 0 {
		return toInt(oneOf[int64](rng, -1, -2, -9, 1<<21, 1<<31, 1<<36, 1<<62, math.MaxInt64, math.MinInt64))
	}
	return rng.IntN(4)
}

func oddInts(rng *rand.Rand, n int) (list []int) {
	for range n {
		list = append(list, oddInt(rng))
	}
	return list
}

// oddTensor is a list of sizes, or has about the given shape.
func oddTensor(rng *rand.Rand, dt storage.DataType, shape []int) *storage.Tensor {
	switch shape = slices.Clone(shape); rng.IntN(10) {
	case 0, 1, 2:
		return must(storage.FromInts(oddInts(rng, oneOf(rng, 0, 1, 2, len(shape), 2*len(shape)))))
	case 3:
		return must(converted(storage.Int(oddInt(rng)), oneOf(rng, dt, storage.Int64)))
	case 4:
		shape = slices.DeleteFunc(shape[rng.IntN(len(shape)+1):], func(n int) bool { return n > 4 })
	case 5:
		dt = oneOf(rng, slices.Sorted(maps.Values(dataTypes))...)
	}
	values := make([]float64, count(shape))
	for i := range values {
		values[i] = oneOf(rng, 0, 1, 1, 2, 0.5, -1, 1e9, math.NaN())
	}
	x := must(storage.New(dt, shape...))
	if len(values) > 0 {
		x = must(converted(must(storage.FromSlice(values, count(shape))), dt))
	}
	return must(x.Reshape(shape...))
}

// attributeNames has those that the source files of the ops ask for, with the ops that each file mentions.
func attributeNames() map[string][][2]string {
	names := map[string][][2]string{}
	asked := regexp.MustCompile(`\.(int|ints|flag|float|list|perAxis|dataType)\("(\w+)"`)
	windows := tensortest.Must(os.ReadFile("op_window.go"))
	for _, path := range tensortest.Must(filepath.Glob("op_*.go")) {
		source := string(tensortest.Must(os.ReadFile(path)))
		if strings.Contains(source, "windows") {
			source += string(windows)
		}
		for name := range operators {
			if strings.Contains(source, `"`+name+`"`) {
				for _, m := range asked.FindAllStringSubmatch(source, -1) {
					names[name] = append(names[name], [2]string{m[1], m[2]})
				}
			}
		}
	}
	return names
}

// Changing bytes seldom gets past the reader. This gives each op random inputs and attributes, and wants a result or an error.
func TestOddNodes(t *testing.T) {
	names, attributes := slices.Sorted(maps.Keys(operators)), attributeNames()
	for round := range tensortest.Rounds(10 * len(names)) {
		rng, name := rand.New(rand.NewPCG(1, uint64(round))), names[round%len(names)]
		shape, dt := make([]int, rng.IntN(6)), oneOf(rng, storage.Float32, storage.Float32, storage.Float32, storage.Float16, storage.Int64, storage.Uint8)
		for i := range shape {
			shape[i] = oneOf(rng, 0, 1, 1, 2, 2, 2, 2, 2, 2, 3, 4)
		}
		if i := slices.Index(shape, 0); i >= 0 && len(shape) > 1 && rng.IntN(2) == 0 {
			shape[(i+1)%len(shape)] = 1 << 30
		}
		var parts, settings []message
		var in []*storage.Tensor
		var arguments, inputs, described string
		for i := range oneOf(rng, 1, 1, 2, 2, 2, 3, 3, 4, 5, 6, 8, 9) {
			x, v := oddTensor(rng, dt, shape), fmt.Sprint(" x", i)
			described += fmt.Sprint(" ", x.DataType(), x.Shape())
			if arguments += v; rng.IntN(2) == 0 {
				inputs, in = inputs+v, append(in, x)
			} else {
				parts = append(parts, initializer(v[1:], x))
			}
		}
		for _, a := range attributes[name] {
			var value any = oddInt(rng)
			switch a[0] {
			case "float":
				value = oneOf(rng, 0, 0.5, -1, 1e30, math.NaN())
			case "ints", "list", "perAxis":
				value = oddInts(rng, max(0, oneOf(rng, 1, len(shape), len(shape)-2, len(shape)-2, 2*len(shape)-4)))
			}
			if rng.IntN(4) == 0 {
				settings, described = append(settings, attr(a[1], value)), described+fmt.Sprint(" ", a[1], "=", value)
			}
		}
		outputs := oneOf(rng, "y", "y", "y", "y z", "y z w")
		file := model(oneOf(rng, 9, 13, 22), graphOf(inputs, outputs, append(parts, op(name, arguments, outputs, settings...))...))
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		if r := catch(func() { _ = attempt(func() { _, _ = parsed(file).RunContext(ctx, graph.CPU(), in...) }) }); r != nil {
			t.Errorf("round %d, %s%s: %v", round, name, described, r)
		}
		cancel()
	}
}

// filled is the nodes that make a tensor of ones.
func filled(name string, shape ...int) message {
	return slices.Concat(initializer(name+"_shape", i64(shape...)), op("ConstantOfShape", name+"_shape", name, attr("value", f32(1))))
}

// A few bytes can ask for hours of work, also while tracing or between two programs.
func TestEndlessWorkEndsWithItsContext(t *testing.T) {
	sum := slices.Concat(filled("ones", 1<<18), initializer("axis", i64(0)), op("CumSum", "ones axis", "a"), op("Unsqueeze", "a axis", "b"),
		op("Transpose", "b", "c"), op("Add", "b c", "d"), op("Sin", "d", "e"), op("ReduceSum", "e", "f", attr("keepdims", 0)))
	boxes := slices.Concat(filled("boxes", 1, 1<<18, 4), filled("scores", 1, 1, 1<<18), initializer("most", i64(1<<18)))
	for name, slow := range map[string]message{
		"a size":         slices.Concat(sum, op("Range", "f f f", "slow")),
		"known boxes":    slices.Concat(boxes, op("NonMaxSuppression", "boxes scores most", "slow")),
		"boxes of a run": slices.Concat(boxes, op("Mul", "scores x", "scaled"), op("NonMaxSuppression", "boxes scaled most", "slow")),
	} {
		t.Run(name, func(t *testing.T) {
			m := load(t, model(17, graphOf("x", "y", op("Size", "x", "n"), initializer("one", storage.Int(1)), op("Equal", "n one", "isOne"),
				op("If", "isOne", "y", attr("then_branch", graphOf("", "slow", slow)), attr("else_branch", graphOf("", "x"))))))
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			if _, err := m.RunContext(ctx, graph.CPU(), f32(1)); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
			expectRun(t, m, f32(1, 2), f32(1, 2)) // which waits for the first trace to end
		})
	}
}

func TestSmallFilesThatAskForMuch(t *testing.T) {
	growing := op("SequenceConstruct", strings.Repeat("x ", 60_000), "s0")
	for i := range 300 {
		growing = append(growing, op("SequenceInsert", fmt.Sprint("s", i, " x"), fmt.Sprint("s", i+1))...)
	}
	for want, parts := range map[string]message{
		"65536 sizes or axes": slices.Concat(filled("ones", 1<<17), op("Slice", "x ones ones", "y")),
		"tensors in all":      slices.Concat(growing, op("SequenceLength", "s300", "y")),
	} {
		_, err := load(t, model(17, graphOf("x", "y", parts))).Run(graph.CPU(), f32(1))
		expectError(t, err, want)
	}
}
