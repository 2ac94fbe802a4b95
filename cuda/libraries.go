package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// libraries prepares the calls that one program makes to NVIDIA's libraries.
type libraries interface {
	// product returns driver.ErrDeclined only for an epilogue.
	product(g driver.Gemm) (driver.Operation, error)
	// convolution returns driver.ErrDeclined if cuDNN is missing, or is not the way to compute it.
	convolution(c driver.Conv) (driver.Convolution, error)
}

// operations is the libraries of a device. Steps with equal shapes share an operation.
type operations struct {
	gpu      *gpu
	prepared map[any]driver.Operation
}

func (o *operations) prepare(key any, prepare func() (driver.Operation, error)) (driver.Operation, error) {
	if op := o.prepared[key]; op != nil {
		return op, nil
	}
	op, err := prepare()
	if err == nil {
		o.prepared[key] = op
	}
	return op, err
}

// release needs gpu.queue.
func (o *operations) release() {
	for _, op := range o.prepared {
		op.Release()
	}
}

func (o *operations) product(gemm driver.Gemm) (driver.Operation, error) {
	g := o.gpu
	return o.prepare(gemm, func() (driver.Operation, error) {
		op, err := allocated(g, func() (driver.Operation, error) { return g.blas.Prepare(gemm) })
		if err == nil && gemm.Epilogue == driver.BiasReLU {
			if err = g.checkNaN(op, gemm); err != nil {
				op.Release()
			}
		}
		return op, err
	})
}

// checkNaN declines a product whose ReLU turns NaN into a number. cuBLASLt leaves
// that to each of its kernels, so the chosen one runs once, with a bias of NaN.
func (g *gpu) checkNaN(op driver.Operation, gemm driver.Gemm) error {
	size := gemm.Type.Size()
	in, err := g.pool.Alloc(size * max(gemm.A.Span(gemm.M, gemm.K), gemm.B.Span(gemm.K, gemm.N)))
	if err != nil {
		return err
	}
	defer in.Free()
	out, err := g.pool.Alloc(size * gemm.C.Span(gemm.M, gemm.N))
	if err != nil {
		return err
	}
	defer out.Free()
	column := bytes.Repeat([]byte{0xff}, size*gemm.M) // NaN, whatever else the operands hold
	if err := g.allocating(func() error {
		return errors.Join(g.Upload(g.stream, in.Address(), column), g.Zero(g.stream, out.Address(), size),
			op.Queue(g.stream, []uint64{in.Address(), in.Address(), out.Address(), in.Address()}))
	}); err != nil {
		return err
	}
	first := kernel.Aligned(size)
	if err := g.Download(g.stream, first, out.Address()); err != nil {
		return err
	}
	result := float64(*(*float32)(kernel.Pointer(first)))
	if gemm.Type == dtype.Float64 {
		result = *(*float64)(kernel.Pointer(first))
	}
	if !math.IsNaN(result) {
		return fmt.Errorf("cuBLASLt's ReLU turns NaN into %v: %w", result, driver.ErrDeclined)
	}
	return nil
}
