package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["random control flow"], divided["random control flow"] = func(d device) { d.forSeeds(40, randomControlFlow) }, true
}

// The kinds of node in a script.
const (
	wholeNode = iota // [rows, width]
	partNode         // a few rows
	indexNode        // the Int64 first row of a part. Only these decide about steps and branches, so rounding does not.
)

// script is a random graph of views, updates, loops and branches, with derivatives of some order.
type script struct {
	seed                    uint64
	dt                      storage.DataType
	rows, few, width, order int
	inputs                  []*storage.Tensor // an index, a part, a whole, and the wholes of two variables
}

// block builds a script or a body. What it makes depends only on its seed, so a body that is written out repeats itself.
type block struct {
	*rand.Rand
	*script
	flow
	g            *graph.Graph
	noise        *graph.RNG
	variables    []*graph.Variable
	weight, bias node
	made         *[]node // all nodes, if it is the reference
	depth        int
	nodes        [3][]node // by kind
}

func newScript(d device, seed uint64) *script {
	rng := rand.New(rand.NewPCG(seed, 13))
	size := [][3]int{{32, 1, 8}, {40, 2, 7}, {4, 1, 3}, {64, 3, 33}, {16, 1, 16}, {48, 2, 8}, {300, 2, 128}}[rng.IntN(7)]
	s := &script{seed, []storage.DataType{storage.Float64, storage.Float32}[seed%2], size[0], size[1], size[2], []int{0, 1, 0, 1, 2}[seed%5], nil}
	s.inputs = append(s.inputs, d.index(float64(rng.IntN(s.rows-s.few))))
	for _, kind := range []int{partNode, wholeNode, wholeNode, wholeNode} {
		s.inputs = append(s.inputs, d.tensor(s.dt, small(s.shape(kind)...).draw(rng)))
	}
	return s
}

func (s *script) shape(kind int) []int { return [][]int{{s.rows, s.width}, {s.few, s.width}, {}}[kind] }

// fit cuts or repeats the elements of x to a shape.
func fit(x node, shape ...int) node {
	has, needs := layout.Count(x.Shape()), layout.Count(shape)
	repeated := ops.Broadcast(ops.Reshape(x, has), layout.CeilDiv(needs, has), has)
	return ops.Reshape(ops.Slice(ops.Reshape(repeated, -1), 0, 0, needs), shape...)
}

func (b *block) latest(kind int) node { return b.nodes[kind][len(b.nodes[kind])-1] }

// pick mostly returns the latest node, so that updates form chains, but also one that they may have overwritten.
func (b *block) pick(kind int) node {
	all := b.nodes[kind]
	if b.IntN(2) == 0 {
		return b.latest(kind)
	}
	return all[len(all)-1-b.IntN(1+b.IntN(len(all)))]
}

func (b *block) kinds(least int) (kinds []int) {
	for range least + b.IntN(3) {
		kinds = append(kinds, b.IntN(3))
	}
	return kinds
}

func (b *block) picks(kinds []int) (nodes []node) {
	for _, kind := range kinds {
		nodes = append(nodes, b.pick(kind))
	}
	return nodes
}

func (b *block) add(kind int, n node) {
	if b.nodes[kind] = append(slices.Clip(b.nodes[kind]), n); b.made != nil {
		*b.made = append(*b.made, n)
	}
}

func (b *block) adds(kinds []int, nodes []node) {
	for i, kind := range kinds {
		b.add(kind, nodes[i])
	}
}

// body returns a callback that takes and returns nodes of some kinds. It captures all that b has now.
func (b *block) body(takes, returns []int) func(in ...node) []node {
	outer, seed := *b, b.Uint64()
	return func(in ...node) []node {
		inner := outer
		inner.Rand, inner.depth = rand.New(rand.NewPCG(seed, 14)), outer.depth+1
		inner.adds(takes, in)
		inner.statements(1 + inner.IntN(5))
		out := inner.picks(returns)
		if i := slices.Index(returns, partNode); i >= 0 {
			out[i] = inner.latest(partNode)
		}
		return out
	}
}

// statements ends with a part that depends on all new ones, since most would be dead otherwise.
func (b *block) statements(count int) {
	old := len(b.nodes[partNode])
	for range count {
		switch choice := b.IntN(10 + 4*b.depth); {
		case choice < 3 && b.depth < 3:
			b.nest()
		case choice%2 == 0:
			b.update(b.pick(wholeNode))
		default:
			b.compute()
		}
	}
	if fresh := b.nodes[partNode][old:]; len(fresh) > 1 {
		b.add(partNode, ops.Mean(ops.Stack(0, fresh...), 0))
	}
}

// update reads or writes a part of x, or both. It returns x with the write.
func (b *block) update(x node) node {
	src, at := b.pick(partNode), b.pick(indexNode)
	rows := ops.Add(ops.Mod(ops.Arange(b.g, storage.Int64, b.few), 1+b.IntN(b.few)), at) // some may be equal
	elements, first := ops.Mod(ops.Add(fit(ops.Arange(b.g, storage.Int64, 3), b.few, b.width), at), b.rows), b.IntN(b.rows-b.few+1)
	read, write := ops.Slice(x, 0, first, first+b.few), ops.CopyRegion(x, src, first)
	switch b.IntN(4) {
	case 0:
		read, write = ops.SliceAt(x, 0, at, b.few), ops.CopyAt(x, 0, at, src)
	case 1:
		read, write = ops.IndexSelect(x, 0, rows), ops.IndexAdd(x, 0, rows, src)
	case 2:
		read, write = ops.Gather(x, 0, elements), ops.ScatterAdd(x, 0, elements, src)
	}
	choice := b.IntN(4)
	if choice < 3 {
		b.add(wholeNode, write)
	}
	if choice > 1 {
		b.add(partNode, read)
	}
	return write
}

func (b *block) compute() {
	kind := b.IntN(2)
	x, y, v := b.pick(kind), b.pick(kind), b.variables[b.IntN(2)]
	switch b.IntN(10) {
	case 0:
		b.add(indexNode, ops.Mod(ops.Add(ops.Mul(b.pick(indexNode), 3), ops.Add(b.pick(indexNode), 1)), b.rows-b.few+1))
	case 1, 6:
		b.add(kind, ops.Tanh(ops.Add(ops.MatMul(x, b.weight), b.bias)))
	case 5: // an embedding
		b.add(partNode, ops.Mul(b.pick(partNode), ops.IndexSelect(b.g.Read(v), 0, ops.Broadcast(b.pick(indexNode), b.few))))
	case 2:
		b.add(kind, ops.Sin(ops.Add(x, fit(b.pick(1-kind), b.shape(kind)...))))
	case 3:
		b.add(kind, ops.Dropout(x, 0.25, b.noise))
	case 4:
		if b.depth == 0 {
			b.g.Assign(v, b.update(b.g.Read(v)))
		}
		b.add(wholeNode, b.g.Read(v))
	default:
		if y = randomOp(b.Rand, x.Shape())(x, y); b.IntN(2) == 0 {
			y = ops.Sin(y)
		}
		b.add(kind, fit(y, b.shape(kind)...))
	}
}

// nest adds a statement that has a body.
func (b *block) nest() {
	kinds, steps, at, divisor := append(b.kinds(0), wholeNode, partNode), (1+b.IntN(10))/3, b.pick(indexNode), 2+b.IntN(2)
	carry := b.picks(kinds)
	test := func(i node) node { return ops.NotEqual(ops.Mod(i, divisor), 0) }
	switch b.IntN(8) {
	case 0:
		then, otherwise := b.body(nil, kinds), b.body(nil, kinds)
		b.adds(kinds, b.cond(test(at), func() []node { return then() }, func() []node { return otherwise() }))
	case 1:
		body := b.body(append(slices.Clip(kinds), indexNode), kinds)
		b.adds(kinds, b.while(steps, append(carry, at), func(c []node) node { return test(c[len(kinds)]) }, func(c []node) []node {
			return append(body(c...), ops.Sub(c[len(kinds)], ops.Sign(c[len(kinds)])))
		}))
	case 2:
		if body := b.body(nil, kinds); b.made == nil {
			b.g.Recompute(func() { b.adds(kinds, body()) })
		} else {
			b.adds(kinds, body())
		}
	case 3:
		kind := b.IntN(2)
		x := ops.Copy(b.pick(kind)) // so that the gradient does not go back through earlier steps that are written out
		y := ops.Mul(b.body([]int{kind}, []int{kind})(x)[0], x)
		b.add(kind, ops.Sin(graph.VJP(y, ops.Cos(y), x)[0]))
	default:
		b.addScan(steps, kinds, carry)
	}
}

func (b *block) addScan(steps int, kinds []int, carry []node) {
	ofX, ofY := b.kinds(0), b.kinds(0)
	xs := b.picks(ofX)
	for i, kind := range ofX {
		if kind == indexNode {
			xs[i] = ops.Mod(ops.Add(ops.Arange(b.g, storage.Int64, steps), xs[i]), b.rows-b.few+1)
		} else {
			xs[i] = fit(ops.Concat(0, xs[i], b.pick(partNode), b.pick(wholeNode)), append([]int{steps}, b.shape(kind)...)...)
		}
	}
	body := b.body(slices.Concat(ofX, kinds), slices.Concat(kinds, ofY))
	final, ys := b.scan(steps, carry, xs, func(c, x []node) (next, y []node) {
		out := body(slices.Concat(x, c)...)
		return out[:len(c)], out[len(c):]
	})
	for i, kind := range ofY[:min(steps, 1)*len(ofY)] {
		if step := b.IntN(steps); kind == indexNode || b.IntN(2) == 0 {
			b.add(kind, ops.Squeeze(ops.Slice(ys[i], 0, step, step+1), 0))
		} else {
			b.add(kind, ops.Mean(ys[i], 0))
		}
	}
	b.adds(kinds, final)
}

// build returns some nodes, and their derivatives.
func (b *block) build(in []node) []node {
	wrt := list(in[1], in[2], b.g.Read(b.variables[0]), b.g.Read(b.variables[1]))
	b.adds([]int{indexNode, partNode, wholeNode, wholeNode, wholeNode}, list(in[0], wrt[0], wrt[1], wrt[2], wrt[3]))
	b.weight, b.bias = ops.Div(fit(wrt[2], b.width, b.width), b.width), fit(wrt[0], b.width)
	b.statements(b.IntN(3))
	b.nest()
	out := list(ops.Mean(b.latest(wholeNode), 0), b.latest(partNode)) // a whole that is returned needs a buffer of its own
	b.statements(b.IntN(5 - 2*b.order))
	out = append(out, b.picks(b.kinds(1))...)
	for _, v := range b.variables {
		if x := b.pick(wholeNode); b.IntN(3) == 0 {
			b.g.Assign(v, x)
		} else {
			b.g.Assign(v, b.update(b.g.Read(v)))
		}
	}
	terms := floatsOf(out)
	for range b.order {
		loss := ops.Zeros(b.g, b.dt)
		for _, n := range terms {
			loss = ops.Add(loss, ops.Mean(ops.Sin(n)))
		}
		terms = graph.Grad(loss, wrt...)
		out = append(out, terms...)
	}
	return out
}

// run returns the results and the variables of some calls. The reference has every step written out, and returns
// every node, so that it neither fuses one op into the next nor updates in place.
func (s *script) run(d device, isReference bool) (results []array) {
	b := block{Rand: rand.New(rand.NewPCG(s.seed, 14)), script: s, flow: looped, noise: graph.NewRNG(s.seed)}
	b.variables = []*graph.Variable{graph.NewVariable(s.inputs[3]), graph.NewVariable(s.inputs[4])}
	var made []node
	if isReference {
		b.flow, b.made, d.dev = unrolled, &made, graph.CPU()
	}
	f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		b.g = g
		out := b.build(in)
		return append(out, made...)
	}, graph.Training())
	for range 3 { // a GPU runs it directly, captures it, and replays it
		out, err := f.Call(s.inputs[:3]...)
		d.check(err)
		for _, t := range out[:len(out)-len(made)] {
			results = append(results, d.array(t))
		}
		for i, v := range b.variables {
			results = append(results, d.value(v))
			d.check(v.Set(s.inputs[3+i]))
		}
	}
	return results
}

func randomControlFlow(d device, seed uint64) {
	s := newScript(d, seed)
	want := s.run(d, true)
	for i, got := range s.run(d, false) {
		d.near(fmt.Sprint("result ", i), got, want[i], 0, 100*tolerance[s.dt]*max(want[i].largest(), 1e-2))
	}
}
