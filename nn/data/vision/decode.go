package vision

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/draw"
	_ "image/gif" // each of these registers its format
	_ "image/jpeg"
	_ "image/png"
	"io"
	"os"

	_ "golang.org/x/image/bmp"
	_ "golang.org/x/image/tiff"
	_ "golang.org/x/image/webp"

	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/nn/internal/pillow"
)

const (
	formats      = "JPEG, PNG, WebP, GIF, BMP or TIFF"
	maxFileBytes = 1 << 30
)

var errLargeFile = errors.New("the file is above the limit of 1 GiB")

// Decode reads a JPEG, PNG, WebP, GIF, BMP or TIFF image as [Images] does: upright by its EXIF orientation,
// in red, green and blue at 8 bits, and with alpha dropped. Of a GIF it reads the first frame.
//
// It is an error if the image is broken, has more than 65,536 pixels a side or 2²⁸ in all, or takes more than 1 GiB.
func Decode(r io.Reader) (_ *image.RGBA, err error) {
	defer explain(&err, "vision.Decode")
	if r == nil {
		return nil, tensorio.ErrNilReader
	}
	file, err := tensorio.ReadUpTo(r, maxFileBytes+1)
	if err != nil {
		return nil, err
	}
	if len(file) > maxFileBytes {
		return nil, errLargeFile
	}
	img, err := decode(file)
	if err != nil {
		return nil, err
	}
	return pillow.NewView(img, pillow.Bilinear).Render(context.Background())
}

// explain says what an error is about. It makes one of a panic too, which a caller
// could not catch on another goroutine.
func explain(err *error, what string) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v", r)
	}
	if *err != nil {
		*err = fmt.Errorf("%s: %w", what, *err)
	}
}

func load(path string) (image.Image, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, errors.Unwrap(err) // the caller names the file
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > maxFileBytes:
		return nil, errLargeFile
	}
	file, err := tensorio.ReadFile(path, maxFileBytes)
	if err != nil {
		return nil, err
	}
	return decode(file)
}

func decode(file []byte) (image.Image, error) {
	config, format, err := image.DecodeConfig(bytes.NewReader(file))
	switch {
	case len(file) == 0:
		return nil, errors.New("the file is empty")
	case errors.Is(err, image.ErrFormat):
		return nil, fmt.Errorf("it is not a %s image; it begins with %q", formats, file[:min(len(file), 24)])
	case err != nil:
		return nil, broken(format, err)
	}
	size := image.Pt(config.Width, config.Height)
	if err := pillow.CheckSize(size); err != nil {
		return nil, err
	}
	if format == "jpeg" && scans(file) > maxScans {
		return nil, fmt.Errorf("the JPEG is above the limit of %d scans", maxScans)
	}
	// A progressive JPEG needs the most: four bytes for each coefficient.
	if err := mem.Afford(16 * size.X * size.Y); err != nil {
		return nil, err
	}
	img, _, err := image.Decode(bytes.NewReader(file))
	if err != nil {
		return nil, broken(format, err)
	}
	if canvas := (image.Rectangle{Max: size}); img.Bounds() != canvas { // the frame of a GIF may be smaller
		whole := image.NewRGBA(canvas)
		draw.Draw(whole, img.Bounds(), img, img.Bounds().Min, draw.Src)
		img = whole
	}
	return upright(pillow.AsPhoto(img, format), orientation(file, format))
}

func broken(format string, err error) error {
	return fmt.Errorf("the %s image is broken, or of a kind that cannot be read: %w", format, err)
}
