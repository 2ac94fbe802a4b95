// Package shards knows how transformers names the files of a model's weights.
package shards

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
)

const (
	maxIndexBytes = 64 << 20
	maxShards     = 1000
)

// Standard has the names under which transformers looks for weights, in its order.
var Standard = []string{"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}

// ReadIndex returns the shards that an index names, and the shard of each tensor.
func ReadIndex(r io.Reader) (shards []string, places map[string]string, err error) {
	var index struct {
		Places map[string]string `json:"weight_map"`
	}
	if err := json.NewDecoder(io.LimitReader(r, maxIndexBytes)).Decode(&index); err != nil {
		return nil, nil, fmt.Errorf("this is neither weights nor an index of shards of at most %d MiB: %w", maxIndexBytes>>20, err)
	}
	shards = slices.Compact(slices.Sorted(maps.Values(index.Places)))
	switch outside := slices.IndexFunc(shards, func(name string) bool { return !filepath.IsLocal(name) }); {
	case len(shards) == 0:
		return nil, nil, errors.New("this is JSON with no weight_map, so neither weights nor an index of shards")
	case len(shards) > maxShards:
		return nil, nil, fmt.Errorf("the index has %d shards, above the limit of %d", len(shards), maxShards)
	case outside >= 0:
		return nil, nil, fmt.Errorf("the shard %q is outside the folder of its index", shards[outside])
	}
	return shards, index.Places, nil
}
