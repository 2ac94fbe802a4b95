package conformance

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/layout"
)

// stockStep applies a stock op to x, with random settings and new operands. It returns nil if x does not suit it.
type stockStep func(p *stockProgram, x stockNode) stockNode

type (
	stockUnary  = func(x stockNode) (stockNode, error)
	stockBinary = func(x, y stockNode) (stockNode, error)
)

func plain(op stockUnary) stockStep {
	return func(_ *stockProgram, x stockNode) stockNode { return must(op(x)) }
}

// bounded applies op to numbers from -1 to 1.
func bounded(op stockUnary) stockStep {
	return func(_ *stockProgram, x stockNode) stockNode { return must(op(must(gorgonia.Sin(x)))) }
}

// positive returns numbers from 1 to 3.
func (p *stockProgram) positive(x stockNode) stockNode {
	return must(gorgonia.Add(must(gorgonia.Sin(x)), p.number(2)))
}

func onPositive(op stockUnary) stockStep {
	return func(p *stockProgram, x stockNode) stockNode { return must(op(p.positive(x))) }
}

// paired gives op a second operand, which is a scalar or like x, on either side.
func paired(op func(p *stockProgram, x, y stockNode) (stockNode, error)) stockStep {
	return func(p *stockProgram, x stockNode) stockNode {
		shape := x.Shape()
		if p.rng.IntN(3) == 0 {
			shape = nil
		}
		y := p.param(1, shape...)
		if p.rng.IntN(2) == 0 {
			x, y = y, x
		}
		return must(op(p, x, y))
	}
}

func arithmetic(op stockBinary) stockStep {
	return paired(func(_ *stockProgram, x, y stockNode) (stockNode, error) { return op(x, y) })
}

func masking(compare func(x, y stockNode, same bool) (stockNode, error)) stockStep {
	return func(p *stockProgram, x stockNode) stockNode {
		return must(gorgonia.HadamardProd(x, must(compare(x, p.input(p.dt, p.normal(1, x.Shape()...)), true))))
	}
}

// ranked limits a step to some ranks.
func ranked(least, most int, step stockStep) stockStep {
	return func(p *stockProgram, x stockNode) stockNode {
		if x.Dims() < least || x.Dims() > most {
			return nil
		}
		return step(p, x)
	}
}

func broadcasting(op func(x, y stockNode, left, right []byte) (stockNode, error)) stockStep {
	return ranked(2, 4, func(p *stockProgram, x stockNode) stockNode {
		shape, axes := x.Shape(), []byte{}
		for _, axis := range slices.Sorted(slices.Values(p.rng.Perm(x.Dims())[:1+p.rng.IntN(x.Dims()-1)])) {
			shape[axis], axes = 1, append(axes, byte(axis))
		}
		if x.Dims() == 4 && axes[len(axes)-1] == 2 {
			return nil // the gradient is one of the tape machine's wrong sums
		}
		if p.rng.IntN(2) == 0 {
			return must(op(p.param(1, shape...), x, axes, nil))
		}
		return must(op(x, p.param(1, shape...), nil, axes))
	})
}

func reducing(op func(x stockNode, axes ...int) (stockNode, error)) stockStep {
	return ranked(1, 3, func(p *stockProgram, x stockNode) stockNode {
		return must(op(x, slices.Sorted(slices.Values(p.rng.Perm(x.Dims())[:p.rng.IntN(x.Dims()+1)]))...))
	})
}

func normalizing(op func(x stockNode, axes ...int) (stockNode, error)) stockStep {
	return ranked(1, 4, func(p *stockProgram, x stockNode) stockNode {
		return must(op(must(gorgonia.Add(x, p.param(1, x.Shape()...))), p.rng.IntN(x.Dims())))
	})
}

// window returns the size, padding and stride of a window that fits an image at least twice.
func (p *stockProgram) window(x stockNode) (size tensor.Shape, padding, stride []int) {
	for _, n := range x.Shape()[2:] {
		k := 1 + p.rng.IntN(min(n-1, 3))
		pad := p.rng.IntN(k/2 + 1)
		size, padding, stride = append(size, k), append(padding, pad), append(stride, 1+p.rng.IntN(min(n+2*pad-k, 2)))
	}
	return size, padding, stride
}

func (p *stockProgram) size() int { return 2 + p.rng.IntN(4) }

// stockSteps are those that the tape machine gets right.
var stockSteps = map[string]stockStep{
	"Abs": plain(gorgonia.Abs), "Neg": plain(gorgonia.Neg), "Sin": plain(gorgonia.Sin), "Cos": plain(gorgonia.Cos),
	"Tanh": plain(gorgonia.Tanh), "Sigmoid": plain(gorgonia.Sigmoid), "Rectify": plain(gorgonia.Rectify),
	"Softplus": bounded(gorgonia.Softplus), "Mish": bounded(gorgonia.Mish), "Exp": bounded(gorgonia.Exp), "Expm1": bounded(gorgonia.Expm1),
	"Square": bounded(gorgonia.Square), "Cube": bounded(gorgonia.Cube),
	"Log": onPositive(gorgonia.Log), "Log1p": onPositive(gorgonia.Log1p),
	"Sqrt": onPositive(gorgonia.Sqrt), "Inverse": onPositive(gorgonia.Inverse),
	"LeakyRelu": plain(func(x stockNode) (stockNode, error) { return gorgonia.LeakyRelu(x, 0.125) }),
	"Sign, Floor and Ceil": func(p *stockProgram, x stockNode) stockNode {
		y := p.input(p.dt, p.normal(2, x.Shape()...))
		steps := must(gorgonia.ReduceAdd(gorgonia.Nodes{must(gorgonia.Sign(y)), must(gorgonia.Floor(y)), must(gorgonia.Ceil(y))}))
		return must(gorgonia.Add(x, steps))
	},

	"Add": arithmetic(gorgonia.Add), "Sub": arithmetic(gorgonia.Sub), "HadamardProd": arithmetic(gorgonia.HadamardProd),
	"Div": paired(func(p *stockProgram, x, y stockNode) (stockNode, error) { return gorgonia.Div(x, p.positive(y)) }),
	"Pow": paired(func(p *stockProgram, x, y stockNode) (stockNode, error) {
		return gorgonia.Pow(p.positive(x), must(gorgonia.Cos(y)))
	}),
	"MinBetween": ranked(1, 4, func(p *stockProgram, x stockNode) stockNode {
		return must(gorgonia.MinBetween(x, p.param(1, x.Shape()...)))
	}),
	"MaxBetween": ranked(1, 4, func(p *stockProgram, x stockNode) stockNode {
		return must(gorgonia.MaxBetween(x, p.param(1, x.Shape()...)))
	}),
	"Lt": masking(gorgonia.Lt), "Lte": masking(gorgonia.Lte), "Gt": masking(gorgonia.Gt), "Gte": masking(gorgonia.Gte),
	"Eq": masking(gorgonia.Eq), "Ne": masking(gorgonia.Ne),

	"BroadcastAdd": broadcasting(gorgonia.BroadcastAdd), "BroadcastSub": broadcasting(gorgonia.BroadcastSub),
	"BroadcastHadamardProd": broadcasting(gorgonia.BroadcastHadamardProd),

	"Sum": reducing(gorgonia.Sum), "Mean": reducing(gorgonia.Mean),
	"Max": func(p *stockProgram, x stockNode) stockNode {
		if x.Dims() < 1 || x.Dims() > 3 {
			return nil
		}
		return reducing(gorgonia.Max)(p, must(gorgonia.Add(x, p.param(1, x.Shape()...)))) // without ties
	},
	"SoftMax": normalizing(gorgonia.SoftMax), "LogSoftMax": normalizing(gorgonia.LogSoftMax),

	"Mul by a matrix": ranked(1, 2, func(p *stockProgram, x stockNode) stockNode {
		if p.rng.IntN(2) == 0 {
			return must(gorgonia.Mul(p.param(0.5, p.size(), x.Shape()[0]), x))
		}
		return must(gorgonia.Mul(x, p.param(0.5, x.Shape()[x.Dims()-1], p.size())))
	}),
	"Mul by a vector": ranked(1, 2, func(p *stockProgram, x stockNode) stockNode {
		return must(gorgonia.Mul(x, p.param(0.5, x.Shape()[x.Dims()-1])))
	}),
	"BatchedMatMul": ranked(3, 4, func(p *stockProgram, x stockNode) stockNode {
		shape, last := x.Shape(), x.Dims()-1
		shape[last-1], shape[last] = shape[last], p.size()
		return must(gorgonia.BatchedMatMul(x, p.param(0.5, shape...)))
	}),
	"Tensordot": ranked(2, 3, func(p *stockProgram, x stockNode) stockNode {
		axis := p.rng.IntN(x.Dims())
		return must(gorgonia.Tensordot([]int{axis}, []int{1}, x, p.param(0.5, p.size(), x.Shape()[axis])))
	}),

	"Transpose": ranked(2, 4, func(p *stockProgram, x stockNode) stockNode {
		return must(gorgonia.Transpose(x, p.rng.Perm(x.Dims())...))
	}),
	"Reshape": ranked(2, 4, func(p *stockProgram, x stockNode) stockNode {
		shape, cut := x.Shape(), 1+p.rng.IntN(x.Dims()-1)
		// The tape machine overwrites a value that is still needed if it was reshaped, so it gets copies.
		y := must(gorgonia.Reshape(must(gorgonia.Mul(x, p.number(2))), tensor.Shape{layout.Count(shape[cut:]), layout.Count(shape[:cut])}))
		return must(gorgonia.Mul(y, p.number(0.5)))
	}),
	"Slice": ranked(1, 4, func(p *stockProgram, x stockNode) stockNode {
		ranges := make([]tensor.Slice, 1+p.rng.IntN(x.Dims()))
		size := x.Shape()[len(ranges)-1]
		start := p.rng.IntN(size)
		ranges[len(ranges)-1] = gorgonia.S(start, start+1+p.rng.IntN(size-start))
		return must(gorgonia.Slice(x, ranges...))
	}),
	"Concat": ranked(1, 4, func(p *stockProgram, x stockNode) stockNode {
		shape, axis := x.Shape(), p.rng.IntN(x.Dims())
		shape[axis] = p.size()
		return must(gorgonia.Concat(axis, p.param(1, shape...), x))
	}),

	"Conv2d": ranked(4, 4, func(p *stockProgram, x stockNode) stockNode {
		size, padding, stride := p.window(x)
		dilation := []int{1, 1}
		if x.Shape()[3] >= 2*size[1]+1 {
			dilation[1] = 2
		}
		convolve := func(filters int) stockNode {
			return must(gorgonia.Conv2d(x, p.param(0.3, filters, x.Shape()[1], size[0], size[1]), size, padding, stride, dilation))
		}
		if p.rng.IntN(2) == 0 {
			return must(gorgonia.Concat(1, convolve(2), convolve(3)))
		}
		return convolve(p.size())
	}),
	"MaxPool2D": ranked(4, 4, func(p *stockProgram, x stockNode) stockNode {
		size, padding, stride := p.window(x)
		return must(gorgonia.MaxPool2D(must(gorgonia.Add(x, p.param(1, x.Shape()...))), size, padding, stride))
	}),
	"BatchNorm": func(p *stockProgram, x stockNode) stockNode {
		if x.Dims() != 2 && x.Dims() != 4 {
			return nil
		}
		shape := []int{1, x.Shape()[1], 1, 1}[:x.Dims()]
		y, _, _, _, err := gorgonia.BatchNorm(x, p.param(1, shape...), p.param(1, shape...), 0.25, 0.125)
		return must(y, err)
	},
}
