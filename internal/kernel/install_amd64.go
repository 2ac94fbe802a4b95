//go:build !noasm

package kernel

import (
	"golang.org/x/sys/cpu"

	"github.com/reef-ml/reef/internal/dtype"
)

// Every processor with AVX2 and FMA also has the F16C conversions.
var hasVectors = cpu.X86.HasAVX2 && cpu.X86.HasFMA

// hasAVX512 is also read by the assembly.
var hasAVX512 = cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL

func installOwn() {
	swapPairs, reverse, double, takeEven = swapPairsAVX2, reverseAVX2, doubleAVX2, takeEvenAVX2
	transposeStrip, copyRows, splatRows = transposeStripAVX2, copyRowsAVX2, splatRowsAVX2
	streamLines, prefetchLines = streamLinesAVX2, prefetchLinesAVX2
	vectorRamp, affine, rescale, toBytes = rampAVX2, affineAVX2, rescaleAVX2, toBytesAVX2
	if !hasAVX512 {
		return
	}
	tilings = append(tilings, &tiling{
		rows: 8, bytes: 192, vector: 64, shift: 6, dotRows: 6,
		kernels: [dtype.End][]func(*tileArgs){
			dtype.Float32: {tile1F32x64, tile2F32x64, tile3F32x64}, dtype.Float64: {tile1F64x64, tile2F64x64, tile3F64x64},
			dtype.BFloat16: {tile1BF16x64, tile2BF16x64, tile3BF16x64}, dtype.Float16: {tile1F16x64, tile2F16x64, tile3F16x64},
		},
		packRows:    packers{dtype.Float32: packRowsF32x64, dtype.Float64: packRowsF32x64, dtype.BFloat16: packRowsBF16x64, dtype.Float16: packRowsF16x64},
		packColumns: packers{dtype.Float32: packColumnsF32x64, dtype.BFloat16: packColumnsBF16x64, dtype.Float16: packColumnsF16x64},
		dots:        dotters{dtype.Float32: dotsF32x64, dtype.Float64: dotsF64x64, dtype.BFloat16: dotsBF16x64, dtype.Float16: dotsF16x64},
		sums:        summers{dtype.Float32: sumsF32x64, dtype.Float64: sumsF64x64, dtype.BFloat16: sumsBF16x64, dtype.Float16: sumsF16x64},
	})
	// Intel's processors with AMX are no faster by pairs.
	if cpu.X86.HasAVX512BF16 && cpu.X86.HasAVX512BW && !cpu.X86.HasAMXBF16 {
		pairKernels = pairKernelSet{[]func(*tileArgs){tile1Pairsx64, tile2Pairsx64, tile3Pairsx64}, leastHalfAVX512, zipHalvesAVX512}
	}
	affine, rescale, distantBytes = affineAVX512, rescaleAVX512, 1<<20
	rowKernels = rowKernelSet{shiftedExpx64, scaledx64}
	wideConvTiles = &tileSet{4, 16, winogradInWide, winogradOutWide, [...]tileWidths{
		along: {
			{along6x1Wide, along5x1Wide, along3x1Wide, along1x1Wide},
			{along6x2Wide, along5x2Wide, along3x2Wide, along1x2Wide},
			{along6x3Wide, along5x3Wide, along3x3Wide, along1x3Wide},
			{along6x4Wide, along5x4Wide, along3x4Wide, along1x4Wide},
		},
		across: {
			{across6x1Wide, across5x1Wide, across3x1Wide, across1x1Wide},
			{across6x2Wide, across5x2Wide, across3x2Wide, across1x2Wide},
			{across6x3Wide, across5x3Wide, across3x3Wide, across1x3Wide},
			{across6x4Wide, across5x4Wide, across3x4Wide, across1x4Wide},
		},
		lanewise: {
			{lanewise6x1Wide, lanewise5x1Wide, lanewise3x1Wide, lanewise1x1Wide},
			{lanewise6x2Wide, lanewise5x2Wide, lanewise3x2Wide, lanewise1x2Wide},
			{lanewise6x3Wide, lanewise5x3Wide, lanewise3x3Wide, lanewise1x3Wide},
			{lanewise6x4Wide, lanewise5x4Wide, lanewise3x4Wide, lanewise1x4Wide},
		},
	}, map[[2]int]slides{
		{3, 1}: {slide3By1x7Wide, slide3By1x1Wide},
		{3, 2}: {slide3By2x7Wide, slide3By1x1Wide},
		{5, 1}: {slide5By1x7Wide, slide5By1x1Wide},
		{5, 2}: {slide5By2x7Wide, slide5By1x1Wide},
		{7, 1}: {slide7By1x7Wide, slide7By1x1Wide},
	}}
}

// quantizedSets has the kernels for each kind of processor, the best last.
var quantizedSets = []quantizedSet{
	{
		"AVX2", hasVectors,
		codeKernels{dots: []codeDots{byteDots1Y, byteDots2Y, byteDots3Y}, unpack: byteUnpackY},
		codeKernels{[]codeDots{digitDots1Y, digitDots2Y, digitDots3Y}, nibbleUnpackY, toDigitsY, 2},
		&byteTiling{16, true, []byteTiler{byteTile1Y, byteTile2Y, byteTile4Y}},
	},
	{
		"AVX-512", hasAVX512 && cpu.X86.HasAVX512BW, wideBytes,
		codeKernels{[]codeDots{digitDots1Z, digitDots2Z, digitDots3Z, digitDots4Z}, nibbleUnpackZ, toDigitsZ, 4},
		&byteTiling{32, true, []byteTiler{byteTile1Z, byteTile2Z, byteTile4Z, byteTile8Z}},
	},
	{
		"VNNI", hasAVX512 && cpu.X86.HasAVX512VNNI, wideBytes,
		codeKernels{[]codeDots{vnniDots1Z, vnniDots2Z, vnniDots3Z, vnniDots4Z}, nibbleUnpackZ, toDigitsZ, 4},
		&byteTiling{32, false, []byteTiler{vnniTile1Z, vnniTile2Z, vnniTile4Z, vnniTile8Z}},
	},
}

var wideBytes = codeKernels{dots: []codeDots{byteDots1Z, byteDots2Z, byteDots3Z, byteDots4Z}, unpack: byteUnpackZ}

// vectorPhilox fills a multiple of eight blocks, if it can. It is no variable, as r would then escape to the heap.
func vectorPhilox(r *philoxRun, key, high, low uint64, blocks int) bool {
	if vectorized {
		philoxAVX2(&r[0], key, high, low, blocks)
	}
	return vectorized
}
