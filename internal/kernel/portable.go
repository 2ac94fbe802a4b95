//go:build !(amd64 || arm64) || noasm

package kernel

func vectorPhilox(*philoxRun, uint64, uint64, uint64, int) bool { return false }

// Without assembly no step chains, and the maps run one after another.
var linkCodes map[string]uint16

func outside(_, _ *int64, _ int, _, _ int64) {}

func runChain(*link, *Operand, int, int) {}

// Other kernels are called by name, so that only the programs that use them link them. Nothing calls these stand-ins.
var (
	mulVecF64    func(a pointer, stride, rows, bytes int, y, x pointer)
	addRowsF64   func(a pointer, stride, rows, bytes int, y, factors pointer, step int)
	addOutersF64 func(a pointer, stride, rows, bytes int, p, x, q, y pointer)
	divideF64    func(x pointer, n int, divisor float64)
	rotateF64    func(row pointer, step int, turns pointer, count int)
	dealF64      func(memory, places, rows pointer, stride, cols int, factor float64)
	collectF64   func(memory, places, rows pointer, stride, cols int)
	multiplyF64  func(dst, to, src, from, factors pointer, count int)
	untangleF64  func(memory, ups, downs, twists pointer, count int)

	butterflies2, butterflies3, butterflies4, butterflies5, butterflies7, butterflies11, butterflies13 func(x pointer, span, groups int, roots, twiddles pointer)
)
