package pretrained_test

import (
	"context"
	"encoding/json"
	"errors"
	"image"
	"image/color"
	"image/color/palette"
	"image/draw"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

// withPreprocessor loads a fixture with a preprocessor_config.json.
func withPreprocessor(t testing.TB, fixture, config string) *pretrained.Model {
	t.Helper()
	dir := families.Folder(t, fixture)
	if err := os.WriteFile(filepath.Join(dir, "preprocessor_config.json"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return tensortest.Must(pretrained.Load(t.Context(), dir, models.Bare))
}

func TestPreprocessMatchesPillow(t *testing.T) {
	want, meta, err := safetensors.Load("testdata/preprocessors.safetensors")
	var configs []json.RawMessage
	var sizes [][2]int
	if err := errors.Join(err, json.Unmarshal([]byte(meta["configs"]), &configs), json.Unmarshal([]byte(meta["sizes"]), &sizes)); err != nil {
		t.Fatal(err)
	}
	var images []image.Image
	for _, size := range sizes {
		images = append(images, families.Picture(size[0], size[1]))
	}
	for i, config := range configs {
		got, want := tensortest.Must(withPreprocessor(t, "vit", string(config)).Preprocess(images)), want[strconv.Itoa(i)]
		if !slices.Equal(got.Shape(), want.Shape()) {
			t.Errorf("%s gives %v, want %v", config, got.Shape(), want.Shape())
		}
		families.Near(t, string(config), tensortest.Values(got), tensortest.Values(want), 1e-6)
	}
}

func TestImageInput(t *testing.T) {
	for config, want := range map[string][]float64{
		`{"size": [9, 7], "image_mean": [0.1, 0.2, 0.3], "image_std": 0.25}`:           {9, 7, 0.1, 0.2, 0.3, 0.25, 0.25, 0.25},
		`{"do_resize": false, "rescale_factor": 0.00784313725, "do_normalize": false}`: {224, 224, 0, 0, 0, 0.5, 0.5, 0.5},
	} {
		in := tensortest.Must(withPreprocessor(t, "vit", config).ImageInput())
		families.Near(t, config, slices.Concat([]float64{float64(in.Height), float64(in.Width)}, in.Mean, in.Std), want, 1e-6)
	}
}

// unknown hides the type of an image.
type unknown struct{ image.Image }

func TestPreprocessReadsEveryKindOfImage(t *testing.T) {
	m := withPreprocessor(t, "resnet", `{"size": 9, "crop_pct": 0.6, "do_rescale": false, "do_normalize": false}`)
	pixels := func(img image.Image) []float64 {
		return tensortest.Values(tensortest.Must(m.Preprocess([]image.Image{img})))
	}
	picture, bounds := families.Picture(40, 30), image.Rect(-7, 5, 33, 35)
	luma := image.NewYCbCr(bounds.Add(image.Pt(10, 0)), image.YCbCrSubsampleRatio420)
	copy(luma.Y, picture.Pix)
	copy(luma.Cb, picture.Pix[1:])
	copy(luma.Cr, picture.Pix[2:])
	images := []image.Image{luma, luma.SubImage(image.Rect(6, 8, 31, 30)), picture.SubImage(image.Rect(3, 4, 30, 25))}
	for _, img := range []draw.Image{
		image.NewRGBA(bounds), image.NewNRGBA(bounds), image.NewRGBA64(bounds), image.NewNRGBA64(bounds), image.NewGray(bounds),
		image.NewGray16(bounds), image.NewCMYK(bounds), image.NewPaletted(bounds, palette.Plan9),
	} {
		draw.Draw(img, bounds, picture, image.Point{}, draw.Src)
		images = append(images, img)
	}
	for _, img := range images {
		plain := image.NewRGBA(image.Rectangle{Max: img.Bounds().Size()})
		draw.Draw(plain, plain.Rect, unknown{img}, img.Bounds().Min, draw.Src)
		families.Near(t, "an image of "+img.Bounds().String(), pixels(img), pixels(plain), 0)
	}

	// Alpha is dropped, and not blended.
	half, hidden := color.NRGBA{R: 200, G: 100, B: 50, A: 128}, color.NRGBA{R: 200, G: 100, B: 50}
	premultiplied, straight := image.NewRGBA(image.Rect(0, 0, 1, 1)), image.NewNRGBA(image.Rect(0, 0, 1, 1))
	premultiplied.Set(0, 0, half)
	straight.Set(0, 0, hidden)
	for _, img := range []image.Image{premultiplied, straight, image.NewPaletted(bounds, color.Palette{hidden})} {
		got := pixels(img)
		families.Near(t, "a colour with alpha", []float64{got[0], got[81], got[162]}, []float64{200, 100, 50}, 1)
	}

	grey := withPreprocessor(t, "vit-oblong", `{"size": 1, "do_rescale": false, "do_normalize": false}`)
	families.Near(t, "for one channel", tensortest.Values(tensortest.Must(grey.Preprocess([]image.Image{straight}))), []float64{124}, 0)
}

func TestImageClassifierAtTheLimits(t *testing.T) {
	c := tensortest.Must(pretrained.NewImageClassifier(t.Context(), graph.CPU(), families.Folder(t, "images")))
	good := families.Picture(5, 5)
	for want, img := range map[string]image.Image{
		"image 1: the image is nil": nil, "is nil": (*image.Gray)(nil), "is empty": image.NewGray(image.Rect(3, 3, 3, 9)),
		"the limit is 65536": image.Black, "268435456 in all": &image.Gray{Rect: image.Rect(0, 0, 20000, 20000)},
		"image 1, a *image.Gray, cannot be read": &image.Gray{Stride: 9, Rect: image.Rect(0, 0, 9, 9)},
	} {
		errorSays(c.Classify(t.Context(), []image.Image{good, img}))(t, want)
	}
	if got, err := c.Classify(t.Context(), nil); len(got) != 0 || err != nil {
		t.Errorf("no images give %v, %v", got, err)
	}
	slivers := []image.Image{image.NewGray(image.Rect(0, 0, 1, 1<<16)), image.NewGray(image.Rect(0, 0, 1<<16, 1)), image.NewGray(image.Rect(0, 0, 1, 1))}
	tensortest.Must(c.Classify(t.Context(), slivers))
	tensortest.AllocatesAtMost(t, 1<<20, func() {
		if got := tensortest.Must(c.Classify(t.Context(), slivers)); !slices.Equal(got[0], got[1]) {
			t.Errorf("black slivers give %v", got)
		}
	})
	want := tensortest.Must(c.Classify(t.Context(), []image.Image{good}))[0]
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if got, err := c.Classify(t.Context(), []image.Image{good}); err != nil || !slices.Equal(got[0], want) {
				t.Errorf("side by side: %v, %v", got, err)
			}
		})
	}
	wg.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.Classify(ctx, []image.Image{good}); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancellation: %v", err)
	}
}

func TestImagesOfSeveralSizes(t *testing.T) {
	dir := families.Folder(t, "images")
	if err := os.WriteFile(filepath.Join(dir, "preprocessor_config.json"), []byte(`{"size": 9, "do_center_crop": false}`), 0o600); err != nil {
		t.Fatal(err)
	}
	c := tensortest.Must(pretrained.NewImageClassifier(t.Context(), graph.CPU(), dir))
	images := []image.Image{families.Picture(20, 10), families.Picture(40, 20), families.Picture(10, 30)}
	for i, got := range tensortest.Must(c.Classify(t.Context(), images)) {
		alone := tensortest.Must(c.Classify(t.Context(), images[i:i+1]))[0]
		families.Near(t, "the best score", []float32{got[0].Score}, []float32{alone[0].Score}, 1e-6)
	}
	errorSays(c.Classify(t.Context(), []image.Image{families.Picture(1, 300)}))(t, "does not crop")
	errorSays(tensortest.Must(pretrained.Load(t.Context(), dir, models.Bare)).Preprocess(images))(t, "image 2 comes to")
}

func TestBadImageSettings(t *testing.T) {
	for config, want := range map[string]string{
		`{"image_processor_type": "DonutImageProcessor"}`: "DonutImageProcessor", `{"do_pad": true}`: "do_pad", `{"resample": 9}`: "resample = 9",
		`{"size": 0}`: "size = 0", `{"size": -3}`: "size = -3", `{"size": 100000}`: "size = 100000", `{"size": "big"}`: `size = "big"`,
		`{"size": {"shortest_edge": 8, "longest_edge": 9}}`: "longest_edge", `{"crop_pct": 0}`: "crop_pct", `{"do_center_crop": true}`: "crop_size",
		`{"image_std": 0}`: "image_std", `{"image_mean": []}`: "image_mean", `{"image_mean": [1, 2]}`: "image_mean", `[`: "preprocessor_config.json",
	} {
		errorSays(withPreprocessor(t, "resnet", config).Preprocess([]image.Image{families.Picture(4, 4)}))(t, want)
	}
	errorSays(pretrained.NewImageClassifier(t.Context(), graph.CPU(), families.Folder(t, "vit")))(t, "preprocessor_config.json")
	errorSays(pretrained.NewImageClassifier(t.Context(), graph.CPU(), families.Folder(t, "dinov2-swiglu")))(t, "has no head")

	for _, c := range [][3]string{
		{"resnet", "layer_type", `"preactivation"`}, {"resnet", "depths", "[1]"}, {"resnet", "depths", "[1000, 1000, 1000, 1000]"},
		{"resnet", "hidden_sizes", "[8, 8, 0, 8]"}, {"vit", "patch_size", "0"}, {"vit", "patch_size", "[16, 300]"}, {"vit", "image_size", "-1"},
		{"vit", "num_attention_heads", "0"}, {"vit", "head_dim", "3"}, {"dinov2", "mlp_ratio", "1e300"}, {"dinov2", "hidden_size", "12000000"},
		{"dinov2", "drop_path_rate", "2"}, {"dinov2", "hidden_act", `"mish"`},
	} {
		errorSays(models.New(nn.Lazy(rand.New(rand.NewPCG(1, 2))), []byte(`{"model_type": "`+c[0]+`", "`+c[1]+`": `+c[2]+`}`), models.Bare, storage.Float32))(t, c[1])
	}
}

func TestRealImageModels(t *testing.T) {
	want, _, err := safetensors.Load("testdata/images-real.safetensors")
	if err != nil {
		t.Fatal(err)
	}
	images := []image.Image{families.Picture(640, 427)}
	for name, small := range map[string]bool{"microsoft/resnet-50": true, "google/vit-base-patch16-224": false} {
		t.Run(name, func(t *testing.T) {
			needsRealModel(t, small)
			c := tensortest.Must(pretrained.NewImageClassifier(t.Context(), graph.CPU(), name))
			labels, scores := tensortest.Must(c.Classify(t.Context(), images))[0], tensortest.Must(storage.ToSlice[float32](want[name]))
			names := tensortest.Must(pretrained.Load(t.Context(), name, models.ImageClassification)).Labels
			if best := names[slices.Index(scores, slices.Max(scores))]; labels[0].Name != best {
				t.Errorf("the best label is %v, want %s", labels[0], best)
			}
			slices.Sort(scores)
			slices.Reverse(scores)
			var ratios []float32
			for i, label := range labels {
				ratios = append(ratios, label.Score/scores[i])
			}
			families.Near(t, "the ratios of the scores", ratios, slices.Repeat([]float32{1}, 1000), 1e-4)
		})
	}
	t.Run("facebook/dinov2-small", func(t *testing.T) {
		needsRealModel(t, true)
		m := tensortest.Must(pretrained.Load(t.Context(), "facebook/dinov2-small", models.Bare))
		out := tensortest.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			return []*graph.Node{ops.SliceStep(m.Forward(models.Input{Pixels: in[0]}), 1, 0, 257, 64)}
		}, tensortest.Must(m.Preprocess(images))))
		families.Near(t, "the hidden states", tensortest.Values(out[0]), tensortest.Values(want["facebook/dinov2-small"]), 1e-4)
	})
}

func BenchmarkPreprocess(b *testing.B) {
	m, rgba := withPreprocessor(b, "resnet", `{"size": 224}`), families.Picture(1600, 1200)
	for name, img := range map[string]image.Image{"RGBA": rgba, "YCbCr": image.NewYCbCr(rgba.Rect, image.YCbCrSubsampleRatio420)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				tensortest.Must(m.Preprocess([]image.Image{img}))
			}
		})
	}
}
