package stock

import (
	"math"
	"slices"
	"unsafe"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// engine is Gorgonia's own, with vector kernels for the in-place arithmetic that its
// solvers do on gradients and their clones. That would otherwise be most of a step.
type engine struct{ tensor.StdEng }

// Accelerate gives a gradient that engine.
func Accelerate(grad gorgonia.Value) {
	if dense, ok := grad.(*tensor.Dense); ok {
		tensor.WithEngine(engine{})(dense)
	}
}

func (e engine) MulScalar(t tensor.Tensor, s any, left bool, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	if out := inPlace(kernel.Mul, t, s, opts); out != nil {
		return out, nil
	}
	return e.StdEng.MulScalar(t, s, left, opts...)
}

func (e engine) AddScalar(t tensor.Tensor, s any, left bool, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	if out := inPlace(kernel.Add, t, s, opts); out != nil {
		return out, nil
	}
	return e.StdEng.AddScalar(t, s, left, opts...)
}

func (e engine) Mul(a, b tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	if out := inPlace(kernel.Mul, a, b, opts); out != nil {
		return out, nil
	}
	return e.StdEng.Mul(a, b, opts...)
}

func (e engine) Div(a, b tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	if out := inPlace(kernel.Div, a, b, opts); out != nil {
		return out, nil
	}
	return e.StdEng.Div(a, b, opts...)
}

func (e engine) Sqrt(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	if out := inPlace(kernel.Sqrt, a, a, opts); out != nil {
		return out, nil
	}
	return e.StdEng.Sqrt(a, opts...)
}

// tile is the number of elements that go through the kernels at a time.
const tile = 1024

// inPlace applies f to a and b, which is a number or a tensor. It overwrites a with
// the result, or adds that to the tensor of WithIncr. For any other use it returns nil.
func inPlace(f *kernel.Family, a tensor.Tensor, b any, opts []tensor.FuncOpt) tensor.Tensor {
	o, t, out := tensor.ParseFuncOpts(opts...), types[a.Dtype()], a
	if o.Incr() != nil {
		out = o.Incr()
	}
	x, dst := memory(a, a), memory(out, a)
	if o.Safe() && o.Incr() == nil || o.Reuse() != nil || t != dtype.Float32 && t != dtype.Float64 || x == nil || dst == nil || a.Size() < tile {
		return nil
	}
	var y []byte
	args, size := kernel.Args{N: tile}, t.Size()
	switch b := b.(type) {
	case float32:
		if t == dtype.Float32 {
			args.Src[1] = ir.Uniform(t, uint64(math.Float32bits(b)))
		}
	case float64:
		if t == dtype.Float64 {
			args.Src[1] = ir.Uniform(t, math.Float64bits(b))
		}
	case tensor.Tensor:
		y = memory(b, a)
	}
	if y == nil && args.Src[1].Ptr == nil {
		return nil
	}
	// A kernel works on whole groups of lanes, so a last, shorter tile goes through copies.
	scratch := kernel.Aligned(4 * tile * size)
	operand := func(slot int, all []byte, at int) kernel.Operand {
		part := all[at:]
		if len(part) < tile*size {
			part = scratch[slot*tile*size:]
			copy(part, all[at:])
		}
		return kernel.Operand{Ptr: kernel.Pointer(part), Mask: kernel.Varying}
	}
	for at := 0; at < len(x); at += tile * size {
		if args.Src[0] = operand(0, x, at); y != nil {
			args.Src[1] = operand(1, y, at)
		}
		result := operand(2, dst, at)
		if args.Dst = result.Ptr; o.Incr() == nil {
			f[t](&args)
		} else {
			args.Dst = unsafe.Pointer(&scratch[3*tile*size])
			f[t](&args)
			kernel.Add[t](&kernel.Args{Dst: result.Ptr, N: tile, Src: [3]kernel.Operand{result, {Ptr: args.Dst, Mask: kernel.Varying}}})
		}
		if len(dst)-at < tile*size {
			copy(dst[at:], scratch[2*tile*size:])
		}
	}
	return out
}

// memory returns the bytes of t if it is a plain row-major Dense with the shape and type of like.
func memory(t, like tensor.Tensor) []byte {
	d, ok := t.(*tensor.Dense)
	if !ok || d.Dtype() != like.Dtype() || !slices.Equal(d.Shape(), like.Shape()) {
		return nil
	}
	if d.IsView() || d.RequiresIterator() || d.DataOrder().IsColMajor() || !d.IsNativelyAccessible() {
		return nil
	}
	return d.Raw
}
