package pillow

import (
	"encoding/binary"
	"image"
	"image/color"
)

// Photo is a decoded JPEG or lossy WebP, with the colours that Pillow's decoders give it. They interpolate
// the chroma, where an image.YCbCr repeats it, and know that WebP's black and white are 16 and 235.
type Photo struct {
	planes *image.YCbCr // with its corner at 0, 0
	matrix
	wide, tall int32    // 1 if the chroma has half the width, and half the height
	ties       [2]int32 // what rounds the chroma of even and of odd columns, in sixteenths
}

// matrix turns luma and chroma into colours, in units of 2⁻¹⁶.
type matrix struct{ black, luma, redCr, greenCb, greenCr, blueCb int32 }

var (
	fullRange   = matrix{0, 65536, 91881, -22554, -46802, 116130}
	studioRange = matrix{16, 76309, 104597, -25675, -53279, 132201}
)

// AsPhoto returns what a decoder gave for a format as a Photo, if that makes a difference.
func AsPhoto(img image.Image, format string) image.Image {
	if alpha, ok := img.(*image.NYCbCrA); ok {
		img = &alpha.YCbCr
	}
	planes, ok := img.(*image.YCbCr)
	if !ok || planes.Rect.Min != (image.Point{}) {
		return img
	}
	p := &Photo{planes: planes, matrix: fullRange, ties: [2]int32{8, 8}}
	switch planes.SubsampleRatio {
	case image.YCbCrSubsampleRatio444:
	case image.YCbCrSubsampleRatio440:
		p.tall = 1
	case image.YCbCrSubsampleRatio422:
		p.wide, p.ties = 1, [2]int32{4, 8}
	case image.YCbCrSubsampleRatio420:
		p.wide, p.tall, p.ties = 1, 1, [2]int32{8, 7}
	default:
		return img
	}
	if format == "webp" {
		p.matrix, p.ties = studioRange, [2]int32{8, 8}
	}
	return p
}

// ColorModel is that of opaque colours.
func (p *Photo) ColorModel() color.Model { return color.RGBAModel }

// Bounds has its corner at 0, 0.
func (p *Photo) Bounds() image.Rectangle { return p.planes.Rect }

// At is slow. A View reads whole rows.
func (p *Photo) At(x, y int) color.Color {
	if !image.Pt(x, y).In(p.Bounds()) {
		return color.RGBA{}
	}
	pixel := p.rows(x, x+1)(y)
	return color.RGBA{R: pixel[0], G: pixel[1], B: pixel[2], A: 255}
}

// rows gives each pixel three parts of the nearest chroma and one of the next, on both axes.
// Cb and Cr share a word until then.
func (p *Photo) rows(left, right int) func(y int) []uint8 {
	planes := p.planes
	lastX, lastY := (planes.Rect.Max.X-1)>>p.wide, (planes.Rect.Max.Y-1)>>p.tall
	first, end := max(left>>p.wide-1, 0), min((right-1)>>p.wide+1, lastX)+1
	// Column x of the chroma is columns[x+1], and those at the edges are repeated.
	line, columns, chroma := make([]uint8, 4*(right-left)), make([]int32, lastX+3), make([]int32, planes.Rect.Max.X+1)
	even, odd := p.ties[0]*0x10001, p.ties[1]*0x10001
	return func(y int) []uint8 {
		near, far := y>>p.tall, min(max(y>>p.tall+(y&1*2-1)*int(p.tall), 0), lastY)
		part := columns[first+1 : end+1]
		cb, cr := planes.Cb[near*planes.CStride+first:][:len(part)], planes.Cr[near*planes.CStride+first:][:len(part)]
		farCb, farCr := planes.Cb[far*planes.CStride+first:][:len(part)], planes.Cr[far*planes.CStride+first:][:len(part)]
		for x := range part {
			part[x] = 3*(int32(cb[x])|int32(cr[x])<<16) + (int32(farCb[x]) | int32(farCr[x])<<16)
		}
		columns[0], columns[lastX+2] = columns[1], columns[lastX+1]
		if p.wide == 1 {
			for x := left / 2; 2*x < right; x++ {
				c := (*[3]int32)(columns[x:])
				chroma[2*x], chroma[2*x+1] = 3*c[1]+c[0]+even, 3*c[1]+c[2]+odd
			}
		} else {
			for x := left; x < right; x++ {
				chroma[x] = 4*columns[x+1] + even
			}
		}
		p.colour(line, planes.Y[y*planes.YStride:][left:right], chroma[left:right])
		return line
	}
}

// colour makes pixels of lumas, and of words with sixteen times Cb and Cr.
func (m *matrix) colour(out, lumas []uint8, chroma []int32) {
	chroma = chroma[:len(lumas)]
	for x, luma := range lumas {
		y, cb, cr := (int32(luma)-m.black)*m.luma+1<<15, chroma[x]>>4&0xff-128, chroma[x]>>20-128
		r, g, b := (y+m.redCr*cr)>>16, (y+m.greenCb*cb+m.greenCr*cr)>>16, (y+m.blueCb*cb)>>16
		binary.LittleEndian.PutUint32(out[4*x:4*x+4], pack(r, g, b))
	}
}
