package pretrained

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/storage"
)

// config is a config.json: what all families have in common, and every key as it was written.
type config struct {
	ModelType     string            `json:"model_type"`
	Architectures []string          `json:"architectures"`
	ProblemType   string            `json:"problem_type"`
	NumLabels     int               `json:"num_labels"`
	Labels        map[string]string `json:"id2label"`

	all map[string]json.RawMessage
}

func (s *source) config(ctx context.Context) (*config, error) {
	c := &config{NumLabels: 2}
	if err := s.readJSON(ctx, "config.json", &c.all); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(c.text(), c); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	if c.ModelType == "" {
		return nil, errors.New("config.json has no model_type")
	}
	return c, nil
}

// text returns JSON that all its readers take alike: with each key once, and without those that only
// package json, which ignores case, would take for a setting.
func (c *config) text() []byte {
	settings := maps.Clone(c.all)
	maps.DeleteFunc(settings, func(key string, _ json.RawMessage) bool { return key != strings.ToLower(strings.ToUpper(key)) })
	text, _ := json.Marshal(settings) // it has been parsed
	return text
}

// set takes values that JSON can always hold.
func (c *config) set(key string, value any) { c.all[key], _ = json.Marshal(value) }

// model returns the network, whose weights take no memory yet.
func (c *config) model(head models.Head, dt storage.DataType) (models.Model, error) {
	return models.New(nn.Lazy(rand.New(rand.NewPCG(0, 0))), c.text(), head, dt)
}

// setLabels replaces all that the config says of its classifier.
func (c *config) setLabels(labels []string) {
	c.nameLabels(labels)
	c.ProblemType = ""
	for _, key := range []string{"num_labels", "_num_labels", "problem_type"} {
		delete(c.all, key)
	}
}

func (c *config) nameLabels(labels []string) {
	ids := map[string]int{}
	c.Labels = map[string]string{}
	for i, name := range labels {
		c.Labels[strconv.Itoa(i)], ids[name] = name, i
	}
	c.set("id2label", c.Labels)
	c.set("label2id", ids)
}

// labels returns the names of a classifier's outputs.
func (c *config) labels() ([]string, error) {
	var names []string
	for i := range len(c.Labels) {
		name, ok := c.Labels[strconv.Itoa(i)]
		if !ok {
			return nil, fmt.Errorf("config.json: id2label has %d labels, but none for %d", len(c.Labels), i)
		}
		names = append(names, name)
	}
	for i := 0; len(c.Labels) == 0 && i < c.NumLabels; i++ {
		names = append(names, "LABEL_"+strconv.Itoa(i))
	}
	return names, nil
}

func classifies(head models.Head) bool { return strings.HasSuffix(string(head), "Classification") }

// checkHead tells apart the heads whose weights have the same names.
func (c *config) checkHead(head models.Head) error {
	for _, other := range []models.Head{models.SequenceClassification, models.TokenClassification, "MultipleChoice"} {
		if classifies(head) && other != head && len(c.Architectures) == 1 && strings.HasSuffix(c.Architectures[0], string(other)) {
			return fmt.Errorf("the checkpoint is a %.80s, and has no head for %s", c.Architectures[0], head)
		}
	}
	return nil
}
