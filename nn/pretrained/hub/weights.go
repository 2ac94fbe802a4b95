package hub

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/reef-ml/reef/nn/internal/shards"
)

// Weights returns the path that nn.Load needs: that of model.safetensors, or else of
// pytorch_model.bin. If they are sharded it is that of the index, with all shards beside it.
func (r *Repo) Weights(ctx context.Context) (path string, err error) {
	if path, err = r.First(ctx, shards.Standard...); err != nil || filepath.Ext(path) != ".json" {
		return path, err
	}
	index, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("hub: %w", err)
	}
	defer index.Close()
	names, _, err := shards.ReadIndex(index)
	if err != nil {
		return "", fmt.Errorf("hub: %s: %w", path, err)
	}
	for _, name := range names {
		if _, err := r.File(ctx, name); err != nil {
			return "", err
		}
	}
	return path, nil
}
