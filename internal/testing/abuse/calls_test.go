package abuse_test

import (
	"bytes"
	"context"
	"fmt"
	"go/token"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/mat"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// caller draws arguments: odd ones, sound ones, and whatever earlier calls have returned.
type caller struct {
	*rand.Rand
	results map[reflect.Type][]reflect.Value
	types   []reflect.Type // the keys of results, in a fixed order
	fresh   []any
}

// callEverything calls each function, and each method of what it got, and runs
// the nodes that come back. Any panic that gets out is a crash.
func callEverything(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	c := &caller{Rand: rand.New(rand.NewPCG(1, 2)), results: map[reflect.Type][]reflect.Value{}}
	crashes, calls := map[string]string{}, 0
	try := func(name string, f reflect.Value) {
		calls++
		if crash := c.call(f, building.MatchString(name+f.Type().String())); crash != "" && crashes[name] == "" {
			crashes[name] = crash
		}
	}
	for range 50 {
		for _, name := range slices.Sorted(maps.Keys(api)) {
			try(name, reflect.ValueOf(api[name]))
		}
		for _, typ := range c.types {
			for method := range typ.Methods() {
				if typ.String() == "*pretrained.Model" && slices.Contains([]string{"Forward", "Sizes", "FileOptions"}, method.Name) {
					continue // those of its family, which is plain code like a user's
				}
				for range 3 {
					try(typ.String()+"."+method.Name, c.receiver(typ).Method(method.Index))
				}
			}
		}
	}
	if calls < 20_000 {
		t.Errorf("only %d calls were made", calls)
	}
	for _, name := range slices.Sorted(maps.Keys(crashes)) {
		t.Errorf("%s%s", name, crashes[name])
	}
}

// neverNil has the types whose methods are not tried on nil: errors, which are returned whole, and
// those with value or promoted methods, where Go panics before the method runs.
var neverNil = []string{
	"*graph.Error", "*nn.MismatchError",
	"*nn.Residual", "*onnx.Info", "*storage.BF16", "*storage.F16", "*train.Loop",
}

// canBeUnset reports whether a careless program can hold a nil of the type: beside an error, or in a field that it never set.
func canBeUnset(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer && token.IsExported(t.Elem().Name())
}

func (c *caller) receiver(t reflect.Type) reflect.Value {
	v := c.results[t][c.IntN(len(c.results[t]))]
	if canBeUnset(t) && !slices.Contains(neverNil, t.String()) && c.IntN(8) == 0 {
		return reflect.Zero(t)
	}
	return v
}

// building matches what belongs in a build callback, which turns a *graph.Error into an error.
var building = regexp.MustCompile(`graph\.(Node|Graph)\b`)

func isOurs(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return strings.HasPrefix(t.PkgPath(), "github.com/reef-ml/reef/")
}

func (c *caller) call(f reflect.Value, builds bool) (crash string) {
	args := make([]reflect.Value, f.Type().NumIn())
	defer func() {
		if r := recover(); r != nil {
			stack := string(debug.Stack())
			stack = stack[strings.LastIndex(stack, "\npanic("):]
			stack, _, _ = strings.Cut(stack, "reflect.Value.")
			crash = fmt.Sprintf("%.200s: %v\n%s", fmt.Sprint(args), r, stack)
		}
	}()
	c.fresh = oddValues()
	invoke := func() []reflect.Value {
		for i := range args {
			args[i] = c.draw(f.Type().In(i))
		}
		if f.Type().IsVariadic() {
			return f.CallSlice(args)
		}
		return f.Call(args)
	}
	if !builds {
		for _, result := range invoke() {
			c.keep(result)
		}
		return ""
	}
	_, _ = graph.Eval(graph.CPU(), func(g *graph.Graph, in []*graph.Node) (out []*graph.Node) {
		c.fresh = append(c.fresh, g, g, g, g)
		for _, n := range in {
			c.fresh = append(c.fresh, n, n)
		}
		for _, result := range invoke() {
			if n, ok := result.Interface().(*graph.Node); ok && n != nil && n.Graph() == g && layout.Count(n.Shape()) < 1e4 {
				out = append(out, n)
				if n.DataType().IsFloat() {
					out = append(out, graph.Grad(ops.Sum(n), in[:5]...)...)
				}
			}
			c.keep(result)
		}
		return out
	}, soundTensors()...)
	return ""
}

func (c *caller) keep(v reflect.Value) {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() || !isOurs(v.Type()) || v.Kind() == reflect.Pointer && v.IsNil() {
		return
	}
	kept, known := c.results[v.Type()]
	if !known {
		c.types = append(c.types, v.Type())
	}
	if len(kept) < 8 {
		c.results[v.Type()] = append(kept, v)
	} else {
		kept[c.IntN(len(kept))] = v
	}
}

func (c *caller) draw(t reflect.Type) reflect.Value {
	choices := []reflect.Value{reflect.Zero(t)}
	for _, v := range c.fresh {
		if reflect.TypeOf(v).AssignableTo(t) {
			choices = append(choices, reflect.ValueOf(v))
		}
	}
	for _, typ := range c.types {
		for range 2 {
			if kept := c.results[typ]; typ.AssignableTo(t) {
				choices = append(choices, kept[c.IntN(len(kept))])
			}
		}
		if t.Kind() == reflect.Interface && canBeUnset(typ) && typ.Implements(t) {
			choices = append(choices, reflect.Zero(typ))
		}
	}
	if len(choices) > 1 && t.Kind() != reflect.Slice || c.IntN(4) == 0 {
		return choices[c.IntN(len(choices))]
	}
	v := reflect.New(t).Elem()
	switch t.Kind() {
	case reflect.Slice:
		for range c.IntN(3) {
			v = reflect.Append(v, c.draw(t.Elem()))
		}
	case reflect.Map:
		v = reflect.MakeMap(t)
		v.SetMapIndex(c.draw(t.Key()), c.draw(t.Elem()))
	case reflect.Func:
		v = reflect.MakeFunc(t, func([]reflect.Value) (out []reflect.Value) {
			for result := range t.Outs() {
				out = append(out, c.draw(result))
			}
			return out
		})
	default:
	}
	return v
}

// soundTensors starts with five of floats.
func soundTensors() (all []*storage.Tensor) {
	for _, shape := range [][]int{{}, {0, 2}, {2, 2}, {2, 2, 2}, {2, 2, 2, 2}} {
		all = append(all, tensortest.Must(storage.New(storage.Float32, shape...)))
	}
	return append(all, tensortest.Must(storage.FromInts([]int{1, -7})), storage.Int(1), tensortest.Must(storage.New(storage.Bool, 2, 2)))
}

func oddValues() []any {
	closed, shrunk := tensortest.Must(storage.New(storage.Float32, 2, 2)), tensortest.Must(storage.New(storage.Float32, 2, 2))
	_, _ = closed.Storage().Close(), shrunk.Storage().Resize(1)
	rng, eg := rand.New(rand.NewPCG(1, 2)), gorgonia.NewGraph()
	values := []any{
		1, 1, 2, 2, 2, -1, math.MaxInt, math.MinInt, int64(-1), int64(9), uint64(1), ',', true,
		0.5, 1.0, 2.0, -1.0, math.NaN(), math.Inf(1), "file", "file.svg", "no/such/folder", "ab,bc->ac",
		storage.Float32, storage.Float32, storage.Int64, storage.BFloat16, storage.DataType(99), storage.State(99),
		closed, closed.Storage(), shrunk, unopenedGPU,
		graph.CPU(), graph.CPU(), rng, rng, rng,
		context.Background(), io.Discard, bytes.NewReader(nil), strings.NewReader("a,b\n1,2\n"),
		new(mat.Dense), mat.NewDense(1, 1, nil), new(tensor.Dense), tensor.New(tensor.Of(tensor.Complex64), tensor.WithShape(2)),
		eg, new(gorgonia.Node), gorgonia.NewVector(eg, tensor.Float32, gorgonia.WithShape(2)),
	}
	for _, t := range soundTensors() {
		values = append(values, t)
	}
	return values
}
