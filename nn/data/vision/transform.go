package vision

import (
	"context"
	"errors"
	"fmt"
	"image"
	"math"
	"math/rand/v2"

	"github.com/reef-ml/reef/nn/internal/pillow"
)

// Transform is one step from an image to the input of a model. Those that are random have a
// plain form too, for validation and for [Pixels]. A wrong argument is an error where the Transform is used.
type Transform struct {
	step      func(p *picture) error
	grey      bool
	mean, std []float64
	err       error
}

// picture is an image on its way through the transforms.
type picture struct {
	*pillow.View
	rng *rand.Rand // nil for the plain forms
}

// resize gives the bytes of Pillow's bilinear filter, which is torchvision's default.
func (p *picture) resize(size image.Point) error {
	if !p.CanResize() {
		img, err := p.Render(context.Background())
		if err != nil {
			return err
		}
		p.View = pillow.NewView(img, p.Filter)
	}
	p.Resize(size)
	return nil
}

// cover resizes, in proportion, to the least that covers a size.
func (p *picture) cover(size image.Point) error {
	from := p.Size()
	if size.X*from.Y >= size.Y*from.X {
		return p.resize(from.Mul(size.X).Div(from.X))
	}
	return p.resize(from.Mul(size.Y).Div(from.Y))
}

// centre rounds as torchvision does.
func (p *picture) centre(size image.Point) {
	margin := func(spare int) int {
		if spare < 0 {
			return spare / 2
		}
		return int(math.RoundToEven(float64(spare) / 2))
	}
	spare := p.Size().Sub(size)
	p.Crop(image.Pt(margin(spare.X), margin(spare.Y)), size)
}

// anywhere crops at random, up to padding pixels beyond the edges.
func (p *picture) anywhere(size image.Point, padding int) {
	margin := func(spare int) int {
		spare += 2 * padding
		return min(spare, 0) + p.rng.IntN(max(spare, -spare)+1) - padding
	}
	spare := p.Size().Sub(size)
	p.Crop(image.Pt(margin(spare.X), margin(spare.Y)), size)
}

func sized(name string, height, width int, step func(p *picture, size image.Point) error) Transform {
	size := image.Pt(width, height)
	if err := pillow.CheckSize(size); err != nil {
		return Transform{err: fmt.Errorf("%s: a height of %d and a width of %d are not from 1 to %d, with at most %d pixels",
			name, height, width, pillow.MaxSide, pillow.MaxPixels)}
	}
	return Transform{step: func(p *picture) error { return step(p, size) }}
}

// Resize scales an image, in proportion, until its shorter side has that many pixels. All resizing is bilinear, with antialiasing.
func Resize(side int) Transform { return sized("Resize", side, side, (*picture).cover) }

// Stretch scales an image to a size, whatever its proportions.
func Stretch(height, width int) Transform { return sized("Stretch", height, width, (*picture).resize) }

// CenterCrop keeps the middle of an image. One that is smaller gets a black border.
func CenterCrop(height, width int) Transform {
	return sized("CenterCrop", height, width, func(p *picture, size image.Point) error {
		p.centre(size)
		return nil
	})
}

// RandomCrop keeps a random part of an image that has a black border of padding pixels, or of
// more if it is still too small. Its plain form is CenterCrop.
func RandomCrop(height, width, padding int) Transform {
	if padding < 0 || padding > pillow.MaxSide {
		return Transform{err: fmt.Errorf("RandomCrop: the padding must be from 0 to %d, but is %d", pillow.MaxSide, padding)}
	}
	return sized("RandomCrop", height, width, func(p *picture, size image.Point) error {
		if p.rng == nil {
			p.centre(size)
		} else {
			p.anywhere(size, padding)
		}
		return nil
	})
}

// RandomResizedCrop scales a random part of an image to a size. The part has from minArea to all of the
// image's area, where ImageNet's recipe has 0.08, and from 3/4 to 4/3 of the proportions of the result.
//
// Its plain form is that recipe's too: for 224 by 224, Resize(256) and CenterCrop(224, 224), and alike for other sizes.
func RandomResizedCrop(height, width int, minArea float64) Transform {
	if !(minArea > 0 && minArea <= 1) {
		return Transform{err: fmt.Errorf("RandomResizedCrop: the least area must be above 0 and at most 1, but is %v", minArea)}
	}
	return sized("RandomResizedCrop", height, width, func(p *picture, size image.Point) error {
		if p.rng == nil {
			err := p.cover(size.Mul(8).Div(7))
			p.centre(size)
			return err
		}
		p.randomPart(minArea, float64(width)/float64(height))
		return p.resize(size)
	})
}

func (p *picture) randomPart(minArea, aspect float64) {
	const skew = 4.0 / 3
	w, h := float64(p.Size().X), float64(p.Size().Y)
	point := func(x, y float64) image.Point {
		return image.Pt(max(int(math.Round(x)), 1), max(int(math.Round(y)), 1))
	}
	for range 10 {
		area, ratio := w*h*(minArea+(1-minArea)*p.rng.Float64()), aspect*math.Pow(skew, 2*p.rng.Float64()-1)
		if part := point(math.Sqrt(area*ratio), math.Sqrt(area/ratio)); part.X <= p.Size().X && part.Y <= p.Size().Y {
			p.anywhere(part, 0)
			return
		}
	}
	p.centre(point(min(w, h*aspect*skew), min(h, w/aspect*skew)))
}

// RandomFlip swaps left and right in half of the images. Its plain form does nothing.
func RandomFlip() Transform {
	return Transform{step: func(p *picture) error {
		if p.rng != nil && p.rng.IntN(2) == 0 {
			p.Mirror()
		}
		return nil
	}}
}

// Apply is a step of your own. f may change img and return it, and is called for several images side by side.
// It should take all its randomness from rng, which is nil where the plain form is wanted.
func Apply(f func(rng *rand.Rand, img *image.RGBA) image.Image) Transform {
	if f == nil {
		return Transform{err: errors.New("Apply: the function is nil")}
	}
	return Transform{step: func(p *picture) error {
		before, err := p.Render(context.Background())
		if err != nil {
			return err
		}
		after := f(p.rng, before)
		if err := pillow.Check(after); err != nil {
			return fmt.Errorf("after Apply, %w", err)
		}
		p.View = pillow.NewView(after, p.Filter)
		return nil
	}}
}

// Grayscale gives one channel, of brightness, in place of three. It takes effect after the last step on the image, wherever it stands.
func Grayscale() Transform { return Transform{grey: true} }

// Normalize subtracts mean from the values, which are from 0 to 1, and divides by std. Each has one number, or one
// for each channel. It takes effect last, wherever it stands.
func Normalize(mean, std []float64) Transform {
	return Transform{mean: append([]float64{}, mean...), std: append([]float64{}, std...)}
}
