// Package released holds the exported API to api.txt, whose lines may change only in ways that no
// program can notice, such as the name of a parameter or an addition to an interface that users cannot implement.
package released

import (
	"flag"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var add = flag.Bool("add", false, "add what is newly exported to api.txt")

const module = "github.com/reef-ml/reef/"

func TestAPIOnlyGrows(t *testing.T) {
	text, err := os.ReadFile("api.txt")
	if err != nil {
		t.Fatal(err)
	}
	promised, exported := slices.Collect(strings.Lines(string(text))), exportedLines(t)
	for _, line := range promised {
		if !slices.Contains(exported, line) {
			t.Errorf("released programs may use what is now gone or changed: %s", line)
		}
	}
	for _, line := range exported {
		if !*add && !slices.Contains(promised, line) {
			t.Errorf("if this is to be kept for good, run this test with -add: %s", line)
		}
	}
	if *add && !t.Failed() {
		if err := os.WriteFile("api.txt", []byte(strings.Join(exported, "")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func exportedLines(t *testing.T) (lines []string) {
	listing, err := exec.Command("go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}",
		module+"storage/...", module+"graph/...", module+"ops/...", module+"nn/...", module+"cuda/...", module+"docs").Output()
	if err != nil {
		t.Fatal(err)
	}
	for entry := range strings.Lines(string(listing)) {
		path, file, _ := strings.Cut(strings.TrimSpace(entry), " ")
		if strings.Contains(path, "/internal/") {
			continue
		}
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(file) }).Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				for _, line := range describe(object) {
					lines = append(lines, strings.TrimPrefix(path, module)+": "+line+"\n")
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// describe gives each field and method a line of its own, so that more can be added. An interface is one line, and so cannot grow.
func describe(object types.Object) []string {
	short := func(p *types.Package) string {
		if p == object.Pkg() {
			return ""
		}
		return p.Name()
	}
	lines := []string{types.ObjectString(object, short)}
	switch object := object.(type) {
	case *types.Const:
		lines[0] += " = " + object.Val().String()
	case *types.TypeName:
		if fields, ok := object.Type().Underlying().(*types.Struct); ok && !object.IsAlias() {
			lines[0], _, _ = strings.Cut(lines[0], "{")
			for field := range fields.Fields() {
				if field.Exported() {
					lines = append(lines, "type "+object.Name()+" has "+types.ObjectString(field, short))
				}
			}
		}
		for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
			if method.Obj().Exported() {
				lines = append(lines, "type "+object.Name()+" has "+method.Obj().Name()+strings.TrimPrefix(types.TypeString(method.Type(), short), "func"))
			}
		}
	}
	return lines
}
