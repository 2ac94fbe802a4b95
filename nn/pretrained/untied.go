package pretrained

import (
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

// untied returns the config and the options to save a model with. They are its own, unless an adapter has given
// its head a weight that the config ties to the embedding.
func (m *Model) untied() (config, []nn.FileOption, error) {
	count := func(model any) int {
		seen := map[*graph.Variable]bool{}
		walk.Root(model).All(func(n walk.Node) { seen[n.Variable()] = true })
		return len(seen)
	}
	c := config{all: maps.Clone(m.config.all)}
	for range 2 {
		text, err := json.Marshal(c.all)
		if err != nil {
			return c, nil, err
		}
		twin, err := models.New(nn.Lazy(rand.New(rand.NewPCG(0, 0))), text, m.head, m.source.dataType)
		if err != nil {
			return c, nil, err
		}
		if count(twin) == count(m.Model) {
			return c, twin.FileOptions(), nil
		}
		c.set("tie_word_embeddings", false)
	}
	return c, nil, errors.New("the model no longer has the weights that its config describes; use nn.Save")
}
