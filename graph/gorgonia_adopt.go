package graph

import (
	"encoding/binary"
	"math/rand/v2"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/stock"
	"github.com/reef-ml/reef/storage"
)

// Adopt returns the Node for a node of this graph's Gorgonia graph.
//
// In a Func, n may be the result of stock ops, or of your own gorgonia.Op, on what
// [Node.Gorgonia] returns. Stock ops are translated as on a [Machine]. Any other op
// runs through its Do on the host, and calls of that Func then take turns. [Grad]
// uses an op's SymDiff, or else its DoDiff.
func (g *Graph) Adopt(n *gorgonia.Node) *Node {
	if g.check("Adopt"); n == nil || n.Type() == nil {
		panic(newError("Adopt", nil, "the node is nil, or is a statement"))
	}
	g.stock.show()
	g.stock.writer.ForgetRoots() // the caller has added nodes
	if n.Graph() == nil {
		n = g.stock.eg.AddNode(n) // a constant belongs to no graph until it is used
	}
	if own := g.stock.find(n); own != nil {
		return own
	}
	g.checkOutside("Adopt", "use Reef's ops there")
	if n.Graph() != g.stock.eg {
		panic(newError("Adopt", nil, "%v belongs to another Gorgonia graph", n.Name()))
	}
	if !n.IsScalar() && n.Op() == nil && len(n.Shape()) == 0 {
		panic(newError("Adopt", nil, "%v has no shape; give it one with gorgonia.WithShape", n.Name()))
	}
	dt, err := storage.FromDtype(n.Dtype())
	checkStock(n, err)
	adopted := &Node{graph: g, stock: n}
	if g.stock.owned {
		remade, err := stock.Remade(n)
		if checkStock(n, err); remade != n {
			g.stock.nodes[n] = g.Adopt(remade)
			return g.stock.nodes[n]
		}
		adopted.link()
		adopted.value = adopted.translate(dtype.Type(dt))
	} else {
		adopted.value = g.builder.Param(n, dtype.Type(dt), stock.Shape(n))
	}
	g.stock.add(adopted)
	g.watch.note(adopted)
	return adopted
}

func checkStock(n *gorgonia.Node, err error) {
	if err != nil {
		panic(newError("Adopt", nil, "%s: %v", n.Name(), err))
	}
}

// link gives an adopted node its inputs and its gradient rule. In a stock graph
// only Grad needs them, so Adopt does not go through all that the node depends on.
func (n *Node) link() {
	if n.op.Name != "" {
		return
	}
	g, op := n.graph, n.stock.Op()
	if op == nil || n.op.Grad != nil || n.stock.Graph() != g.stock.eg {
		return
	}
	for _, child := range stock.Children(n.stock) {
		n.in = append(n.in, g.Adopt(child))
	}
	var last *Node
	var grads gorgonia.Nodes
	n.op = bridge.Op[*Node]{Name: op.String(), Grad: func(at bridge.Backward[*Node], i int) *Node {
		if !n.in[i].DataType().IsFloat() {
			return nil
		}
		if at.Grad != last {
			g.checkOutside("Grad", "the gradient would pass through a stock op")
			var err error
			if grads, err = stock.SymDiff(n.stock, at.Grad.shown()); err != nil {
				panic(newError("Grad", n.in, "%v: %v", op, err))
			}
			last = at.Grad
			n.keepHostCall()
		}
		if grads[i] == nil {
			return nil
		}
		return g.adoptGrad(grads[i], n.in[i])
	}}
}

// translate returns the value of a stock node in a Func.
func (n *Node) translate(t dtype.Type) *ir.Value {
	g, rules := n.graph, &n.graph.stock.rules
	switch op := n.stock.Op().(type) {
	case nil:
		panic(newError("Adopt", nil, "%s is a stock input, which a Func cannot bind; use one of its own inputs, or a Variable", n.stock.Name()))
	case *gorgonia.BatchNormOp:
		panic(newError("Adopt", n.in, "a stock batch norm would lose its statistics with each build of a Func; use nn.BatchNorm"))
	case gorgonia.TrainModeOp:
		if !stock.IsGradientOp(n.stock) { // it shares the mode of its forward op
			checkStock(n.stock, op.SetTraining(g.training))
		}
	}
	if rule := rules.Rule(n.stock); rule != nil {
		in := make([]*ir.Value, len(rule.In))
		for i, operand := range rule.In {
			if operand == rules.Seed && g.stock.nodes[operand] == nil {
				seed := drawFeed(func(bytes []byte) { binary.LittleEndian.PutUint64(bytes, rand.Uint64()) })
				g.stock.nodes[operand] = &Node{value: g.builder.Param(seed, dtype.Int64, nil)}
			}
			in[i] = g.stock.find(operand).value
		}
		return rule.Lower(g.builder, in)
	}
	if stock.IsConstant(n.stock) {
		value, err := stock.Tensor(n.stock, n.stock.Value())
		if err == nil {
			value, err = snapshot(value)
		}
		checkStock(n.stock, err)
		return g.builder.Param(viewOf(value), t, value.Shape())
	}
	return g.builder.Param(newHostCall(n), t, stock.Shape(n.stock))
}
