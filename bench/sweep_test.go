package main

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
)

func TestEveryOpHasALineInTheSweep(t *testing.T) {
	unknown := map[string]bool{}
	for _, r := range sweepRows(regexp.MustCompile(""), nil) {
		unknown[r.op()] = true
	}
	files, _ := filepath.Glob("../ops/*.go")
	for _, name := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			f, ok := decl.(*ast.FuncDecl)
			if !ok || f.Recv != nil || !f.Name.IsExported() || f.Type.Results == nil || !strings.HasSuffix(types.ExprString(f.Type.Results.List[0].Type), "graph.Node") {
				continue
			}
			if !unknown[f.Name.Name] {
				t.Errorf("ops.%s has no line in sweep_lines.go", f.Name)
			}
			delete(unknown, f.Name.Name)
		}
	}
	if len(unknown) > 0 {
		t.Errorf("these lines name no op: %v", unknown)
	}
}

func TestTheSweepCompiles(t *testing.T) {
	s := &supply{dev: graph.CPU(), operands: sweepOperands(1)}
	for _, r := range sweepRows(regexp.MustCompile(""), s.operands) {
		if err := r.compile(s); err != nil {
			t.Errorf("%s: %v", r.name, err)
		}
	}
}

func TestTheSweepNoticesAWrongGradient(t *testing.T) {
	s := &supply{dev: graph.CPU(), operands: sweepOperands(1)}
	r := sweepRows(regexp.MustCompile("op/Exp/grad"), s.operands)[0]
	if err := errors.Join(r.compile(s), r.measure(nil)); err != nil {
		t.Fatal(err)
	}
	y, _ := stridedSample(r.own.out[0])
	grad, _ := stridedSample(r.own.out[1])
	if err := r.check([][]float64{y, grad}); err != nil {
		t.Error(err)
	}
	if grad[7] += 0.01; !errors.Is(r.check([][]float64{y, grad}), errWrong) {
		t.Error("it accepts a value that is off by 0.01")
	}
}
