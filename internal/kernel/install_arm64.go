//go:build !noasm

package kernel

import "golang.org/x/sys/cpu"

// Go needs NEON of every arm64 processor.
const hasVectors = true

// hasBF16 is read by the assembly.
var hasBF16 = detectBF16()

func installOwn() {
	swapPairs, reverse, double, takeEven = swapPairsNEON, reverseNEON, doubleNEON, takeEvenNEON
	transposeStrip, copyRows, splatRows = transposeStripNEON, copyRowsNEON, splatRowsNEON
	streamLines, prefetchLines = streamLinesNEON, prefetchLinesNEON
	vectorRamp, affine, rescale, toBytes = rampNEON, affineNEON, rescaleNEON, toBytesNEON
}

// quantizedSets has the kernels for each kind of processor, the best last.
var quantizedSets = []quantizedSet{
	{"NEON", true, neonBytes, neonNibbles, &byteTiling{16, true, []byteTiler{byteTile1NEON, byteTile2NEON, byteTile4NEON}}},
	{"DotProd", cpu.ARM64.HasASIMDDP, neonBytes, neonNibbles, &byteTiling{16, false, []byteTiler{dotTile1NEON, dotTile2NEON, dotTile4NEON}}},
}

var (
	neonBytes   = codeKernels{dots: []codeDots{byteDots1NEON, byteDots2NEON, byteDots3NEON}, unpack: byteUnpackNEON}
	neonNibbles = codeKernels{dots: []codeDots{nibbleDots1NEON, nibbleDots2NEON}, unpack: nibbleUnpackNEON}
)

func vectorPhilox(r *philoxRun, key, high, low uint64, blocks int) bool {
	philoxNEON(&r[0], key, high, low, blocks)
	return true
}
