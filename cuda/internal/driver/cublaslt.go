package driver

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// ltFunctions has the entry points of cuBLASLt.
type ltFunctions struct {
	cudaVersion, create, heuristic, matmul          function
	descCreate, descSet, descDestroy                function
	layoutCreate, layoutSet, layoutDestroy          function
	preferenceCreate, preferenceSet, preferenceDrop function
}

func (l *ltFunctions) load(newest int) error {
	return cublasLtLibrary(runtime.GOOS, newest).load(map[string]*function{
		"cublasLtGetCudartVersion": &l.cudaVersion,
		"cublasLtCreate":           &l.create, "cublasLtMatmulAlgoGetHeuristic": &l.heuristic, "cublasLtMatmul": &l.matmul,
		"cublasLtMatmulDescCreate": &l.descCreate, "cublasLtMatmulDescSetAttribute": &l.descSet, "cublasLtMatmulDescDestroy": &l.descDestroy,
		"cublasLtMatrixLayoutCreate": &l.layoutCreate, "cublasLtMatrixLayoutSetAttribute": &l.layoutSet, "cublasLtMatrixLayoutDestroy": &l.layoutDestroy,
		"cublasLtMatmulPreferenceCreate": &l.preferenceCreate, "cublasLtMatmulPreferenceSetAttribute": &l.preferenceSet,
		"cublasLtMatmulPreferenceDestroy": &l.preferenceDrop,
	})
}

// Epilogue is what a Gemm does to its sums. It is a cublasLtEpilogue_t, or zero for nothing.
type Epilogue uint32

// A bias has one element of type Result for each row of C.
const (
	Bias     Epilogue = 4
	BiasReLU Epilogue = 6 // which is not specified for NaN
)

// Constants of cublasLt.h.
const (
	ltTransA, ltTransB        = 3, 4
	ltEpilogue, ltBiasPointer = 7, 8
	ltBatch, ltBatchStride    = 5, 6
	ltWorkspaceBytes          = 1
	ltReductionSchemes        = 3
	ltAlignmentOfA            = 5 // those of B, C and D follow
	ltReduceInComputeType     = 2
)

// ltChoice is cublasLtMatmulHeuristicResult_t.
type ltChoice struct {
	algorithm [8]uint64
	workspace uint64
	status    uint32
	_         [5]uint32 // wavesCount, reserved
}

// ltProduct is the Operation of a Gemm in cuBLASLt.
type ltProduct struct {
	*BLAS
	gemm    Gemm
	desc    uintptr
	layouts [3]uintptr
	choice  ltChoice
}

// setAttribute calls one of cuBLASLt's setters, for which T must have the attribute's size.
func setAttribute[T uint32 | uint64](b *BLAS, setter *function, object, name uintptr, value T) error {
	return b.do(setter, object, name, uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value))
}

// prepareLt takes the heuristic's first choice. Timing several would give other bits from run to run.
func (b *BLAS) prepareLt(g Gemm) (Operation, error) {
	if max(g.M, g.N, g.K, g.Batch, g.A.Lead, g.B.Lead) > math.MaxInt32 {
		return nil, fmt.Errorf("cuBLASLt: %w", ErrDeclined)
	}
	p := &ltProduct{BLAS: b, gemm: g}
	err := p.describe()
	if err == nil {
		err = p.choose()
	}
	if err != nil {
		p.Release()
		return nil, err
	}
	return p, nil
}

func (p *ltProduct) describe() error {
	b, g, lt := p.BLAS, &p.gemm, &p.lt
	compute, scale, _ := g.arithmetic()
	if err := b.do(&lt.descCreate, uintptr(unsafe.Pointer(&p.desc)), compute, uintptr(blasTypes.codes[scale])); err != nil {
		return err
	}
	errs := []error{
		setAttribute(b, &lt.descSet, p.desc, ltTransA, uint32(g.A.operation())),
		setAttribute(b, &lt.descSet, p.desc, ltTransB, uint32(g.B.operation())),
		p.describeMatrix(&p.layouts[0], g.A, g.Type, g.M, g.K),
		p.describeMatrix(&p.layouts[1], g.B, g.Type, g.K, g.N),
		p.describeMatrix(&p.layouts[2], g.C, g.Result, g.M, g.N),
	}
	if g.Epilogue != 0 {
		errs = append(errs, setAttribute(b, &lt.descSet, p.desc, ltEpilogue, uint32(g.Epilogue)),
			// The heuristic learns the bias's alignment from its address, which it does not read.
			setAttribute(b, &lt.descSet, p.desc, ltBiasPointer, b.workspace+uint64(g.BiasAlignment)))
	}
	return errors.Join(errs...)
}

func (p *ltProduct) describeMatrix(layout *uintptr, m Matrix, t dtype.Type, rows, cols int) error {
	if m.Transposed {
		rows, cols = cols, rows
	}
	err := p.do(&p.lt.layoutCreate, uintptr(unsafe.Pointer(layout)), uintptr(blasTypes.codes[t]), uintptr(rows), uintptr(cols), uintptr(m.Lead))
	if err != nil || p.gemm.Batch == 1 {
		return err
	}
	return errors.Join(
		setAttribute(p.BLAS, &p.lt.layoutSet, *layout, ltBatch, uint32(p.gemm.Batch)),
		setAttribute(p.BLAS, &p.lt.layoutSet, *layout, ltBatchStride, uint64(m.Batch)))
}

func (p *ltProduct) choose() error {
	b, g, lt := p.BLAS, &p.gemm, &p.lt
	var preference uintptr
	if err := b.do(&lt.preferenceCreate, uintptr(unsafe.Pointer(&preference))); err != nil {
		return err
	}
	defer lt.preferenceDrop.callHeap(preference)
	errs := []error{setAttribute(b, &lt.preferenceSet, preference, ltWorkspaceBytes, uint64(b.workspaceBytes))}
	if g.Result.Size() < 4 {
		errs = append(errs, setAttribute(b, &lt.preferenceSet, preference, ltReductionSchemes, uint32(ltReduceInComputeType)))
	}
	for i, m := range []Matrix{g.A, g.B, g.C, g.C} {
		errs = append(errs, setAttribute(b, &lt.preferenceSet, preference, uintptr(ltAlignmentOfA+i), uint32(m.Alignment)))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	var found int32
	err := b.do(&lt.heuristic, b.ltHandle, p.desc, p.layouts[0], p.layouts[1], p.layouts[2], p.layouts[2], preference,
		1, uintptr(unsafe.Pointer(&p.choice)), uintptr(unsafe.Pointer(&found)))
	if err == nil && (found == 0 || p.choice.status != 0) {
		err = errors.New("cuBLASLt's heuristic found none")
	}
	return declined(err)
}

func (p *ltProduct) WorkspaceBytes() int { return int(p.choice.workspace) }

func (p *ltProduct) Queue(s Stream, at []uint64) error {
	workspace, bytes, operands := p.workspace, p.workspaceBytes, 3
	if p.gemm.Epilogue != 0 {
		operands++
		if err := p.doHeap(&p.lt.descSet, p.desc, ltBiasPointer, uintptr(unsafe.Pointer(&at[3])), 8); err != nil {
			return err
		}
	}
	if len(at) > operands {
		workspace, bytes = at[operands], p.WorkspaceBytes()
	}
	_, _, alpha := p.gemm.arithmetic()
	return p.doHeap(&p.lt.matmul, p.ltHandle, p.desc, alpha, uintptr(at[0]), p.layouts[0], uintptr(at[1]), p.layouts[1],
		uintptr(unsafe.Pointer(&zero)), uintptr(at[2]), p.layouts[2], uintptr(at[2]), p.layouts[2],
		uintptr(unsafe.Pointer(&p.choice.algorithm)), uintptr(workspace), uintptr(bytes), uintptr(s))
}

func (p *ltProduct) Release() {
	for _, layout := range p.layouts {
		if layout != 0 {
			p.lt.layoutDestroy.callHeap(layout)
		}
	}
	if p.desc != 0 {
		p.lt.descDestroy.callHeap(p.desc)
	}
}
