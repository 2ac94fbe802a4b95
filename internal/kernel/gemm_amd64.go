//go:build !noasm

package kernel

import "github.com/reef-ml/reef/internal/dtype"

func installProducts() {
	type (
		packers = [dtype.End]func(*packArgs)
		dotters = [dtype.End]func(*dotArgs)
	)
	const f32, f64, bf16, f16 = dtype.Float32, dtype.Float64, dtype.BFloat16, dtype.Float16
	bandPackers[3], bandPackers[4], bandPackers[6], bandPackers[8] = packBand24, packBand32, packBand48, packBand64
	tilings = append(tilings, &tiling{
		rows: 6, bytes: 64, vector: 32, shift: 5, dotRows: 3,
		kernels: [dtype.End][]func(*tileArgs){
			f32: {tile1F32x32, tile2F32x32}, f64: {tile1F64x32, tile2F64x32},
			bf16: {tile1BF16x32, tile2BF16x32}, f16: {tile1F16x32, tile2F16x32},
		},
		packRows:    packers{f32: packRowsF32x32, f64: packRowsF32x32, bf16: packRowsBF16x32, f16: packRowsF16x32},
		packColumns: packers{f32: packColumnsF32x32, bf16: packColumnsBF16x32, f16: packColumnsF16x32},
		dots:        dotters{f32: dotsF32x32, f64: dotsF64x32, bf16: dotsBF16x32, f16: dotsF16x32},
	})
	if hasAVX512 {
		tilings = append(tilings, &tiling{
			rows: 8, bytes: 192, vector: 64, shift: 6, dotRows: 6,
			kernels: [dtype.End][]func(*tileArgs){
				f32: {tile1F32x64, tile2F32x64, tile3F32x64}, f64: {tile1F64x64, tile2F64x64, tile3F64x64},
				bf16: {tile1BF16x64, tile2BF16x64, tile3BF16x64}, f16: {tile1F16x64, tile2F16x64, tile3F16x64},
			},
			packRows:    packers{f32: packRowsF32x64, f64: packRowsF32x64, bf16: packRowsBF16x64, f16: packRowsF16x64},
			packColumns: packers{f32: packColumnsF32x64, bf16: packColumnsBF16x64, f16: packColumnsF16x64},
			dots:        dotters{f32: dotsF32x64, f64: dotsF64x64, bf16: dotsBF16x64, f16: dotsF16x64},
		})
	}
	tiles = tilings[len(tilings)-1]
}
