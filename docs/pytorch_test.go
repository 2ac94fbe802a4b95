package docs_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// declared returns the names of the packages' functions, types, constants, methods and fields, as in "nn.Linear.Weight".
func declared(t *testing.T, dirs ...string) map[string]bool {
	names := map[string]bool{}
	for _, dir := range dirs {
		paths, _ := filepath.Glob(filepath.Join("..", dir, "*.go"))
		for _, path := range paths {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			add := func(parts ...string) { names[file.Name.Name+"."+strings.Join(parts, ".")] = true }
			owner := ""
			ast.Inspect(file, func(n ast.Node) bool {
				switch n := n.(type) {
				case *ast.FuncDecl:
					if n.Recv == nil {
						add(n.Name.Name)
					} else if pointer, ok := n.Recv.List[0].Type.(*ast.StarExpr); ok {
						add(types.ExprString(pointer.X), n.Name.Name)
					}
					return false
				case *ast.ValueSpec:
					add(n.Names[0].Name)
					return false
				case *ast.TypeSpec:
					owner = n.Name.Name
					add(owner)
				case *ast.Field:
					for _, name := range n.Names {
						add(owner, name.Name)
					}
				}
				return true
			})
		}
	}
	return names
}

func TestPyTorchPageNamesRealThings(t *testing.T) {
	names := declared(t, "storage", "storage/npy", "graph", "cuda", "ops", "nn", "nn/optim", "nn/data", "nn/data/vision", "nn/train", "nn/checkpoint", "nn/dist", "nn/onnx")
	page, err := os.ReadFile("pytorch.md")
	if err != nil {
		t.Fatal(err)
	}
	reefSide := regexp.MustCompile(`(?m)^\|[^|]*`).ReplaceAllString(string(page), "")
	mentioned := regexp.MustCompile(`\b[a-z]+(\.[A-Z]\w*)+`).FindAllString(reefSide, -1)
	if len(mentioned) < 100 {
		t.Errorf("found only %d names", len(mentioned))
	}
	for _, name := range mentioned {
		if !names[name] && name != "rand.Rand" {
			t.Errorf("%s does not exist", name)
		}
	}
}
