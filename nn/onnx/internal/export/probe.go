package export

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

const mixtures = 12 // traces that change all axes at once

// program is a build function, as it was at several sizes of its dynamic axes.
type program struct {
	Model
	axes   []string
	traces [][]int // the sizes of the axes, first in the example
	stairs []stair
	main   *block
}

// probe traces the example, and then other sizes. Those that the model refuses do not count.
func (m Model) probe() *program {
	p := &program{Model: m}
	example := p.findAxes()
	p.main, p.traces = newBlock(must(p.record(example, true))), [][]int{example}
	taken := make([][]int, len(p.axes))
	for axis := range p.axes {
		taken[axis] = p.vary(axis)
	}
	if len(p.axes) > 1 {
		rng := rand.New(rand.NewPCG(0, 0))
		for i := range mixtures {
			sizes := make([]int, len(p.axes))
			for axis, all := range taken {
				sizes[axis] = all[rng.IntN(min(1+i*i, len(all)))] // the first has the smallest of each
			}
			_ = p.try(sizes)
		}
	}
	return p
}

// findAxes checks the inputs, and returns the size of each dynamic axis in the example.
func (p *program) findAxes() (example []int) {
	for _, in := range p.Inputs {
		if in.DataType.Size() == 0 || layout.Check(in.Shape, in.DataType.Size()) != nil || len(in.Axes) > len(in.Shape) {
			fail("the input %q needs a data type, the shape of an example, and no more names than axes; it has %v, %v and %q", in.Name, in.DataType, in.Shape, in.Axes)
		}
		for i, name := range in.Axes {
			if axis := slices.Index(p.axes, name); name != "" && axis < 0 {
				p.axes, example = append(p.axes, name), append(example, in.Shape[i])
			} else if name != "" && example[axis] != in.Shape[i] {
				fail("the axis %q has the size %d, but in the input %q it has %d", name, example[axis], in.Name, in.Shape[i])
			}
		}
	}
	return example
}

// try adds a trace, unless the model refuses the sizes.
func (p *program) try(sizes []int) error {
	t, err := func() (t *bridge.Tape[*graph.Node], err error) {
		defer func() { // the user never ran these sizes
			if r := recover(); r != nil {
				err = fmt.Errorf("panic: %v", r)
			}
		}()
		return p.record(sizes, false)
	}()
	if err != nil {
		return err
	}
	when := fmt.Sprintf("with %s than with %s", p.describe(sizes), p.describe(p.traces[0]))
	if err := attempt(func() { p.main.merge(newBlock(t), when) }); err != nil {
		p.main.merge(newBlock(must(p.record(sizes, true))), when) // fails again, but knows the line
		panic(failure{err})
	}
	p.traces = append(p.traces, sizes)
	return nil
}

func (p *program) record(sizes []int, locate bool) (*bridge.Tape[*graph.Node], error) {
	types, shapes := make([]storage.DataType, len(p.Inputs)), make([][]int, len(p.Inputs))
	for i, in := range p.Inputs {
		types[i], shapes[i] = in.DataType, slices.Clone(in.Shape)
		for j, name := range in.Axes {
			if name != "" {
				shapes[i][j] = sizes[slices.Index(p.axes, name)]
			}
		}
		if err := layout.Check(shapes[i], in.DataType.Size()); err != nil {
			return nil, err
		}
	}
	return graphs.Record(p.Build, types, shapes, locate)
}

func (p *program) describe(sizes []int) string {
	parts := make([]string, len(sizes))
	for axis, n := range sizes {
		parts[axis] = fmt.Sprint(p.axes[axis], "=", n)
	}
	return strings.Join(parts, " and ")
}
