package pretrained

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"math"
	"regexp"
	"slices"

	"github.com/reef-ml/reef/nn/internal/pillow"
)

const preprocessorFile = "preprocessor_config.json"

// maxInputSide bounds the images that a model sees.
const maxInputSide = 2048

// maxPatches bounds the tokens of an image, since attention takes time as their square.
const maxPatches = 1 << 16

// preprocessor is a preprocessor_config.json.
type preprocessor struct {
	Resize    bool          `json:"do_resize"`
	Size      imageSize     `json:"size"`
	Filter    pillow.Filter `json:"resample"`
	CropShare float64       `json:"crop_pct"`
	Crop      bool          `json:"do_center_crop"`
	CropSize  imageSize     `json:"crop_size"`
	Rescale   bool          `json:"do_rescale"`
	Factor    float64       `json:"rescale_factor"`
	Normalize bool          `json:"do_normalize"`
	Mean      perChannel    `json:"image_mean"`
	Std       perChannel    `json:"image_std"`
	Pad       bool          `json:"do_pad"`

	kind   string
	patch  int            // its pixels, if the model has attention
	levels [][256]float32 // what each byte of each channel becomes
}

// newPreprocessor returns the defaults of one of transformers' classes.
func newPreprocessor(kind string) *preprocessor {
	p := &preprocessor{
		kind: kind, Resize: true, Size: imageSize{side: 224}, Filter: pillow.Bicubic, CropShare: 0.875,
		Rescale: true, Factor: 1.0 / 255, Normalize: true, Mean: perChannel{0.5}, Std: perChannel{0.5},
	}
	switch kind {
	case "ViT":
		p.Filter = pillow.Bilinear
	case "DeiT":
		p.Size.side, p.Crop, p.CropSize.side = 256, true, 224
	case "ConvNext":
		p.Size.side = 384
	case "Bit":
		p.Crop, p.CropSize.side = true, 224
		p.Mean, p.Std = perChannel{0.48145466, 0.4578275, 0.40821073}, perChannel{0.26862954, 0.26130258, 0.27577711}
	default:
		return nil
	}
	return p
}

var (
	usualPreprocessor  = map[string]string{"vit": "ViT", "resnet": "ConvNext", "dinov2": "Bit"}
	preprocessorSuffix = regexp.MustCompile(`(ImageProcessor(Fast|Pil)?|FeatureExtractor)$`)
)

func (m *Model) findPreprocessor(ctx context.Context) func() (*preprocessor, error) {
	p, err := (*preprocessor)(nil), errors.New("the model does not take images")
	if m.Sizes().Channels > 0 {
		p, err = m.loadPreprocessor(ctx)
	}
	return func() (*preprocessor, error) { return p, err }
}

func (m *Model) loadPreprocessor(ctx context.Context) (*preprocessor, error) {
	var class struct {
		New string `json:"image_processor_type"`
		Old string `json:"feature_extractor_type"`
	}
	var text json.RawMessage
	if err := m.source.readJSON(ctx, preprocessorFile, &class, &text); err != nil {
		return nil, err
	}
	name := cmp.Or(class.New, class.Old, usualPreprocessor[m.config.ModelType])
	p := newPreprocessor(preprocessorSuffix.ReplaceAllString(name, ""))
	if p == nil {
		return nil, fmt.Errorf("%s: the class %.60q is not supported; those of ViT, DeiT, ConvNext and Bit are", preprocessorFile, name)
	}
	if s := m.Sizes(); s.Heads > 0 {
		p.patch = s.PatchArea
	}
	err := json.Unmarshal(text, p)
	if err == nil {
		err = p.prepare(m.Sizes().Channels)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", preprocessorFile, err)
	}
	return p, nil
}

// prepare checks the settings, and makes the levels.
func (p *preprocessor) prepare(channels int) error {
	p.Size.settle(p.kind == "ViT" || p.kind == "DeiT")
	p.CropSize.settle(true)
	fits := func(values perChannel) bool { return !p.Normalize || len(values) == 1 || len(values) == channels }
	switch {
	case channels != 1 && channels != 3:
		return fmt.Errorf("the model has %d channels, and an image gives 1 or 3", channels)
	case p.Pad:
		return errors.New("do_pad = true is not supported")
	case p.Filter < pillow.Nearest || p.Filter > pillow.Hamming:
		return fmt.Errorf("resample = %d is not one of Pillow's filters", p.Filter)
	case p.Resize && (!p.Size.valid() || p.kind == "ConvNext" && p.Size.Shortest == 0):
		return fmt.Errorf("size = %.100s is not supported; it takes a shortest_edge or, except for ConvNext, a height and a width, up to %d", p.Size.text, maxInputSide)
	case p.Crop && (!p.CropSize.valid() || p.CropSize.Shortest != 0):
		return fmt.Errorf("crop_size = %.100s is not supported; it takes a height and a width up to %d", p.CropSize.text, maxInputSide)
	case p.kind == "ConvNext" && (p.CropShare < 0.1 || p.CropShare > 1):
		return fmt.Errorf("crop_pct = %v is not from 0.1 to 1", p.CropShare)
	case !fits(p.Mean) || !fits(p.Std):
		return fmt.Errorf("image_mean and image_std have %d and %d values, but the model has %d channels", len(p.Mean), len(p.Std), channels)
	}
	p.levels = make([][256]float32, channels)
	for c := range p.levels {
		for level := range 256 {
			v := float32(level)
			if p.Rescale {
				v = float32(float64(level) * p.Factor)
			}
			if p.Normalize {
				v = (v - p.Mean[c%len(p.Mean)]) / p.Std[c%len(p.Std)]
			}
			if p.levels[c][level] = v; !(math.Abs(float64(v)) <= math.MaxFloat32) {
				return fmt.Errorf("rescale_factor, image_mean and image_std make a pixel %v", v)
			}
		}
	}
	return nil
}

// view returns what the model gets of an image.
func (p *preprocessor) view(img image.Image) *pillow.View {
	from := img.Bounds().Size()
	size, shortest := from, p.Size.Shortest
	var crops []image.Point
	if p.Resize && p.kind == "ConvNext" && shortest < 384 {
		crops, shortest = append(crops, image.Pt(shortest, shortest)), int(float64(shortest)/p.CropShare)
	}
	switch {
	case !p.Resize:
	case shortest == 0:
		size = image.Pt(p.Size.Width, p.Size.Height)
	case p.kind == "ConvNext" && crops == nil:
		size = image.Pt(shortest, shortest)
	default:
		size = from.Mul(shortest).Div(min(from.X, from.Y))
	}
	if p.Crop {
		crops = append(crops, image.Pt(p.CropSize.Width, p.CropSize.Height))
	}
	v := pillow.NewView(img, p.Filter)
	v.Resize(size)
	for _, crop := range crops {
		spare := v.Size().Sub(crop)
		v.Crop(image.Pt(spare.X>>1, spare.Y>>1), crop)
	}
	return v
}

// imageSize is one number in older files, and may be a list of the height and the width.
type imageSize struct {
	Height   int `json:"height"`
	Width    int `json:"width"`
	Shortest int `json:"shortest_edge"`
	Longest  int `json:"longest_edge"`

	side int
	text string
}

func (s *imageSize) UnmarshalJSON(text []byte) error {
	type fields imageSize
	if string(text) == "null" {
		return nil
	}
	*s = imageSize{text: string(text)}
	if pair := []int{}; json.Unmarshal(text, &pair) == nil && len(pair) == 2 {
		s.Height, s.Width = pair[0], pair[1]
	} else if json.Unmarshal(text, &s.side) != nil && json.Unmarshal(text, (*fields)(s)) != nil {
		*s = imageSize{text: s.text} // which is not valid
	}
	return nil
}

// settle says what a single number means.
func (s *imageSize) settle(square bool) {
	if s.side != 0 && square {
		s.Height, s.Width = s.side, s.side
	} else if s.side != 0 {
		s.Shortest = s.side
	}
}

func (s imageSize) valid() bool {
	sides := []int{s.Height, s.Width}
	if s.Height == 0 && s.Width == 0 {
		sides = []int{s.Shortest}
	} else if s.Shortest != 0 {
		return false
	}
	return s.Longest == 0 && slices.Min(sides) >= 1 && slices.Max(sides) <= maxInputSide
}

// perChannel is a list, or one number for all channels.
type perChannel []float32

func (c *perChannel) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	if *c = make(perChannel, 1); json.Unmarshal(text, &(*c)[0]) == nil {
		return nil
	}
	return json.Unmarshal(text, (*[]float32)(c))
}
