package families

import (
	"encoding/json"
	"image"
	"image/color"
	"os"
	"path/filepath"
	"slices"

	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

func init() {
	for _, name := range []string{"resnet", "vit", "dinov2"} {
		family(name, models.ImageClassification)
	}
	for _, name := range []string{"resnet-basic", "resnet-early", "vit-oblong", "dinov2-swiglu"} {
		family(name, models.Bare)
	}
	suites["image classifier"] = imageClassifier
}

// Picture returns ramps, rings and sharp edges, as images.py does.
func Picture(width, height int) *image.RGBA {
	img := image.NewRGBA(image.Rect(0, 0, width, height))
	for y := range height {
		for x := range width {
			dx, dy := x-width/2, y-height/3
			img.SetRGBA(x, y, color.RGBA{
				R: uint8(x*255/width + x*y%23), G: uint8((dx*dx + dy*dy) / 37), B: uint8((x*9/width + y*7/height) % 2 * 255), A: 255,
			})
		}
	}
	return img
}

func imageClassifier(d device) {
	dir := Folder(d, "images")
	var want struct {
		Sizes  [][2]int
		Scores [][]float32
	}
	text, err := os.ReadFile(filepath.Join(dir, "expected.json"))
	d.check(err)
	d.check(json.Unmarshal(text, &want))
	var images []image.Image
	for _, size := range want.Sizes {
		images = append(images, Picture(size[0], size[1]))
	}
	for _, bytes := range []int{1, 1 << 20} {
		c, err := pretrained.NewImageClassifier(d.Context(), d.dev, dir, pretrained.BatchBytes(bytes))
		d.check(err)
		results, err := c.Classify(d.Context(), images)
		d.check(err)
		for i, scores := range want.Scores {
			got := make([]float32, len(results[i]))
			for j, label := range results[i] {
				if got[slices.Index([]string{"coral", "kelp", "sand"}, label.Name)] = label.Score; j > 0 && label.Score > results[i][j-1].Score {
					d.Errorf("the labels %v are not in order", results[i])
				}
			}
			Near(d, "the scores", got, scores, 1e-5)
		}
	}
}
