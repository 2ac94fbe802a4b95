package pretrained

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/statefile"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

// untieAsInFile gives a tied language-model head a weight of its own if the checkpoint has one, as transformers does.
func (m *Model) untieAsInFile(ctx context.Context) error {
	if m.head != models.CausalLM || len(m.headLayers()) > 0 {
		return nil
	}
	path, err := m.source.weights(ctx)
	if err != nil {
		return err
	}
	file, err := statefile.Open(nil, path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer file.Close()
	embedding := nn.Params(m.Model)[0].Name
	if differ, err := file.Differ("lm_head.weight", embedding); err != nil || !differ {
		return err
	}
	m.config.set("tie_word_embeddings", false)
	m.Model, err = m.config.model(m.head, m.source.dataType)
	return err
}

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
		twin, err := c.model(m.head, m.source.dataType)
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
