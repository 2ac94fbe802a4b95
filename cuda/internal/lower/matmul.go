package lower

import (
	"errors"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
)

// product is out = x·y, whose layouts are as in a plan's MatMul, and which may be Float32 for half operands.
type product struct {
	out, x, y plan.Access
	tf32      bool
	epilogue  *schedule.Epilogue // nil, or one that hasEpilogue has accepted
}

func (b *builder) productOf(t *schedule.Task) product {
	return product{t.Kernel.Out, t.Kernel.In[0], t.Kernel.In[1], b.tf32.Products, t.Epilogue}
}

// multiply adds the step for a product.
func (b *builder) multiply(p product) error {
	op, err := b.libraries.Product(b.gemm(p))
	operands := []Operand{b.operand(p.y), b.operand(p.x), b.operand(p.out)}
	if p.epilogue != nil {
		operands = append(operands, b.operand(p.epilogue.Bias))
	}
	b.call(op, operands...)
	return err
}

// addProducts adds products that have nothing to do with each other. All but the first get a workspace of their own.
func (b *builder) addProducts(tasks []*schedule.Task) error {
	branch := 0
	for i, t := range tasks {
		if err := b.multiply(b.productOf(t)); err != nil {
			return err
		}
		s := b.steps[len(b.steps)-1]
		op, ok := s.Library.(driver.WithWorkspace)
		if branch++; !ok || i == 0 {
			branch = 0
			continue
		}
		s.Branch, s.Operands = branch, append(s.Operands, b.workspace(op))
	}
	return nil
}

// hasEpilogue accepts a task that fails for another reason than its epilogue, so that multiply reports that.
func (b *builder) hasEpilogue(t *schedule.Task) bool {
	_, err := b.libraries.Product(b.gemm(b.productOf(t)))
	return !errors.Is(err, driver.ErrDeclined)
}

// gemm describes outᵀ = yᵀ·xᵀ, since row-major matrices are their own transposes to cuBLAS.
func (b *builder) gemm(p product) driver.Gemm {
	shape := p.out.Layout.Shape
	g := driver.Gemm{
		Type: b.Buffers[p.x.Buffer].Type, Result: b.Buffers[p.out.Buffer].Type, Batch: shape[0], M: shape[2], N: shape[1], K: p.x.Layout.Shape[2],
		A: b.matrix(p.y), B: b.matrix(p.x), C: b.matrix(p.out), TF32: p.tf32,
	}
	if e := p.epilogue; e != nil {
		if g.Epilogue, g.BiasAlignment = driver.Bias, alignment(b.operand(e.Bias).Offset|b.Buffers[e.Bias.Buffer].Stride); e.ReLU {
			g.Epilogue = driver.BiasReLU
		}
	}
	return g
}

func (b *builder) matrix(a plan.Access) driver.Matrix {
	l, offset := a.Layout, b.operand(a).Offset|b.Buffers[a.Buffer].Stride
	if l.Shape[0] > 1 {
		offset |= l.Strides[0] * b.Buffers[a.Buffer].Type.Size()
	}
	m := driver.Matrix{Lead: l.Strides[1], Batch: l.Strides[0], Alignment: alignment(offset)}
	if l.Strides[2] != 1 || l.Strides[1] < l.Shape[2] {
		m.Transposed, m.Lead = true, l.Strides[2]
	}
	return m
}

// alignment returns the power of two that divides the address of an offset, wherever its buffer lies.
func alignment(offset int) int {
	offset |= mem.Alignment
	return offset & -offset
}
