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

const (
	farthest = 1<<14 + 1 // of the sizes that are tried, unless the example is near it
	stride   = 8         // sizes on each side of the example, between looks at whether those are enough
	reach    = 128       // from the example, of the run of sizes
	mixtures = 12        // traces that change all axes at once
)

// program is a build function, as it was at several sizes of its dynamic axes.
type program struct {
	Model
	axes   []string
	traces [][]int // the sizes of the axes, first in the example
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

// vary traces other sizes of one axis, and returns in order all that the model takes.
func (p *program) vary(axis int) []int {
	n, first := p.traces[0][axis], len(p.traces)
	tried, taken := map[int]bool{n: true}, []int{n}
	var refusal error
	try := func(size int) {
		if size < 1 || tried[size] || size > max(farthest, 3*n+reach) {
			return
		}
		sizes := slices.Clone(p.traces[0])
		sizes[axis], tried[size] = size, true
		if err := p.try(sizes); err == nil {
			taken = append(taken, size)
		} else if refusal == nil {
			refusal = fmt.Errorf("with %s: %w", p.describe(sizes), err)
		}
	}
	for _, size := range []int{n + 1, 2 * n, 1, 2, 3, n / 2, 3 * n, 16, 65, 256, 8 * n, 1025, 4096, 64 * n, farthest} {
		try(size)
	}
	// Strides make numbers change in steps. The run goes on until it has seen a whole step of each.
	for d := 1; d <= reach; d++ {
		try(n + d)
		if try(n - d); d%stride == 0 && p.hasWholeSteps(axis, first, d) {
			break
		}
	}
	if len(taken) < 3 {
		fail("the axis %q cannot be dynamic: %w", p.axes[axis], refusal)
	}
	return slices.Sorted(slices.Values(taken))
}

// hasWholeSteps reports whether each number that changes in the traces from first on has three values within d of the example.
func (p *program) hasWholeSteps(axis, first, d int) bool {
	n := p.traces[0][axis]
	for s := range p.main.numbers {
		near := []int{s[0]}
		for i := first; i < len(s) && len(near) < 3; i++ {
			if at := p.traces[i][axis]; n-d <= at && at <= n+d && !slices.Contains(near, s[i]) {
				near = append(near, s[i])
			}
		}
		if len(near) < 3 && slices.ContainsFunc(s[first:], func(v int) bool { return v != s[0] }) {
			return false
		}
	}
	return true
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
