package export_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/onnx"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/npy"
)

type (
	node  = *graph.Node
	nodes = []*graph.Node
	build = func(g *graph.Graph, in nodes) nodes
)

// The sizes of the dynamic axes: in the example, far from those that an export tries, and the least.
var (
	example = map[string]int{"b": 2, "t": 5, "s": 4, "h": 9, "w": 10}
	unseen  = map[string]int{"b": 11, "t": 23, "s": 19, "h": 141, "w": 46}
	least   = map[string]int{"b": 1, "t": 1, "s": 1, "h": 1, "w": 1}
)

var kinds = map[string]storage.DataType{"f": storage.Float32, "i": storage.Int64, "n": storage.Int32, "m": storage.Bool}

// infos reads inputs such as "f b t 4, i b". f is floats, i is indices below 3, n is lengths up to t, and m is a mask.
func infos(spec string, sizes map[string]int) (list []onnx.Info) {
	for i, part := range strings.Split(spec, ",") {
		words := strings.Fields(part)
		info := onnx.Info{Name: fmt.Sprint("in", i), DataType: kinds[words[0]]}
		for _, axis := range words[1:] {
			n, err := strconv.Atoi(axis)
			if err == nil {
				axis = ""
			}
			info.Shape, info.Axes = append(info.Shape, n+sizes[axis]), append(info.Axes, axis)
		}
		list = append(list, info)
	}
	return list
}

func draw(spec string, sizes map[string]int) (in []*storage.Tensor) {
	rng := source()
	for _, info := range infos(spec, sizes) {
		values := make([]float64, layout.Count(info.Shape))
		for i := range values {
			switch info.DataType {
			case storage.Float32:
				values[i] = rng.NormFloat64()
			case storage.Int64:
				values[i] = float64(rng.IntN(3))
			case storage.Int32:
				values[i] = float64(i * 7 % (sizes["t"] + 1))
			default:
				values[i] = float64(rng.IntN(2))
			}
		}
		in = append(in, tensortest.Of(info.DataType, info.Shape, values...))
	}
	return in
}

func source() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// suite checks files in Reef's importer, and at its end in onnx.checker and ONNX Runtime, if REEF_TEST_PYTHON has those.
type suite struct {
	*testing.T
	dir       string
	tolerance float64
	unseen    map[string]int
	later     *[]func()
}

func newSuite(t *testing.T) suite {
	s := suite{t, t.TempDir(), 1e-4, unseen, new([]func())}
	t.Cleanup(func() {
		if python := os.Getenv("REEF_TEST_PYTHON"); python != "" {
			if out, err := exec.Command(python, "testdata/run.py", s.dir).CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			for _, check := range *s.later {
				check()
			}
		}
	})
	return s
}

func (s suite) within(tolerance float64) suite {
	s.tolerance = tolerance
	return s
}

func (s suite) path() string {
	return filepath.Join(tensortest.Must(os.MkdirTemp(s.dir, "")), "model.onnx")
}

// exports returns the path of a file that gives the results of f.
func (s suite) exports(name, spec string, model any, f build) string {
	s.Helper()
	path, far := s.path(), infos(spec, s.unseen)
	err := onnx.Export(path, model, func(g *graph.Graph, in nodes) nodes {
		if slices.EqualFunc(in, far, func(n node, i onnx.Info) bool { return slices.Equal(n.Shape(), i.Shape) }) && strings.ContainsAny(spec, "bthw") {
			s.Errorf("%s: the export has seen the sizes of the test", name)
		}
		return f(g, in)
	}, infos(spec, example))
	if err != nil {
		s.Errorf("%s: %v", name, err)
		return path
	}
	s.matches(name, spec, path, f)
	return path
}

func (s suite) matches(name, spec, path string, f build) {
	s.Helper()
	loaded, err := onnx.Load(path)
	if err != nil {
		s.Errorf("%s: %v", name, err)
		return
	}
	for i, sizes := range []map[string]int{example, s.unseen, least} {
		in, named := draw(spec, sizes), map[string]*storage.Tensor{}
		want, err := graph.Eval(graph.CPU(), f, in...)
		if err != nil && i == 2 {
			continue
		} else if err != nil {
			s.Fatalf("%s: %v", name, err)
		}
		got, err := loaded.Run(graph.CPU(), in...)
		s.compare(fmt.Sprint(name, " in Reef, for ", infos(spec, sizes)), got, want, err)
		for j, info := range loaded.Inputs() {
			named[info.Name] = in[j]
		}
		stem := filepath.Join(filepath.Dir(path), fmt.Sprint(i))
		if err := npy.SaveNPZ(stem+".in.npz", named); err != nil {
			s.Fatal(err)
		}
		*s.later = append(*s.later, func() {
			if text, err := os.ReadFile(filepath.Join(filepath.Dir(path), "error.txt")); err == nil {
				if i == 0 {
					s.Errorf("%s in Python: %s", name, text)
				}
				return
			}
			results, err := npy.LoadNPZ(stem + ".out.npz")
			got := make([]*storage.Tensor, len(results))
			for j := range got {
				got[j] = results[fmt.Sprint("arr_", j)]
			}
			s.compare(fmt.Sprint(name, " in ONNX Runtime, for ", infos(spec, sizes)), got, want, err)
		})
	}
}

func (s suite) compare(what string, got, want []*storage.Tensor, err error) {
	s.Helper()
	if err != nil || len(got) != len(want) {
		s.Errorf("%s: %d results of %d, and the error %v", what, len(got), len(want), err)
		return
	}
	for i, w := range want {
		if got[i].DataType() != w.DataType() || !slices.Equal(got[i].Shape(), w.Shape()) {
			s.Errorf("%s: result %d is %v%v, want %v%v", what, i, got[i].DataType(), got[i].Shape(), w.DataType(), w.Shape())
			continue
		}
		values := tensortest.Values(got[i])
		for j, v := range tensortest.Values(w) {
			isNear := w.DataType().IsFloat() && !math.IsInf(v, 0) && math.Abs(values[j]-v) <= s.tolerance*(1+math.Abs(v))
			if !isNear && values[j] != v && (!math.IsNaN(v) || !math.IsNaN(values[j])) {
				s.Errorf("%s: element %d of result %d is %v, want %v", what, j, i, values[j], v)
				break
			}
		}
	}
}
