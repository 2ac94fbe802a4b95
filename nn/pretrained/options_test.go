package pretrained_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/hub"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

func TestFuncOptionsReachATask(t *testing.T) {
	dir := encoderFolder(t, "bert")
	embed := func(opts ...pretrained.Option) []float32 {
		e := tensortest.Must(pretrained.NewEmbedder(t.Context(), graph.CPU(), dir, opts...))
		return tensortest.Must(e.Embed(t.Context(), []string{"the reef"}))[0]
	}
	exact, mixed := embed(), embed(pretrained.FuncOptions(graph.MixedPrecision()))
	if families.Near(t, "the vector", mixed, exact, 0.1); slices.Equal(mixed, exact) {
		t.Error("mixed precision rounded nothing")
	}
	errorSays(pretrained.Load(t.Context(), dir, models.Bare, pretrained.FuncOptions()))(t, "FuncOptions")
}

func TestHubOptionsGoBeforeTheEnvironment(t *testing.T) {
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	cache, commit := t.TempDir(), strings.Repeat("a", 40)
	succeeds(t, os.CopyFS(filepath.Join(cache, "models--tiny--model", "snapshots", commit), os.DirFS(encoderFolder(t, "bert"))))
	load := func(opts ...hub.Option) (*pretrained.Model, error) {
		return pretrained.Load(t.Context(), "tiny/model", models.Bare, pretrained.Revision(commit), pretrained.Hub(hub.Offline()), pretrained.Hub(opts...))
	}
	errorSays(load())(t, "offline")
	_, err := load(hub.CacheDir(cache))
	succeeds(t, err)
}
