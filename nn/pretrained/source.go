package pretrained

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/nn/pretrained/hub"
)

// maxJSON bounds a file of settings. The largest known have the names of 21,000 classes in 2 MB.
const maxJSON = 32 << 20

// source is the files of a model, and the options with which it was asked for.
type source struct {
	settings
	repo *hub.Repo
	dir  string // the folder within repo that names are relative to

	adapter *source // or nil
	tunable bool    // whether the user gets the model itself
}

// open finds a model and its adapter. allowed names the options that apply, beside those that always do.
func open(ctx context.Context, model string, opts []Option, allowed ...string) (*source, error) {
	settings, err := newSettings(opts, allowed)
	if err != nil {
		return nil, err
	}
	repo, err := hub.Open(model, settings.hub...)
	if err != nil {
		return nil, err
	}
	s := &source{settings: settings, repo: repo}
	return s, s.findAdapter(ctx)
}

var errNilContext = errors.New("the context is nil; use context.Background")

// in returns the source of a subfolder.
func (s source) in(dir string) *source {
	s.dir = path.Join(s.dir, dir)
	return &s
}

func (s *source) file(ctx context.Context, name string) (string, error) {
	if s.adapter != nil && slices.Contains(companions, name) { // an adapter may bring its own
		if path, err := s.adapter.file(ctx, name); !errors.Is(err, fs.ErrNotExist) {
			return path, err
		}
	}
	return s.repo.File(ctx, path.Join(s.dir, name))
}

func (s *source) weights(ctx context.Context) (string, error) {
	if path.Clean(s.dir) == "." {
		return s.repo.Weights(ctx)
	}
	return s.repo.First(ctx, path.Join(s.dir, "model.safetensors"), path.Join(s.dir, "pytorch_model.bin"))
}

// readJSON decodes a file into each of the targets, over the defaults that they hold.
func (s *source) readJSON(ctx context.Context, name string, targets ...any) error {
	local, err := s.file(ctx, name)
	if err != nil {
		return err
	}
	data, err := tensorio.ReadFile(local, maxJSON)
	if err == nil {
		err = mem.Afford(32 * len(data)) // what a list of empty objects comes to
	}
	for _, into := range targets {
		if err == nil {
			err = json.Unmarshal(data, into)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path.Join(s.dir, name), err)
	}
	return nil
}

// optional forgives a file for being absent.
func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
