package lora

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/override"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// lowRank adds scale·B·A to the weight of a layer.
type lowRank struct {
	Inner   override.Override `nn:",inline"`
	A       *nn.Linear        `nn:"lora_A"`
	B       *nn.Linear        `nn:"lora_B"`
	Dropout *nn.Dropout       `nn:"lora_dropout"`

	scale float64
	owner *adapter `nn:"-"`
}

func (r *lowRank) Forward(x *graph.Node, plain func(*graph.Node) *graph.Node) *graph.Node {
	y := override.Apply(r.Inner, x, plain)
	dt := r.A.Weight.DataType()
	// The scale goes on the narrow side, where it costs next to nothing.
	change := r.B.Forward(ops.Mul(r.A.Forward(r.Dropout.Forward(ops.Cast(x, dt))), r.scale))
	return ops.Cast(ops.Add(ops.Cast(y, dt), change), y.DataType())
}

// widened is a Float32 layer in a half-precision model, whose own precision would round small updates away.
type widened struct{ was storage.DataType }

func (*widened) Forward(x *graph.Node, plain func(*graph.Node) *graph.Node) *graph.Node {
	return ops.Cast(plain(ops.Cast(x, storage.Float32)), x.DataType())
}

// trainingType returns the type in which the changes to a weight are learnt.
func trainingType(weight *graph.Variable) storage.DataType {
	if weight.DataType() == storage.Float64 {
		return storage.Float64
	}
	return storage.Float32
}

// converted returns l with variables of its own in the given type.
func converted(l nn.Linear, dt storage.DataType) (nn.Linear, error) {
	for _, v := range []**graph.Variable{&l.Weight, &l.Bias} {
		if *v == nil {
			continue
		}
		out, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
			return []*graph.Node{ops.Cast(g.Read(*v), dt)}
		})
		if err != nil {
			return l, err
		}
		frozen := (*v).Frozen()
		*v = graph.NewVariable(out[0])
		(*v).SetFrozen(frozen)
	}
	return l, nil
}
