package nn

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/override"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/storage"
)

// Quantization is a narrow format for weights.
type Quantization int

// The formats of [Quantize].
const (
	// Int8 has a byte for each weight, and a scale for each output.
	Int8 Quantization = iota + 1
	// Int4 has four bits for each weight, and a scale for each 32 inputs of an output. Embeddings, with the heads
	// that are tied to them, and layers whose inputs are no multiple of 32 get Int8.
	Int4
	// Int8Activations is Int8, and a layer also rounds each row of its input to bytes and multiplies integers.
	// That is faster on a CPU for many rows, as in an encoder, and less accurate.
	Int8Activations
)

// String returns the name of the format, such as "int4".
func (q Quantization) String() string {
	if q < Int8 || q > Int8Activations {
		return fmt.Sprintf("Quantization(%d)", int(q))
	}
	return [...]string{Int8: "int8", Int4: "int4", Int8Activations: "int8 with int8 activations"}[q]
}

func formatOf(w *quant.Weight) Quantization {
	switch {
	case w.RoundsInput:
		return Int8Activations
	case w.Codes.DataType() == storage.Uint8:
		return Int4
	}
	return Int8
}

// Quantize stores the weights of a model's [Linear], [Embedding] and [MultiheadAttention] layers in a narrow format,
// and frees their floats. It leaves out the parts that except names, as [Skip] would, adapters, and what is quantised already.
//
// A quantised weight keeps its shape and type, and reads as what its codes stand for. It is frozen for good, but
// gradients pass through its layer. Funcs that use the model are built again. If a weight fails, as one
// with a NaN does, those before it stay quantised.
//
// To never hold the float model, make it with [Lazy], quantise it, and then [Load] it.
func Quantize(model any, format Quantization, except ...string) error {
	if err := format.apply(model, except); err != nil {
		return fmt.Errorf("nn.Quantize: %w", err)
	}
	return nil
}

func (q Quantization) apply(model any, except []string) error {
	if q < Int8 || q > Int8Activations {
		return fmt.Errorf("%v is no format; give Int8, Int4 or Int8Activations", q)
	}
	weights, isTable := matricesOf(model)
	if len(weights) == 0 {
		return fmt.Errorf("the model, a %T, has no Linear or Embedding in its exported fields", model)
	}
	leave, all := map[*graph.Variable]bool{}, entries(model)
	for _, part := range except {
		found := false
		for _, e := range all {
			if covers(strings.TrimSuffix(part, "."), e.Name) {
				found, leave[e.Variable] = true, true
			}
		}
		if !found {
			return fmt.Errorf("there is no part %q to leave out", part)
		}
	}
	for _, w := range weights {
		if err := failureOf(w.Variable); err != nil {
			return fmt.Errorf("%s: %w", w.Name, err)
		}
	}
	for _, w := range weights {
		v, codes := w.Variable, storage.Int8
		if leave[v] || quant.Of(v) != nil || !quant.Fits(v, codes) {
			continue
		}
		if q == Int4 && !isTable[v] && quant.Fits(v, storage.Uint8) {
			codes = storage.Uint8
		}
		if err := quant.Replace(v, quant.New(v, codes, q == Int8Activations)); err != nil {
			return fmt.Errorf("%s: %w", w.Name, err)
		}
	}
	return nil
}

var quantizable = []reflect.Type{reflect.TypeFor[Linear](), reflect.TypeFor[Embedding](), reflect.TypeFor[MultiheadAttention]()}

// matricesOf returns the weights of a model's own quantizable layers, and which of them are embeddings.
func matricesOf(model any) (weights Parameters, isTable map[*graph.Variable]bool) {
	isTable, added := map[*graph.Variable]bool{}, map[*graph.Variable]bool{}
	walk.Root(model).All(func(n walk.Node) {
		if !slices.Contains(quantizable, n.Value.Type()) || !n.Value.CanInterface() {
			return
		}
		var own Parameters
		switch l := n.Value.Interface().(type) {
		case Linear:
			own = Parameters{{"weight", l.Weight}}
		case Embedding:
			own, isTable[l.Weight] = Parameters{{"weight", l.Weight}}, true
		case MultiheadAttention:
			own = slices.DeleteFunc(Parameters{
				{"in_proj_weight", l.InProjWeight}, {"q_proj_weight", l.QProjWeight}, {"k_proj_weight", l.KProjWeight}, {"v_proj_weight", l.VProjWeight},
			}, func(p Parameter) bool { return p.Variable == nil })
		}
		for _, p := range own {
			weights = append(weights, Parameter{walk.Join(n.Name, p.Name), p.Variable})
			for _, e := range entries(override.Of(p.Variable)) {
				added[e.Variable] = true
			}
		}
	})
	return slices.DeleteFunc(weights, func(p Parameter) bool { return added[p.Variable] }), isTable
}
