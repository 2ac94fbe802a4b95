package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/nn/internal/pillow"
	"github.com/reef-ml/reef/storage"
)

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

// ImageInput is what a model expects of an image, for transforms of your own, such as those of nn/data/vision.
type ImageInput struct {
	Height, Width int
	Mean, Std     []float64 // of each channel, for values from 0 to 1
}

// ImageInput returns the size and the normalisation that [Model.Preprocess] gives an image of 224 by 224 pixels.
func (m *Model) ImageInput() (in ImageInput, err error) {
	if m == nil || m.source == nil {
		return in, errNotLoaded
	}
	defer explain(&err, "Model.ImageInput", m.source.repo.String())
	p, err := m.preprocessor()
	if err != nil {
		return in, err
	}
	size := p.view(&image.Gray{Rect: image.Rect(0, 0, 224, 224)}).Size()
	in.Height, in.Width = size.Y, size.X
	for _, levels := range p.levels {
		std := 1 / (float64(levels[255]) - float64(levels[0]))
		in.Mean, in.Std = append(in.Mean, -float64(levels[0])*std), append(in.Std, std)
	}
	return in, nil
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
	if err := pillow.Check(img); err != nil {
		return size, err
	}
	if size = p.view(img).Size(); max(size.X, size.Y) > maxInputSide {
		return size, fmt.Errorf("it comes to %v pixels, as the model does not crop; the limit is %d a side", size, maxInputSide)
	}
	if p.patch > 0 && size.X*size.Y/p.patch > maxPatches {
		return size, fmt.Errorf("it comes to %v pixels, which is above the limit of %d patches", size, maxPatches)
	}
	return size, nil
}

// pixels works on checked images of one size side by side. Errors count them from first.
func (p *preprocessor) pixels(ctx context.Context, images []image.Image, first int, size image.Point) (*storage.Tensor, error) {
	each := len(p.levels) * size.X * size.Y
	if err := mem.Afford(4 * len(images) * each); err != nil {
		return nil, err
	}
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
			return p.view(img).Planes(ctx, values[i*each:][:each], p.levels)
		})
	}
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	return storage.FromSlice(values, len(images), len(p.levels), size.Y, size.X)
}
