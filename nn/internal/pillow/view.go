package pillow

import (
	"context"
	"errors"
	"fmt"
	"image"

	"github.com/reef-ml/reef/nn/internal/walk"
)

// These bound the images that a user gives.
const (
	MaxSide   = 1 << 16
	MaxPixels = 1 << 28
)

// Check refuses an image that is nil, empty or too large.
func Check(img image.Image) error {
	if walk.IsNil(img) {
		return errors.New("the image is nil")
	}
	if img.Bounds().Empty() {
		return errors.New("the image is empty")
	}
	return CheckSize(img.Bounds().Size())
}

// CheckSize refuses a size that is empty or too large.
func CheckSize(size image.Point) error {
	if min(size.X, size.Y) < 1 || max(size.X, size.Y) > MaxSide || size.X > MaxPixels/size.Y {
		return fmt.Errorf("the image has %d×%d pixels; the limit is %d pixels a side and %d in all", size.X, size.Y, MaxSide, MaxPixels)
	}
	return nil
}

// View is a part of an image that is resized, cropped and perhaps mirrored. Its methods only
// note that, so the pixels that a crop leaves out are never computed. Alpha is dropped, as Pillow does.
type View struct {
	Filter Filter

	image    image.Image
	from     image.Rectangle // the part of the image that is resized
	size     image.Point     // to which it is resized
	window   image.Rectangle // the crop of that
	shown    image.Rectangle // the part of the window that shows the image; the rest is black
	mirrored bool
}

// NewView returns the view of all of a checked image.
func NewView(img image.Image, filter Filter) *View {
	all := image.Rectangle{Max: img.Bounds().Size()}
	return &View{Filter: filter, image: img, from: img.Bounds(), size: all.Max, window: all, shown: all}
}

// Size returns the width and the height of the result.
func (v *View) Size() image.Point { return v.window.Size() }

// Mirror swaps left and right.
func (v *View) Mirror() { v.mirrored = !v.mirrored }

// Crop keeps a part, which is black where it reaches beyond the edges.
func (v *View) Crop(corner, size image.Point) {
	if v.mirrored {
		corner.X = v.window.Dx() - corner.X - size.X
	}
	v.window = image.Rectangle{Max: size}.Add(v.window.Min.Add(corner))
	v.shown = v.shown.Intersect(v.window)
}

// CanResize reports whether the view is only a part of the image. Any other must be rendered before it is resized.
func (v *View) CanResize() bool { return v.size == v.from.Size() && v.shown == v.window }

// Resize changes the size of a view that CanResize.
func (v *View) Resize(size image.Point) {
	v.from, v.size = v.window.Add(v.from.Min), size
	v.window, v.shown = image.Rectangle{Max: size}, image.Rectangle{Max: size}
}

// eachRow hands f each row of the result, at four bytes a pixel, of which the last means nothing.
func (v *View) eachRow(ctx context.Context, f func(y int, row []uint8)) (err error) {
	var shown []uint8
	if !v.shown.Empty() {
		if shown, err = v.resized(ctx); err != nil {
			return err
		}
	}
	row, stride := make([]uint8, 4*v.window.Dx()), 4*v.shown.Dx()
	for y := v.window.Min.Y; y < v.window.Max.Y; y++ {
		if clear(row); y >= v.shown.Min.Y && y < v.shown.Max.Y {
			copy(row[4*(v.shown.Min.X-v.window.Min.X):], shown[(y-v.shown.Min.Y)*stride:][:stride])
		}
		for i, j := 0, len(row)-4; v.mirrored && i < j; i, j = i+4, j-4 {
			a, b := (*[4]uint8)(row[i:]), (*[4]uint8)(row[j:])
			*a, *b = *b, *a
		}
		f(y-v.window.Min.Y, row)
	}
	return nil
}

// Render returns the result as an opaque image.
func (v *View) Render(ctx context.Context) (*image.RGBA, error) {
	if err := CheckSize(v.Size()); err != nil {
		return nil, err
	}
	out := image.NewRGBA(image.Rectangle{Max: v.Size()})
	return out, v.eachRow(ctx, func(y int, row []uint8) {
		for i := 3; i < len(row); i += 4 {
			row[i] = 255
		}
		copy(out.Pix[y*out.Stride:], row)
	})
}

// Planes writes the result channel by channel. levels has what each byte becomes, for red, green and blue, or for grey.
func (v *View) Planes(ctx context.Context, out []float32, levels [][256]float32) error {
	size := v.Size()
	return v.eachRow(ctx, func(y int, row []uint8) {
		for i := 0; len(levels) == 1 && i < len(row); i += 4 {
			row[i] = uint8((19595*int(row[i]) + 38470*int(row[i+1]) + 7471*int(row[i+2]) + 1<<15) >> 16)
		}
		for c := range levels {
			level, from, to := &levels[c], row[c:], out[(c*size.Y+y)*size.X:][:size.X]
			for x := range to {
				to[x] = level[from[4*x]]
			}
		}
	})
}
