// Package abuse_test treats the public API as careless and heavy users do.
package abuse_test

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/testing/tensortest"
)

var packages = []string{
	"storage", "storage/npy", "storage/safetensors", "storage/dlpack", "graph", "ops",
	"nn", "nn/optim", "nn/optim/objective", "nn/data", "nn/train", "nn/train/curves", "nn/checkpoint", "nn/dist", "cuda",
	"nn/data/vision", "nn/lora", "nn/onnx", "nn/tokenizer", "nn/pretrained", "nn/pretrained/hub",
}

// api has every exported function, and a new zero value of every exported struct.
// Reflection cannot list those, so the test runs itself again with a file that does.
var api map[string]any

// unopenedGPU is set by that file too. Importing cuda here would link the C library,
// whose threads take address space from the test under a memory cap.
var unopenedGPU any

func TestNoCallCrashes(t *testing.T) {
	if api != nil {
		callEverything(t)
		return
	}
	dir := t.TempDir()
	listing, overlay := filepath.Join(dir, "listing.go"), filepath.Join(dir, "overlay.json")
	replace := map[string]any{"Replace": map[string]string{tensortest.Must(filepath.Abs("listing_test.go")): listing}}
	for path, data := range map[string][]byte{listing: listAPI(), overlay: tensortest.Must(json.Marshal(replace))} {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if out, err := exec.Command("go", "test", "-vet=off", "-count=1", "-overlay", overlay, "-run", t.Name()).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

// instances has the type arguments to try, by constraint.
var instances = map[string][]string{
	"Operand": {"*graph.Node", "float64"}, "Number": {"float64", "int"}, "Element": {"float32", "bool"}, "any": {"[][]float32", "int"},
}

func listAPI() []byte {
	var imports, entries strings.Builder
	for _, dir := range packages {
		fmt.Fprintf(&imports, "import %q\n", "github.com/reef-ml/reef/"+dir)
		for _, path := range tensortest.Must(filepath.Glob(filepath.Join("../../..", dir, "*.go"))) {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			file := tensortest.Must(parser.ParseFile(token.NewFileSet(), path, nil, 0))
			ast.Inspect(file, func(n ast.Node) bool {
				switch n := n.(type) {
				case *ast.FuncDecl:
					if n.Recv == nil && n.Name.IsExported() {
						for _, args := range typeArguments(n.Type.TypeParams) {
							fmt.Fprintf(&entries, "%q: %[1]s,\n", file.Name.Name+"."+n.Name.Name+args)
						}
					}
					return false
				case *ast.TypeSpec:
					if _, ok := n.Type.(*ast.StructType); ok && n.Name.IsExported() {
						fmt.Fprintf(&entries, "%q: func() *%[1]s { return new(%[1]s) },\n", file.Name.Name+"."+n.Name.Name)
					}
				}
				return true
			})
		}
	}
	return fmt.Appendf(nil, "package abuse_test\n%sfunc init() { unopenedGPU = (*cuda.Device)(nil); api = map[string]any{\n%s} }\n", &imports, &entries)
}

func typeArguments(params *ast.FieldList) []string {
	if params == nil {
		return []string{""}
	}
	lists := []string{""}
	for _, field := range params.List {
		for range field.Names {
			var longer []string
			for _, list := range lists {
				for _, instance := range instances[types.ExprString(field.Type)] {
					longer = append(longer, list+instance+",")
				}
			}
			lists = longer
		}
	}
	for i, list := range lists {
		lists[i] = "[" + list + "]"
	}
	return lists
}
