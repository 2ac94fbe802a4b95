// Package models has the families of pretrained models, each in one file of plain nn and ops. Their configs and the
// names of their parameters are those of Python's transformers. [New] makes one from a config.json, and package
// pretrained loads one by name.
package models

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
)

// Model is the body of a family, or a body with a [Head]. For [batch, time] tokens a body gives [batch, time, hidden].
// For images ViT and DINOv2 give [batch, 1+patches, hidden], with the class token first, and ResNet [batch, hidden, height, width].
type Model interface {
	Forward(in Input) *graph.Node
	Sizes() Sizes
	// FileOptions make nn.Load and nn.Save read and write transformers' checkpoints.
	FileOptions() []nn.FileOption

	body() Model
}

// Input is a batch of texts or of images. Texts are padded on the right, with any token of the vocabulary. Padding
// changes no result at a real token, and the results at padding mean nothing.
type Input struct {
	IDs     *graph.Node // Int32 or Int64 [batch, time]
	Lengths *graph.Node // Int32 or Int64 [batch]: how many tokens of each text are real. Nil means all.
	TypeIDs *graph.Node // like IDs: the text of a pair that a token is from. Nil means 0. Families without types ignore it.

	// Cache is what a decoder has seen before IDs, or nil. With padding, give Lengths as the counts of nn.Cache.Extend too.
	Cache    *nn.CacheStep
	LastOnly bool // makes CausalLM give [batch, vocabulary], for the last real token of each text

	Pixels *graph.Node // [batch, channels, height, width], as the model's preprocessing leaves them
}

// Sizes describes a model. What does not apply to it is 0.
type Sizes struct {
	Hidden, FeedForward            int // the features of a token between the layers, and at their widest inside one
	Layers                         int
	Heads, KeyValueHeads, HeadSize int
	Vocabulary                     int
	Positions                      int // the most tokens that a text may have
	Channels                       int // of an image
	PatchArea                      int // the pixels that make a token, or in a ResNet one position of its first stage
}

// Head is what a model computes from the hidden states of its body.
type Head string

// The heads, with the shapes of their results. All but Bare give logits.
const (
	Bare                   Head = "Bare"                   // the last hidden states: for a text [batch, time, hidden]
	SequenceClassification Head = "SequenceClassification" // [batch, labels]
	TokenClassification    Head = "TokenClassification"    // [batch, time, labels]
	ImageClassification    Head = "ImageClassification"    // [batch, labels]
	MaskedLM               Head = "MaskedLM"               // [batch, time, vocabulary]
	CausalLM               Head = "CausalLM"               // [batch, time, vocabulary]
)

// family makes the models of one model_type.
type family struct {
	classes map[Head]string // transformers' class for each head that build can make
	build   func(r request) (Model, error)
}

// families has them by model_type. The file of each adds its own.
var families = map[string]family{}

// classes names a bare model and its heads as transformers usually does.
func classes(stem string, heads ...Head) map[Head]string {
	names := map[Head]string{Bare: stem + "Model"}
	for _, head := range heads {
		names[head] = stem + "For" + string(head)
	}
	return names
}

// request is a call of New.
type request struct {
	*maker
	modelType string
	config    []byte
	head      Head
	labels    int
}

// decode reads the config over the defaults that into holds.
func (r request) decode(into any) error {
	err := json.Unmarshal(r.config, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		key := wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:] // the path has the names of embedded structs
		return fmt.Errorf("%s is a JSON %.40s, which does not fit %v", key, wrong.Value, wrong.Type)
	}
	return err
}

// New returns the model that the contents of a config.json describe, with random weights of a float type. If they will
// be loaded, give it a source from nn.Lazy. A model type, a head or a setting that is not supported is an error.
func New(rng *rand.Rand, config []byte, head Head, dt storage.DataType) (Model, error) {
	r := request{maker: newMaker(rng, dt), config: config, head: head}
	common := struct {
		ModelType    string                     `json:"model_type"`
		NumLabels    int                        `json:"num_labels"`
		Labels       map[string]string          `json:"id2label"`
		Pruned       map[string][]int           `json:"pruned_heads"`
		Quantization map[string]json.RawMessage `json:"quantization_config"`
	}{NumLabels: 2}
	if err := r.decode(&common); err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	if _, err := Architecture(common.ModelType, head); err != nil {
		return nil, err
	}
	if r.modelType, r.labels = common.ModelType, len(common.Labels); r.labels == 0 {
		r.labels = common.NumLabels
	}
	r.within("num_labels", r.labels, 1, maxLabels)
	r.supported(len(common.Pruned) == 0, "pruned_heads", common.Pruned)
	method := string(common.Quantization["quant_method"])
	r.supported(len(common.Quantization) == 0 || method == `"reef"`, "quantization_config", method)
	var model Model
	if r.err == nil {
		var err error
		model, err = families[r.modelType].build(r)
		r.fail(err)
	}
	if r.err != nil {
		return nil, fmt.Errorf("%s config: %w", r.modelType, r.err)
	}
	return model, nil
}

// Architecture returns transformers' class for a model_type with a head, such as "BertForMaskedLM", or an error if
// [New] does not support them.
func Architecture(modelType string, head Head) (string, error) {
	f, ok := families[modelType]
	if !ok {
		return "", fmt.Errorf("model_type %.60q is not supported; these are: %s", modelType, strings.Join(slices.Sorted(maps.Keys(families)), ", "))
	}
	if f.classes[head] == "" {
		return "", fmt.Errorf("model_type %q has no head %q; it has %q", modelType, head, slices.Sorted(maps.Keys(f.classes)))
	}
	return f.classes[head], nil
}
