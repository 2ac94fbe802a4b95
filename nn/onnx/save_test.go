package onnx

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
)

func expectFiles(t *testing.T, dir string, want ...string) {
	t.Helper()
	var names []string
	for _, e := range tensortest.Must(os.ReadDir(dir)) {
		names = append(names, e.Name())
	}
	if !slices.Equal(names, want) {
		t.Errorf("the folder has %v, want %v", names, want)
	}
}

func TestSaveChangesOnlyTheWeights(t *testing.T) {
	of := func(w, scale float64) message {
		named := func(name string, t *storage.Tensor) message { return put(5, putNames(8, name), encodeTensor(t)) }
		return slices.Concat(putInts(1, 8), model(17, graphOf("x", "z",
			op("Mul", "x w", "y"), named("w", f32(slices.Repeat([]float64{w}, 300)...)), op("Gather", "y picks", "some"), named("picks", i64(make([]int, 300)...)),
			op("Mul", "some scale", "z"), named("scale", f32(scale)))), put(14, putNames(1, "author"), putNames(2, "someone")))
	}
	path := fileOf(t, of(1, 2))
	m := tensortest.Must(Load(path, Outputs("y")))
	for _, w := range []float64{3, 4} {
		raise(m.Weights["w"].Set(f32(slices.Repeat([]float64{w}, 300)...)))
		raise(m.Save(path))
		if !bytes.Equal(tensortest.Must(os.ReadFile(path)), of(w, 2)) {
			t.Errorf("the file is not the one with weights of %v", w)
		}
	}
	expectFiles(t, filepath.Dir(path), "model.onnx")
}

func TestSaveKeepsHalves(t *testing.T) {
	for code, dt := range map[int]storage.DataType{10: storage.Float16, 16: storage.BFloat16} {
		listed := put(5, putNames(8, "w"), putInts(1, 2), putInts(2, code), putInts(5, 0, 0))
		m, path := load(t, model(17, graphOf("x", "y", listed, op("Add", "x w", "y")))), filepath.Join(t.TempDir(), "tuned.onnx")
		raise(m.Weights["w"].Set(tensortest.Of(dt, []int{2}, 1.5, -2)))
		raise(m.Save(path))
		expectRun(t, tensortest.Must(Load(path)), tensortest.Of(dt, []int{2}, 2.5, -1), tensortest.Of(dt, []int{2}, 1, 1))
	}
}

func TestSaveTellsWeightsOfOneNameApart(t *testing.T) {
	branch := func(w float64) message { return graphOf("", "r", initializer("w", f32(w)), op("Mul", "x w", "r")) }
	path := fileOf(t, model(17, graphOf("x c", "y", op("If", "c", "y", attr("then_branch", branch(2)), attr("else_branch", branch(3))))))
	m := tensortest.Must(Load(path))
	for _, v := range m.Weights {
		raise(v.Set(f32(10 * tensortest.Values(tensortest.Must(v.Value()))[0])))
	}
	raise(m.Save(path))
	expectRun(t, tensortest.Must(Load(path)), f32(20), f32(1), storage.Scalar(true))
	expectRun(t, tensortest.Must(Load(path)), f32(30), f32(1), storage.Scalar(false))
}

func TestSaveExternalData(t *testing.T) {
	outside := func(name string, code int, offset string) message {
		entry := func(key, value string) message { return put(13, putNames(1, key), putNames(2, value)) }
		return put(5, putNames(8, name), putInts(1, 100), putInts(2, code), entry("location", "weights.bin"), entry("offset", offset), putInts(14, 1))
	}
	path := fileOf(t, model(17, graphOf("x", "y", outside("w", 1, "0"), outside("n", 2, "400"),
		op("Cast", "n", "f", attr("to", 1)), op("Mul", "f w", "p"), op("ReduceSum", "p", "s"), op("Add", "x s", "y"))))
	dir := filepath.Dir(path)
	raise(os.WriteFile(filepath.Join(dir, "weights.bin"), append(make([]byte, 400), bytes.Repeat([]byte{2}, 100)...), 0o600))
	m := tensortest.Must(Load(path))
	save := func(w float64, to string, files ...string) {
		t.Helper()
		raise(m.Weights["w"].Set(f32(slices.Repeat([]float64{w}, 100)...)))
		raise(m.Save(to))
		expectFiles(t, filepath.Dir(to), files...)
		expectRun(t, tensortest.Must(Load(to)), f32(200*w+1), f32(1))
	}
	save(1, filepath.Join(t.TempDir(), "other.onnx"), "other.onnx", "other.onnx.data")
	save(2, path, "model.onnx", "model.onnx.data", "weights.bin")
	save(3, path, "model.onnx", "model.onnx.1.data", "weights.bin")
	raise(os.WriteFile(filepath.Join(dir, "copy.onnx"), tensortest.Must(os.ReadFile(path)), 0o600))
	save(4, path, "copy.onnx", "model.onnx", "model.onnx.1.data", "model.onnx.data", "weights.bin")
	expectRun(t, tensortest.Must(Load(filepath.Join(dir, "copy.onnx"))), f32(601), f32(1))

	blocked := t.TempDir()
	raise(os.Mkdir(filepath.Join(blocked, "folder"), 0o700))
	expectError(t, m.Save(filepath.Join(blocked, "folder")), "not a regular file")
	expectFiles(t, blocked, "folder")
}

func TestSaveNeedsItsSource(t *testing.T) {
	path, to := fileOf(t, halving()), filepath.Join(t.TempDir(), "tuned.onnx")
	m := tensortest.Must(Load(path))
	raise(os.WriteFile(path, model(17, graphOf("x", "y", op("Neg", "x", "y"))), 0o600))
	expectError(t, m.Save(to), "has changed", "nn.Save")
	raise(os.Remove(path))
	expectError(t, m.Save(to), "is gone")
	expectFiles(t, filepath.Dir(to))
}
