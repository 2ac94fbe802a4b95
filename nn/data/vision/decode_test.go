package vision_test

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/color"
	"image/gif"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/data/vision"
	"github.com/reef-ml/reef/storage/npy"
)

// expected is written by testdata/make.py.
var expected = tt.Must(npy.LoadNPZ("testdata/expected.npz"))

func kind(name string) []byte { return tt.Must(os.ReadFile("testdata/kinds/" + name)) }

func decoded(file []byte) *image.RGBA { return tt.Must(vision.Decode(bytes.NewReader(file))) }

func wantError(t *testing.T, err error, want string) {
	if t.Helper(); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %s", err, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

// Lossy formats leave the rounding of their inverse transforms to the decoder.
func TestDecodeMatchesPillow(t *testing.T) {
	for _, file := range tt.Must(os.ReadDir("testdata/kinds")) {
		name := file.Name()
		got, want := decoded(kind(name)), expected[name]
		if !slices.Equal([]int{got.Rect.Dy(), got.Rect.Dx(), 3}, want.Shape()) || !got.Opaque() {
			t.Errorf("%s has the bounds %v, want %v", name, got.Rect, want.Shape())
			continue
		}
		var worst, mean, most float64
		for i, v := range tt.Values(want) {
			d := math.Abs(float64(got.Pix[i/3*4+i%3]) - v)
			worst, mean = max(worst, d), mean+d/float64(want.Len())
		}
		if filepath.Ext(name) == ".jpg" || name == "lossy.webp" || name == "alpha.webp" {
			most = 3
		}
		if t.Log(name, worst, mean); worst > most || mean > 0.1 {
			t.Errorf("%s is off by up to %v, and by %.3f on average", name, worst, mean)
		}
	}
}

func TestFrameSmallerThanItsGIF(t *testing.T) {
	var file bytes.Buffer
	frame := image.NewPaletted(image.Rect(1, 1, 2, 2), color.Palette{color.White})
	tt.Must(0, gif.EncodeAll(&file, &gif.GIF{Image: []*image.Paletted{frame}, Delay: []int{0}, Config: image.Config{Width: 3, Height: 2}}))
	if got := decoded(file.Bytes()); got.Rect != image.Rect(0, 0, 3, 2) || got.RGBAAt(1, 1).R != 255 || got.RGBAAt(0, 0).R != 0 {
		t.Errorf("got %v", got)
	}
}

func TestDecodeRefuses(t *testing.T) {
	huge := slices.Concat([]byte("GIF89a\xff\xff\xff\xff"), kind("frames.gif")[10:])
	progressive := kind("progressive.jpg")
	lastScan := bytes.LastIndex(progressive, []byte("\xff\xda"))
	rescanned := slices.Concat(progressive[:lastScan], bytes.Repeat(progressive[lastScan:len(progressive)-2], 100), []byte("\xff\xd9"))
	tt.AllocatesAtMost(t, 4<<20, func() {
		for want, file := range map[string][]byte{
			"is empty": nil, `begins with "<!DOCTYPE html>"`: []byte("<!DOCTYPE html>"), "65535×65535 pixels; the limit": huge,
			"limit of 100 scans": rescanned, "jpeg image is broken": kind("420.jpg")[:700], "png image is broken": kind("rgb.png")[:20],
		} {
			wantError(t, errOf(vision.Decode(bytes.NewReader(file))), want)
		}
	})
	wantError(t, errOf(vision.Decode(nil)), "nil")
}

// Phones put thumbnails before a photo, and videos after it.
func TestOnlyAPhotosOwnScansCount(t *testing.T) {
	photo, marks := kind("420.jpg"), bytes.Repeat([]byte("\xff\xda\x00\x02"), 200)
	comment := binary.BigEndian.AppendUint16([]byte("\xff\xfe"), uint16(2+len(marks)))
	if !bytes.Equal(decoded(slices.Concat(photo[:2], comment, marks, photo[2:], marks)).Pix, decoded(photo).Pix) {
		t.Error("the pixels differ")
	}
}

func FuzzDecode(f *testing.F) {
	for _, file := range tt.Must(os.ReadDir("testdata/kinds")) {
		f.Add(kind(file.Name()))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if c, _, _ := image.DecodeConfig(bytes.NewReader(file)); c.Width*c.Height > 1<<16 {
			t.Skip()
		}
		if img, err := vision.Decode(bytes.NewReader(file)); err == nil && !img.Opaque() || err != nil && strings.Contains(err.Error(), "panic:") {
			t.Errorf("got %v, %v", img, err)
		}
	})
}
