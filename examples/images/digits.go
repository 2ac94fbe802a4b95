package main

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"

	"github.com/reef-ml/reef/examples/internal/digits"
	"github.com/reef-ml/reef/storage"
)

// writeDigits fills dir with files such as 7/1042.png.
func writeDigits(dir string) error {
	table, err := digits.Read()
	if err != nil {
		return err
	}
	pixels, err := storage.ToSlice[float32](table.Features)
	if err != nil {
		return err
	}
	labels, err := storage.ToSlice[int64](table.Labels)
	if err != nil {
		return err
	}
	img, encoder := image.NewGray(image.Rect(0, 0, 8, 8)), png.Encoder{CompressionLevel: png.NoCompression}
	for i, label := range labels {
		for at := range img.Pix {
			img.Pix[at] = uint8(pixels[64*i+at] * 255 / 16)
		}
		var file bytes.Buffer
		class := filepath.Join(dir, table.Classes[label])
		if err := errors.Join(encoder.Encode(&file, img), os.MkdirAll(class, 0o700)); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(class, fmt.Sprint(i, ".png")), file.Bytes(), 0o600); err != nil {
			return err
		}
	}
	return nil
}
