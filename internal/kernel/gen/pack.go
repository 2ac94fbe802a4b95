package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// rowPacker deals each row of the source out to panels of so many vectors.
func rowPacker(f format, vectors int) {
	args := beginProduct("packRows"+f.suffix, "packArgs")
	dst, src, depth, next, panelBytes := args.load("dst"), args.load("src"), args.load("depth"), args.lookahead(), args.load("dstStride")
	while("rows", depth, 1, func() {
		next.burst("row")
		from, to := copyOf(src), copyOf(dst)
		while("panels", args.load("panels"), 1, func() {
			for i := range vectors {
				build.VMOVUPS(f.fetch(operand.Mem{Base: from, Disp: i * f.storedBytes()}), operand.Mem{Base: to, Disp: i * vectorBytes})
			}
			build.ADDQ(operand.U32(vectors*f.storedBytes()), from)
			build.ADDQ(panelBytes, to)
		})
		build.ADDQ(args("srcStride"), src)
		build.ADDQ(operand.U32(vectors*vectorBytes), dst)
	})
	next.save()
	finish()
}

// columnPacker transposes squares of 4-byte words, which may be pairs of halves. Loads put the same
// 16 bytes of every fourth column into one register, which leaves a 4×4 transpose in each of its lanes.
func columnPacker(f format) {
	args := beginProduct("packColumns"+f.suffix, "packArgs")
	src, dst, depth, next := newStrided(args.load("src"), args.load("srcStride")), args.load("dst"), args.load("depth"), args.lookahead()
	dstRow, lanes := args.load("dstStride"), vectorBytes/16
	while("squares", depth, vectorBytes/f.stored, func() {
		next.burst("square")
		quads, from := make([][4]op, lanes), strided{top: copyOf(src.top), stride: src.stride, triple: src.triple}
		for lane := range lanes {
			for col := range 4 {
				for q := range quads {
					switch m := from.row(col).Offset(16 * q); {
					case lane > 0 && vectorBytes == 64:
						build.VINSERTF32X4(operand.U8(lane), m, quads[q][col], quads[q][col])
					case lane > 0:
						build.VINSERTF128(operand.U8(lane), m, quads[q][col], quads[q][col])
					case vectorBytes == 64:
						quads[q][col] = newVector()
						build.VBROADCASTF32X4(m, quads[q][col])
					default:
						quads[q][col] = newVector()
						build.VBROADCASTF128(m, quads[q][col])
					}
				}
			}
			build.LEAQ(operand.Mem{Base: from.top, Index: src.stride, Scale: 4}, from.top)
		}
		for _, quad := range quads {
			even, odd := vec{quad[0], quad[2]}, vec{quad[1], quad[3]}
			for _, pairs := range []vec{binary(build.VUNPCKLPS, even, odd), binary(build.VUNPCKHPS, even, odd)} {
				for _, inst := range []func(...op){build.VUNPCKLPD, build.VUNPCKHPD} {
					for _, row := range f.widenWords(binary(inst, vec{pairs[0]}, vec{pairs[1]})) {
						build.VMOVUPS(row, operand.Mem{Base: dst})
						build.ADDQ(dstRow, dst)
					}
				}
			}
		}
		build.ADDQ(operand.U8(vectorBytes), src.top)
	})
	next.save()
	finish()
}

// widenWords returns the first element of each 4-byte word of a vector, and then the second, if there is one.
func (f format) widenWords(words vec) []op {
	switch f.suffix {
	case "BF16":
		return []op{shift(build.VPSLLD, words, 16)[0], and(words, bits32(0xffff0000))[0]}
	case "F16":
		var rows []op
		for _, half := range []vec{and(words, bits32(0xffff)), shift(build.VPSRLD, words, 16)} {
			if vectorBytes == 64 {
				dense := build.YMM()
				build.VPMOVDW(half[0], dense)
				half[0] = dense
			} else {
				half = halves(half[0])
				build.VPACKUSDW(half[1], half[0], half[1])
				half = vec{half[1]}
			}
			rows = append(rows, unary(build.VCVTPH2PS, half)[0])
		}
		return rows
	}
	return words[:1]
}

// bandPacker deals each row of the source out to panels that are width bytes wide.
func bandPacker(width int) {
	function(fmt.Sprintf("packBand%d", width), "func(dst, src pointer, rowBytes, depth, panels int)")
	dst, src, rowBytes, depth, panels := param(0, "dst"), param(1, "src"), param(2, "rowBytes"), param(3, "depth"), param(4, "panels")
	panelBytes, from, to, left := build.GP64(), build.GP64(), build.GP64(), build.GP64()
	build.IMUL3Q(operand.U32(width), depth, panelBytes)
	build.Label("row")
	build.MOVQ(src, from)
	build.MOVQ(dst, to)
	build.MOVQ(panels, left)
	build.Label("panel")
	// The last move overlaps if the width is no power of two.
	piece, v := 32, reg.Register(build.YMM())
	if width < 32 {
		piece, v = 16, build.XMM()
	}
	for start := 0; start < width; start += piece {
		offset := min(start, width-piece)
		build.VMOVUPS(operand.Mem{Base: from, Disp: offset}, v)
		build.VMOVUPS(v, operand.Mem{Base: to, Disp: offset})
	}
	build.ADDQ(operand.U32(width), from)
	build.ADDQ(panelBytes, to)
	build.DECQ(left)
	build.JNZ(operand.LabelRef("panel"))
	build.ADDQ(rowBytes, src)
	build.ADDQ(operand.U32(width), dst)
	build.DECQ(depth)
	build.JNZ(operand.LabelRef("row"))
	finish()
}
