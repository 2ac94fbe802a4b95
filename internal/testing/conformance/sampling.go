package conformance

import (
	"fmt"
	"strings"

	"github.com/reef-ml/reef/ops"
)

func init() { table("sampling", samplingCases) }

func samplingCases() (cases []opCase) {
	modes := map[string]ops.Interpolation{
		"nearest": ops.Nearest, "nearest-exact": ops.NearestExact, "linear": ops.Linear, "bilinear": ops.Linear, "trilinear": ops.Linear, "bicubic": ops.Cubic,
	}
	resize := func(mode, settings string, x input, sizes []int, opts ...ops.SampleOption) {
		torch := fmt.Sprintf("F.interpolate(a, %s, mode='%s', %s)", strings.ReplaceAll(fmt.Sprint(sizes), " ", ", "), mode, settings)
		cases = append(cases, unary(torch, func(a node) node { return ops.Interpolate(a, modes[mode], sizes, opts...) }, x))
	}
	image := floats(1, 2, 4, 7)
	for _, sizes := range [][]int{{8, 14}, {7, 3}, {1, 7}, {3, 2}} {
		resize("nearest", "", image, sizes)
		resize("nearest-exact", "", image, sizes)
		for _, mode := range []string{"bilinear", "bicubic"} {
			resize(mode, "", image, sizes)
			resize(mode, "align_corners=True", image, sizes, ops.AlignCorners())
			resize(mode, "antialias=True", image, sizes, ops.Antialias())
		}
	}
	resize("bilinear", "align_corners=True, antialias=True", image, []int{6, 3}, ops.AlignCorners(), ops.Antialias())
	resize("bilinear", "", floats(0, 2, 1, 3), []int{2, 5})
	resize("linear", "", floats(2, 2, 5), []int{8})
	resize("trilinear", "", floats(1, 1, 2, 1, 4), []int{3, 2, 3})

	for name, padding := range map[string]ops.SampleOption{"zeros": nil, "border": ops.BorderPadding(), "reflection": ops.ReflectionPadding()} {
		for aligned, corners := range map[string]ops.SampleOption{"False": nil, "True": ops.AlignCorners()} {
			sample := func(mode string, x, grid input) {
				torch := fmt.Sprintf("F.grid_sample(a, b, '%s', '%s', %s)", mode, name, aligned)
				cases = append(cases, binary(torch, func(a, b node) node { return ops.GridSample(a, b, modes[mode], padding, corners) }, x, grid))
			}
			for _, mode := range []string{"nearest", "bilinear", "bicubic"} {
				sample(mode, floats(2, 4, 3, 5), input{"float", []int{2, 3, 4, 2}, -55, 55})
			}
			sample("bilinear", floats(1, 2, 2, 1, 3), input{"float", []int{1, 2, 2, 3, 3}, -40, 40})
		}
	}

	for mode, pad := range map[string]func(x node, axis, before, after int) node{
		"reflect": ops.ReflectPad, "replicate": ops.ReplicatePad, "circular": ops.CircularPad,
	} {
		cases = append(cases, unary(fmt.Sprintf("F.pad(a, (3, 1, 0, 2), '%s')", mode), func(a node) node { return pad(pad(a, -1, 3, 1), 1, 0, 2) }, floats(2, 3, 4)))
	}
	return cases
}
