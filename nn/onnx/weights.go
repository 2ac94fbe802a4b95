package onnx

import (
	"fmt"
	"maps"
	"slices"

	"github.com/reef-ml/reef/graph"
)

// smallConstant is the most elements of a list of sizes or settings.
const smallConstant = 64

// settingsFrom has, for some ops, the first input from which on all are settings: they give sizes, limits or statistics, and are not learned.
var settingsFrom = map[string]int{
	"Shape": 0, "Size": 0, "Range": 0, "NonMaxSuppression": 0, "Equal": 0, "Less": 0, "LessOrEqual": 0, "Greater": 0, "GreaterOrEqual": 0,
	"Resize": 1, "Upsample": 1, "OneHot": 1, "Pad": 1, "Clip": 1, "Pow": 1, "Dropout": 1, "CastLike": 1, "QuantizeLinear": 1, "DequantizeLinear": 1,
	"BatchNormalization": 3, "com.microsoft.MatMulNBits": 1,
}

// markLearned adds the values that reach an output of b other than as a setting. It notes all that are used as false.
func markLearned(b *block, learned map[id]bool, seen map[*block]bool) {
	seen[b] = true
	for _, v := range b.outputs {
		learned[v] = true
	}
	for _, s := range slices.Backward(b.steps) {
		passes := slices.ContainsFunc(s.outputs, func(v id) bool { return v != 0 && learned[v] })
		if to := s.attributes["to"]; to != nil && !dataTypes[at(to.ints, 0)].IsFloat() {
			passes = false
		}
		first, hasSettings := settingsFrom[s.op]
		for i, v := range s.inputs {
			learned[v] = learned[v] || passes && (!hasSettings || i < first)
		}
		for _, a := range s.attributes {
			if a.graph != nil && !seen[a.graph] {
				markLearned(a.graph, learned, seen)
			}
		}
	}
}

// adopt sorts the tensors of a file into weights and constants, and drops those that are not used.
func (m *Model) adopt(r *reader) {
	learned := map[id]bool{}
	markLearned(m.main, learned, map[*block]bool{})
	m.Weights, m.variables, m.constants = map[string]*graph.Variable{}, map[id]*graph.Variable{}, r.constants
	for _, v := range slices.Sorted(maps.Keys(m.constants)) {
		t := m.constants[v]
		isLearned, isUsed := learned[v]
		name, isInitializer := r.initializer[v]
		isWeight := isInitializer && t.DataType().IsFloat() && len(t.Shape()) > 0 && (isLearned || t.Len() > smallConstant)
		if isUsed && !isWeight && t.Len() <= smallConstant {
			continue
		}
		if delete(m.constants, v); !isUsed {
			continue
		}
		m.variables[v] = graph.NewVariable(t)
		if m.variables[v].SetFrozen(!isWeight || !isLearned); !isWeight {
			m.fixed = append(m.fixed, v)
			continue
		}
		for m.Weights[name] != nil { // graphs side by side may use one name
			name = fmt.Sprint(name, "#", v)
		}
		m.Weights[name] = m.variables[v]
	}
}
