// Package layers holds Reef's packages to the order of imports that docs/architecture.md gives.
package layers

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/reef-ml/reef/"

// order has each package after all that it may import. A name that ends in a slash
// stands for the packages below it that have no entry of their own, in any order.
var order = strings.Fields(`
	internal/dtype internal/layout internal/slab internal/atomicfile internal/resample internal/signals
	internal/kernel internal/linalg internal/mem
	internal/compile/ir internal/compile/plan internal/compile/backend
	storage internal/tensorio internal/npyheader internal/bridge storage/
	internal/collective internal/stock
	internal/cpu
	graph ops
	cuda/internal/driver cuda/internal/pool
	cuda/internal/schedule cuda/internal/codegen
	cuda/internal/lower
	cuda/internal/exec
	cuda
	nn/internal/ nn nn/
	internal/testing/
`)

// forbidden has what a package must not depend on, even through others, though it comes earlier.
var forbidden = map[string][]string{
	"storage":              {"internal/compile/"},
	"cuda/internal/driver": {"internal/compile/", "internal/collective"},
	"cuda":                 {"internal/cpu", "graph"},
	"nn":                   {"cuda"},
	"nn/data":              {"nn/internal/pillow"},
}

// place returns the index of a package in order, or -1.
func place(path string) int {
	if i := slices.Index(order, path); i >= 0 {
		return i
	}
	return slices.IndexFunc(order, func(entry string) bool { return strings.HasSuffix(entry, "/") && strings.HasPrefix(path, entry) })
}

func own(paths string) (names []string) {
	for path := range strings.FieldsSeq(paths) {
		if name, ok := strings.CutPrefix(path, module); ok {
			names = append(names, name)
		}
	}
	return names
}

func TestImportsRunOneWay(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{if ne .Name "main"}}{{.ImportPath}}:{{join .Imports " "}}:{{join .Deps " "}}{{end}}`,
		module+"internal/...", module+"storage/...", module+"graph/...", module+"ops/...", module+"cuda/...", module+"nn/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	met := make([]bool, len(order))
	for line := range strings.Lines(string(listing)) {
		fields := strings.Split(line, ":")
		name := own(fields[0])[0]
		if place(name) < 0 {
			t.Errorf("%s has no place in the order", name)
			continue
		}
		met[place(name)] = true
		for _, imported := range own(fields[1]) {
			if place(imported) > place(name) {
				t.Errorf("%s imports %s, which comes after it", name, imported)
			}
		}
		for _, dependency := range own(fields[2]) {
			if slices.ContainsFunc(forbidden[name], func(prefix string) bool { return strings.HasPrefix(dependency, prefix) }) {
				t.Errorf("%s depends on %s", name, dependency)
			}
		}
	}
	if i := slices.Index(met, false); i >= 0 {
		t.Errorf("there is no package %s", order[i])
	}
}

// Gorgonia's tensors bring a protobuf library of their own, so only Reef's use of one can be kept out.
func TestTrainingLinksNoNetworkAndNoTokenizer(t *testing.T) {
	args := []string{"list", "-deps"}
	for name := range strings.FieldsSeq("storage/npy storage/safetensors ops nn/optim nn/data nn/checkpoint nn/lora nn/train nn/train/curves") {
		args = append(args, module+name)
	}
	listing, err := exec.Command("go", args...).Output()
	if err != nil {
		t.Fatal(err)
	}
	linked := strings.Fields(string(listing))
	if !slices.Contains(linked, module+"graph") {
		t.Fatalf("the listing lacks graph: %q", linked)
	}
	for _, unwanted := range []string{"net", "os/user", "runtime/cgo", module + "nn/tokenizer", module + "nn/onnx", module + "nn/pretrained"} {
		if slices.Contains(linked, unwanted) {
			t.Errorf("a program that only trains links %s", unwanted)
		}
	}
}
