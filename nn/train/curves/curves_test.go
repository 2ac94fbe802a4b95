package curves_test

import (
	"bytes"
	"encoding/xml"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/nn/train/curves"
)

var history = train.History{Epochs: []train.Epoch{
	{Train: train.Scores{"loss": 2}, Validation: train.Scores{"loss": 1.5, "accuracy": 0.5, "broken": math.Inf(1)}},
	{Train: train.Scores{"loss": 1}, Validation: train.Scores{"loss": math.NaN(), "accuracy": 0.7}},
}}

func TestSave(t *testing.T) {
	draw := func(name string, h train.History) []byte {
		path := filepath.Join(t.TempDir(), name)
		return tensortest.Must(os.ReadFile(tensortest.Must(path, curves.Save(path, h))))
	}
	svg := draw("run.svg", history)
	if err := xml.Unmarshal(svg, new(struct{})); err != nil {
		t.Error(err)
	}
	for text, want := range map[string]int{">loss<": 1, ">accuracy<": 1, ">training<": 1, ">validation<": 2, ">epoch<": 3} {
		if got := bytes.Count(svg, []byte(text)); got != want {
			t.Errorf("the SVG has %s %d times, want %d", text, got, want)
		}
	}
	image := tensortest.Must(png.Decode(bytes.NewReader(draw("run.PNG", train.History{Epochs: history.Epochs[:1]}))))
	if size := image.Bounds().Size(); size.X != 672 || size.Y != 3*288 {
		t.Errorf("the PNG is %v, want three panels", size)
	}
}

func TestSaveRefuses(t *testing.T) {
	dir := t.TempDir()
	for want, err := range map[string]error{
		".png or .svg": curves.Save(filepath.Join(dir, "run.jpg"), history),
		"no scores":    curves.Save(filepath.Join(dir, "run.png"), train.History{}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
