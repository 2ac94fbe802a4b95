// Package quant replaces float matrices by the codes and scales that ir.Quantized describes.
package quant

import (
	"iter"
	"strings"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

// Weight is what stands for a quantised variable.
type Weight = bridge.Quantized[*graph.Variable]

// Of returns nil for a variable that is not quantised.
func Of(v *graph.Variable) *Weight { return graphs.Quantized(v) }

// Fits reports whether a variable can be replaced by codes of a type: Int8, or Uint8 for four bits.
func Fits(v *graph.Variable, codes storage.DataType) bool {
	shape := v.Shape()
	return v.DataType().IsFloat() && len(shape) == 2 && shape[0] > 0 && shape[1] > 0 &&
		(codes == storage.Int8 || codes == storage.Uint8 && shape[1]%kernel.Group == 0)
}

// New returns zeros, which take no memory, for a variable that Fits.
func New(v *graph.Variable, codes storage.DataType, roundsInput bool) *Weight {
	n, k := v.Shape()[0], v.Shape()[1]
	zeros := func(dt storage.DataType, columns int) *graph.Variable {
		t, _ := storage.New(dt, n, columns) // it is smaller than v
		made := graph.NewVariable(t)
		made.SetFrozen(true)
		return made
	}
	if codes == storage.Uint8 {
		return &Weight{Codes: zeros(codes, k/2), Scales: zeros(storage.BFloat16, k/kernel.Group)}
	}
	return &Weight{Codes: zeros(codes, k), Scales: zeros(storage.Float32, 1), RoundsInput: roundsInput}
}

// Replace sets a New weight from v, which it then stands for. If v has no memory yet, that is put off until the weight is read.
func Replace(v *graph.Variable, w *Weight) error {
	return graphs.Quantize(v, w, func(floats *mem.View) error {
		encoded := sync.OnceValues(func() ([]*mem.View, error) {
			parts, err := Encode(w, func(to *mem.View, first int) error {
				from := *floats
				from.Layout = from.Layout.Slice(0, first, to.Layout.Shape[0], 1)
				return mem.Copy(nil, to, &from)
			})
			if err == nil {
				_ = floats.Block.Close() // nobody uses it any more
			}
			return parts, err
		})
		later := floats.Block.IsVacant() && floats.Block.Status().Device == nil
		return graphs.Lock([]*graph.Variable{w.Codes, w.Scales}, true, func(views []*mem.View) error {
			for i, view := range views {
				set := func(to *mem.View) error {
					parts, err := encoded()
					if err != nil {
						return err
					}
					return mem.Move(to, parts[i])
				}
				if later {
					view.Block.Defer(func(host []byte) error {
						return set(&mem.View{Block: mem.Borrow(host), Type: view.Type, Layout: view.Layout})
					})
				} else if err := set(view); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// Adopt has a weight that is set already stand for v.
func Adopt(v *graph.Variable, w *Weight) error {
	return graphs.Quantize(v, w, func(floats *mem.View) error { return floats.Block.Close() })
}

const scaleSuffix, roundingSuffix = "_scale", "_scale_a8"

// ScalesName returns the name that files have for the scales of a weight.
func ScalesName(weight string, roundsInput bool) string {
	if roundsInput {
		return weight + roundingSuffix
	}
	return weight + scaleSuffix
}

// WeightName is the reverse of ScalesName. It returns other names as they are.
func WeightName(name string) string {
	return strings.TrimSuffix(strings.TrimSuffix(name, roundingSuffix), scaleSuffix)
}

// Parts yields the variables that hold the value of v, which may be v alone, under their names.
func Parts(name string, v *graph.Variable) iter.Seq2[string, *graph.Variable] {
	return func(yield func(string, *graph.Variable) bool) {
		if w := Of(v); w == nil {
			yield(name, v)
		} else if yield(name, w.Codes) {
			yield(ScalesName(name, w.RoundsInput), w.Scales)
		}
	}
}
