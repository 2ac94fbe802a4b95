// Package plan turns the values of a program into a list of fused kernels over
// buffers in one arena. It knows no device.
package plan

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Plan is a program ready for a device to compile. Its kernels run in order.
type Plan struct {
	Buffers []Buffer
	Kernels []*Kernel
	Arena   int  // bytes, once the device has placed the buffers
	IsBody  bool // whether it is the inside of a Group
	TF32    TF32
}

// TF32 says which work may round Float32 operands to 11 significant bits.
type TF32 struct{ Products, Convolutions bool }

// Arena is the Slot of a Buffer that holds an intermediate value.
const Arena = -1

// Buffer is contiguous memory: a tensor that the caller binds to a slot, or a part of the arena.
type Buffer struct {
	Type   dtype.Type
	Len    int
	Slot   int
	Offset int // in the arena, in bytes; a multiple of 256
	// Stride is zero, unless a device has noted that a loop moves the buffer. It then is only as aligned as so many bytes.
	Stride int
}

// Bytes returns the size of the buffer.
func (b Buffer) Bytes() int { return b.Len * b.Type.Size() }

// Access is a view of a buffer, given by its index in Plan.Buffers.
type Access struct {
	Buffer int
	Layout layout.Layout
}

// Kernel is one pass over memory.
//
// A Map runs Code for each index below N and writes its Stores. A Reduce does
// the same for the row-major indices of [Outer, Len, Inner], folds the last
// instruction's results over Len, and writes [Outer, Inner] results to Out.
// A MatMul has In and Out of rank 3: Out is contiguous, and each matrix of In
// has either contiguous rows or contiguous columns, as BLAS requires. Its buffers
// have its type, or halves if the target WidensOperands. A Call has
// contiguous In and Out in the shapes of its value's arguments and result.
type Kernel struct {
	Op    ir.Op     // Map, Reduce, MatMul, Call or Grouped
	Value *ir.Value // for all but Map and Grouped; only its Outline
	Group Group

	N      int
	Code   []Instr
	Stores []Store

	Outer, Len, Inner int

	In  []Access
	Out Access

	// IsPart marks a Map whose first Store fills a part of a buffer, of which no element is written twice before it is read.
	IsPart bool

	// Commit marks the Maps that assign variables, which come last and must have
	// no effect after a fault. One may store to a buffer that it loads, but only
	// to the element that it loaded, and never to one that a later kernel reads.
	Commit bool
	// Updates marks a Map that replaces some elements of a buffer, which earlier kernels may have
	// read or written. It has one Store, and does not read that buffer.
	Updates bool
	// Undoes is nil, or a kernel that updated a variable before the call was sure to succeed. This
	// one then is among the last Commits, and runs instead of the others if the call fails after that one began.
	Undoes *Kernel
}

// Grouped is the Op of a kernel that has a Group.
const Grouped = ir.Call + 1

// Group is kernels that count as one: a Loop, or a run that a device has joined in a way of its own.
type Group interface {
	Step
	// String names it in one line.
	String() string
	// Listing returns the lines that show what it does with the buffers of its plan.
	Listing(outer *Plan) string
}

// Instr computes one element from those of earlier instructions.
type Instr struct {
	// Op is Param for a load, or Const, Iota, Cast, Map, Require or Gather.
	Op   ir.Op
	Type dtype.Type
	Args []int
	// Access takes the kernel's index to the element to load, or to the value of
	// an Iota; its layout is coalesced. A Gather uses only its Buffer.
	Access Access

	Bits  uint64
	Fn    *ir.Fn
	Fault ir.Fault
}

// Store writes the results of an instruction. Its layout is coalesced.
type Store struct {
	Instr int
	Access
	// Shift, unless zero, counts from 1 to an Int64 load or constant that is added to each position.
	// Only a kernel that Updates has one. It may then write an element several times, with one value.
	Shift int
}

// Reads returns the buffers that the kernel reads, possibly with repeats.
func (k *Kernel) Reads() (buffers []int) {
	if k.Op == Grouped {
		return k.Group.Reads()
	}
	buffers = make([]int, 0, min(len(k.Code), 8)+len(k.In))
	for i := range k.Code {
		if in := &k.Code[i]; in.Op == ir.Param || in.Op == ir.Gather {
			buffers = append(buffers, in.Access.Buffer)
		}
	}
	for _, in := range k.In {
		buffers = append(buffers, in.Buffer)
	}
	return buffers
}

// Writes returns the buffers that the kernel writes.
func (k *Kernel) Writes() (buffers []int) {
	if k.Op == Grouped {
		return k.Group.Writes()
	}
	if k.Op != ir.Map {
		return []int{k.Out.Buffer}
	}
	for _, s := range k.Stores {
		buffers = append(buffers, s.Buffer)
	}
	return buffers
}

// Binding sends a value to the tensor in a slot.
type Binding struct {
	Slot  int
	Value *ir.Value
}

// Build plans a program. The slots of outputs are written and share memory with
// no other; those of assignments may also be the slots of Params.
func Build(target ir.Target, outputs, assignments []Binding) *Plan {
	return build(target, outputs, assignments, false)
}

// BuildBody is Build for the inside of a loop. Nothing reads its slots after a failure, so a failed run may leave them partly assigned.
func BuildBody(target ir.Target, outputs, assignments []Binding) *Plan {
	return build(target, outputs, assignments, true)
}

func build(target ir.Target, outputs, assignments []Binding, isBody bool) *Plan {
	if target.ChannelsLast {
		outputs, assignments = arranged(target, outputs, assignments)
	}
	p := newPlanner(target, outputs, assignments, isBody).withRecomputation(outputs, assignments)
	p.fuse()
	p.emit()
	undos := p.logUpdates()
	p.stageUpdates()
	p.protectCommits()
	p.Kernels = append(p.Kernels, undos...)
	p.detach()
	return p.Plan
}

// arranged returns the bindings of the program that ir.Arrange makes.
func arranged(target ir.Target, outputs, assignments []Binding) (_, _ []Binding) {
	all := slices.Concat(outputs, assignments)
	roots := make([]*ir.Value, len(all))
	for i, b := range all {
		roots[i] = b.Value
	}
	for i, v := range ir.Arrange(target, roots) {
		all[i].Value = v
	}
	return all[:len(outputs):len(outputs)], all[len(outputs):]
}
