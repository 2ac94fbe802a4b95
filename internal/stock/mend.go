package stock

import (
	"math"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/compile/ir"
)

// Some of Gorgonia's mistakes lie in the nodes that it builds, and not in an op's Do.
// A Graph must leave those nodes as they are, and gives them other rules.

// mend returns those rules.
func (g *Graph) mend(forward set) map[*gorgonia.Node]*Rule {
	mended := map[*gorgonia.Node]*Rule{}
	outers := map[*gorgonia.Node][]*Rule{}
	for _, n := range g.nodes {
		if _, p, ok := signedNorm(n); ok {
			g.mendNorm(mended, n, p, forward)
		}
		if isOuter(n) {
			g.mendOuter(outers, n)
		}
		if f := function(n); f == "log2" || f == "invSqrt" {
			g.mendDivisor(mended, n)
		}
	}
	for n, terms := range outers {
		// Equal nodes are merged, so one may be added up in the place of several terms.
		mended[n] = translate(n, func(site) *Rule { return sumOf(terms, len(terms)) })
	}
	return mended
}

// constantPower returns x and p if n is x^p.
func constantPower(n *gorgonia.Node) (x *gorgonia.Node, p float64, ok bool) {
	if operator(n) != "^" {
		return nil, 0, false
	}
	p, ok = number(Children(n)[1])
	return Children(n)[0], p, ok
}

// signedNorm reports whether n is (Σx^p)^(1/p) along one axis, for a p that is odd or
// zero. That is what gorgonia.Norm builds, without the absolute value.
func signedNorm(n *gorgonia.Node) (x *gorgonia.Node, p float64, ok bool) {
	sum, inverse, ok := constantPower(n)
	if !ok || kind(sum.Op()) != "sumOp" || len(private[[]int](sum.Op(), "along")) != 1 {
		return nil, 0, false
	}
	x, p, ok = constantPower(Children(sum)[0])
	return x, p, ok && float32(inverse) == float32(1/p) && (p == 0 || math.Abs(math.Mod(p, 2)) == 1)
}

func (g *Graph) mendNorm(mended map[*gorgonia.Node]*Rule, norm *gorgonia.Node, p float64, forward set) {
	sum := Children(norm)[0]
	terms := Children(sum)[0]
	x, exponent := Children(terms)[0], Children(terms)[1]
	// Gorgonia merges equal nodes, so the program may have its own use for the signed powers.
	for _, s := range g.users[terms] {
		isOther := func(n *gorgonia.Node) bool { _, _, ok := signedNorm(n); return forward[n] && !ok }
		if forward[s] && (len(g.users[s]) == 0 || slices.ContainsFunc(g.users[s], isOther)) {
			return
		}
	}
	set := func(n, from *gorgonia.Node, f func(x *ir.Value) *ir.Value) {
		mended[n] = translate(n, func(site) *Rule { return of(from, f) })
	}
	set(terms, x, func(x *ir.Value) *ir.Value { return power(p)(x.Map(ir.Abs)) })
	if p == 0 {
		set(terms, x, func(x *ir.Value) *ir.Value { return binaries["!="](x, x.Like(0)) })
		set(norm, sum, identity)
	}
	// The gradient has the factor x^(p-1).
	for _, slope := range g.users[x] {
		if in := Children(slope); operator(slope) != "^" || operator(in[1]) != "-" || Children(in[1])[0] != exponent {
			continue
		}
		set(slope, x, func(x *ir.Value) *ir.Value { return power(p-1)(x.Map(ir.Abs)).Map(ir.Mul, x.Map(ir.Sign)) })
		for _, grad := range g.users[slope] {
			if p == 0 {
				set(grad, x, func(x *ir.Value) *ir.Value { return x.Like(0).Broadcast(x.Shape) })
			}
		}
	}
}

// mendDivisor is for two functions whose gradient Gorgonia divides by the wrong term: x/ln 2 and 2y³.
func (g *Graph) mendDivisor(mended map[*gorgonia.Node]*Rule, y *gorgonia.Node) {
	x, grad := Children(y)[0], y.Deriv()
	for _, n := range g.users[grad] {
		if operator(n) != "÷" || Children(n)[0] != grad {
			continue
		}
		set := func(from *gorgonia.Node, f func(grad, from *ir.Value) *ir.Value) {
			mended[n] = translate(n, func(s site) *Rule { s.in = gorgonia.Nodes{grad, from}; return s.binary(f) })
		}
		switch divisor, in := operator(Children(n)[1]), Children(Children(n)[1]); {
		case function(y) == "log2" && divisor == "÷" && in[0] == x && isNumber(in[1], math.Ln2):
			set(x, func(grad, x *ir.Value) *ir.Value { return grad.Map(ir.Div, x.Map(ir.Mul, x.Like(math.Ln2))) })
		case function(y) == "invSqrt" && divisor == "⊙" && isNumber(in[0], 2) && function(in[1]) == "cube" && Children(in[1])[0] == y:
			set(in[1], func(grad, cube *ir.Value) *ir.Value { return grad.Map(ir.Mul, cube).Map(ir.Mul, cube.Like(0.5)) })
		}
	}
}

func isNumber(n *gorgonia.Node, want float64) bool {
	v, ok := number(n)
	return ok && float32(v) == float32(want)
}

func isOuter(n *gorgonia.Node) bool {
	return kind(n.Op()) == "linAlgBinOp" && linAlgOf(n.Op()).operator == outer
}

// mendOuter adds the right gradients of x⊗y to the nodes xᵀG and yᵀG, which
// Gorgonia takes for them. They are Gy and xᵀG.
func (g *Graph) mendOuter(terms map[*gorgonia.Node][]*Rule, product *gorgonia.Node) {
	grad, in := product.Deriv(), Children(product)
	size := count(in[0]) // gorgonia.Grad fails unless both have it
	for i, operand := range in {
		at := slices.IndexFunc(g.users[grad], func(n *gorgonia.Node) bool {
			return kind(n.Op()) == "linAlgBinOp" && linAlgOf(n.Op()) == linAlg{operator: matVec, transA: true} && Children(n)[1] == operand
		})
		if at < 0 || count(grad) != size*size {
			return
		}
		n := g.users[grad][at]
		terms[n] = append(terms[n], ofTwo(grad, in[1-i], func(grad, other *ir.Value) *ir.Value {
			return grad.View(matrices([]int{size, size}, i == 1)).MatMul(other.Reshape(1, size, 1))
		}))
	}
}
