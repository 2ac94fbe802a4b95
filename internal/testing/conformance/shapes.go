package conformance

import "github.com/reef-ml/reef/ops"

func init() { table("shapes", shapeCases) }

func shapeCases() []opCase {
	x := floats(3, 4, 5)
	cases := []opCase{
		unary("a.reshape(5, -1)", func(a node) node { return ops.Reshape(a, 5, -1) }, x),
		unary("a.flatten(1)", func(a node) node { return ops.Flatten(a, 1) }, x),
		unary("a.permute(2, 0, 1)", func(a node) node { return ops.Transpose(a, -1, 0, 1) }, x),
		unary("a.permute(2, 1, 0).reshape(6, 10).T", func(a node) node { return ops.Transpose(ops.Reshape(ops.Transpose(a), 6, 10)) }, x),
		unary("a.transpose(0, 1)", func(a node) node { return ops.SwapAxes(a, 0, 1) }, ints(-9, 9, 3, 4, 5)),
		unary("a[None, :, :, :, None]", func(a node) node { return ops.Unsqueeze(a, -1, 0) }, x),
		unary("a.squeeze()", func(a node) node { return ops.Squeeze(a) }, floats(1, 3, 1)),
		unary("a.expand(2, 3, 4)", func(a node) node { return ops.Broadcast(a, 2, 3, 4) }, floats(3, 1)),
		unary("a[:, 1:-1]", func(a node) node { return ops.Slice(a, 1, 1, -1) }, x),
		unary("a[:, :, 4:2]", func(a node) node { return ops.Slice(a, 2, 4, 2) }, x),
		unary("a + torch.arange(5)", func(a node) node { return ops.Add(a, ops.Arange(a.Graph(), a.DataType(), 5)) }, x),
		binary("a @ b.T", func(a, b node) node { return ops.MatMul(a, ops.Transpose(b)) }, floats(2, 7, 5), floats(9, 5)),
		binary("a.T @ b[:, 1:]", func(a, b node) node { return ops.MatMul(ops.Transpose(a), ops.Slice(b, 1, 1, 9)) }, floats(5, 7), floats(5, 4)),
		binary("a @ b", ops.MatMul, ints(-4, 4, 2, 3, 4), ints(-4, 4, 4, 5)),
	}
	for _, shapes := range [][2][]int{
		{{7, 19}, {19, 17}}, {{5}, {5}}, {{5}, {5, 3}}, {{3, 5}, {5}}, {{5}, {2, 5, 3}}, {{3, 1}, {1, 4}}, {{2, 3, 4}, {2, 4, 5}},
		{{2, 1, 3, 4}, {3, 4, 2}}, {{3, 4}, {2, 4, 5}}, {{3, 0}, {0, 4}}, {{0, 3}, {3, 4}},
	} {
		cases = append(cases, binary("a @ b", ops.MatMul, floats(shapes[0]...), floats(shapes[1]...)))
	}
	return cases
}
