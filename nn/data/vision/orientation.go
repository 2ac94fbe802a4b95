package vision

import (
	"bytes"
	"context"
	"image"

	"github.com/bep/imagemeta"

	"github.com/reef-ml/reef/nn/internal/pillow"
)

var hasEXIF = map[string]imagemeta.ImageFormat{"jpeg": imagemeta.JPEG, "png": imagemeta.PNG, "webp": imagemeta.WebP, "tiff": imagemeta.TIFF}

// orientation returns the EXIF tag of that name, or 0. As viewers do, it passes over broken metadata.
func orientation(file []byte, format string) (value uint16) {
	kind, ok := hasEXIF[format]
	if !ok {
		return 0
	}
	_, _ = imagemeta.Decode(imagemeta.Options{
		R: bytes.NewReader(file), ImageFormat: kind, Sources: imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Tag == "Orientation" && tag.Namespace == "IFD0" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			value, _ = tag.Value.(uint16)
			return imagemeta.ErrStopWalking
		},
	})
	return value
}

// turns says, for each orientation, whether the stored rows are columns, and which axes of the result then run backwards.
var turns = map[uint16]struct{ transposed, backX, backY bool }{
	2: {false, true, false}, 3: {false, true, true}, 4: {false, false, true},
	5: {true, false, false}, 6: {true, true, false}, 7: {true, true, true}, 8: {true, false, true},
}

func upright(img image.Image, orientation uint16) (image.Image, error) {
	turn, ok := turns[orientation]
	if !ok {
		return img, nil
	}
	stored, err := pillow.NewView(img, pillow.Bilinear).Render(context.Background())
	if err != nil {
		return nil, err
	}
	size, start, right, down := stored.Rect.Size(), 0, 4, stored.Stride
	if turn.transposed {
		size, right, down = image.Pt(size.Y, size.X), down, right
	}
	if turn.backX {
		start, right = start+(size.X-1)*right, -right
	}
	if turn.backY {
		start, down = start+(size.Y-1)*down, -down
	}
	out := image.NewNRGBA(image.Rectangle{Max: size})
	const band = 64 // columns, whose sources stay in the cache
	for left := 0; left < size.X; left += band {
		for y := range size.Y {
			for x := left; x < min(left+band, size.X); x++ {
				*(*[4]uint8)(out.Pix[y*out.Stride+4*x:]) = [4]uint8(stored.Pix[start+y*down+x*right:])
			}
		}
	}
	return out, nil
}
