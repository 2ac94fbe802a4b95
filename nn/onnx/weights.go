package onnx

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// smallConstant is the most elements of a list of sizes or settings.
const smallConstant = 64

// settingsFrom has, for some ops, the first input from which on all are settings: they give sizes, limits or statistics, and are not learned.
var settingsFrom = map[string]int{
	"Shape": 0, "Size": 0, "Range": 0, "NonMaxSuppression": 0, "Equal": 0, "Less": 0, "LessOrEqual": 0, "Greater": 0, "GreaterOrEqual": 0,
	"Resize": 1, "Upsample": 1, "OneHot": 1, "Pad": 1, "Clip": 1, "Pow": 1, "Dropout": 1, "CastLike": 1, "QuantizeLinear": 1, "DequantizeLinear": 1,
	"Reshape": 1, "Expand": 1, "Slice": 1, "Gather": 1, "BatchNormalization": 3, "com.microsoft.MatMulNBits": 1,
	"QLinearConv": 0, "QLinearMatMul": 0, "com.microsoft.QGemm": 0,
}

// markLearned adds the values that reach a learned output of b other than as a setting. It notes all that are used as false.
func markLearned(b *block, isLearned bool, learned map[id]bool, seen map[*block]bool) {
	if was, isSeen := seen[b]; was || isSeen && !isLearned {
		return
	}
	seen[b] = isLearned
	for _, v := range b.outputs {
		learned[v] = learned[v] || isLearned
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
			if a.graph != nil {
				markLearned(a.graph, passes, learned, seen)
			}
		}
	}
}

// adopt sorts the tensors of a file into weights and constants, and drops those that are not used.
func (m *Model) adopt(r *reader) {
	learned := map[id]bool{}
	markLearned(m.main, true, learned, map[*block]bool{})
	m.Weights, m.variables, m.constants = map[string]*graph.Variable{}, map[id]*graph.Variable{}, r.constants
	var unread []*graph.Variable
	var transfers []tensorio.Transfer
	for _, v := range slices.Sorted(maps.Keys(m.constants)) {
		t := m.constants[v]
		isLearned, isUsed := learned[v]
		name, isInitializer := r.initializer[v]
		isWeight := isUsed && isInitializer && t.DataType().IsFloat() && len(t.Shape()) > 0 && (isLearned || t.Len() > smallConstant) && !r.isMask(t)
		if isUsed && !isWeight && t.Len() <= smallConstant {
			continue
		}
		if delete(m.constants, v); !isUsed {
			continue
		}
		m.variables[v] = graph.NewVariable(t)
		if from, ok := r.unread[t]; ok {
			unread, transfers = append(unread, m.variables[v]), append(transfers, tensorio.Transfer{Name: name, From: from})
		}
		if m.variables[v].SetFrozen(!isWeight || !isLearned); !isWeight {
			m.fixed = append(m.fixed, v)
			continue
		}
		for m.Weights[name] != nil { // graphs side by side may use one name
			name = fmt.Sprint(name, "#", v)
		}
		m.Weights[name] = m.variables[v]
	}
	refuseIf(graphs.Lock(unread, true, func(views []*mem.View) error {
		for i, view := range views {
			transfers[i].To = view
		}
		return tensorio.ReadAll(transfers)
	}))
}

// isMask reports whether the first row of t ends with a bias that hides a key. Exporters fold such masks into initializers,
// and weight decay would turn their infinities into NaN.
func (r *reader) isMask(t *storage.Tensor) bool {
	if t.Len() == 0 {
		return false
	}
	const hiding = -1e9
	last := t.Shape()[len(t.Shape())-1] - 1
	if from, ok := r.unread[t]; ok {
		width := int64(t.DataType().Size())
		element, err := tensorio.Read(io.NewSectionReader(from.Data, int64(last)*width, width), t.DataType(), nil, from.Order)
		refuseIf(err)
		t, last = element, 0
	}
	return elements[float64](t)[last] <= hiding
}
