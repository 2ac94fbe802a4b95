package conformance

import (
	"fmt"

	"github.com/reef-ml/reef/ops"
)

func init() {
	table("convolutions", convCases)
	table("pools", poolCases)
}

type window = ops.WindowOption

func convCases() []opCase {
	convs := map[string]func(x, w node, opts ...window) node{
		"conv1d": ops.Conv1D, "conv2d": ops.Conv2D, "conv_transpose1d": ops.ConvTranspose1D, "conv_transpose2d": ops.ConvTranspose2D,
		"conv3d": ops.Conv3D, "conv_transpose3d": ops.ConvTranspose3D,
	}
	row := func(name, settings string, x, w input, opts ...window) opCase {
		return binary(fmt.Sprintf("F.%s(a, b, %s)", name, settings), func(a, b node) node { return convs[name](a, b, opts...) }, x, w)
	}
	return []opCase{
		row("conv2d", "", floats(2, 3, 5, 4), small(2, 3, 3, 2)),
		row("conv2d", "", floats(2, 3, 3), small(3, 2, 3, 3)),
		row("conv2d", "", floats(1, 1, 1, 1), small(1, 1, 1, 1)),
		row("conv2d", "", floats(3, 5, 2, 3), small(7, 5, 1, 1)),
		row("conv2d", "padding=1", floats(0, 2, 4, 4), small(3, 2, 3, 3), ops.Padding(1)),
		row("conv2d", "padding=1", floats(2, 2, 5, 7), small(3, 2, 3, 3), ops.Padding(1)),
		row("conv2d", "padding=3", floats(1, 2, 1, 2), small(2, 2, 7, 7), ops.Padding(3)),
		row("conv2d", "padding=(3, 2)", floats(1, 2, 2, 3), small(2, 2, 2, 1), ops.Padding(3, 2)),
		row("conv2d", "stride=3", floats(2, 2, 7, 6), small(2, 2, 2, 2), ops.Stride(3)),
		row("conv2d", "padding=2, dilation=2", floats(1, 2, 5, 5), small(2, 2, 3, 3), ops.Padding(2), ops.Dilation(2)),
		row("conv2d", "padding=1, groups=3", floats(2, 3, 4, 5), small(3, 1, 3, 3), ops.Padding(1), ops.Groups(3)),
		row("conv2d", "stride=(2, 1), padding=(1, 2), dilation=(1, 3), groups=2", floats(2, 4, 6, 5), small(6, 2, 3, 2),
			ops.Stride(2, 1), ops.Padding(1, 2), ops.Dilation(1, 3), ops.Groups(2)),
		row("conv3d", "", floats(2, 3, 4, 3), small(2, 2, 2, 3, 1)),
		row("conv3d", "padding=1", floats(0, 1, 2, 2, 2), small(2, 1, 3, 3, 3), ops.Padding(1)),
		row("conv3d", "stride=(2, 1, 2), padding=(2, 0, 1), dilation=(2, 1, 1), groups=2", floats(2, 4, 4, 3, 3), small(2, 2, 3, 2, 2),
			ops.Stride(2, 1, 2), ops.Padding(2, 0, 1), ops.Dilation(2, 1, 1), ops.Groups(2)),
		row("conv_transpose3d", "", floats(2, 2, 3, 2), small(2, 2, 2, 1, 2)),
		row("conv_transpose3d", "stride=(3, 1, 2), padding=(1, 0, 1), output_padding=(2, 0, 1), dilation=(2, 1, 1), groups=2", floats(2, 2, 2, 2, 2), small(2, 2, 2, 1, 3),
			ops.Stride(3, 1, 2), ops.Padding(1, 0, 1), ops.OutputPadding(2, 0, 1), ops.Dilation(2, 1, 1), ops.Groups(2)),
		row("conv1d", "", floats(3, 7), small(2, 3, 3)),
		row("conv1d", "padding=2", floats(2, 2, 19), small(3, 2, 5), ops.Padding(2)),
		row("conv1d", "stride=2, padding=3, dilation=2, groups=2", floats(2, 2, 9), small(4, 1, 3),
			ops.Stride(2), ops.Padding(3), ops.Dilation(2), ops.Groups(2)),
		row("conv_transpose2d", "", floats(2, 3, 2), small(2, 3, 2, 3)),
		row("conv_transpose2d", "stride=2", floats(0, 2, 3, 3), small(2, 1, 2, 2), ops.Stride(2)),
		row("conv_transpose2d", "stride=3", floats(1, 1, 1, 2), small(1, 2, 2, 2), ops.Stride(3)),
		row("conv_transpose2d", "padding=1", floats(2, 2, 3, 5), small(2, 3, 3, 3), ops.Padding(1)),
		row("conv_transpose2d", "stride=2, padding=1, output_padding=(1, 0), groups=2", floats(2, 4, 3, 3), small(4, 3, 3, 3),
			ops.Stride(2), ops.Padding(1), ops.OutputPadding(1, 0), ops.Groups(2)),
		row("conv_transpose1d", "stride=2, padding=1", floats(2, 3, 5), small(3, 2, 4), ops.Stride(2), ops.Padding(1)),
		row("conv_transpose1d", "dilation=3, padding=4, output_padding=2", floats(1, 2, 5), small(2, 2, 3),
			ops.Dilation(3), ops.Padding(4), ops.OutputPadding(2)),
	}
}

func poolCases() []opCase {
	pools := map[string]func(x node, size int, opts ...window) node{
		"max_pool1d": ops.MaxPool1D, "max_pool2d": ops.MaxPool2D, "avg_pool1d": ops.AvgPool1D, "avg_pool2d": ops.AvgPool2D,
		"max_pool3d": ops.MaxPool3D, "avg_pool3d": ops.AvgPool3D,
	}
	row := func(name string, size int, settings string, x input, opts ...window) opCase {
		return unary(fmt.Sprintf("F.%s(a, %d, %s)", name, size, settings), func(a node) node { return pools[name](a, size, opts...) }, x)
	}
	ties := input{"float", []int{2, 5, 6}, 1, 3}
	cases := []opCase{
		row("max_pool2d", 2, "", ties),
		row("max_pool2d", 3, "stride=1", ties, ops.Stride(1)),
		row("max_pool2d", 2, "stride=(1, 2), dilation=(3, 2)", floats(1, 2, 6, 7), ops.Stride(1, 2), ops.Dilation(3, 2)),
		row("max_pool1d", 3, "stride=1, padding=1, dilation=2", floats(2, 2, 7), ops.Stride(1), ops.Padding(1), ops.Dilation(2)),
		row("avg_pool2d", 3, "stride=2, padding=1, ceil_mode=True, count_include_pad=False", floats(2, 6, 5),
			ops.Stride(2), ops.Padding(1), ops.CeilMode(), ops.ExcludePadding()),
		row("avg_pool1d", 4, "stride=1, padding=2, count_include_pad=False", floats(2, 3), ops.Stride(1), ops.Padding(2), ops.ExcludePadding()),
		unary("F.max_pool1d(F.pad(a, (2, 2), value=-inf), 3, 1, dilation=2)",
			func(a node) node { return ops.MaxPool1D(a, 3, ops.Stride(1), ops.Padding(2), ops.Dilation(2)) }, floats(2, 5)),
		row("max_pool3d", 2, "stride=1, dilation=(2, 1, 1)", input{"float", []int{1, 4, 3, 3}, 1, 3}, ops.Stride(1), ops.Dilation(2, 1, 1)),
		row("avg_pool3d", 3, "stride=2, padding=1, count_include_pad=False", floats(2, 4, 3, 5), ops.Stride(2), ops.Padding(1), ops.ExcludePadding()),
		unary("F.adaptive_avg_pool3d(a, (3, 1, 2))", func(a node) node { return ops.AdaptiveAvgPool3D(a, 3, 1, 2) }, floats(2, 5, 3, 4)),
		unary("F.adaptive_max_pool3d(a, (3, 1, 2))", func(a node) node { return ops.AdaptiveMaxPool3D(a, 3, 1, 2) }, floats(2, 5, 3, 4)),
		row("avg_pool2d", 6, "", floats(1, 1, 6, 12)),
	}
	for _, kind := range []string{"max", "avg"} {
		one, two, three := kind+"_pool1d", kind+"_pool2d", kind+"_pool3d"
		cases = append(cases,
			row(two, 2, "", floats(2, 2, 5, 7)),
			row(two, 2, "", floats(0, 2, 4, 4)),
			row(two, 1, "", floats(1, 1, 1)),
			row(two, 2, "stride=3", floats(2, 6, 7), ops.Stride(3)),
			row(two, 3, "stride=2, padding=1", floats(1, 2, 7, 6), ops.Stride(2), ops.Padding(1)),
			row(two, 3, "stride=2, padding=1, ceil_mode=True", floats(2, 6, 5), ops.Stride(2), ops.Padding(1), ops.CeilMode()),
			row(two, 2, "padding=(1, 0), ceil_mode=True", floats(2, 3, 1), ops.Padding(1, 0), ops.CeilMode()),
			unary("F."+two+"(a, (3, 2))", func(a node) node { return pools[two](a, 3, ops.KernelWidth(2)) }, floats(2, 7, 5)),
			row(three, 3, "stride=2, padding=1, ceil_mode=True", floats(1, 2, 4, 3, 4), ops.Stride(2), ops.Padding(1), ops.CeilMode()),
			unary("F."+three+"(a, (1, 3, 2))", func(a node) node { return pools[three](a, 3, ops.KernelDepth(1), ops.KernelWidth(2)) }, floats(1, 2, 6, 5)),
			row(one, 3, "", floats(2, 2, 10)),
			row(one, 3, "stride=2, padding=1, ceil_mode=True", floats(2, 8), ops.Stride(2), ops.Padding(1), ops.CeilMode()))
	}
	for _, out := range [][2]int{{1, 1}, {3, 4}, {2, 7}, {9, 5}} {
		h, w := out[0], out[1]
		cases = append(cases,
			unary(fmt.Sprintf("F.adaptive_avg_pool2d(a, (%d, %d))", h, w), func(a node) node { return ops.AdaptiveAvgPool2D(a, h, w) }, floats(1, 2, 6, 7)),
			unary(fmt.Sprintf("F.adaptive_max_pool2d(a, (%d, %d))", h, w), func(a node) node { return ops.AdaptiveMaxPool2D(a, h, w) }, floats(2, 6, 7)),
			unary(fmt.Sprintf("F.adaptive_avg_pool1d(a, %d)", w), func(a node) node { return ops.AdaptiveAvgPool1D(a, w) }, floats(2, 6)),
			unary(fmt.Sprintf("F.adaptive_max_pool1d(a, %d)", w), func(a node) node { return ops.AdaptiveMaxPool1D(a, w) }, floats(2, 1, 10)))
	}
	return append(cases, unary("F.adaptive_avg_pool2d(a, 1)", func(a node) node { return ops.AdaptiveAvgPool2D(a, 1, 1) }, floats(0, 2, 7, 7)))
}
