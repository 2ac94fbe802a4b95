package ops_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// FuzzEinsum takes the shapes as digits, such as "23,34", and checks any result against plain loops.
func FuzzEinsum(f *testing.F) {
	for equation, shapes := range map[string]string{
		"ij,jk->ik": "23,32", "ii": "22", "...ij, j... -> ...i": "2123,31", "aB,B,Ba": "13,3,12", "i...i->...": "232",
		"ij,ij->j": "02,12", ",->": ",", "i.j->..": "22", "i->ii": "2", "ab,bc,cd,a->da": "22,23,31,2", "...,...->": "21,3",
	} {
		f.Add(equation, shapes)
	}
	f.Fuzz(func(t *testing.T, equation, shapes string) {
		if len(shapes) > 14 {
			return
		}
		var operands []*storage.Tensor
		for digits := range strings.SplitSeq(shapes, ",") {
			shape, count := []int{}, 1
			for _, digit := range []byte(digits) {
				shape, count = append(shape, int(digit%4)), count*int(digit%4)
			}
			if count > 100 {
				return
			}
			values := make([]float64, count)
			for i := range values {
				values[i] = float64((i*i+len(operands))%7 - 2)
			}
			operands = append(operands, tt.Of(storage.Float64, shape, values...))
		}
		out, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			return []*graph.Node{ops.Einsum(equation, in...)}
		}, operands...)
		if err != nil && !strings.Contains(err.Error(), "Einsum") {
			t.Fatalf("the error is not Einsum's own: %v", err)
		}
		if err == nil {
			if shape, values := einsumByLoops(equation, operands); !slices.Equal(out[0].Shape(), shape) || !slices.Equal(tt.Values(out[0]), values) {
				t.Errorf("got %v, want %v in the shape %v", out[0], values, shape)
			}
		}
	})
}

// einsumByLoops needs a valid equation. It spells an ellipsis as the last of some digits.
func einsumByLoops(equation string, operands []*storage.Tensor) (shape []int, values []float64) {
	const digits = "123456789:;<=?"
	left, right, explicit := strings.Cut(strings.ReplaceAll(equation, " ", ""), "->")
	terms, sizes, hidden := strings.Split(left, ","), map[rune]int{}, 0
	for n, x := range operands {
		if strings.Contains(terms[n], "...") {
			count := len(x.Shape()) - len(terms[n]) + 3
			terms[n], hidden = strings.Replace(terms[n], "...", digits[len(digits)-count:], 1), max(hidden, count)
		}
		for axis, index := range terms[n] {
			if size, known := sizes[index]; !known || size == 1 {
				sizes[index] = x.Shape()[axis]
			}
		}
	}
	indices := slices.Sorted(maps.Keys(sizes))
	right = strings.Replace(right, "...", digits[len(digits)-hidden:], 1)
	for _, index := range indices {
		if !explicit && (index < 'A' || strings.Count(left, string(index)) == 1) {
			right += string(index)
		}
	}
	for _, index := range right {
		shape = append(shape, sizes[index])
	}
	values = make([]float64, tt.Must(storage.New(storage.Bool, shape...)).Len())
	at, inputs := map[rune]int{}, make([][]float64, len(operands))
	for n, x := range operands {
		inputs[n] = tt.Values(x)
	}
	offset := func(term string, shape []int) (i int) {
		for axis, index := range term {
			i = i*shape[axis] + at[index]%shape[axis]
		}
		return i
	}
	var loop func(free []rune)
	loop = func(free []rune) {
		if len(free) > 0 {
			for at[free[0]] = range sizes[free[0]] {
				loop(free[1:])
			}
			return
		}
		product := 1.0
		for n, x := range operands {
			product *= inputs[n][offset(terms[n], x.Shape())]
		}
		values[offset(right, shape)] += product
	}
	loop(indices)
	return shape, values
}
