// Package codegen writes the CUDA source of a plan's kernels. It makes only what
// differs between them, the sizes and the fused expression; the loops around
// these are the hand-written templates in cuda/kernels.
package codegen

import (
	"strconv"
	"strings"

	"github.com/reef-ml/reef/internal/dtype"
)

// Kernel is the source of one launch.
type Kernel struct {
	Header       string // the file of cuda/kernels that it needs
	Declarations string // go into a namespace of its own
	Body         string // statements over the parameters p0, p1, ... and n0, n1, ..., and the number of the block, block
	Params       []Param
	Numbers      []uint64 // the sizes of the general form, which follow the Params

	Blocks, Threads int
	// MaxThreads, unless zero, bounds the Threads of other launches of the same source.
	MaxThreads int
	// Resident, unless zero, is the blocks per multiprocessor among which the compiler divides the registers.
	Resident int
	// Cluster, if above one, is how many neighbouring blocks run at once, and can read each other's shared memory.
	Cluster int
	// SharedBytes is the dynamic shared memory of a block.
	SharedBytes int
	// MaxSharedBytes, unless zero, bounds that of other launches of the same source.
	MaxSharedBytes int
	// Follows says that the Body calls prelude.cu's follow itself, which otherwise comes first.
	Follows bool
	// StartsLate says that it is not launched before the kernel before it has ended.
	StartsLate bool
	// Cooperates says that its blocks wait for each other, so the driver must run them all at once.
	Cooperates bool
	// Sibling, unless nil, returns a kernel that other shapes are likely to need beside this one, or in its place.
	Sibling func() Kernel
}

// Param is a pointer that a Kernel takes.
type Param struct {
	Type   string // of what it points at
	Buffer int    // an index into the plan's Buffers, or one of the constants
	Offset int    // in bytes
}

// The Buffer of a Param that points at the device's Faults, or its ring of Verdicts.
const (
	Faults = -1 - iota
	Verdicts
)

// Fits reports whether the arguments stay within the 4 KiB that CUDA allows a kernel.
func (k Kernel) Fits() bool { return 8*(len(k.Params)+len(k.Numbers)) <= 4096 }

// Call returns the Kernel that passes its parameters to a device function of the
// header. The function's name may have template arguments.
func Call(header, function string, blocks, threads int, params ...Param) Kernel {
	return Kernel{Header: header, Body: function + "(" + arguments(len(params), 0) + ");", Params: params, Blocks: blocks, Threads: threads}
}

func (k Kernel) signature() string {
	if k.TakesTable() {
		return "const __grid_constant__ Table<" + strconv.Itoa(len(k.Params)) + "> table"
	}
	return declare(k.Params, len(k.Numbers), ", ")
}

// declare lists parameters with their types.
func declare(params []Param, numbers int, separator string) string {
	var out strings.Builder
	for i, p := range params {
		write(&out, separator, p.Type, "* p", strconv.Itoa(i))
	}
	for i := range numbers {
		write(&out, separator, "u64 n", strconv.Itoa(i))
	}
	return strings.TrimPrefix(out.String(), separator)
}

// arguments lists the names of so many parameters.
func arguments(params, numbers int) string {
	var out strings.Builder
	for i := range params {
		write(&out, ", p", strconv.Itoa(i))
	}
	for i := range numbers {
		write(&out, ", n", strconv.Itoa(i))
	}
	return strings.TrimPrefix(out.String(), ", ")
}

// write stands in for Fprintf, which would take most of the time that a new shape costs.
func write(out *strings.Builder, parts ...string) {
	for _, part := range parts {
		out.WriteString(part)
	}
}

// TypeName returns the name that prelude.cu has for an element type.
func TypeName(t dtype.Type) string { return typeNames[t] }

var typeNames = [...]string{
	dtype.Bool: "bool", dtype.Uint8: "u8", dtype.Int8: "i8", dtype.Int16: "i16", dtype.Int32: "i32", dtype.Int64: "i64",
	dtype.Float16: "f16", dtype.BFloat16: "bf16", dtype.Float32: "float", dtype.Float64: "double",
}
