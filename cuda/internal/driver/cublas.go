package driver

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// BLAS is cuBLASLt and cuBLAS on one device. One goroutine at a time may use it.
type BLAS struct {
	context          Context
	handle, ltHandle uintptr
	stream           Stream
	workspace        uint64
	workspaceBytes   int

	statusString, create, setMathMode, setStream, setWorkspace, gemm, gemmBatched function

	lt ltFunctions
}

// Constants of cublas_api.h.
const (
	blasAllocFailed = 3
	// CUBLAS_DEFAULT_MATH, which has no TF32, with CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION.
	blasMathMode    = 16
	blasCompute32   = 68
	blasComputeTF32 = 77
	blasCompute64   = 70
	blasDefaultAlgo = 0xffffffff
)

// The factors alpha and beta. The zero serves both widths.
var (
	one32       = float32(1)
	one64, zero = 1.0, 0.0
)

// LoadBLAS finds the cuBLAS of a major version of CUDA up to newest.
func LoadBLAS(c Context, newest int) (*BLAS, error) {
	b := &BLAS{context: c}
	if err := cublasLibrary(runtime.GOOS, newest).load(map[string]*function{
		"cublasGetStatusString": &b.statusString, "cublasCreate_v2": &b.create, "cublasSetMathMode": &b.setMathMode,
		"cublasSetStream_v2": &b.setStream, "cublasSetWorkspace_v2": &b.setWorkspace,
		"cublasGemmEx_64": &b.gemm, "cublasGemmStridedBatchedEx_64": &b.gemmBatched,
	}); err != nil {
		return nil, err
	}
	return b, b.lt.load(newest)
}

// do and doHeap treat pointers as function's call and callHeap do.
//
//go:uintptrescapes
func (b *BLAS) do(f *function, args ...uintptr) error { return b.doHeap(f, args...) }

func (b *BLAS) doHeap(f *function, args ...uintptr) error {
	if err := b.context.Bind(); err != nil {
		return err
	}
	defer b.context.Unbind()
	switch status := uint32(f.callHeap(args...)); status {
	case 0:
		return nil
	case blasAllocFailed:
		return fmt.Errorf("%s: %w", f.name, ErrOutOfMemory)
	default:
		return fmt.Errorf("%s: %s", f.name, goString(b.statusString.callHeap(uintptr(status))))
	}
}

// start makes cuBLASLt's handle and the workspace, unless an earlier call has. Without a
// workspace of its own, cuBLAS would allocate inside a capture.
func (b *BLAS) start() (err error) {
	if b.ltHandle == 0 {
		if err := b.do(&b.lt.create, uintptr(unsafe.Pointer(&b.ltHandle))); err != nil {
			return err
		}
	}
	if b.workspace != 0 {
		return nil
	}
	if b.workspaceBytes = 4 << 20; b.context.Properties().Arch >= 90 {
		b.workspaceBytes = 32 << 20
	}
	b.workspace, err = b.context.Alloc(b.workspaceBytes)
	return err
}

// startPlain makes cuBLAS's handle, which takes a while and which few programs need.
func (b *BLAS) startPlain() error {
	if b.handle == 0 {
		if err := b.do(&b.create, uintptr(unsafe.Pointer(&b.handle))); err != nil {
			return err
		}
	}
	return b.do(&b.setMathMode, b.handle, blasMathMode)
}

// Matrix is a batch of column-major matrices. Lead and Batch are strides, in elements.
type Matrix struct {
	Transposed  bool
	Lead, Batch int
	Alignment   int // a power of two that divides the address of each
}

func (m *Matrix) operation() uintptr {
	if m.Transposed {
		return 1
	}
	return 0
}

// Span returns the elements of memory that one matrix takes.
func (m *Matrix) Span(rows, cols int) int {
	if m.Transposed {
		return m.Lead * rows
	}
	return m.Lead * cols
}

// Gemm is the product C = A·B of M×K and K×N matrices. Half types are summed in float32.
type Gemm struct {
	Type, Result   dtype.Type // Result is Type, or Float32 for a half type
	Batch, M, N, K int
	A, B, C        Matrix
	TF32           bool // whether Float32 operands may be rounded to it
	Epilogue       Epilogue
	BiasAlignment  int
}

// arithmetic returns the cublasComputeType_t, the type of the factors, and the address of a one of that type.
func (g *Gemm) arithmetic() (compute uintptr, scale dtype.Type, alpha uintptr) {
	if g.Type == dtype.Float64 {
		return blasCompute64, dtype.Float64, uintptr(unsafe.Pointer(&one64))
	}
	if g.Type == dtype.Float32 && g.TF32 {
		return blasComputeTF32, dtype.Float32, uintptr(unsafe.Pointer(&one32))
	}
	return blasCompute32, dtype.Float32, uintptr(unsafe.Pointer(&one32))
}

// Prepare returns the Operation that takes A, B, C and any bias. It declines only an Epilogue.
func (b *BLAS) Prepare(g Gemm) (Operation, error) {
	if err := blasTypes.check(g.Type, g.Result); err != nil {
		return nil, err
	}
	if err := b.start(); err != nil {
		return nil, err
	}
	op, err := b.prepareLt(g)
	if errors.Is(err, ErrDeclined) && g.Epilogue == 0 {
		return &plainProduct{b, g}, b.startPlain()
	}
	return op, err
}

// plainProduct is the Operation of a Gemm in cuBLAS, which splits sizes that are beyond cuBLASLt.
type plainProduct struct {
	blas *BLAS
	Gemm
}

func (*plainProduct) Release() {}

func (p *plainProduct) Queue(s Stream, at []uint64) error {
	b, g := p.blas, &p.Gemm
	if s != b.stream {
		if err := b.doHeap(&b.setStream, b.handle, uintptr(s)); err != nil {
			return err
		}
		// Setting the stream has dropped the workspace.
		if err := b.doHeap(&b.setWorkspace, b.handle, uintptr(b.workspace), uintptr(b.workspaceBytes)); err != nil {
			return err
		}
		b.stream = s
	}
	compute, _, alpha := g.arithmetic()
	t, result, beta := uintptr(blasTypes.codes[g.Type]), uintptr(blasTypes.codes[g.Result]), uintptr(unsafe.Pointer(&zero))
	if g.Batch == 1 {
		return b.doHeap(&b.gemm, b.handle, g.A.operation(), g.B.operation(), uintptr(g.M), uintptr(g.N), uintptr(g.K), alpha,
			uintptr(at[0]), t, uintptr(g.A.Lead),
			uintptr(at[1]), t, uintptr(g.B.Lead), beta,
			uintptr(at[2]), result, uintptr(g.C.Lead), compute, blasDefaultAlgo)
	}
	return b.doHeap(&b.gemmBatched, b.handle, g.A.operation(), g.B.operation(), uintptr(g.M), uintptr(g.N), uintptr(g.K), alpha,
		uintptr(at[0]), t, uintptr(g.A.Lead), uintptr(g.A.Batch),
		uintptr(at[1]), t, uintptr(g.B.Lead), uintptr(g.B.Batch), beta,
		uintptr(at[2]), result, uintptr(g.C.Lead), uintptr(g.C.Batch), uintptr(g.Batch), compute, blasDefaultAlgo)
}
