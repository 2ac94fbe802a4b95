package vision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/nn/internal/pillow"
	"github.com/reef-ml/reef/storage"
)

// Pixels returns images after the plain forms of the transforms, as Float32 [images, channels, height, width].
// So it gives a trained model what its validation got. The images must all come to the same size.
func Pixels(images []image.Image, transforms ...Transform) (_ *storage.Tensor, err error) {
	defer explain(&err, "vision.Pixels")
	inputs := make([]input, len(images))
	for i, img := range images {
		inputs[i] = input{name: fmt.Sprint("image ", i), image: img}
	}
	return stack(inputs, transforms)
}

// levelsOf checks transforms, and returns what each byte of each channel becomes.
func levelsOf(transforms []Transform) ([][256]float32, error) {
	levels := make([][256]float32, 3)
	if slices.ContainsFunc(transforms, func(t Transform) bool { return t.grey }) {
		levels = levels[:1]
	}
	for c := range levels {
		for i := range levels[c] {
			levels[c][i] = float32(i) / 255
		}
	}
	fits := func(values []float64) bool { return len(values) == 1 || len(values) == len(levels) }
	for _, t := range transforms {
		switch {
		case t.err != nil:
			return nil, t.err
		case t.mean == nil:
			continue
		case !fits(t.mean) || !fits(t.std):
			return nil, fmt.Errorf("Normalize: mean and std have %d and %d values, for %d channels", len(t.mean), len(t.std), len(levels))
		}
		for c := range levels {
			for i, level := range levels[c] {
				levels[c][i] = (level - float32(t.mean[c%len(t.mean)])) / float32(t.std[c%len(t.std)])
				if !(math.Abs(float64(levels[c][i])) <= math.MaxFloat32) {
					return nil, fmt.Errorf("Normalize: the mean %v and the std %v make a pixel %v", t.mean, t.std, levels[c][i])
				}
			}
		}
	}
	return levels, nil
}

// input is an image, or the file called name.
type input struct {
	name   string
	isFile bool
	image  image.Image
	rng    *rand.Rand
}

// decoding bounds how many files are in memory at their full size, however many loaders and workers there are.
var decoding = make(chan struct{}, runtime.GOMAXPROCS(0))

// stacker fills one tensor from several goroutines. The first to know its image's size makes it.
type stacker struct {
	transforms []Transform
	levels     [][256]float32
	sizes      []image.Point

	once   sync.Once
	size   image.Point
	values []float32
	err    error
}

func stack(inputs []input, transforms []Transform) (*storage.Tensor, error) {
	levels, err := levelsOf(transforms)
	if err != nil {
		return nil, err
	}
	if len(inputs) == 0 {
		return nil, errors.New("there are no images")
	}
	s, errs := &stacker{transforms: transforms, levels: levels, sizes: make([]image.Point, len(inputs))}, make([]error, len(inputs))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, in := range inputs {
		group.Go(func() error {
			errs[i] = s.fill(i, in)
			return errs[i]
		})
	}
	if group.Wait() != nil {
		return nil, cmp.Or(errs...) // the same one, whichever failed first
	}
	for i, size := range s.sizes {
		if first := s.sizes[0]; size != first {
			return nil, fmt.Errorf("%s comes to %d×%d pixels, and %s to %d×%d; end the transforms with a crop or with Stretch",
				inputs[i].name, size.X, size.Y, inputs[0].name, first.X, first.Y)
		}
	}
	if s.err != nil {
		return nil, s.err
	}
	return storage.FromSlice(s.values, len(inputs), len(levels), s.size.Y, s.size.X)
}

func (s *stacker) fill(i int, in input) (err error) {
	defer explain(&err, in.name)
	if in.isFile {
		decoding <- struct{}{}
		defer func() { <-decoding }()
		in.image, err = load(in.name)
	} else {
		err = pillow.Check(in.image)
	}
	if err != nil {
		return err
	}
	p := picture{pillow.NewView(in.image, pillow.Bilinear), in.rng}
	for _, t := range s.transforms {
		if t.step != nil {
			if err := t.step(&p); err != nil {
				return err
			}
		}
	}
	size := p.Size()
	if err := pillow.CheckSize(size); err != nil {
		return fmt.Errorf("after the transforms, %w", err)
	}
	each := len(s.levels) * size.X * size.Y
	s.once.Do(func() {
		if s.size, s.err = size, mem.Afford(4*len(s.sizes)*each); s.err == nil {
			s.values = make([]float32, len(s.sizes)*each)
		}
	})
	if s.sizes[i] = size; size != s.size || s.err != nil {
		return nil // stack says so
	}
	return p.Planes(context.Background(), s.values[i*each:][:each], s.levels)
}
