package lower

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// add adds the steps of a launch.
func (b *builder) add(tasks []*schedule.Task) error {
	switch k := tasks[0].Kernel; {
	case k != nil && k.Op == ir.MatMul:
		return b.addProducts(tasks)
	case k != nil && k.Op != ir.Map && k.Op != ir.Reduce:
		return b.addWhole(tasks[0]) // which is alone in its launch
	}
	if b.group != nil && slices.ContainsFunc(tasks, (*schedule.Task).Publishes) {
		b.shareFaults()
	}
	if len(tasks) > 1 && (!b.General || tasks[0].Commits() && !b.InLoop) && b.addBundle(tasks) {
		return nil
	}
	for _, t := range tasks {
		faults := len(b.Faults)
		k := b.generate(t, len(tasks) == 1)
		if !k.Fits() {
			b.Faults = b.Faults[:faults]
			k = b.generateExact(t, len(tasks) == 1)
		}
		b.launch(k)
	}
	return nil
}

// addBundle adds one step for all tasks, and reports whether it has.
func (b *builder) addBundle(tasks []*schedule.Task) bool {
	faults, kernels := len(b.Faults), make([]codegen.Kernel, len(tasks))
	for i, t := range tasks {
		kernels[i] = b.generateExact(t, false)
	}
	bundle := codegen.Bundle(kernels)
	if b.label = "bundle"; b.General && (b.options.Has == nil || !b.options.Has(bundle.Source(b.label))) {
		b.Faults = b.Faults[:faults]
		return false
	}
	b.launch(bundle)
	return true
}

func (b *builder) generateExact(t *schedule.Task, alone bool) codegen.Kernel {
	defer func(general bool) { b.General = general }(b.General)
	b.General = false
	return b.generate(t, alone)
}

// generate also sets the label.
func (b *builder) generate(t *schedule.Task, alone bool) codegen.Kernel {
	switch k := t.Kernel; {
	case t.Publishes():
		b.label = "publish"
		return codegen.Call("fault.cu", fmt.Sprintf("publish<%d>", VerdictRing), 1, 1, b.Pointer(codegen.Faults), b.Pointer(codegen.Verdicts))
	case t.Products != nil && t.Products.Tiled:
		b.label = "tiles"
		return b.once(t, alone, func() codegen.Kernel { return b.tiles(t.Products) })
	case t.Products != nil:
		b.label = "products"
		return b.once(t, alone, func() codegen.Kernel { return b.Products(t.Products) })
	case t.Rows != nil:
		b.label = "rows"
		return b.once(t, alone, func() codegen.Kernel { return b.Rows(t.Rows) })
	case k.Op == ir.Map:
		b.label, b.commits = "map", b.commits || k.Commit
		return b.once(t, alone, func() codegen.Kernel { return b.Map(k) })
	default:
		b.label = k.Value.Reduction.Kind.String()
		return b.once(t, alone, func() codegen.Kernel { return b.Reduce(k, t.Second, alone) })
	}
}

// written is a kernel, and the buffers of the pattern that it was written for.
type written struct {
	kernel  codegen.Kernel
	buffers []int
}

// once writes the kernel of each pattern only once, unless that gives it codes for faults or scratch memory.
func (b *builder) once(t *schedule.Task, alone bool, write func() codegen.Kernel) codegen.Kernel {
	p := &b.pattern
	p.Set(t, b.Buffers)
	for _, setting := range [...]bool{alone, b.General, len(b.Faults) > 0} {
		p.Key = strconv.AppendBool(p.Key, setting)
	}
	old, ok := b.written[string(p.Key)]
	if !ok || b.options.Afresh {
		buffers := len(b.Buffers)
		k := write()
		if !p.Checks && len(b.Buffers) == buffers {
			b.written[string(p.Key)] = written{k, slices.Clone(p.Buffers)}
		}
		return k
	}
	k := old.kernel
	k.Params = slices.Clone(k.Params)
	for i, param := range k.Params {
		if param.Buffer != codegen.Faults {
			k.Params[i].Buffer = p.Buffers[slices.Index(old.buffers, param.Buffer)]
		}
	}
	return k
}
