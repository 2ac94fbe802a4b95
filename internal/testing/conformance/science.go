package conformance

import (
	"fmt"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() { table("science", scienceCases) }

// spd and flat are as in fixtures/make.py.
func spd(x node) node {
	shape := x.Shape()
	return ops.Add(ops.MatMul(x, ops.SwapAxes(x, -1, -2)), ops.Eye(x.Graph(), x.DataType(), shape[len(shape)-2]))
}

func flat(parts ...node) node {
	for i, part := range parts {
		parts[i] = ops.Flatten(part, 0)
	}
	return ops.Concat(0, parts...)
}

// inFloat64 has a case compute in that type, where the roundings of the ops around the one it is about would add up.
func inFloat64(c opCase) opCase {
	op := c.op
	c.op = func(in []node) node {
		wide := make([]node, len(in))
		for i, n := range in {
			wide[i] = ops.Cast(n, storage.Float64)
		}
		return ops.Cast(op(wide), in[0].DataType())
	}
	return c
}

func scienceCases() (cases []opCase) {
	add := func(more ...opCase) { cases = append(cases, more...) }
	for _, a := range []input{floats(1, 1), floats(2, 1, 3, 3), floats(0, 2, 2), floats(2, 0, 0)} {
		add(unary("la.inv(a)", ops.Inverse, a), unary("flat(*la.slogdet(a)[::-1])", func(a node) node { return flat(ops.LogDet(a)) }, a))
	}
	for _, a := range []input{small(1, 1), small(2, 4, 4), small(19, 5), small(2, 0, 0)} {
		add(inFloat64(unary("la.cholesky(spd(a))", func(a node) node { return ops.Cholesky(spd(a)) }, a)))
	}
	for _, in := range [][2]input{{floats(3, 3), floats(3)}, {floats(2, 3, 3), floats(3)}, {floats(3, 3), floats(2, 3, 4)}, {floats(2, 1, 3, 3), floats(2, 3, 2)}, {floats(3, 3), floats(3, 0)}} {
		add(binary("la.solve(a, b)", ops.Solve, in[0], in[1]))
	}
	for upper, flag := range map[bool]string{false: "False", true: "True"} {
		add(binary("la.solve_triangular(a, b, upper="+flag+")", func(a, b node) node { return ops.SolveTriangular(a, b, upper) }, positive(2, 4, 4), floats(4, 3)))
	}
	add(inFloat64(binary("torch.cholesky_solve(b, a.tril())", ops.CholeskySolve, positive(4, 4), floats(2, 4, 3))))
	for _, a := range []input{floats(4, 4), floats(2, 5, 3), floats(2, 3, 5)} {
		add(unary("flat(*la.qr(a))", func(a node) node { return flat(ops.QR(a)) }, a), unary("la.svdvals(a)", ops.SVDVals, a),
			inFloat64(unary("(lambda u, s, vt: flat(u * u, s, vt * vt, u @ vt))(*la.svd(a, full_matrices=False))", func(a node) node {
				u, s, vt := ops.SVD(a)
				return flat(ops.Mul(u, u), s, ops.Mul(vt, vt), ops.MatMul(u, vt))
			}, a)))
	}
	symmetric := func(a node) node { return ops.Add(a, ops.SwapAxes(a, -1, -2)) }
	for _, a := range []input{floats(1, 1), floats(2, 4, 4)} {
		add(inFloat64(unary("la.eigvalsh(a + a.mT)", func(a node) node { return ops.Eigvalsh(symmetric(a)) }, a)),
			inFloat64(unary("(lambda w, v: flat(w, v * v[..., :1, :]))(*la.eigh(a + a.mT))", func(a node) node {
				w, v := ops.Eigh(symmetric(a))
				return flat(w, ops.Mul(v, ops.Slice(v, -2, 0, 1)))
			}, a)))
	}
	for _, x := range []input{floats(1, 2), floats(2), floats(8, 3), floats(9, 2, 2), small(101), small(202)} {
		add(unary("(lambda z: flat(z.real, z.imag))(fft.rfft(a, dim=0))", func(a node) node { return flat(ops.RFFT(a, 0)) }, x))
	}
	for _, sizes := range [][2]int{{1, 1}, {5, 8}, {5, 9}, {5, 4}, {3, 11}, {51, 101}, {102, 202}} {
		add(binary(fmt.Sprintf("fft.irfft(torch.complex(a, b), %d, 0)", sizes[1]), func(a, b node) node { return ops.IRFFT(a, b, 0, sizes[1]) }, floats(sizes[0], 2), floats(sizes[0], 2)))
	}
	quantile := func(torch string, x input, q float64, axes ...int) opCase {
		// PyTorch's choice among equal elements is its own.
		return inFloat64(unary(strings.ReplaceAll(torch, "X", "(a + torch.arange(a.numel()).view(a.shape) / 4096)"), func(a node) node {
			apart := ops.Div(ops.Arange(a.Graph(), a.DataType(), ops.Flatten(a, 0).Shape()[0]), 4096)
			return ops.Quantile(ops.Add(a, ops.Reshape(apart, a.Shape()...)), q, axes...)
		}, x))
	}
	add(
		quantile("X.quantile(0.3)", floats(3, 4), 0.3), quantile("X.quantile(0.5, 0)", floats(5, 3), 0.5, 0), quantile("X.quantile(1.0, -1)", floats(2, 4), 1, -1),
		quantile("X.transpose(0, 1).flatten(1).quantile(0.9, 1)", floats(2, 3, 4), 0.9, 2, 0), quantile("X.quantile(0.7)", floats(), 0.7),
		unary("a.lgamma()", ops.Lgamma, positive(3, 7)), unary("a.lgamma()", ops.Lgamma, floats(4, 9)),
		unary("a.diag()", ops.Diag, floats(4)), unary("a.diag()", ops.Diag, ints(-9, 9, 3)), unary("a.diag()", ops.Diag, masks(3)), unary("a.diag()", ops.Diag, floats(0)),
		unary("a.diag()", ops.Diag, floats(5, 2)), unary("a.diagonal(0, -2, -1)", ops.Diag, floats(2, 3, 5)), unary("a.diag()", ops.Diag, floats(3, 0)),
		unary("a * torch.eye(3)", func(a node) node { return ops.Mul(a, ops.Eye(a.Graph(), a.DataType(), 3)) }, floats(3)),
		unary("a * torch.linspace(2, -1, 7)", func(a node) node { return ops.Mul(a, ops.Linspace(a.Graph(), a.DataType(), 2, -1, 7)) }, floats(7)),
		unary("a * torch.linspace(2, -1, 1)", func(a node) node { return ops.Mul(a, ops.Linspace(a.Graph(), a.DataType(), 2, -1, 1)) }, floats(1)),
	)
	return append(cases, derivativeCases()...)
}

func derivativeCases() []opCase {
	const layer, energy = "lambda a, b: (a @ b).tanh()", "lambda a, b: (a @ b).tanh().square().sum()"
	layerOf := func(a, b node) node { return ops.Tanh(ops.MatMul(a, b)) }
	energyOf := func(a, b node) node { return ops.Sum(ops.Pow(layerOf(a, b), 2)) }
	row := func(torch string, op func(a, b node) node) opCase {
		return inFloat64(binary(torch, op, small(2, 3), small(3, 3)))
	}
	return []opCase{
		row("AD.jacobian("+layer+", (a, b), True)[1]", func(a, b node) node { return graph.Jacobian(layerOf(a, b), b) }),
		row("AD.hessian("+energy+", (a, b), True)[0][0]", func(a, b node) node { return graph.Hessian(energyOf(a, b), a) }),
		row("AD.jvp("+layer+", (a, b), (a.cos(), b * b), True)[1]", func(a, b node) node {
			return graph.JVP(layerOf(a, b), []node{a, b}, []node{ops.Cos(a), ops.Mul(b, b)})
		}),
		row("flat(*AD.hvp("+energy+", (a, b), (a.cos(), b * b), True)[1])", func(a, b node) node {
			return flat(graph.HVP(energyOf(a, b), []node{a, b}, []node{ops.Cos(a), ops.Mul(b, b)})...)
		}),
		row("AD.jacobian(lambda b: ((a @ b).tanh() @ b).tanh(), b, True)", func(a, b node) node {
			final, _ := ops.Scan(2, []node{a}, nil, func(h, _ []node) (_, _ []node) { return []node{layerOf(h[0], b)}, nil })
			return graph.Jacobian(final[0], b)
		}),
		row("AD.hessian(lambda a: (a.T * la.solve(spd(b + a.T @ a), a.T)).sum(), a, True)", func(a, b node) node {
			at := ops.Transpose(a)
			return graph.Hessian(ops.Sum(ops.Mul(at, ops.CholeskySolve(ops.Cholesky(spd(ops.Add(b, ops.MatMul(at, a)))), at))), a)
		}),
		row("la.inv(la.cholesky(spd(la.inv(la.cholesky(spd(b)))))) @ a.T", func(a, b node) node {
			final, _ := ops.Scan(2, []node{b}, nil, func(h, _ []node) (_, _ []node) { return []node{ops.Inverse(ops.Cholesky(spd(h[0])))}, nil })
			return ops.MatMul(final[0], ops.Transpose(a))
		}),
	}
}
