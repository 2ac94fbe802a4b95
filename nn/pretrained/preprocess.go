package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/storage"
)

// These bound the images that a user gives.
const maxImageSide, maxImagePixels = 1 << 16, 1 << 28

// Preprocess returns the Float32 Pixels of a models.Input: images resized, cropped and normalised as the model's
// preprocessor_config.json says, with the resampling of Pillow. They must all come to the same size, as they do for
// most models. Any image.Image counts as its red, green and blue at 8 bits, and alpha is dropped.
//
// It is an error if there are none, or if one is nil, is empty, or has more than 65,536 pixels a side or 2²⁸ in all.
func (m *Model) Preprocess(images []image.Image) (_ *storage.Tensor, err error) {
	if m == nil || m.source == nil {
		return nil, errNotLoaded
	}
	defer explain(&err, "Model.Preprocess", m.source.repo.String())
	return m.preprocess(context.Background(), images)
}

func (m *Model) preprocess(ctx context.Context, images []image.Image) (*storage.Tensor, error) {
	p, err := m.preprocessor()
	if err != nil {
		return nil, err
	}
	sizes, err := p.sizes(images)
	if err != nil {
		return nil, err
	}
	if len(images) == 0 {
		return nil, errors.New("there are no images")
	}
	for i, size := range sizes {
		if size != sizes[0] {
			return nil, fmt.Errorf("image %d comes to %v pixels, and image 0 to %v; give them one at a time", i, size, sizes[0])
		}
	}
	return p.pixels(ctx, images, 0, sizes[0])
}

// sizes checks images, and returns the size at which the model sees each.
func (p *preprocessor) sizes(images []image.Image) (sizes []image.Point, err error) {
	sizes = make([]image.Point, len(images))
	for i, img := range images {
		if sizes[i], err = p.sizeOf(img); err != nil {
			return nil, fmt.Errorf("image %d: %w", i, err)
		}
	}
	return sizes, nil
}

func (p *preprocessor) sizeOf(img image.Image) (size image.Point, err error) {
	if walk.IsNil(img) {
		return size, errors.New("the image is nil")
	}
	from := img.Bounds().Size()
	if img.Bounds().Empty() {
		return size, errors.New("the image is empty")
	}
	if min(from.X, from.Y) < 1 || max(from.X, from.Y) > maxImageSide || from.X > maxImagePixels/from.Y {
		return size, fmt.Errorf("the bounds are %v; the limit is %d pixels a side and %d in all", img.Bounds(), maxImageSide, maxImagePixels)
	}
	_, window, _ := p.geometry(from)
	if size = window.Size(); max(size.X, size.Y) > maxInputSide {
		return size, fmt.Errorf("it comes to %v pixels, as the model does not crop; the limit is %d a side", size, maxInputSide)
	}
	return size, nil
}

// pixels works on checked images of one size side by side. Errors count them from first.
func (p *preprocessor) pixels(ctx context.Context, images []image.Image, first int, size image.Point) (*storage.Tensor, error) {
	each := len(p.levels) * size.X * size.Y
	values := make([]float32, len(images)*each)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, img := range images {
		group.Go(func() (err error) {
			defer func() { // on this goroutine, no caller could
				if r := recover(); r != nil {
					err = fmt.Errorf("image %d, a %T, cannot be read: %v", first+i, img, r)
				}
			}()
			return p.fill(ctx, values[i*each:][:each], img)
		})
	}
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	return storage.FromSlice(values, len(images), len(p.levels), size.Y, size.X)
}

// fill writes one image, channel by channel.
func (p *preprocessor) fill(ctx context.Context, out []float32, img image.Image) error {
	size, window, shown := p.geometry(img.Bounds().Size())
	rgb, err := p.Filter.Window(ctx, img, size, shown)
	if err != nil {
		return err
	}
	for i := 0; len(p.levels) == 1 && i < len(rgb); i += 3 {
		rgb[i] = color.GrayModel.Convert(color.RGBA{R: rgb[i], G: rgb[i+1], B: rgb[i+2], A: 255}).(color.Gray).Y
	}
	width, corner := window.Dx(), shown.Min.Sub(window.Min)
	for c := range p.levels {
		levels, plane := &p.levels[c], out[c*width*window.Dy():][:width*window.Dy()]
		for i := 0; shown != window && i < len(plane); i++ {
			plane[i] = levels[0]
		}
		for y := range shown.Dy() {
			from, to := rgb[3*y*shown.Dx()+c:], plane[(corner.Y+y)*width+corner.X:][:shown.Dx()]
			for x := range to {
				to[x] = levels[from[3*x]]
			}
		}
	}
	return nil
}
