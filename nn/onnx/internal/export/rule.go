package export

import (
	"fmt"
	"slices"

	"github.com/reef-ml/reef/storage"
)

// rules has one for each name by which an op describes its result. The elementwise ones are those of
// package ir. A rule may return any type, which is then cast to that of the step's result.
var rules = map[string]func(*call) []*tensor{}

type rule = func(*call) *tensor

func define(table map[string]rule) {
	for name, r := range table {
		rules[name] = func(c *call) []*tensor { return []*tensor{r(c)} }
	}
}

// call is a step that is being written.
type call struct {
	*emitter
	*step
	args []*tensor
}

func (c *call) require(ok bool, format string, args ...any) {
	if !ok {
		panic(failure{c.fail(fmt.Sprintf(format, args...))})
	}
}

const mustBeStatic = "ONNX needs its settings to be fixed, but one is %s"

// int returns a setting that must not depend on the dynamic axes.
func (c *call) int(i int) int { return c.static(c.settings[i])[0] }

func (c *call) static(list ...size) []int {
	values := make([]int, len(list))
	for i, s := range list {
		if values[i] = s[0]; !s.isStatic() {
			c.require(false, mustBeStatic, examples(c.program, s))
		}
	}
	return values
}

func (c *call) float() float64 {
	if !c.isFloatStatic() {
		c.require(false, mustBeStatic, examples(c.program, c.floats))
	}
	return c.floats[0]
}

// shape returns that of the first result.
func (c *call) shape() []size { return c.out[0].shape }

func sameShape(a, b []size) bool { return slices.EqualFunc(a, b, size.equals) }

func pick(shape []size, axes []int) (picked []size) {
	for _, axis := range axes {
		picked = append(picked, shape[axis])
	}
	return picked
}

func span(from, to int) []int {
	list := make([]int, to-from)
	for i := range list {
		list[i] = from + i
	}
	return list
}

// unhalved casts Float16 to Float32, as Reef does where a square could overflow.
func (c *call) unhalved(t *tensor) *tensor {
	if t.dt == storage.Float16 {
		return c.cast(t, storage.Float32)
	}
	return t
}

// filled returns one value in a shape.
func (c *call) filled(value *tensor, shape ...size) *tensor {
	if len(shape) == 0 {
		return value
	} else if wider[value.dt] != 0 {
		value = c.cast(value, wider[value.dt])
	}
	return c.op("Expand", value, c.sizes(shape...))
}

func (c *call) zero(dt storage.DataType) *tensor { return c.constant(storage.Int(0), dt) }

func (c *call) one(dt storage.DataType) *tensor { return c.constant(storage.Int(1), dt) }

// arange counts in Int64.
func (c *call) arange(n size) *tensor {
	return c.op("Range", c.zero(storage.Int64), c.scalar(n, storage.Int64), 1.0)
}
