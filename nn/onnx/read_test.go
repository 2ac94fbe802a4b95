package onnx

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
)

func parsed(file message) *Model {
	return parse("", io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file))), nil)
}

// tables has tensors that are long enough to be left in the file at first: an initializer, and a constant in a branch.
func tables(n int) message {
	table := f32(slices.Repeat([]float64{2}, n)...)
	branch := graphOf("", "k", op("Constant", "", "k", attr("value", table)))
	return model(17, graphOf("x", "y", initializer("w", table), initializer("unused", table), initializer("yes", storage.Scalar(true)),
		op("If", "yes", "c", attr("then_branch", branch), attr("else_branch", graphOf("", "w"))), op("MatMul", "w c", "p"), op("Mul", "p x", "y")))
}

func TestLoadAllocatesEachUsedTensorOnce(t *testing.T) {
	const n, used = 1 << 20, 2
	path := fileOf(t, tables(n))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	m := tensortest.Must(Load(path))
	runtime.ReadMemStats(&after)
	if got := after.TotalAlloc - before.TotalAlloc; got > used*4*n*11/10 {
		t.Errorf("it allocated %d bytes for tensors of %d", got, used*4*n)
	}
	expectRun(t, m, f32(4*n), f32(1))
}

func TestUnsupportedAreListedTogether(t *testing.T) {
	branch := graphOf("", "b", op("my.Inner", "x", "b"))
	_, err := Load(fileOf(t, model(17, graphOf("x", "z", op("Mystery", "x", "m"), op("Cast", "m", "y", attr("to", 8)),
		op("If", "y", "z", attr("then_branch", branch), attr("else_branch", branch))))))
	if expectError(t, err, "op Mystery, op my.Inner, type string"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("%v does not wrap ErrUnsupported", err)
	}
}

func TestBadFiles(t *testing.T) {
	nested := graphOf("", "x")
	for range maxDepth + 1 {
		nested = graphOf("", "y", op("If", "x", "y", attr("then_branch", nested)))
	}
	doubling := []message{function("F0", "x", "y", op("Neg", "x", "y"))}
	for i := range 30 {
		inner := fmt.Sprint("my.F", i)
		doubling = append(doubling, function(fmt.Sprint("F", i+1), "x", "y", op(inner, "x", "h"), op(inner, "h", "y")))
	}
	tensor := func(parts ...message) message {
		return model(17, graphOf("", "w", put(5, putNames(8, "w"), putInts(2, 1), slices.Concat(parts...))))
	}
	for want, file := range map[string]message{
		"has no graph":     nil,
		"is not ONNX":      message("<html>Not found</html>"),
		"no opset":         put(7, graphOf("x", "y", op("Neg", "x", "y"))),
		"Git LFS":          message("version https://git-lfs.github.com/spec/v1\n"),
		"cyclic":           model(17, graphOf("x", "a", op("Add", "x b", "a"), op("Neg", "a", "b"))),
		"nothing makes it": model(17, graphOf("x", "y", op("Add", "x b", "y"))),
		"two values":       model(17, graphOf("x", "x", op("Neg", "x", "x"))),
		"nested more than": model(17, graphOf("x", "z", op("If", "x", "z", attr("then_branch", nested)))),
		"calls itself":     model(17, graphOf("x", "y", op("my.F", "x", "y")), function("F", "x", "y", op("my.F", "x", "y"))),
		"above the limit":  model(17, graphOf("x", "y", op("my.F30", "x", "y")), doubling...),
		"but it has 4":     tensor(putInts(1, 1<<28), put(9, make([]byte, 4))),
		`tensor "w"`:       tensor(putInts(1, -1)),
		"opset 99":         model(99, graphOf("x", "y", op("Neg", "x", "y"))),
		"Add of opset 6":   model(6, graphOf("x", "y", op("Add", "x x", "y"))),
	} {
		_, err := Load(fileOf(t, file))
		expectError(t, err, want)
	}
	for _, whole := range []message{halving(), tables(300)} {
		for n := range len(whole) {
			if attempt(func() { parsed(whole[:n]) }) == nil {
				t.Errorf("the first %d of %d bytes load", n, len(whole))
			}
		}
	}
	_, err := Load(t.TempDir())
	expectError(t, err, "not a regular file")
}

func TestGraphsAsArgumentsCannotDoubleForEver(t *testing.T) {
	use := func(output string) message {
		return op("If", "c", output, put(5, putNames(1, "then_branch"), putNames(21, "g")))
	}
	functions := []message{function("F0", "c", "y", use("y"))}
	for i := range 28 {
		twice := graphOf("", "a b", use("a"), use("b"))
		once := graphOf("", "y", op("If", "c", "a b", attr("then_branch", twice)), op("Identity", "a b", "y"))
		functions = append(functions, function(fmt.Sprint("F", i+1), "c", "y", op(fmt.Sprint("my.F", i), "c", "y", attr("g", once))))
	}
	_, err := Load(fileOf(t, model(17, graphOf("c", "y", op("my.F28", "c", "y", attr("g", graphOf("", "c")))), functions...)))
	expectError(t, err, "above the limit")
}

func TestNodesMayComeInAnyOrder(t *testing.T) {
	branch := graphOf("", "d", op("Add", "c b", "d"), op("Neg", "a", "c"))
	expectRun(t, load(t, model(17, graphOf("x p", "y", op("If", "p", "y", attr("then_branch", branch), attr("else_branch", branch)),
		op("Mul", "a a", "b"), op("my.F", "x", "a")), function("F", "x", "y", op("Add", "h h", "y"), op("Neg", "x", "h")))), f32(42), f32(3), storage.Scalar(true))
}

func TestExternalData(t *testing.T) {
	root := t.TempDir()
	write := func(name string, data []byte) string {
		path := filepath.Join(root, name)
		raise(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)))
		return path
	}
	file := func(location, offset string) message {
		entry := func(key, value string) message { return put(13, putNames(1, key), put(2, message(value))) }
		return model(17, graphOf("", "w", put(5, putNames(8, "w"), putInts(1, 2), putInts(2, 2), putInts(14, 1), entry("location", location), entry("offset", offset))))
	}
	loadWith := func(location, offset string) (*Model, error) {
		return Load(write("model/m.onnx", file(location, offset)))
	}
	inside, outside, want := write("model/data", []byte{1, 2, 3}), write("other", []byte{7, 8, 9}), tensortest.Of(storage.Uint8, []int{2}, 2, 3)
	expectRun(t, tensortest.Must(loadWith("data", "1")), want)
	for _, offset := range []string{"2", "-1", "9223372036854775807"} {
		_, err := loadWith("data", offset)
		expectError(t, err, "needs 2 bytes")
	}
	link := func(target, name string) {
		if err := os.Symlink(target, filepath.Join(root, name)); err != nil {
			t.Skip(err)
		}
	}
	link(outside, "model/link")
	link(root, "model/up")
	for _, location := range []string{"../other", outside, "link", "up/other", ""} {
		_, err := loadWith(location, "0")
		expectError(t, err, "outside the model's folder")
	}

	// In the hub's cache, both files are links into one folder.
	write("snapshot/config.json", nil)
	link(write("model/blob", file("m.data", "1")), "snapshot/m.onnx")
	link(inside, "snapshot/m.data")
	expectRun(t, tensortest.Must(Load(filepath.Join(root, "snapshot", "m.onnx"))), want)
}

func FuzzLoad(f *testing.F) {
	f.Add([]byte(halving()))
	f.Add([]byte(tables(300)))
	f.Add([]byte(model(17, graphOf("x", "y", op("my.F", "x", "y")), function("F", "x", "y", op("Split", "x", "y z", attr("axis", 0))))))
	f.Add([]byte(model(17, graphOf("x", "y", op("Size", "x", "n"), op("Loop", "n _ x", "y", attr("body", graphOf("i c v", "c w", op("Concat", "v x", "w"))))))))
	for _, path := range tensortest.Must(filepath.Glob(filepath.Join(unzipped(f, "testdata/variants.zip"), "*0_*", "model.onnx"))) {
		f.Add(tensortest.Must(os.ReadFile(path)))
	}
	f.Fuzz(loadAndRun)
}

func loadAndRun(t *testing.T, data []byte) {
	var m *Model
	if attempt(func() { m = parsed(data) }) != nil {
		return
	}
	var in []*storage.Tensor
	for _, info := range m.Inputs() {
		for axis, n := range info.Shape {
			if n < 0 {
				info.Shape[axis] = 2
			}
		}
		x, err := storage.New(cmp.Or(info.DataType, storage.Float32), info.Shape...)
		if err != nil || x.Len() > 1<<16 {
			return
		}
		in = append(in, x)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if out, err := m.RunContext(ctx, graph.CPU(), in...); err == nil && len(out) != len(m.Outputs()) {
		t.Errorf("got %d outputs for %v", len(out), m.Outputs())
	}
}
