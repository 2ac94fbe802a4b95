package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/reef-ml/reef/bench/internal/models"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
)

// job is what a side needs to know to run a real model, in Go or in Python.
type job struct {
	Folder    string  `json:"folder"` // has weights.safetensors and batches.safetensors
	Device    string  `json:"device"`
	Threads   int     `json:"threads"`
	Twin      string  `json:"twin"`      // the constructor in twins/, as module.function
	Shape     any     `json:"shape"`     // its arguments
	Optimizer string  `json:"optimizer"` // "sgd", "adamw", "sparse sgd", "sparse adam", or "" for inference
	Rate      float64 `json:"rate"`
	Mixed     bool    `json:"mixed"`    // whether products are in bfloat16
	Stream    bool    `json:"stream"`   // whether each call takes a new batch from the host
	Fed       bool    `json:"fed"`      // whether each call takes the same one from there
	Integers  bool    `json:"integers"` // whether products round their inputs to int8, as ONNX Runtime's dynamic quantisation does
	Calls     int     `json:"calls"`    // from a cold start, whose results are checked
	Samples   int     `json:"samples"`  // about how many values of each result are
}

// realWorkload is a well-known model at work.
type realWorkload struct {
	job
	name     string
	model    func(rng *rand.Rand) nn.Layer
	batch    func(i int) ([]*storage.Tensor, error) // an input on the host, and labels if it trains
	bytes    float64                                // that a call must read, if that is its limit
	bfloat16 bool                                   // whether the weights are
	format   nn.Quantization                        // of the weights, or 0
	images   bool                                   // whether a GPU uses TF32 convolutions
	huge     bool                                   // whether it runs only on request, and with few sides
}

// realShapes are the shapes of the models, and of their inputs.
type realShapes struct {
	bert               models.BERT
	gpt2               models.GPT2
	llama, hugeLlama   models.Llama
	resnet18, resnet50 models.ResNet
	mobilenet          models.MobileNet
	vit                models.ViT
	lstm               models.LSTM
	steps              int // of the lstm
	recommender        models.Recommender
	ode                models.ODE
}

var trueShapes = realShapes{
	models.MiniLM, models.DistilGPT2, models.SmolLM2, models.Llama3,
	models.ResNet18, models.ResNet50, models.MobileNetV2, models.ViTSmall, models.LSTM256, 200,
	models.MillionUsers, models.PredatorAndPrey,
}

const (
	// checkedCalls reaches past PyTorch's three warm-up calls, to its first replay of a CUDA graph.
	checkedCalls = 4
	promptLength = 128
	longContext  = 4096
)

func realWorkloads(s realShapes, gpu bool) (all []realWorkload) {
	add := func(w realWorkload, name string, args ...any) {
		w.name, w.Mixed, w.Samples = "real/"+fmt.Sprintf(name, args...), w.Mixed || gpu && w.Optimizer != "", sampleSize
		if !w.Stream {
			w.Calls = checkedCalls
		}
		all = append(all, w)
	}
	family := func(twin string, shape any, model func(*rand.Rand) nn.Layer) realWorkload {
		return realWorkload{job: job{Twin: twin, Shape: shape}, model: model}
	}

	embedder, classifier := family("bert.embedder", s.bert, s.bert.Embedder), family("bert.classifier", s.bert, s.bert.Classifier)
	for _, size := range [][2]int{{1, 16}, {1, 128}, {32, 64}} {
		add(embedder.on(tokens(s.bert.Vocabulary, size[0], size[1])), "minilm/b%dx%d", size[0], size[1])
		if w := embedder.on(tokens(s.bert.Vocabulary, size[0], size[1])); !gpu {
			w.format, w.Integers = nn.Int8Activations, true
			add(w, "minilm/b%dx%d/int8", size[0], size[1])
		}
	}

	resnet18, resnet50 := family("resnet.classifier", s.resnet18, s.resnet18.Classifier), family("resnet.classifier", s.resnet50, s.resnet50.Classifier)
	mobilenet, vit := family("mobilenet.classifier", s.mobilenet, s.mobilenet.Classifier), family("vit.classifier", s.vit, s.vit.Classifier)
	onImages := func(w realWorkload, batch int) realWorkload {
		w.images = true
		return w.on(features(batch, 3, s.vit.Side, s.vit.Side))
	}
	add(onImages(resnet18, 1), "resnet18/b1")
	add(onImages(resnet50, 1), "resnet50/b1")
	add(onImages(resnet50, 8), "resnet50/b8")
	add(onImages(mobilenet, 1), "mobilenet/b1")
	add(onImages(vit, 1), "vit/b1")

	gpt2 := family("gpt2.generator", s.gpt2, func(rng *rand.Rand) nn.Layer { return s.gpt2.Generator(rng, 0) })
	llama := func(c models.Llama, dt storage.DataType, position int) realWorkload {
		shape := struct {
			models.Llama
			Start int
		}{c, position}
		return family("llama.generator", shape, func(rng *rand.Rand) nn.Layer { return c.Generator(rng, dt, position) })
	}
	decode := func(c models.Llama, dt storage.DataType, position int) realWorkload {
		w := llama(c, dt, position).on(tokens(c.Vocabulary, 1, 1))
		w.bytes, w.bfloat16 = float64((c.Multiplied()+position*c.Cached())*dt.Size()), dt == storage.BFloat16
		return w
	}
	quantized := func(c models.Llama, format nn.Quantization) realWorkload {
		dt := storage.Float32
		if gpu {
			dt = storage.BFloat16
		}
		w := decode(c, dt, promptLength)
		w.format, w.bytes = format, c.QuantizedBytes(format)+float64(promptLength*c.Cached()*dt.Size())
		return w
	}
	add(gpt2.on(tokens(s.gpt2.Vocabulary, 1, promptLength)), "gpt2/prefill")
	add(llama(s.llama, storage.Float32, 0).on(tokens(s.llama.Vocabulary, 1, promptLength)), "llama/prefill")
	narrow := llama(s.llama, storage.BFloat16, 0).on(tokens(s.llama.Vocabulary, 1, promptLength))
	narrow.bfloat16 = true
	add(narrow, "llama/prefill/bfloat16")
	for _, dt := range []storage.DataType{storage.Float32, storage.BFloat16} {
		add(decode(s.llama, dt, promptLength), "llama/decode/%v", dt)
		add(decode(s.llama, dt, longContext), "llama/decode%d/%v", longContext, dt)
	}
	for _, format := range []nn.Quantization{nn.Int8, nn.Int4} {
		w := llama(s.llama, storage.Float32, 0).on(tokens(s.llama.Vocabulary, 1, promptLength))
		w.format = format
		add(w, "llama/prefill/%v", format)
		add(quantized(s.llama, format), "llama/decode/%v", format)
	}

	pictures, texts, length := 8, 4, 128
	if gpu {
		pictures, texts, length = 64, 8, 512
	}
	// At these rates the losses fall smoothly, and so can be compared. The lstm's falls since most classes never occur.
	const fineTuning = 2e-6
	lstm, predictor := family("lstm.tagger", s.lstm, s.lstm.Tagger), family("llama.predictor", s.llama, s.llama.Predictor)
	tuned := classifier.on(tokens(s.bert.Vocabulary, 16, 64)).trained("adamw", fineTuning, 2, 1)
	add(tuned, "minilm/train")
	if tuned.Mixed = true; !gpu {
		add(tuned, "minilm/train/mixed")
	}
	add(onImages(resnet18, pictures).trained("sgd", 0.01, models.ImageClasses, 1), "resnet18/train")
	if gpu {
		fed := onImages(resnet18, pictures).trained("sgd", 0.01, models.ImageClasses, 1)
		fed.Fed = true
		add(fed, "resnet18/train/host")
		add(onImages(resnet50, pictures).trained("sgd", 0.01, models.ImageClasses, 1), "resnet50/train")
	}
	add(onImages(mobilenet, pictures).trained("sgd", 0.003, models.ImageClasses, 1), "mobilenet/train")
	add(onImages(vit, pictures).trained("sgd", 0.001, models.ImageClasses, 1), "vit/train")
	add(lstm.on(features(32, s.steps, s.lstm.Width)).trained("sgd", 0.3, 2, 2), "lstm/train")
	onTexts := func(w realWorkload) realWorkload {
		return w.on(tokens(s.llama.Vocabulary, texts, length)).trained("adamw", 2e-5, s.llama.Vocabulary, 2)
	}
	add(onTexts(predictor), "llama/train")
	add(onTexts(family("llama.recomputing", s.llama, s.llama.Recomputing)), "llama/train/recomputed")
	rater := family("recommender.Rater", s.recommender, s.recommender.Rater).on(tokens(s.recommender.Users, 1024, 2))
	add(rater.trained("sparse sgd", 1, s.recommender.Ratings, 1), "recommender/train/sgd")
	add(rater.trained("sparse adam", 0.01, s.recommender.Ratings, 1), "recommender/train/adam")
	add(family("ode.Solver", s.ode, s.ode.Solver).on(features(1, 2)).trained("sgd", 0.01, 2, 1), "ode/train")

	add(embedder.streamed(200, s.bert.Vocabulary, 1), "stream/embed")
	add(classifier.streamed(100, s.bert.Vocabulary, 16).trained("adamw", fineTuning, 2, 1), "stream/train")

	if gpu {
		w := decode(s.hugeLlama, storage.BFloat16, promptLength)
		w.huge = true
		add(w, "llama8b/decode/bfloat16")
		for _, format := range []nn.Quantization{nn.Int8, nn.Int4} {
			w := quantized(s.hugeLlama, format)
			w.huge = true
			add(w, "llama8b/decode/%v", format)
		}
	}
	return all
}

// input draws the input of one batch.
type input func(batch int) (*storage.Tensor, error)

func tokens(vocabulary int, shape ...int) input {
	return func(batch int) (*storage.Tensor, error) {
		return integers(uint64(2*batch), int64(vocabulary), shape...)
	}
}

func features(shape ...int) input {
	return func(int) (*storage.Tensor, error) {
		t, err := normals(storage.Float32, layout.Count(shape), false)()
		if err != nil {
			return nil, err
		}
		return t.Reshape(shape...)
	}
}

func (w realWorkload) on(draw input) realWorkload {
	w.batch = func(i int) ([]*storage.Tensor, error) {
		t, err := draw(i)
		return []*storage.Tensor{t}, err
	}
	return w
}

// streamed gives each call sentences of its own, whose length is from 5 to 120 tokens.
func (w realWorkload) streamed(calls, vocabulary, sentences int) realWorkload {
	rng, lengths := rand.New(rand.NewPCG(3, 4)), make([]int, calls)
	for i := range lengths {
		lengths[i] = 5 + rng.IntN(116)
	}
	w.Stream, w.Calls = true, calls
	return w.on(func(i int) (*storage.Tensor, error) { return tokens(vocabulary, sentences, lengths[i])(i) })
}

// trained makes each call a training step, with labels that have the input's leading axes.
func (w realWorkload) trained(optimizer string, rate float64, classes, axes int) realWorkload {
	unlabelled := w.batch
	w.Optimizer, w.Rate = optimizer, rate
	w.batch = func(i int) ([]*storage.Tensor, error) {
		in, err := unlabelled(i)
		if err != nil {
			return nil, err
		}
		labels, err := integers(uint64(2*i+1), int64(classes), in[0].Shape()[:axes]...)
		return append(in, labels), err
	}
	return w
}

// tolerance is relative to the largest checked value.
func (w realWorkload) tolerance() float64 {
	switch {
	case w.Integers:
		return 0x1p-3 // each side rounds weights and inputs in its own way
	case w.bfloat16:
		return 0x1p-4 // every layer's result is rounded
	case w.Mixed || w.images && w.Device == "cuda":
		return 0x1p-7
	case w.Optimizer != "":
		return 1e-3 // steps magnify rounding
	}
	return 1e-4
}
