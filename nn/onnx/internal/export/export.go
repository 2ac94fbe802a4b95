// Package export turns a build function into an ONNX model.
//
// It records what the build does at many sizes of the dynamic axes (probe.go, sweep.go), requires the same calls each
// time (program.go), and writes each call by a rule (rule_*.go). A number that differs between the traces
// becomes an expression of shapes that gives it in all of them (size.go).
package export

import (
	"fmt"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/nn/onnx/internal/encode"
	"github.com/reef-ml/reef/storage"
)

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

// Input is an onnx.Info whose shape is an example.
type Input struct {
	Name     string
	DataType storage.DataType
	Shape    []int
	Axes     []string
}

// Model is what there is to export.
type Model struct {
	Build   func(g *graph.Graph, in []*graph.Node) []*graph.Node
	Inputs  []Input
	Outputs []string // or none
	Weights map[*graph.Variable]string
}

// failure is the panic by which an export fails.
type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func attempt(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	f()
	return nil
}

// Write exports m.
func (m Model) Write(path string) error { return attempt(func() { m.write(path) }) }

func (m Model) write(path string) {
	p := m.probe()
	e := &emitter{program: p, tensors: map[*value]*tensor{}, weights: map[*graph.Variable]*tensor{}, opset: 20}
	main := e.graph(p.main.in, func(in []*tensor) []*tensor { return e.block(p.main, in) }, p.main.out)
	m.name(main, e)
	check(encode.Write(path, e.variables, func(f *encode.File) encode.Message { return e.encodeModel(f, main) }))
}

// name gives the inputs, outputs and weights the user's names, and the other tensors some that are free.
func (m Model) name(main *subgraph, e *emitter) {
	if len(main.out) == 0 || len(m.Outputs) > 0 && len(m.Outputs) != len(main.out) {
		fail("the model has %d outputs, but there are %d names for them", len(main.out), len(m.Outputs))
	}
	taken := map[string]bool{"": true}
	give := func(t *tensor, name string) {
		if taken[name] {
			fail("each input, output and weight needs a name of its own, which %q is not", name)
		}
		t.name, taken[name] = name, true
	}
	for i, t := range main.in {
		give(t, m.Inputs[i].Name)
	}
	for i, t := range main.out {
		if len(m.Outputs) > 0 {
			give(t, m.Outputs[i])
		} else if len(main.out) == 1 {
			give(t, "output")
		} else {
			give(t, fmt.Sprint("output_", i))
		}
	}
	for _, v := range e.variables {
		if name := m.Weights[v]; name != "" {
			give(e.weights[v], name)
		}
	}
	counts := map[string]int{}
	for _, t := range e.all {
		kind := "value"
		if t.from != nil {
			kind = t.from.op
		}
		for ; t.name == "" && t.isLive; counts[kind]++ {
			if name := fmt.Sprint(kind, "_", counts[kind]); !taken[name] {
				t.name = name
			}
		}
	}
}
