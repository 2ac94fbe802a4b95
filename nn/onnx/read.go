package onnx

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// The limits on a file. Functions count once for each call.
const (
	maxFileBytes = 1<<31 - 1 // that of any protocol buffer
	maxDepth     = 32        // of graphs and functions within each other
	maxItems     = 1 << 21   // nodes, names, attributes and the numbers in them
	maxCalls     = 1 << 15
	maxExpansion = 16       // bytes read for each byte of the files
	spareBytes   = 64 << 20 // that may be read beyond those
	newestOpset  = 26
)

// scope is what the nodes of one graph or function can name.
type scope struct {
	outer     *scope
	names     map[string]id
	opsets    map[string]int
	arguments map[string]*attribute // of the call of a function
	depth     int
}

func (s *scope) find(name string) id {
	for ; s != nil && name != ""; s = s.outer {
		if v, ok := s.names[name]; ok {
			return v
		}
	}
	if name != "" {
		refuse("the value %q is used, but nothing makes it", name)
	}
	return 0
}

func (s *scope) bind(name string, v id) {
	if _, taken := s.names[name]; taken {
		refuse("two values have the name %q", name)
	} else if name != "" {
		s.names[name] = v
	}
}

func (s *scope) inner() *scope {
	if s.depth >= maxDepth {
		refuse("graphs and functions are nested more than %d deep, or a function calls itself", maxDepth)
	}
	return &scope{outer: s, names: map[string]id{}, opsets: s.opsets, arguments: s.arguments, depth: s.depth + 1}
}

// reader turns a ModelProto into blocks.
type reader struct {
	path         string
	file         *io.SectionReader
	unread       map[*storage.Tensor]tensorio.Stored // large tensors, which have no memory; if nil, all are read at once
	files        map[string]*io.SectionReader        // of external data
	opened       []io.Closer
	items, calls int   // so far
	bytes        int64 // that may still be read
	last         id
	functions    map[string]message
	constants    map[id]*storage.Tensor
	initializer  map[id]string
	infos        map[id]message // the ValueInfoProto of each input
	unsupported  map[string]bool
}

func newReader(path string, size int) *reader {
	return &reader{
		path: path, bytes: spareBytes + maxExpansion*int64(size), files: map[string]*io.SectionReader{}, functions: map[string]message{},
		constants: map[id]*storage.Tensor{}, initializer: map[id]string{}, infos: map[id]message{}, unsupported: map[string]bool{},
	}
}

func (r *reader) spend(items int) {
	if r.items += items; r.items > maxItems {
		refuse("it is above the limit of %d nodes, names and attribute values", maxItems)
	}
}

func (r *reader) spendBytes(n int64) {
	if r.bytes -= n; r.bytes < 0 {
		refuse("its tensors and functions expand to more than %d times the size of its files", maxExpansion)
	}
}

func (r *reader) appendInts(list []int, f field) []int {
	for bits := range f.numbers(protowire.VarintType) {
		r.spend(1)
		list = append(list, toInt(int64(bits)))
	}
	return list
}

// parts returns the fields of a number, which are messages or strings.
func (r *reader) parts(m message, number protowire.Number) (parts []message) {
	for n, f := range m.fields() {
		if n == number {
			r.spend(1)
			parts = append(parts, f.message())
		}
	}
	return parts
}

// part returns the last field of a number, or nil.
func (m message) part(number protowire.Number) (part message) {
	for n, f := range m.fields() {
		if n == number {
			part = f.message()
		}
	}
	return part
}

func domainOf(name string) string {
	if name == "ai.onnx" {
		return ""
	}
	return name
}

func qualified(domain, name message) string {
	if domainOf(string(domain)) == "" {
		return string(name)
	}
	return string(domain) + "." + string(name)
}

func (r *reader) opsets(imports []message) map[string]int {
	opsets := map[string]int{}
	for _, m := range imports {
		domain, version := r.pair(m)
		opsets[domainOf(domain)] = version.int()
	}
	return opsets
}

// model returns the main graph, and its scope.
func (r *reader) model(m message) (*block, *scope) {
	if m.part(7) == nil || m.part(8) == nil {
		refuse("the file has no graph or no opset: it is truncated, or is not ONNX")
	}
	for _, f := range r.parts(m, 25) {
		r.functions[qualified(f.part(10), f.part(1))+":"+string(f.part(13))] = f
	}
	s := &scope{names: map[string]id{}, opsets: r.opsets(r.parts(m, 8))}
	return r.graph(m.part(7), s), s
}

func (r *reader) define(s *scope, name string) id {
	if name == "" {
		return 0
	}
	r.last++
	s.bind(name, r.last)
	return r.last
}

func (r *reader) graph(m message, s *scope) *block {
	b, first := new(block), r.last+1
	if m.part(15) != nil {
		r.unsupported["sparse initializers"] = true
	}
	for _, part := range r.parts(m, 5) {
		name, t := r.tensor(part)
		if v := r.define(s, name); v != 0 && t != nil {
			r.constants[v], r.initializer[v] = t, name
		}
	}
	for _, info := range r.parts(m, 11) {
		name := string(info.part(1))
		if _, hasValue := r.initializer[s.names[name]]; !hasValue { // older files list their weights as inputs too
			b.inputs = append(b.inputs, r.define(s, name))
			r.infos[r.last] = info
		}
	}
	r.nodes(r.parts(m, 1), s, b)
	for _, info := range r.parts(m, 12) {
		b.outputs = append(b.outputs, s.find(string(info.part(1))))
	}
	if s.depth == 0 { // the caller may cut it elsewhere
		return b
	}
	b.finish()
	for v := range b.lastUse {
		if v != 0 && v < first {
			b.captures = append(b.captures, v)
		}
	}
	slices.Sort(b.captures)
	r.spend(len(b.captures))
	return b
}

// nodes takes them in any order, as some of ONNX Runtime's tools write them.
func (r *reader) nodes(list []message, s *scope, b *block) {
	outputs := make([][]id, len(list))
	for i, m := range list {
		for _, name := range r.parts(m, 2) {
			outputs[i] = append(outputs[i], r.define(s, string(name)))
		}
	}
	for i, m := range list {
		r.node(m, outputs[i], s, b)
	}
}

func (r *reader) node(m message, outputs []id, s *scope, b *block) {
	n := &step{op: qualified(m.part(7), m.part(4)), name: string(m.part(3)), opset: s.opsets[domainOf(string(m.part(7)))], outputs: outputs, attributes: map[string]*attribute{}}
	for _, name := range r.parts(m, 1) {
		n.inputs = append(n.inputs, s.find(string(name)))
	}
	n.uses = slices.Clone(n.inputs)
	for _, part := range r.parts(m, 5) {
		if a := r.attribute(part, s); a != nil {
			if n.attributes[string(part.part(1))] = a; a.graph != nil {
				r.spend(len(a.graph.captures))
				n.uses = append(n.uses, a.graph.captures...)
			}
		}
	}
	if f := r.functions[n.op+":"+string(m.part(8))]; f != nil {
		results := r.inline(f, n, s, b)
		if len(results) < len(outputs) {
			refuse("%v has %d outputs, but its function has %d", n, len(outputs), len(results))
		}
		for i := range outputs {
			b.steps = append(b.steps, &step{op: "Identity", opset: newestOpset, inputs: results[i : i+1], uses: results[i : i+1], outputs: outputs[i : i+1]})
		}
		return
	}
	if n.op == "Constant" && len(n.outputs) == 1 && n.outputs[0] != 0 {
		r.constant(n)
		return
	}
	b.steps = append(b.steps, n)
}

// inline adds the nodes of a function to b, and returns its results.
func (r *reader) inline(f message, caller *step, outer *scope, b *block) (results []id) {
	if r.calls++; r.calls > maxCalls {
		refuse("it is above the limit of %d calls of functions", maxCalls)
	}
	r.spendBytes(int64(len(f)))
	s := outer.inner()
	s.outer, s.arguments, s.opsets = nil, caller.attributes, r.opsets(r.parts(f, 9))
	for _, part := range r.parts(f, 11) {
		if name := string(part.part(1)); s.arguments[name] == nil {
			s.arguments[name] = r.attribute(part, s)
		}
	}
	for i, name := range r.parts(f, 4) {
		s.bind(string(name), at(caller.inputs, i))
	}
	r.nodes(r.parts(f, 7), s, b)
	for _, name := range r.parts(f, 5) {
		results = append(results, s.find(string(name)))
	}
	return results
}

// at returns an element, or zero past the end.
func at[T any](list []T, i int) (element T) {
	if i < len(list) {
		return list[i]
	}
	return element
}

func (r *reader) attribute(m message, s *scope) *attribute {
	a := new(attribute)
	for number, f := range m.fields() {
		switch r.spend(1); number {
		case 2, 7:
			for bits := range f.numbers(protowire.Fixed32Type) {
				r.spend(1)
				a.floats = append(a.floats, float64(math.Float32frombits(uint32(bits))))
			}
		case 3, 8:
			a.ints = r.appendInts(a.ints, f)
		case 4, 9:
			a.strings = append(a.strings, f.string())
		case 5:
			_, a.tensor = r.tensor(f.message())
		case 6:
			a.graph = r.graph(f.message(), s.inner())
		case 21:
			return s.arguments[f.string()]
		}
	}
	return a
}

// constant makes the value of a Constant node one of the model's.
func (r *reader) constant(n *step) {
	var t *storage.Tensor
	for name, a := range n.attributes {
		switch name {
		case "value":
			t = a.tensor
		case "value_int":
			t = storage.Int(at(a.ints, 0))
		case "value_ints":
			t, _ = storage.FromInts(a.ints)
		case "value_float":
			t = storage.Scalar(float32(at(a.floats, 0)))
		case "value_floats":
			t, _ = storage.FromSlice(a.floats)
			t, _ = converted(t, storage.Float32)
		}
	}
	if t != nil {
		r.constants[n.outputs[0]] = t
	} else {
		r.unsupported["Constant of another type"] = true
	}
}

// ancient has the ops that meant the same before opset 7.
var ancient = []string{
	"Abs", "Ceil", "Conv", "ConvTranspose", "Elu", "Exp", "Flatten", "Floor", "Gather", "GlobalAveragePool", "GlobalMaxPool", "HardSigmoid",
	"Identity", "InstanceNormalization", "LeakyRelu", "Log", "MatMul", "Neg", "Not", "Reciprocal", "Relu", "Shape", "Sigmoid", "Size",
	"Softplus", "Softsign", "Sqrt", "Tanh", "Transpose",
}

// survey notes what b has that is not supported.
func (r *reader) survey(b *block, seen map[*block]bool) {
	seen[b] = true
	for _, s := range b.steps {
		isStandard := !strings.Contains(s.op, ".")
		if _, ok := operators[s.op]; !ok {
			r.unsupported["op "+cmp.Or(s.op, `""`)] = true
		} else if isStandard && s.opset > newestOpset {
			r.unsupported[fmt.Sprint("opset ", s.opset)] = true
		} else if isStandard && (s.opset < 7 && !slices.Contains(ancient, s.op) || s.opset < 9 && s.op == "Scan") {
			r.unsupported[fmt.Sprintf("op %s of opset %d", s.op, s.opset)] = true
		}
		for name, a := range s.attributes {
			if a.graph != nil && !seen[a.graph] {
				r.survey(a.graph, seen)
			} else if (name == "to" || name == "dtype" || name == "output_dtype" || name == "output_datatype") && at(a.ints, 0) != 0 {
				r.dataType(a.ints[0])
			}
		}
	}
}
