package pillow

import (
	"image"
	"image/color"
	"image/draw"
)

// rows returns a reader of the columns from left to right, at four bytes a pixel: red, green and blue, not multiplied
// by alpha, and one to ignore. Each result is good until the next call.
func rows(img image.Image, left, right int) func(y int) []uint8 {
	line := image.NewRGBA(image.Rect(0, 0, right-left, 1))
	each := func(at func(x, y int) color.NRGBA) func(y int) []uint8 {
		return func(y int) []uint8 {
			for x := range right - left {
				c := at(left+x, y)
				line.Pix[4*x], line.Pix[4*x+1], line.Pix[4*x+2] = c.R, c.G, c.B
			}
			return line.Pix
		}
	}
	switch img := img.(type) {
	case *Photo:
		return img.rows(left, right)
	case *image.NRGBA:
		return func(y int) []uint8 { return img.Pix[img.PixOffset(left, y):] }
	case *image.RGBA:
		if img.Opaque() {
			return rows((*image.NRGBA)(img), left, right)
		}
	case *image.NYCbCrA:
		return rows(&img.YCbCr, left, right)
	case *image.YCbCr, *image.Gray, *image.CMYK:
		return func(y int) []uint8 {
			draw.Draw(line, line.Rect, img, image.Pt(left, y), draw.Src)
			return line.Pix
		}
	case *image.Paletted:
		var palette [256]color.NRGBA
		for i := range min(len(img.Palette), len(palette)) {
			palette[i] = straight(img.Palette[i])
		}
		return each(func(x, y int) color.NRGBA { return palette[img.ColorIndexAt(x, y)] })
	}
	return each(func(x, y int) color.NRGBA { return straight(img.At(x, y)) })
}

// straight keeps the colour under a transparent pixel, where there is one.
func straight(c color.Color) color.NRGBA {
	if c, ok := c.(color.NRGBA64); ok {
		return color.NRGBA{R: uint8(c.R >> 8), G: uint8(c.G >> 8), B: uint8(c.B >> 8)}
	}
	return color.NRGBAModel.Convert(c).(color.NRGBA)
}
