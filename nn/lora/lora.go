// Package lora fine-tunes a model through low-rank adapters (LoRA) on its nn.Linear layers.
// It changes the layers from outside, so it works on any model, and its files are those of PEFT.
//
// An adapter's variables are part of the model: nn.Params, checkpoints and train.Loop find them
// as q_proj.lora_A.weight and so on. Funcs that use the model are built again after [Attach],
// [Load] and [Merge], none of which may run during a call.
package lora

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"

	"github.com/reef-ml/reef/nn"
)

// Config says which layers get an adapter, and of what kind. The zero Config is a good start.
//
// Parts of a model have the names of nn.Params. As in PEFT, a name in a list stands for each part whose own
// name is that, or ends in a dot and that: "query" covers layer.0.query, but not layer.0.cross_query.
type Config struct {
	// Targets names the layers to adapt, and each name must cover one. By default they are all but lm_head
	// and those with a tied weight.
	Targets []string
	// Pattern, in place of Targets, is a regular expression that the whole name of a layer must match.
	Pattern string
	// Exclude names layers to leave out all the same.
	Exclude []string
	// Keep names parts that train whole and are saved with the adapter, as PEFT's modules_to_save does.
	// A model's own classifier, pre_classifier and score are kept too, unless Targets names them.
	Keep []string

	Rank    int     // 8 by default
	Alpha   float64 // an adapter's result is scaled by Alpha/Rank; 8 by default
	RSLoRA  bool    // scales by Alpha/√Rank instead
	Dropout float64 // of an adapter's input
}

// heads are the parts that transformers adds to a model for classification.
var heads = []string{"classifier", "pre_classifier", "score"}

// Attach gives layers of a model an adapter that changes nothing yet, and freezes all but the adapters and the
// kept parts. Make the optimizer afterwards. If there is an error, the model is as it was.
//
// Over a half-precision model the adapters and the kept Linear layers are Float32, and cast by themselves.
// A Linear whose weight is tied to a kept variable gets a copy of its own, as in PEFT.
func Attach(rng *rand.Rand, model any, c Config) error {
	if err := c.attach(rng, model); err != nil {
		return fmt.Errorf("lora.Attach: %w", err)
	}
	return nil
}

func (c Config) attach(rng *rand.Rand, model any) error {
	c.Rank, c.Alpha = cmp.Or(c.Rank, 8), cmp.Or(c.Alpha, 8)
	if rng == nil {
		return errors.New("the random source is nil; make one with rand.New")
	}
	a, err := newAdapter(model)
	if err != nil {
		return err
	}
	keep := slices.Clone(c.Keep)
	for _, head := range heads {
		if len(a.under(head)) > 0 && !slices.Contains(c.Targets, head) && !slices.Contains(keep, head) {
			keep = append(keep, head)
		}
	}
	for _, part := range keep {
		if !slices.ContainsFunc(a.variables, func(v nn.Parameter) bool { return inAny(v.Name, part) }) {
			return fmt.Errorf("there is no part %q to keep", part)
		}
	}
	targets, err := c.choose(a, keep)
	if err != nil {
		return err
	}
	if err := a.keep(keep); err != nil {
		return err
	}
	for _, name := range targets {
		if err := a.adapt(rng, name, c.Rank, c.Alpha, c.RSLoRA, c.Dropout); err != nil {
			return err
		}
	}
	if len(c.Targets) > 0 && len(c.Exclude) == 0 {
		targets = slices.Clone(c.Targets)
	}
	a.settings = map[string]any{
		"peft_type": "LORA", "r": c.Rank, "lora_alpha": c.Alpha, "lora_dropout": c.Dropout, "use_rslora": c.RSLoRA,
		"target_modules": targets, "modules_to_save": keep, "bias": "none", "inference_mode": true,
	}
	a.commit()
	return nil
}

// choose returns the names of the layers to adapt.
func (c Config) choose(a *adapter, keep []string) (names []string, err error) {
	wanted := func(name string) bool {
		return name != "lm_head" && len(a.namesOf(a.site(name).next.Weight)) < 2
	}
	switch {
	case c.Pattern != "" && len(c.Targets) > 0:
		return nil, errors.New("give Targets or a Pattern, not both")
	case c.Pattern != "":
		pattern, err := regexp.Compile("^(?:" + c.Pattern + ")$")
		if err != nil {
			return nil, fmt.Errorf("the Pattern: %w", err)
		}
		wanted = pattern.MatchString
	case len(c.Targets) > 0:
		wanted = func(name string) bool { return isAny(name, c.Targets...) }
	}
	kinds := map[string]bool{}
	for _, l := range a.layers {
		kinds[lastOf(l.name)] = true
		if wanted(l.name) && !isAny(l.name, c.Exclude...) && !inAny(l.name, keep...) {
			names = append(names, l.name)
		}
	}
	for _, target := range slices.Concat(c.Targets, c.Exclude) {
		if !slices.ContainsFunc(a.layers, func(l *site) bool { return isAny(l.name, target) }) {
			return nil, fmt.Errorf("no Linear is called %q; their names end in %q", target, slices.Sorted(maps.Keys(kinds)))
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("no Linear is chosen that is not kept or excluded; their names end in %q", slices.Sorted(maps.Keys(kinds)))
	}
	return names, nil
}

// maxRank is beyond the width of any layer that is worth adapting.
const maxRank = 1 << 16

func scaleOf(rank int, alpha float64, stabilised bool) (float64, error) {
	switch {
	case rank < 1 || rank > maxRank:
		return 0, fmt.Errorf("the rank must be from 1 to %d, but is %d", maxRank, rank)
	case math.IsNaN(alpha) || math.IsInf(alpha, 0):
		return 0, fmt.Errorf("alpha must be finite, but is %v", alpha)
	case stabilised:
		return alpha / math.Sqrt(float64(rank)), nil
	}
	return alpha / float64(rank), nil
}
