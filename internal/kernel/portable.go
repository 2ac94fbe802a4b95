//go:build !(amd64 || arm64) || noasm

package kernel

func vectorPhilox(*philoxRun, uint64, uint64, uint64, int) bool { return false }

// Without assembly no step chains, and the maps run one after another.
var linkCodes map[string]uint16

func runChain(*link, *Operand, int, int) {}
