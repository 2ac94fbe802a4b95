// Package stock translates Gorgonia's own ops into Reef's primitives, and divides
// a graph of them into stages around the ops that have no translation.
package stock

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// Rule computes a node from the nodes In, which need not be its children.
type Rule struct {
	In    gorgonia.Nodes
	Lower lowering
}

type lowering = func(b *ir.Builder, in []*ir.Value) *ir.Value

// site is a node that is being translated.
type site struct {
	node  *gorgonia.Node
	op    gorgonia.Op
	in    gorgonia.Nodes
	shape []int
	t     dtype.Type
}

// rules has the translations by the name of the op's type. Each family's file adds its
// own. One returns nil for settings that it does not cover, or shapes that do not fit.
var rules = map[string]func(s site) *Rule{}

var types = map[tensor.Dtype]dtype.Type{
	tensor.Float64: dtype.Float64, tensor.Float32: dtype.Float32, tensor.Bool: dtype.Bool,
	storage.Float16.Dtype(): dtype.Float16, storage.BFloat16.Dtype(): dtype.BFloat16,
}

// Translator finds the rules for the nodes of one program. Its zero value is ready for use.
type Translator struct {
	// Seed is nil, or the Int64 that dropout masks are drawn from. It needs a new value in each run.
	Seed *gorgonia.Node

	streams map[any]int // by dropout op
	updates []update
}

// Rule returns the translation of n for the present mode of its op, or nil if there is none.
func (t *Translator) Rule(n *gorgonia.Node) *Rule {
	if rule := statefulRules[kind(n.Op())]; rule != nil {
		return translate(n, func(s site) *Rule { return rule(t, s) })
	}
	return translate(n, rules[kind(n.Op())])
}

func translate(n *gorgonia.Node, rule func(s site) *Rule) *Rule {
	if rule == nil {
		return nil
	}
	s := site{node: n, op: n.Op(), in: Children(n), shape: Shape(n), t: types[n.Dtype()]}
	// Integers stay on the host: Gorgonia rounds their quotients differently, and has Go's int.
	if s.t == 0 || slices.ContainsFunc(s.in, func(in *gorgonia.Node) bool { return types[in.Dtype()] == 0 && !s.takesIndices(in) }) {
		return nil
	}
	// The one stock op on halves is the sum that gorgonia.Grad makes of two gradients.
	if dtype.Compute(s.t) != s.t && operator(n) != "+" {
		return nil
	}
	r := rule(s)
	if r == nil {
		return nil
	}
	// Stock ops freely drop and add axes of size 1, so the node has the last word.
	t, shape := s.t, s.shape
	return &Rule{r.In, func(b *ir.Builder, in []*ir.Value) *ir.Value { return r.Lower(b, in).Cast(t).Reshape(shape...) }}
}

// Shape returns the shape of n, which is empty but not nil for a scalar.
func Shape(n *gorgonia.Node) []int { return append([]int{}, n.Shape()...) }

func count(n *gorgonia.Node) int { return layout.Count(n.Shape()) }

func (s site) count() int { return layout.Count(s.shape) }

func (s site) int(field string) int { return private[int](s.op, field) }

// of is the rule that computes the node from one other.
func of(x *gorgonia.Node, lower func(x *ir.Value) *ir.Value) *Rule {
	return &Rule{gorgonia.Nodes{x}, func(_ *ir.Builder, in []*ir.Value) *ir.Value { return lower(in[0]) }}
}

// ofTwo is the rule that computes the node from two others.
func ofTwo(x, y *gorgonia.Node, lower func(x, y *ir.Value) *ir.Value) *Rule {
	return &Rule{gorgonia.Nodes{x, y}, func(_ *ir.Builder, in []*ir.Value) *ir.Value { return lower(in[0], in[1]) }}
}

// sumOf is the rule that adds the results of some rules of ofTwo, and divides that.
func sumOf(terms []*Rule, divisor int) *Rule {
	var all gorgonia.Nodes
	for _, r := range terms {
		all = append(all, r.In...)
	}
	return &Rule{all, func(b *ir.Builder, in []*ir.Value) *ir.Value {
		sum := terms[0].Lower(b, in[:2])
		for i, r := range terms[1:] {
			sum = sum.Map(ir.Add, r.Lower(b, in[2*i+2:][:2]))
		}
		return sum.Map(ir.Div, sum.Like(float64(divisor)))
	}}
}

// fits reports whether the nodes have one element or as many as the site.
func (s site) fits(nodes ...*gorgonia.Node) bool {
	return !slices.ContainsFunc(nodes, func(n *gorgonia.Node) bool { return count(n) != 1 && count(n) != s.count() })
}

// Fit gives a shape to v, which has one element or as many as the shape.
func Fit(v *ir.Value, shape []int) *ir.Value {
	if v.Len() == 1 {
		return v.Reshape().Broadcast(shape)
	}
	return v.Reshape(shape...)
}
