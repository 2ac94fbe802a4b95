// Package onnx runs, differentiates and fine-tunes models in ONNX files.
//
// [Load] reads a file, and [Model.Run] computes its outputs for inputs of any batch and length.
// [Model.Forward] makes the model a part of your own graph, whose weights nn.Params finds, and
// [Model.Save] writes those back. [Export] makes a file of any Reef model.
package onnx

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// Model is a loaded file. Many goroutines may use it at once.
type Model struct {
	// Weights has the float initializers under their names in the file. Scalars are not among them. One that only gives
	// sizes, limits or a batch norm's statistics is frozen, or is left out if it has at most 64 elements.
	// Change their values or freeze them, but leave the map as it is.
	Weights map[string]*graph.Variable `nn:",inline"`

	main            *block
	last            id
	inputs, outputs []Info
	constants       map[id]*storage.Tensor
	variables       map[id]*graph.Variable // the weights, and large constants, so that programs share them
	fixed           []id                   // the variables that are constants, in order
	rng             *graph.RNG
	runOptions      []graph.Option
	rearranged      sync.Map // from a rearrangement to its variable
	source          source

	mu      sync.Mutex
	runners map[graph.Device]*runner
}

// Info is what a file declares of an input or an output.
type Info struct {
	Name     string
	DataType storage.DataType // 0 if it is not declared
	Shape    []int            // with -1 for a dynamic axis; nil if the rank is not declared
	Axes     []string         // for each axis its name, such as "batch", or ""
}

// String returns the name, the type and the shape, as in "pixels float32[batch 3 224 224]".
func (i Info) String() string {
	if i.DataType == 0 {
		return i.Name
	} else if i.Shape == nil {
		return fmt.Sprint(i.Name, " ", i.DataType)
	}
	sizes := make([]string, len(i.Shape))
	for axis, n := range i.Shape {
		if sizes[axis] = at(i.Axes, axis); n >= 0 {
			sizes[axis] = fmt.Sprint(n)
		} else if sizes[axis] == "" {
			sizes[axis] = "?"
		}
	}
	return fmt.Sprintf("%s %v%v", i.Name, i.DataType, sizes)
}

// Option configures [Load].
type Option func(*options)

type options struct {
	outputs []string
	rng     *graph.RNG
	run     []graph.Option
}

// Outputs cuts the model at named values, which become its outputs. The weights and the nodes that
// those do not need are left out, and such ops need not be supported. The inputs stay the same.
func Outputs(names ...string) Option { return func(o *options) { o.outputs = slices.Clone(names) } }

// RNG sets the generator of the model's random ops. By default it has one of its own, with the seed 0.
func RNG(rng *graph.RNG) Option { return func(o *options) { o.rng = rng } }

// FuncOptions sets the options of the programs of [Model.Run], such as graph.MixedPrecision or graph.CacheBytes.
func FuncOptions(opts ...graph.Option) Option { return func(o *options) { o.run = slices.Clone(opts) } }

// Load reads a model and its external data, which must lie in the model's folder. If the model has ops or
// types that Reef lacks, the error lists them all and wraps [errors.ErrUnsupported].
func Load(path string, opts ...Option) (m *Model, err error) {
	err = attempt(func() {
		file, size := openRegular(path)
		defer file.Close()
		if size > maxFileBytes {
			refuse("it has %d bytes, above the limit of 2 GiB; larger models keep their weights as external data", size)
		}
		m = parse(path, io.NewSectionReader(file, 0, size), opts)
		m.source.noteFile(path, file)
	})
	if err != nil {
		return nil, fmt.Errorf("onnx: %s: %w", path, err)
	}
	return m, nil
}

type unsupportedError []string

func (e unsupportedError) Error() string { return "unsupported: " + strings.Join(e, ", ") }

func (unsupportedError) Unwrap() error { return errors.ErrUnsupported }

func parse(path string, file *io.SectionReader, opts []Option) *Model {
	o := options{rng: graph.NewRNG(0)}
	for _, opt := range opts {
		if opt == nil {
			refuse("an option is nil")
		}
		opt(&o)
	}
	r, data := newReader(path, int(file.Size())), skim(file)
	r.file, r.unread = file, map[*storage.Tensor]tensorio.Stored{}
	defer r.close()
	b, names := r.model(data)
	m := &Model{main: b, last: r.last, rng: o.rng, runOptions: o.run, runners: map[graph.Device]*runner{}}
	for _, v := range b.inputs {
		m.inputs = append(m.inputs, r.info(r.infos[v]))
	}
	declared := r.parts(data.part(7), 12)
	if len(o.outputs) > 0 {
		declared, b.outputs = append(declared, r.parts(data.part(7), 13)...), nil
		for _, name := range o.outputs {
			if b.outputs = append(b.outputs, names.names[name]); names.names[name] == 0 {
				refuse("it has no value named %q", name)
			}
			info := Info{Name: name}
			if i := slices.IndexFunc(declared, func(d message) bool { return string(d.part(1)) == name }); i >= 0 {
				info = r.info(declared[i])
			}
			m.outputs = append(m.outputs, info)
		}
	} else {
		for _, d := range declared {
			m.outputs = append(m.outputs, r.info(d))
		}
	}
	if len(b.outputs) == 0 || slices.Contains(b.outputs, 0) || slices.Contains(b.inputs, 0) {
		refuse("the graph has no output, or an input or output has no name")
	}
	b.finish()
	if r.survey(b, map[*block]bool{}); len(r.unsupported) > 0 {
		refuseIf(unsupportedError(slices.Sorted(maps.Keys(r.unsupported))))
	}
	m.adopt(r)
	m.noteWeights(r)
	return m
}

// info reads a ValueInfoProto.
func (r *reader) info(m message) Info {
	info, kind := Info{Name: string(m.part(1))}, m.part(2)
	if optional := kind.part(9); optional != nil {
		kind = optional.part(1)
	}
	if kind.part(4) != nil || kind.part(5) != nil || kind.part(8) != nil {
		r.unsupported["sequences, maps or sparse tensors as inputs or outputs"] = true
	}
	for number, f := range kind.part(1).fields() {
		if number == 1 && f.int() != 0 {
			info.DataType = r.dataType(f.int())
		} else if number == 2 {
			info.Shape = []int{}
			for _, dim := range r.parts(f.message(), 1) {
				n := -1
				for number, f := range dim.fields() {
					if number == 1 {
						n = max(f.int(), -1)
					}
				}
				info.Shape, info.Axes = append(info.Shape, n), append(info.Axes, string(dim.part(2)))
			}
		}
	}
	return info
}

// Inputs describes the inputs, in the file's order.
func (m *Model) Inputs() []Info { return cloneInfos(cmp.Or(m, new(Model)).inputs) }

// Outputs describes the outputs, in the file's order.
func (m *Model) Outputs() []Info { return cloneInfos(cmp.Or(m, new(Model)).outputs) }

func cloneInfos(infos []Info) (clones []Info) {
	for _, i := range infos {
		clones = append(clones, Info{i.Name, i.DataType, slices.Clone(i.Shape), slices.Clone(i.Axes)})
	}
	return clones
}

// shaped is a tensor or a node.
type shaped interface {
	comparable
	DataType() storage.DataType
	Shape() []int
}

// checkInputs holds inputs to what the file declares.
func checkInputs[T shaped](m *Model, in []T) error {
	if m == nil || m.main == nil {
		return errors.New("the model is nil; make one with onnx.Load")
	} else if len(in) != len(m.inputs) {
		return fmt.Errorf("the model takes %d inputs, %v, but got %d", len(m.inputs), m.inputs, len(in))
	}
	var none T
	for i, want := range m.inputs {
		if in[i] == none {
			return fmt.Errorf("the input %q is nil", want.Name)
		}
		fits := want.Shape == nil || slices.EqualFunc(want.Shape, in[i].Shape(), func(want, got int) bool { return want < 0 || want == got })
		if !fits || want.DataType != 0 && want.DataType != in[i].DataType() {
			return fmt.Errorf("input %d must be %v, not %v%v", i, want, in[i].DataType(), in[i].Shape())
		}
	}
	return nil
}

// Forward adds the model to the graph of the inputs, and returns its outputs. Both are in the file's order.
// It fails like an op if a shape depends on the values of the inputs, which only [Model.Run] can follow.
func (m *Model) Forward(in ...*graph.Node) []*graph.Node {
	if err := checkInputs(m, in); err != nil {
		panic(graphs.Error("Forward", in, "%v", err))
	}
	t := m.tracer(graphs.Check("Forward", in...))
	t.isForward, t.isExport = true, graphs.IsRecorded(in[0])
	values := make([]*value, len(in))
	for i, n := range in {
		values[i] = &value{node: n}
	}
	var out []node
	for i, v := range t.block(m.main, values) {
		if !v.isTensor() {
			panic(graphs.Error("Forward", in, "the output %q is not a tensor", m.outputs[i].Name))
		}
		out = append(out, t.nodeOf(v))
	}
	return out
}
