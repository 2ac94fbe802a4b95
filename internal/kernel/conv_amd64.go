//go:build !noasm

package kernel

import (
	"golang.org/x/sys/cpu"

	"github.com/reef-ml/reef/internal/dtype"
)

func init() {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return
	}
	vectorPools = [PoolSpread][2]func(*poolArgs){
		PoolMax: {poolMax16, poolMax8}, PoolScatter: {poolScatter16, poolScatter8}, PoolAverage: {poolAverage16, poolAverage8},
	}
	vectorRamp, affine = rampAVX2, affineAVX2
	type widths = [][len(tileHeights)]func(*convArgs)
	convTiles[dtype.Float32] = &tileSet{4, 8, winogradInF32, winogradOutF32, [...]widths{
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
	}}
	convTiles[dtype.Float64] = &tileSet{8, 4, nil, nil, [...]widths{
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
	}}
	if hasAVX512 {
		affine = affineAVX512
		wideConvTiles = &tileSet{4, 16, winogradInWide, winogradOutWide, [...]widths{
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
		}}
	}
}
