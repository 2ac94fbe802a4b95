package vision_test

import (
	"image"
	"image/color"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/data/vision"
)

type steps = []vision.Transform

func TestTransformsMatchTorchvision(t *testing.T) {
	img := []image.Image{decoded(kind("rgb.png"))}
	for name, transforms := range map[string]steps{
		"resize":           {vision.Resize(13), vision.RandomFlip()},
		"enlarge and crop": {vision.Resize(40), vision.RandomCrop(11, 14, 3)},
		"crop and stretch": {vision.CenterCrop(20, 18), vision.Stretch(7, 23)},
		"twice":            {vision.Resize(20), vision.Stretch(9, 9)},
		"border":           {vision.CenterCrop(34, 6), vision.Stretch(12, 6), vision.CenterCrop(15, 9)},
		"recipe":           {vision.RandomResizedCrop(14, 14, 0.08)},
		"grey":             {vision.Resize(13), vision.Grayscale()},
		"normalize":        {vision.Resize(5), vision.Normalize([]float64{0.485, 0.456, 0.406}, []float64{0.229, 0.224, 0.225})},
	} {
		tt.Equal(t, name, tt.Must(vision.Pixels(img, transforms...)), tt.Must(expected[name].Reshape(append([]int{1}, expected[name].Shape()...)...)))
	}
}

// A batch computes only the part of a photo that it needs, which must not show.
func TestFilesGiveWhatDecodeDoes(t *testing.T) {
	for _, name := range []string{"420.jpg", "422.jpg", "444.jpg", "turned.jpg", "alpha.webp"} {
		for width := 1; width < 46; width++ {
			s := vision.Images{Paths: []string{"testdata/kinds/" + name}, Transforms: steps{vision.CenterCrop(width%30+1, width)}}
			tt.Equal(t, name, tt.Must(s.Batch(nil, []int{0}))[0], tt.Must(vision.Pixels([]image.Image{decoded(kind(name))}, s.Transforms...)))
		}
	}
}

// draws returns n augmented forms of an image whose red and green are 1 more than its column and its row.
func draws(n int, size image.Point, transforms ...vision.Transform) (all []*image.RGBA) {
	grid := image.NewRGBA(image.Rectangle{Max: size})
	for i := range size.X * size.Y {
		grid.SetRGBA(i%size.X, i/size.X, color.RGBA{R: uint8(1 + i%size.X), G: uint8(1 + i/size.X), A: 255})
	}
	s := vision.Images{Paths: []string{"testdata/kinds/turned1.png"}, Transforms: slices.Concat(
		steps{vision.Apply(func(*rand.Rand, *image.RGBA) image.Image { return (*image.NRGBA)(grid) })}, transforms,
		steps{vision.Apply(func(_ *rand.Rand, img *image.RGBA) image.Image { all = append(all, img); return img })})}
	for rng := rand.New(rand.NewPCG(1, 2)); len(all) < n; {
		tt.Must(s.Batch(rng, []int{0}))
	}
	return all
}

func TestRandomCropAndFlip(t *testing.T) {
	reds := func(transforms ...vision.Transform) (rows []string) {
		for _, img := range draws(200, image.Pt(3, 1), transforms...) {
			if row := string([]byte{'0' + img.Pix[0], '0' + img.Pix[4]}); !slices.Contains(rows, row) {
				rows = append(rows, row)
			}
		}
		return slices.Sorted(slices.Values(rows))
	}
	for _, c := range []struct{ got, want []string }{
		{reds(vision.RandomCrop(1, 2, 0)), []string{"12", "23"}},
		{reds(vision.RandomCrop(1, 2, 1)), []string{"00", "01", "12", "23", "30"}},
		{reds(vision.RandomCrop(1, 4, 0)), []string{"01", "12"}},
		{reds(vision.CenterCrop(1, 2), vision.RandomFlip()), []string{"12", "21"}},
		{reds(vision.RandomFlip(), vision.CenterCrop(1, 2)), []string{"12", "32"}},
	} {
		if !slices.Equal(c.got, c.want) {
			t.Errorf("got the rows %v, want %v", c.got, c.want)
		}
	}
}

func TestRandomResizedCrop(t *testing.T) {
	// Enlarging keeps the pixels at the corners, and so shows the part.
	part := func(img *image.RGBA) image.Rectangle {
		first, last := img.RGBAAt(0, 0), img.RGBAAt(img.Rect.Dx()-1, img.Rect.Dy()-1)
		return image.Rect(int(first.R)-1, int(first.G)-1, int(last.R), int(last.G))
	}
	least, most, covered := 1.0, 0.0, image.Rectangle{}
	for _, img := range draws(300, image.Pt(60, 50), vision.RandomResizedCrop(64, 64, 0.25)) {
		r := part(img)
		area := float64(r.Dx()*r.Dy()) / 3000
		if least, most, covered = min(least, area), max(most, area), covered.Union(r); math.Abs(math.Log(float64(r.Dx())/float64(r.Dy()))) > 0.33 {
			t.Errorf("the part %v is out of proportion", r)
		}
	}
	if least < 0.24 || least > 0.27 || most < 0.9 || covered != image.Rect(0, 0, 60, 50) {
		t.Errorf("the parts have from %v to %v of the area, and cover %v", least, most, covered)
	}
	if got := part(draws(1, image.Pt(100, 3), vision.RandomResizedCrop(8, 8, 0.9))[0]); got != image.Rect(48, 0, 52, 3) {
		t.Errorf("of a strip it takes %v", got)
	}
}

func TestTransformsRefuse(t *testing.T) {
	one := []float64{1}
	for want, transform := range map[string]vision.Transform{
		"Resize: a height of 0": vision.Resize(0), "Stretch:": vision.Stretch(1<<15, 1<<15), "padding": vision.RandomCrop(1, 1, -1),
		"least area": vision.RandomResizedCrop(1, 1, math.NaN()), "function is nil": vision.Apply(nil),
		"0 and 1 values, for 3 channels": vision.Normalize(nil, one), "make a pixel -Inf": vision.Normalize(one, []float64{0}),
	} {
		wantError(t, errOf(vision.Folder("testdata", transform)), want)
	}
	sliver, square := image.NewGray(image.Rect(0, 0, 1, 1<<16)), image.NewGray(image.Rect(0, 0, 2, 2))
	for want, err := range map[string]error{
		"no images":                       errOf(vision.Pixels(nil)),
		"image 1: the image is nil":       errOf(vision.Pixels([]image.Image{square, nil})),
		"1×65536 pixels, and image 0 to":  errOf(vision.Pixels([]image.Image{square, sliver})),
		"after the transforms, the image": errOf(vision.Pixels([]image.Image{sliver}, vision.Resize(256))),
		"after Apply, the image is nil":   errOf(vision.Pixels([]image.Image{square}, vision.Apply(func(*rand.Rand, *image.RGBA) image.Image { return nil }))),
		"image 0: panic: mine":            errOf(vision.Pixels([]image.Image{square}, vision.Apply(func(*rand.Rand, *image.RGBA) image.Image { panic("mine") }))),
	} {
		wantError(t, err, want)
	}
	tt.AllocatesAtMost(t, 4<<20, func() { tt.Must(vision.Pixels([]image.Image{sliver}, vision.RandomResizedCrop(224, 224, 1))) })
}
