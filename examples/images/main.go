// Command images trains a classifier on a folder that has a folder of images for each class. Without
// arguments it writes handwritten digits to such a folder, and trains a small network on them.
// With -data and -model it fine-tunes a pretrained model on your own images.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"

	"github.com/reef-ml/reef/examples/internal/device"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/data/vision"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
)

type job struct {
	data, model string
	epochs      int
	rate        float64
}

func main() {
	var j job
	flag.StringVar(&j.data, "data", "", "a `folder` with a folder of images for each class, in place of the digits")
	flag.StringVar(&j.model, "model", "", "the `name` or the folder of a model to fine-tune, such as microsoft/resnet-18")
	flag.IntVar(&j.epochs, "epochs", 8, "the number of passes over the data")
	flag.Float64Var(&j.rate, "lr", 0, "the learning rate; by default 0.002, or 0.0001 with -model")
	dev := device.ParseFlags()
	accuracy, err := j.run(context.Background(), dev, os.Stdout)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("validation accuracy %.4f\n", accuracy)
}

func (j job) run(ctx context.Context, dev graph.Device, progress io.Writer) (accuracy float64, err error) {
	if j.data == "" {
		if j.data, err = os.MkdirTemp("", "reef-images-"); err != nil {
			return 0, err
		}
		defer os.RemoveAll(j.data)
		if err := writeDigits(j.data); err != nil {
			return 0, err
		}
	}
	images, err := vision.Folder(j.data)
	if err != nil {
		return 0, err
	}
	loop := train.Loop{Device: dev, Epochs: j.epochs, Progress: progress}
	if j.model == "" {
		j.fromScratch(&loop, images)
	} else if err := j.fineTune(ctx, &loop, images); err != nil {
		return 0, err
	}
	training, heldOut, err := data.Split(images, 0.2, 1) // only the first is augmented
	if err != nil {
		return 0, err
	}
	loop.Validation = heldOut
	if loop.Data, err = data.NewLoader(training, 32, data.Shuffle(1)); err != nil {
		return 0, err
	}
	history, err := loop.Run(ctx)
	if err != nil {
		return 0, err
	}
	return history.Epochs[len(history.Epochs)-1].Validation["accuracy"], nil
}

func (j job) fineTune(ctx context.Context, loop *train.Loop, images *vision.Images) error {
	m, err := pretrained.Load(ctx, j.model, models.ImageClassification, pretrained.NewHead(images.Classes...))
	if err != nil {
		return err
	}
	in, err := m.ImageInput()
	if err != nil {
		return err
	}
	images.Transforms = []vision.Transform{vision.RandomResizedCrop(in.Height, in.Width, 0.3), vision.RandomFlip(), vision.Normalize(in.Mean, in.Std)}
	loop.Model, loop.Objective, loop.Optimizer = m, m.Objective, optim.NewAdamW(nn.Params(m), cmp.Or(j.rate, 1e-4))
	return nil
}

// fromScratch does not flip, since a mirrored digit is no digit.
func (j job) fromScratch(loop *train.Loop, images *vision.Images) {
	const side = 16
	images.Transforms = []vision.Transform{vision.Resize(side), vision.RandomCrop(side, side, 1)}
	rng := rand.New(rand.NewPCG(1, 2))
	halve := func(in, out int) nn.Sequential {
		return nn.Sequential{nn.NewConv2D(rng, in, out, 3, nn.Stride(2), nn.Padding(1), nn.NoBias()), nn.NewBatchNorm(out), nn.LayerFunc(ops.ReLU)}
	}
	model := nn.Sequential{
		halve(3, 32), halve(32, 64),
		nn.LayerFunc(func(x *graph.Node) *graph.Node { return ops.Flatten(x, 1) }),
		nn.NewLinear(rng, 64*side/4*side/4, len(images.Classes)),
	}
	loop.Model, loop.Optimizer = model, optim.NewAdamW(nn.Params(model), cmp.Or(j.rate, 2e-3))
	loop.Objective = func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
		logits := model.Forward(batch[0])
		return train.Metrics{"loss": nn.CrossEntropy(logits, batch[1]), "accuracy": train.Accuracy(logits, batch[1])}
	}
}
