package exec

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// operation is a call of a library, which all steps with its shapes share.
type operation struct {
	once sync.Once
	op   driver.Operation
	err  error
}

// libraries is the lower.Libraries of one program.
type libraries struct {
	gpu   *GPU
	joint *joint // if its plan has totals
	used  []*operation
}

func (l *libraries) prepare(key any, prepare func() (driver.Operation, error)) (driver.Operation, error) {
	g := l.gpu
	o, _ := g.operations.get(key, func() *operation { return new(operation) })
	o.once.Do(func() {
		if o.op, o.err = prepare(); o.op != nil {
			releaseWith(g, o, o.op.Release)
		}
		if o.err != nil && !errors.Is(o.err, driver.ErrDeclined) {
			g.operations.forget(key, o)
		}
	})
	if l.used = append(l.used, o); o.err != nil {
		return nil, o.err
	}
	return o.op, nil
}

func (l *libraries) Product(gemm driver.Gemm) (driver.Operation, error) {
	g := l.gpu
	return l.prepare(gemm, func() (driver.Operation, error) {
		op, err := allocated(g, func() (driver.Operation, error) { return g.blas.Prepare(gemm) })
		if err == nil && gemm.Epilogue == driver.BiasReLU {
			err = g.checkNaN(op, gemm)
		}
		return op, err
	})
}

// checkNaN declines a product whose ReLU turns NaN into a number. cuBLASLt leaves
// that to each of its kernels, so the chosen one runs once, with a bias of NaN.
func (g *GPU) checkNaN(op driver.Operation, gemm driver.Gemm) error {
	size := gemm.Type.Size()
	in, err := g.Pool.Alloc(size * max(gemm.A.Span(gemm.M, gemm.K), gemm.B.Span(gemm.K, gemm.N)))
	if err != nil {
		return err
	}
	defer in.Free()
	out, err := g.Pool.Alloc(size * gemm.C.Span(gemm.M, gemm.N))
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

// suitsDNN reports whether cuDNN can put a convolution on tensor cores. Without them, its
// deterministic algorithms are no faster than Reef's own, and some are twenty times slower.
func suitsDNN(c driver.Conv) bool {
	tensorCores := c.Type != dtype.Compute(c.Type) || c.Type == dtype.Float32 && c.TF32
	return tensorCores && c.In >= driver.MinDNNChannels && c.Out >= 4
}

func (l *libraries) Convolution(c driver.Conv) (driver.WithWorkspace, error) {
	g := l.gpu
	if !g.WantsDNN(c) {
		return nil, driver.ErrDeclined
	}
	dnn, err := g.DNN()
	if err != nil {
		return nil, errors.Join(driver.ErrDeclined, err)
	}
	op, err := l.prepare(c, func() (driver.Operation, error) {
		return allocated(g, func() (driver.Operation, error) { return dnn.Prepare(c) })
	})
	if err != nil {
		return nil, err
	}
	return op.(driver.WithWorkspace), nil
}
