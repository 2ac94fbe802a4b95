// Package codegen writes the CUDA source of a plan's kernels. It makes only what
// differs between them, the shapes and the fused expression; the loops around
// these are the hand-written templates in cuda/kernels.
package codegen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reef-ml/reef/internal/dtype"
)

// Kernel is the source of one launch.
type Kernel struct {
	Header       string // the file of cuda/kernels that it needs
	Declarations string // go into a namespace of its own
	Body         string // statements over the parameters p0, p1, ... and the number of the block, block
	Params       []Param

	Blocks, Threads int
	// Resident, unless zero, is the blocks per multiprocessor among which the compiler divides the registers.
	Resident int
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

// Call returns the Kernel that passes its parameters to a device function of the
// header. The function's name may have template arguments.
func Call(header, function string, blocks, threads int, params ...Param) Kernel {
	body := fmt.Sprintf("%s(%s);", function, paramNames(len(params)))
	return Kernel{Header: header, Body: body, Params: params, Blocks: blocks, Threads: threads}
}

// Each returns the Kernel that calls a device function of the header once for each
// index below n, with that index and then its parameters.
func Each(header, function string, n int, params ...Param) Kernel {
	body := fmt.Sprintf("if (const u64 i = u64(blockIdx.x) * %d + threadIdx.x; i < %d) %s(i, %s);", blockThreads, n, function, paramNames(len(params)))
	return Kernel{Header: header, Body: body, Params: params, Blocks: ceilDiv(n, blockThreads), Threads: blockThreads}
}

func (k Kernel) signature() string {
	if k.TakesTable() {
		return fmt.Sprintf("const __grid_constant__ Table<%d> table", len(k.Params))
	}
	params := make([]string, len(k.Params))
	for i, p := range k.Params {
		params[i] = fmt.Sprintf("%s* p%d", p.Type, i)
	}
	return strings.Join(params, ", ")
}

func paramNames(n int) string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("p", i)
	}
	return strings.Join(names, ", ")
}

// TypeName returns the name that prelude.cu has for an element type.
func TypeName(t dtype.Type) string { return typeNames[t] }

var typeNames = [...]string{
	dtype.Bool: "bool", dtype.Uint8: "u8", dtype.Int8: "i8", dtype.Int16: "i16", dtype.Int32: "i32", dtype.Int64: "i64",
	dtype.Float16: "f16", dtype.BFloat16: "bf16", dtype.Float32: "float", dtype.Float64: "double",
}

// Module is the source of all kernels of a program. The zero value is empty.
type Module struct {
	headers []string
	names   map[string]string // by source
	text    strings.Builder
}

// Add returns the name of the kernel's entry point, which begins with label unless
// the module has the same source already.
func (m *Module) Add(label string, k Kernel) string {
	bounds := fmt.Sprint(k.Threads)
	if k.Resident > 0 {
		bounds += fmt.Sprint(", ", k.Resident)
	}
	before := fmt.Sprintf("%sextern \"C\" __global__ void __launch_bounds__(%s) ", k.Declarations, bounds)
	after := fmt.Sprintf("(%s) {\n  [[maybe_unused]] const u32 block = blockIdx.x;\n  %s\n}\n", k.signature(), k.Body)
	if name, ok := m.names[before+after]; ok {
		return name
	}
	if m.names == nil {
		m.names = map[string]string{}
	}
	name := fmt.Sprintf("%s_%d", strings.Map(identifierRune, label), len(m.names))
	m.names[before+after] = name
	if !slices.Contains(m.headers, k.Header) {
		m.headers = append(m.headers, k.Header)
	}
	fmt.Fprintf(&m.text, "\nnamespace of_%s {\n%s%s%s}\n", name, before, name, after)
	return name
}

func identifierRune(r rune) rune {
	if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
		return r
	}
	return '_'
}

// Len returns the number of distinct kernels.
func (m *Module) Len() int { return len(m.names) }

// Source returns the translation unit.
func (m *Module) Source() string {
	var out strings.Builder
	for _, h := range m.headers {
		fmt.Fprintf(&out, "#include %q\n", h)
	}
	return out.String() + m.text.String()
}
