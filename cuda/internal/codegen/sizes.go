package codegen

import (
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/reef-ml/reef/internal/layout"
)

// Sizes is the struct that a template takes, while it is being written. In the exact
// form its sizes are constants, and in the general form they come from the kernel's
// parameters, so that the source is the same for any of them. See kernels/sizes.cu.
type Sizes struct {
	general bool
	index   string // the type Index
	numbers []uint64
	members strings.Builder
}

// Sizes starts a struct whose Index is u32 or u64.
func (g *Generator) Sizes(index string) *Sizes { return &Sizes{general: g.General, index: index} }

// Printf adds members that are fixed in both forms. A kernel is compiled for each value that they have.
func (s *Sizes) Printf(format string, args ...any) { fmt.Fprintf(&s.members, format, args...) }

func (s *Sizes) write(parts ...string) { write(&s.members, parts...) }

// Fixed adds a number that is a constant in both forms.
func (s *Sizes) Fixed(typ, name string, n int) {
	s.write("  static constexpr ", typ, " ", name, " = ", strconv.Itoa(n), ";\n")
}

// Size adds a number that may vary with the shapes.
func (s *Sizes) Size(typ, name string, n int) {
	if s.general {
		s.write("  const ", typ, " ", name, " = ", s.number(uint64(n)), ";\n")
	} else {
		s.Fixed(typ, name, n)
	}
}

// Flag is Size for a bool.
func (s *Sizes) Flag(name string, set bool) {
	n := 0
	if set {
		n = 1
	}
	s.Size("bool", name, n)
}

// Divisor is Size for an Index that is divided by.
func (s *Sizes) Divisor(name string, n int) {
	if s.general {
		s.write("  const Divisor<Index> ", name, s.divisor(n), ";\n")
	} else {
		s.Fixed("Index", name, n)
	}
}

// number returns an expression of type u64.
func (s *Sizes) number(n uint64) string {
	if !s.general {
		return "0x" + strconv.FormatUint(n, 16) + "ull"
	}
	s.numbers = append(s.numbers, n)
	return "n" + strconv.Itoa(len(s.numbers)-1)
}

// divisor returns the initialiser of a Divisor.
func (s *Sizes) divisor(n int) string {
	factor, shift := reciprocal(uint64(max(n, 1)), s.index == "u64")
	return "{Index(" + s.number(uint64(n)) + "), Index(" + s.number(factor) + "), u32(" + s.number(uint64(shift)) + ")}"
}

// reciprocal returns the numbers for which n / d is (n + the high half of n·factor) >> shift, in words of
// 32 or 64 bits. They make up 2^(bits+shift) / d, rounded up, as in Granlund and Montgomery's method.
func reciprocal(d uint64, wide bool) (factor uint64, shift int) {
	shift = bits.Len64(d - 1)
	if factor, _ = bits.Div64(1<<shift-d, 0, d); !wide {
		factor >>= 32
	}
	return factor + 1, shift
}

// declaration returns the finished struct, which begins with some pointers, and the expression that makes one.
func (s *Sizes) declaration(name string, params []Param) (declaration, value string) {
	fields := declare(params, len(s.numbers), "; ")
	if fields != "" {
		fields = "  " + fields + ";\n"
	}
	return "struct " + name + " {\n  using Index = " + s.index + ";\n  static constexpr bool Exact = " + strconv.FormatBool(!s.general) + ";\n" +
		fields + s.members.String() + "};\n", name + "{" + arguments(len(params), len(s.numbers)) + "}"
}

// Call returns the Kernel that passes the struct, whose name is G, and its parameters to a device
// function of the header. The function's name may have template arguments.
func (s *Sizes) Call(header, function string, blocks, threads int, params ...Param) Kernel {
	declaration, g := s.declaration("G", nil)
	return Kernel{
		Header: header, Declarations: declaration, Body: function + "(" + g + ", " + arguments(len(params), 0) + ");",
		Params: params, Numbers: slices.Clip(s.numbers), Blocks: blocks, Threads: threads,
	}
}

// Each is Call for a function that runs once for each index below n, which it takes after the struct.
func (s *Sizes) Each(header, function string, n int, params ...Param) Kernel {
	declaration, g := s.declaration("G", nil)
	own := Sizes{general: s.general, numbers: slices.Clip(s.numbers)}
	body := fmt.Sprintf("if (const u64 i = u64(block) * %d + threadIdx.x; i < %s) %s(%s, i, %s);",
		blockThreads, own.number(uint64(n)), function, g, arguments(len(params), 0))
	return Kernel{
		Header: header, Declarations: declaration, Body: body,
		Params: params, Numbers: own.numbers, Blocks: layout.CeilDiv(n, blockThreads), Threads: blockThreads,
	}
}
