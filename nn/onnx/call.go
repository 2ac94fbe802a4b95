package onnx

import (
	"slices"

	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// operator is how an op is traced. It has nodes or values.
type operator struct {
	nodes    func(*call) []node
	values   func(*call) []*value // for an op that does more than add nodes
	isRandom bool
	// eager, if set, is how Run computes the op between two programs when it cannot be traced. Its arguments all have their tensors.
	eager func(*execution, *call) []*value
}

// operators has each op under its name. Outside the standard's main domain, that is "domain.Name".
var operators = map[string]operator{}

func register(name string, op operator) {
	if _, taken := operators[name]; taken {
		panic("onnx: two definitions of " + name)
	}
	operators[name] = op
}

// define adds ops of one output.
func define(table map[string]func(*call) node) {
	for name, f := range table {
		register(name, operator{nodes: func(c *call) []node { return []node{f(c)} }})
	}
}

// defineMany adds ops of several outputs. One that the node does not want may be nil.
func defineMany(table map[string]func(*call) []node) {
	for name, f := range table {
		register(name, operator{nodes: f})
	}
}

// defineValues adds ops that work on sequences, pass values on, or know their results.
func defineValues(table map[string]func(*call) []*value) {
	for name, f := range table {
		register(name, operator{values: f})
	}
}

func unary(f func(x node) node) func(*call) node { return func(c *call) node { return f(c.in(0)) } }

func binary(f func(a, b node) node) func(*call) node {
	return func(c *call) node { return f(c.in(0), c.in(1)) }
}

// call is a node of the file as it is traced.
type call struct {
	*tracer
	*step
	args, results []*value
}

func (c *call) fail(format string, args ...any) {
	var in []node
	for _, v := range c.args {
		if v.isTensor() && c.g != nil {
			in = append(in, c.nodeOf(v))
		}
	}
	panic(graphs.Error(c.op, in, format, args...))
}

func (c *call) require(ok bool, format string, args ...any) {
	if !ok {
		c.fail(format, args...)
	}
}

func (c *call) check(err error) { c.require(err == nil, "%v", err) }

func (c *call) has(i int) bool { return at(c.args, i) != nil }

func (c *call) wants(i int) bool { return at(c.outputs, i) != 0 }

func (c *call) arg(i int) *value {
	c.require(at(c.args, i).isTensor(), "its input %d must be a tensor", i)
	return c.args[i]
}

func (c *call) in(i int) node { return c.nodeOf(c.arg(i)) }

func (c *call) optional(i int) node {
	if !c.has(i) {
		return nil
	}
	return c.in(i)
}

func (c *call) all() []node {
	nodes := make([]node, len(c.args))
	for i := range nodes {
		nodes[i] = c.in(i)
	}
	return nodes
}

// known returns the elements of an input that shapes the program. If they depend on the model's
// inputs, Run computes them first, and keeps a program for each value.
func (c *call) known(i int) *storage.Tensor { return c.know(c.arg(i)) }

func (c *call) knownInts(i int) (list []int) {
	if c.has(i) {
		c.require(c.known(i).Len() <= maxSequence, "its input %d is above the limit of %d sizes or axes", i, maxSequence)
		for _, v := range elements[int64](c.known(i)) {
			list = append(list, toInt(v))
		}
	}
	return list
}

func (c *call) knownFloats(i int) []float64 {
	if !c.has(i) || c.known(i).Len() == 0 {
		return nil
	}
	return elements[float64](c.known(i))
}

func (c *call) knownInt(i, otherwise int) int {
	return single(c, c.knownInts(i), otherwise, "input", i)
}

func (c *call) knownFloat(i int, otherwise float64) float64 {
	return single(c, c.knownFloats(i), otherwise, "input", i)
}

func single[T any](c *call, list []T, otherwise T, kind string, name any) T {
	if len(list) == 0 {
		return otherwise
	}
	c.require(len(list) == 1, "its %s %v must have one element, not %d", kind, name, len(list))
	return list[0]
}

func (c *call) hasAttr(name string) bool { return c.attributes[name] != nil }

func (c *call) ints(name string, otherwise ...int) []int {
	if a := c.attributes[name]; a != nil {
		return slices.Clone(a.ints)
	}
	return otherwise
}

func (c *call) floats(name string, otherwise ...float64) []float64 {
	if a := c.attributes[name]; a != nil {
		return slices.Clone(a.floats)
	}
	return otherwise
}

func (c *call) strings(name string, otherwise ...string) []string {
	if a := c.attributes[name]; a != nil {
		return slices.Clone(a.strings)
	}
	return otherwise
}

// scalar returns an attribute of one element. A writer may leave out one that is zero.
func scalar[T any](c *call, name string, list []T) T {
	if a := c.attributes[name]; a != nil {
		c.require(len(a.ints)+len(a.floats)+len(a.strings) == len(list), "its attribute %s has the wrong type", name)
	}
	return single(c, list, *new(T), "attribute", name)
}

func (c *call) int(name string, otherwise int) int { return scalar(c, name, c.ints(name, otherwise)) }

func (c *call) flag(name string) bool { return c.int(name, 0) != 0 }

func (c *call) float(name string, otherwise float64) float64 {
	return scalar(c, name, c.floats(name, otherwise))
}

func (c *call) string(name, otherwise string) string {
	return scalar(c, name, c.strings(name, otherwise))
}

func (c *call) dataType(name string, otherwise storage.DataType) storage.DataType {
	code := c.int(name, 0)
	if code == 0 {
		return otherwise
	}
	c.require(dataTypes[code] != 0, "its %s, type %d, is not supported", name, code)
	return dataTypes[code]
}

// axis checks an axis, and counts it from the front.
func (c *call) axis(axis, rank int) int {
	axis, err := layout.Axis(axis, rank)
	c.check(err)
	return axis
}

func (c *call) constInts(values []int, shape ...int) node {
	return ops.Const(c.g, must(storage.FromInts(values, shape...)))
}

func (c *call) constFloats(dt storage.DataType, values []float64, shape ...int) node {
	return ops.Const(c.g, must(converted(must(storage.FromSlice(values, shape...)), dt)))
}

func rank(x node) int { return len(x.Shape()) }

// size returns that of an axis. A negative one counts from the end.
func size(x node, axis int) int {
	if axis < 0 {
		axis += rank(x)
	}
	return x.Shape()[axis]
}

func count(shape []int) int { return layout.Count(shape) }

// span returns the numbers from first up to end.
func span(first, end int) (list []int) {
	for i := first; i < end; i++ {
		list = append(list, i)
	}
	return list
}
