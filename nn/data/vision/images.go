// Package vision serves image files as a data.Source, with the resizing, cropping and augmentation of torchvision.
// It is apart from package data so that other programs link no decoders.
package vision

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/storage"
)

// Images is a data.Source of files, which [Folder] finds or you list. It is data.Augmented, so what data.Split holds
// out of it gets the plain forms of the transforms. Its fields must not change while a loader or a split uses it.
type Images struct {
	Paths      []string
	Labels     []int    // one for each path, or nil for batches without labels
	Classes    []string // the names of the labels
	Transforms []Transform
}

// Len returns the number of paths.
func (s *Images) Len() int {
	if s == nil {
		return 0
	}
	return len(s.Paths)
}

// Batch returns the pixels, as Float32 [batch, channels, height, width], and the labels, as Int64 [batch]. It reads the
// files as [Decode] does, on all cores, and an error names the file. With a nil rng the transforms take their plain forms.
func (s *Images) Batch(rng *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	if s == nil {
		return nil, errors.New("vision: the Images are nil")
	}
	if s.Labels != nil && len(s.Labels) != len(s.Paths) {
		return nil, fmt.Errorf("vision: there are %d Labels for %d Paths", len(s.Labels), len(s.Paths))
	}
	inputs, labels := make([]input, len(indices)), make([]int, len(indices))
	for i, index := range indices {
		if index < 0 || index >= len(s.Paths) {
			return nil, fmt.Errorf("vision: index %d is out of range for %d images", index, len(s.Paths))
		}
		if inputs[i] = (input{name: s.Paths[index], isFile: true}); rng != nil {
			inputs[i].rng = rand.New(rand.NewPCG(rng.Uint64(), rng.Uint64()))
		}
		if s.Labels != nil {
			labels[i] = s.Labels[index]
		}
	}
	pixels, err := stack(inputs, s.Transforms)
	if err != nil {
		return nil, fmt.Errorf("vision: %w", err)
	}
	if s.Labels == nil {
		return []*storage.Tensor{pixels}, nil
	}
	targets, err := storage.FromInts(labels)
	return []*storage.Tensor{pixels, targets}, err
}

// Plain returns the same images without augmentation.
func (s *Images) Plain() data.Source { return plainImages{s} }

type plainImages struct{ images *Images }

func (s plainImages) Len() int { return s.images.Len() }

func (s plainImages) Batch(_ *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	return s.images.Batch(nil, indices)
}
