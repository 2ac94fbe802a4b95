//go:build (amd64 || arm64) && !noasm

package kernel

import "github.com/reef-ml/reef/internal/dtype"

type (
	packers    = [dtype.End]func(*packArgs)
	dotters    = [dtype.End]func(*dotArgs)
	summers    = [dtype.End]func(*tileArgs)
	tileWidths = [][len(tileHeights)]func(*convArgs)
)

func installProducts() {
	rowKernels = rowKernelSet{shiftedExpx32, scaledx32}
	bandPackers[3], bandPackers[4], bandPackers[6], bandPackers[8] = packBand24, packBand32, packBand48, packBand64
	tilings = append(tilings, &tiling{
		rows: 6, bytes: 64, vector: 32, shift: 5, dotRows: 3,
		kernels: [dtype.End][]func(*tileArgs){
			dtype.Float32: {tile1F32x32, tile2F32x32}, dtype.Float64: {tile1F64x32, tile2F64x32},
			dtype.BFloat16: {tile1BF16x32, tile2BF16x32}, dtype.Float16: {tile1F16x32, tile2F16x32},
		},
		packRows:    packers{dtype.Float32: packRowsF32x32, dtype.Float64: packRowsF32x32, dtype.BFloat16: packRowsBF16x32, dtype.Float16: packRowsF16x32},
		packColumns: packers{dtype.Float32: packColumnsF32x32, dtype.BFloat16: packColumnsBF16x32, dtype.Float16: packColumnsF16x32},
		dots:        dotters{dtype.Float32: dotsF32x32, dtype.Float64: dotsF64x32, dtype.BFloat16: dotsBF16x32, dtype.Float16: dotsF16x32},
		sums:        summers{dtype.Float32: sumsF32x32, dtype.Float64: sumsF64x32, dtype.BFloat16: sumsBF16x32, dtype.Float16: sumsF16x32},
	})
}

func installConvolutions() {
	vectorPools = [PoolSpread][2]func(*poolArgs){
		PoolMax: {poolMax16, poolMax8}, PoolScatter: {poolScatter16, poolScatter8}, PoolAverage: {poolAverage16, poolAverage8},
	}
	convTiles[dtype.Float32] = &tileSet{4, 8, winogradInF32, winogradOutF32, [...]tileWidths{
		along: {
			{along6x1F32, along5x1F32, along3x1F32, along1x1F32},
			{along6x2F32, along5x2F32, along3x2F32, along1x2F32},
		},
		across: {
			{across6x1F32, across5x1F32, across3x1F32, across1x1F32},
			{across6x2F32, across5x2F32, across3x2F32, across1x2F32},
		},
		lanewise: {
			{lanewise6x1F32, lanewise5x1F32, lanewise3x1F32, lanewise1x1F32},
			{lanewise6x2F32, lanewise5x2F32, lanewise3x2F32, lanewise1x2F32},
		},
	}, map[[2]int]slides{
		{3, 1}: {slide3By1x7F32, slide3By1x1F32},
		{3, 2}: {slide3By2x7F32, slide3By1x1F32},
		{5, 1}: {slide5By1x7F32, slide5By1x1F32},
		{5, 2}: {slide5By2x7F32, slide5By1x1F32},
		{7, 1}: {slide7By1x7F32, slide7By1x1F32},
	}}
	convTiles[dtype.Float64] = &tileSet{8, 4, nil, nil, [...]tileWidths{
		along: {
			{along6x1F64, along5x1F64, along3x1F64, along1x1F64},
			{along6x2F64, along5x2F64, along3x2F64, along1x2F64},
		},
		across: {
			{across6x1F64, across5x1F64, across3x1F64, across1x1F64},
			{across6x2F64, across5x2F64, across3x2F64, across1x2F64},
		},
		lanewise: {
			{lanewise6x1F64, lanewise5x1F64, lanewise3x1F64, lanewise1x1F64},
			{lanewise6x2F64, lanewise5x2F64, lanewise3x2F64, lanewise1x2F64},
		},
	}, nil}
}

// quantizedSet is the kernels for one kind of processor.
type quantizedSet struct {
	name           string
	runs           bool
	bytes, nibbles codeKernels
	tiles          *byteTiling
}

func installQuantized() {
	for _, set := range quantizedSets {
		if !set.runs {
			return
		}
		byteCodes, nibbleCodes, byteTiles = set.bytes, set.nibbles, set.tiles
	}
}
