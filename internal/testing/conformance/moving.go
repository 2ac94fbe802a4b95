package conformance

import (
	"fmt"
	"math"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() { table("moving", movingCases) }

func movingCases() []opCase {
	x := floats(3, 4, 5)
	cases := []opCase{
		unary("a[:, 1::2]", func(a node) node { return ops.SliceStep(a, 1, 1, math.MaxInt, 2) }, x),
		unary("a[:, :, -9:4:3]", func(a node) node { return ops.SliceStep(a, -1, -9, 4, 3) }, ints(-9, 9, 3, 4, 5)),
		unary("a[:1]", func(a node) node { return ops.SliceStep(a, 0, 0, 3, math.MaxInt) }, x),
		unary("a[2:]", func(a node) node { return ops.SliceStep(a, 0, math.MaxInt, math.MinInt, math.MinInt) }, x),
		unary("a.flip(0, 2)", func(a node) node { return ops.Flip(a, 0, -1) }, x),
		unary("a.flip(1).reshape(6, 10).flip(0)", func(a node) node { return ops.Flip(ops.Reshape(ops.Flip(a, 1), 6, 10), 0) }, x),
		unary("a.flip(0) @ a.flip(1).T", func(a node) node { return ops.MatMul(ops.Flip(a, 0), ops.Transpose(ops.Flip(a, 1))) }, floats(3, 4)),
		unary("a.split([1, 0, 3], 1)[2]", func(a node) node { return ops.Split(a, 1, 1, 0, -1)[2] }, x),
		unary("(lambda p: p[0] * p[2] + p[1])(a.split([2, 1, 2], -1))", func(a node) node {
			p := ops.Split(a, -1, 2, -1, 2)
			return ops.Add(ops.Mul(p[0], p[2]), p[1])
		}, x),
		unary("a[:, :2] * a[:, 1:3] + a[:, ::2]", func(a node) node {
			return ops.Add(ops.Mul(ops.Slice(a, 1, 0, 2), ops.Slice(a, 1, 1, 3)), ops.SliceStep(a, 1, 0, 4, 2))
		}, x),
		unary("torch.cat([a])", func(a node) node { return ops.Concat(0, a) }, x),
		unary("torch.cat([a, a.exp(), a], -1)", func(a node) node { return ops.Concat(-1, a, ops.Exp(a), a) }, x),
		ternary("torch.cat([a, b, c], 1)", func(a, b, c node) node { return ops.Concat(1, a, b, c) }, x, floats(3, 0, 5), floats(3, 1, 5)),
		binary("torch.cat([a, b])", func(a, b node) node { return ops.Concat(0, a, b) }, ints(-9, 9, 17), ints(-9, 9, 0)),
		binary("torch.cat([a, b])", func(a, b node) node { return ops.Concat(0, a, b) }, masks(3, 2), masks(1, 2)),
		binary("torch.cat([a, b])", func(a, b node) node { return ops.Concat(0, a, b) }, floats(2, 0), floats(3, 0)),
		unary("F.pad(a, (0, 0, 2, 1), value=-1.5)", func(a node) node { return ops.Pad(a, 1, 2, 1, -1.5) }, x),
		unary("F.pad(a, (0, 3), value=7)", func(a node) node { return ops.Pad(a, -1, 0, 3, 7) }, ints(-9, 9, 2, 3)),
		unary("F.pad(a, (1, 1))", func(a node) node { return ops.Pad(a, -1, 1, 1, 0) }, floats(2, 0)),
		unary("F.one_hot(a, 5)", func(a node) node { return ops.OneHot(a, 5, storage.Int32) }, indices(5, 3, 7)),
		unary("F.one_hot(a, 1)", func(a node) node { return ops.OneHot(a, 1, storage.Bool) }, indices(1)),
		unary("F.one_hot(a, 3)", func(a node) node { return ops.OneHot(a, 3, storage.Uint8) }, indices(3, 0)),
		binary("a * F.one_hot(b, 5)", func(a, b node) node { return ops.Mul(a, ops.OneHot(b, 5, a.DataType())) }, x, indices(5, 3, 4)),
		unary("a.tril()", func(a node) node { return ops.Tril(a, 0) }, masks(4, 4)),
		unary("a.tril()", func(a node) node { return ops.Tril(a, math.MaxInt) }, floats(1, 1)),
		unary("a.triu()", func(a node) node { return ops.Triu(a, 0) }, floats(0, 3)),
		binary("torch.cat([a[:1], torch.cat([a[1:, :1], b, a[1:, 3:]], 1)])", func(a, b node) node { return ops.CopyRegion(a, b, 1, 1) }, x, floats(2, 2, 5)),
		binary("a + 0 * b.sum()", func(a, b node) node { return ops.CopyRegion(a, b, 3) }, floats(3), floats(0)),
		binary("b + 0 * a", func(a, b node) node { return ops.CopyRegion(a, b) }, floats(), floats()),
	}
	for _, s := range [][3]int{{99, -99, -1}, {3, 0, -2}, {-2, -6, -3}, {1, 3, -1}, {-9, 2, -1}, {4, 4, -1}} {
		torch := fmt.Sprintf("a[:, :, list(range(5))[%d:%d:%d]]", s[0], s[1], s[2])
		cases = append(cases, unary(torch, func(a node) node { return ops.SliceStep(a, 2, s[0], s[1], s[2]) }, x))
	}
	for _, a := range []input{floats(), floats(1), floats(37), floats(3, 0), ints(-9, 9, 3, 5), masks(5, 2)} {
		cases = append(cases,
			unary("a.flip(list(range(a.dim())))", func(a node) node { return ops.Flip(a) }, a),
			binary("torch.stack([a, b, a])", func(a, b node) node { return ops.Stack(0, a, b, a) }, a, a),
			binary("torch.stack([a, b], -1)", func(a, b node) node { return ops.Stack(-1, a, b) }, a, a))
	}
	for _, k := range []int{-9, -1, 0, 2, 9} {
		cases = append(cases,
			unary(fmt.Sprintf("a.tril(%d)", k), func(a node) node { return ops.Tril(a, k) }, x),
			unary(fmt.Sprintf("a.triu(%d)", k), func(a node) node { return ops.Triu(a, k) }, floats(5, 3)))
	}
	for axis, size := range x.shape {
		for _, length := range []int{0, 1, 2, size} {
			start, src := indices(size-length+1), floats(3, 4, 5)
			src.shape[axis] = length
			cases = append(cases,
				binary(fmt.Sprintf("a.narrow(%d, int(b), %d)", axis, length), func(a, b node) node { return ops.SliceAt(a, axis, b, length) }, x, start),
				ternary(fmt.Sprintf("a.index_copy(%d, b + torch.arange(%d), c)", axis, length), func(a, b, c node) node { return ops.CopyAt(a, axis, b, c) }, x, start, src))
		}
	}
	return append(cases,
		binary("a.narrow(0, int(b), 3)", func(a, b node) node { return ops.SliceAt(a, 0, b, 3) }, masks(19), indices(17, 1)),
		ternary("a.index_copy(0, b + torch.arange(3), c)", func(a, b, c node) node { return ops.CopyAt(a, 0, b, c) }, ints(-9, 9, 19), indices(17), ints(-9, 9, 3)))
}
