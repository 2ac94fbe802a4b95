package kernel

import "unsafe"

// Gather sets dst[i] = src[indices[i]] for elements of the given size.
func Gather(dst, src unsafe.Pointer, size int, indices []int64) {
	View{Base: src, Size: size}.GatherBlock(dst, Block{Rows: 1, Cols: len(indices)}, Pointer(indices), Block{ColStride: 1})
}

// GatherBlock copies a block to dst, with each position moved by the int64 at the same place in a block of shifts.
func (v View) GatherBlock(dst unsafe.Pointer, from Block, shifts unsafe.Pointer, by Block) {
	switch v.Size {
	case 1:
		gatherAs[uint8](dst, v.Base, from, shifts, by)
	case 2:
		gatherAs[uint16](dst, v.Base, from, shifts, by)
	case 4:
		gatherAs[uint32](dst, v.Base, from, shifts, by)
	default:
		gatherAs[uint64](dst, v.Base, from, shifts, by)
	}
}

func gatherAs[T any](dst, src unsafe.Pointer, from Block, shifts unsafe.Pointer, by Block) {
	size := int(unsafe.Sizeof(*new(T)))
	for r := range from.Rows {
		out := Slice[T](unsafe.Add(dst, r*from.Cols*size), from.Cols)
		first, shift := from.Pos+r*from.RowStride, unsafe.Add(shifts, 8*(by.Pos+r*by.RowStride))
		switch {
		case by.ColStride == 0 && from.ColStride == 1:
			copy(out, Slice[T](unsafe.Add(src, (first+int(*(*int64)(shift)))*size), len(out)))
		case by.ColStride == 1 && from.ColStride == 0:
			gatherLine(out, unsafe.Add(src, first*size), Slice[int64](shift, len(out)))
		default:
			for c := range out {
				out[c] = *(*T)(unsafe.Add(src, (first+c*from.ColStride+int(*(*int64)(unsafe.Add(shift, 8*c*by.ColStride))))*size))
			}
		}
	}
}

//go:noinline
func gatherLine[T any](dst []T, src unsafe.Pointer, indices []int64) {
	size, i := int64(unsafe.Sizeof(*new(T))), 0
	for ; i+4 <= len(dst); i += 4 {
		to, at := (*[4]T)(unsafe.Add(Pointer(dst), int64(i)*size)), (*[4]int64)(unsafe.Add(Pointer(indices), 8*i))
		to[0], to[1] = *(*T)(unsafe.Add(src, at[0]*size)), *(*T)(unsafe.Add(src, at[1]*size))
		to[2], to[3] = *(*T)(unsafe.Add(src, at[2]*size)), *(*T)(unsafe.Add(src, at[3]*size))
	}
	for ; i < len(dst); i++ {
		dst[i] = *(*T)(unsafe.Add(src, indices[i]*size))
	}
}
