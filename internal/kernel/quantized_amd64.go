//go:build !noasm

package kernel

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

type codeDots = func(y, x, codes, scales unsafe.Pointer, yRow, xRow, codesRow, scalesRow, depth, quads int)

// quantizedSets has the kernels for each kind of processor, the best last.
var quantizedSets = []struct {
	name           string
	runs           bool
	bytes, nibbles codeKernels
	tiles          *byteTiling
}{
	{
		"AVX2", cpu.X86.HasAVX2 && cpu.X86.HasFMA,
		codeKernels{[]codeDots{byteDots1Y, byteDots2Y, byteDots3Y}, byteUnpackY}, codeKernels{[]codeDots{nibbleDots1Y, nibbleDots2Y}, nibbleUnpackY},
		&byteTiling{16, true, []byteTiler{byteTile1Y, byteTile2Y, byteTile4Y}},
	},
	{"AVX-512", hasAVX512 && cpu.X86.HasAVX512BW, wideBytes, wideNibbles, &byteTiling{32, true, []byteTiler{byteTile1Z, byteTile2Z, byteTile4Z, byteTile8Z}}},
	{"VNNI", hasAVX512 && cpu.X86.HasAVX512VNNI, wideBytes, wideNibbles, &byteTiling{32, false, []byteTiler{vnniTile1Z, vnniTile2Z, vnniTile4Z, vnniTile8Z}}},
}

var (
	wideBytes   = codeKernels{[]codeDots{byteDots1Z, byteDots2Z, byteDots3Z, byteDots4Z}, byteUnpackZ}
	wideNibbles = codeKernels{[]codeDots{nibbleDots1Z, nibbleDots2Z, nibbleDots3Z, nibbleDots4Z}, nibbleUnpackZ}
)

func init() {
	for _, set := range quantizedSets {
		if !set.runs {
			return
		}
		byteCodes, nibbleCodes, byteTiles, toBytes = set.bytes, set.nibbles, set.tiles, toBytesAVX2
	}
}
