package graph

import (
	"errors"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// A quantised variable keeps its shape and type, but is replaced by codes and scales. It
// reads as what they stand for, and the compiler has products and lookups read them instead.

var errQuantized = errors.New("the variable is quantised, so it cannot be changed; train an adapter over it, or leave it out of nn.Quantize")

func (v *Variable) whyReplaced() error {
	if v.quantized.Load() != nil {
		return errQuantized
	}
	return errReplaced
}

func (in internals) Quantize(v *Variable, q *bridge.Quantized[*Variable], retire func(*mem.View) error) error {
	return in.Lock([]*Variable{v}, true, func(views []*mem.View) error {
		if v.replaced.Load() {
			return v.whyReplaced()
		}
		if err := retire(views[0]); err != nil {
			return err
		}
		v.quantized.Store(q)
		v.replaced.Store(true)
		growths.Add(1)
		return nil
	})
}

func (internals) Quantized(v *Variable) *bridge.Quantized[*Variable] {
	if v == nil {
		return nil
	}
	return v.quantized.Load()
}

// restoredUse tells the bodies of loops apart, since each must see how its matrix is made.
type restoredUse struct {
	*Variable
	in *body
}

func (g *Graph) readQuantized(v *Variable) *Node {
	q, t := v.quantized.Load(), viewOf(v.tensor).Type
	codes, scales := g.Read(q.Codes), g.Read(q.Scales)
	if g.restored == nil {
		g.restored = map[restoredUse]*Node{}
	}
	use := restoredUse{v, g.body}
	if g.restored[use] == nil {
		g.restored[use] = g.apply(bridge.Op[*Node]{Name: "Dequantize", Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value {
			return ir.Quantized{Codes: in[0], Scales: in[1], RoundsInput: q.RoundsInput}.Restored(t)
		}}, codes, scales)
		if g.tapes != nil && !q.RoundsInput { // with that, it is more than a matrix
			g.record("Dequantize", bridge.Call[*Node]{Name: "Dequantize", In: []*Node{codes, scales}, Out: []*Node{g.restored[use]}})
		}
	}
	return g.restored[use]
}

func (v *Variable) restored() (*storage.Tensor, error) {
	out, err := Eval(CPU(), func(g *Graph, _ []*Node) []*Node { return []*Node{g.Read(v)} })
	if err != nil {
		return nil, err
	}
	return out[0], nil
}
