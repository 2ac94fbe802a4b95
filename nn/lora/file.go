package lora

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/atomicfile"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/override"
	"github.com/reef-ml/reef/nn/internal/statefile"
)

const (
	configFile  = "adapter_config.json"
	weightsFile = "adapter_model.safetensors"
	prefix      = "base_model.model."
)

// Base is what an adapter's folder says of the model that it is for. Each field may be left out.
type Base struct {
	Name, Revision string // on the hub, or a folder
	Task           string // PEFT's task_type, such as CAUSAL_LM or SEQ_CLS
	// FanInFanOut says that PyTorch keeps the matrices of the model's numbered layers transposed, as for GPT-2.
	FanInFanOut bool
}

// Save writes a model's adapter and kept parts to a folder, which it makes if
// need be, as PEFT's adapter_config.json and adapter_model.safetensors.
//
// If PyTorch's modules have other names than the model's parts, the model can give those with
// a method ModuleName(part string) string. Save then writes them, and [Load] takes either.
func Save(dir string, model any, base Base) error {
	a, err := adapterOf(model)
	if err == nil && !slices.Equal(nn.Params(model), nn.Params(a.model)) {
		err = errors.New("the adapter was attached to a part of this model, or to one around it, whose layers have other names")
	}
	if err == nil {
		err = a.save(dir, base, moduleNames(model))
	}
	if err != nil {
		return fmt.Errorf("lora.Save %s: %w", dir, err)
	}
	return nil
}

func (a *adapter) save(dir string, base Base, module func(string) string) error {
	settings := maps.Clone(a.settings)
	var targets []string
	renamed := false
	for _, s := range a.layers {
		if _, ok := override.Of(s.layer.Weight).(*lowRank); ok {
			targets, renamed = append(targets, module(s.name)), renamed || module(s.name) != s.name
		}
	}
	if renamed {
		settings["target_modules"] = targets
	}
	for key, value := range map[string]string{"base_model_name_or_path": base.Name, "revision": base.Revision, "task_type": base.Task} {
		if value != "" {
			settings[key] = value
		}
	}
	settings["fan_in_fan_out"] = base.FanInFanOut || settings["fan_in_fan_out"] == true
	config, err := json.MarshalIndent(settings, "", "  ")
	if err != nil {
		return err
	}
	variables, err := a.places(settings["fan_in_fan_out"] == true, module)
	if err != nil {
		return err
	}
	return atomicfile.Folder{Config: configFile, Weights: weightsFile}.Write(dir, func(staged string) error {
		if err := variables.Save(filepath.Join(staged, weightsFile)); err != nil {
			return err
		}
		return atomicfile.Write(filepath.Join(staged, configFile), func(w io.Writer) error {
			_, err := w.Write(append(config, '\n'))
			return err
		})
	})
}

func unchanged(name string) string { return name }

func moduleNames(model any) func(part string) string {
	if m, ok := model.(interface{ ModuleName(part string) string }); ok {
		return m.ModuleName
	}
	return unchanged
}

var numbered = regexp.MustCompile(`\.\d+\.`)

// places returns the variables of the file. Only whole weights are ever transposed there, and never an adapter's own.
func (a *adapter) places(fanInFanOut bool, module func(string) string) (*statefile.Variables, error) {
	variables := new(statefile.Variables)
	for _, e := range a.entries {
		transposed := fanInFanOut && numbered.MatchString(e.Name) && slices.ContainsFunc(a.layers, func(s *site) bool { return s.next.Weight == e.Variable })
		if err := variables.Place(statefile.Slot{Name: prefix + module(e.Name), Transposed: transposed}, e.Variable); err != nil {
			return nil, err
		}
	}
	return variables, nil
}

// Load is [Attach] for the adapter in a folder that [Save] or PEFT wrote, which can then run or go
// on training. A setting that it does not support, such as use_dora, is an error that names it.
// The adapter's dropout has a fixed seed.
func Load(dir string, model any) error {
	if err := load(dir, model); err != nil {
		return fmt.Errorf("lora.Load %s: %w", dir, err)
	}
	return nil
}

func load(dir string, model any) error {
	s, err := readSettings(filepath.Join(dir, configFile))
	if err != nil {
		return err
	}
	file, err := statefile.Open(nil, filepath.Join(dir, weightsFile))
	if older := filepath.Join(dir, "adapter_model.bin"); errors.Is(err, fs.ErrNotExist) {
		if _, absent := os.Stat(older); absent == nil {
			file, err = statefile.Open(nil, older)
		}
	}
	if err != nil {
		return err
	}
	defer file.Close()
	a, err := newAdapter(model)
	if err != nil {
		return err
	}
	if err := a.plan(s, file); err != nil {
		return err
	}
	variables, err := a.places(s.FanInFanOut, unchanged)
	if err != nil {
		return err
	}
	update, mismatch := variables.Match(file, file.Names(), true)
	if mismatch.Len() > 0 {
		return (*nn.MismatchError)(&mismatch)
	}
	if err := update.Apply(); err != nil {
		return err
	}
	a.commit()
	return nil
}

// plan adapts the layers that the file has entries for, which is what PEFT's rules chose when it was made.
func (a *adapter) plan(s *settings, file *statefile.File) error {
	a.settings = s.all
	if err := a.keep(s.Keep); err != nil {
		return err
	}
	known, parts, moduleName := map[string]*graph.Variable{}, map[string]string{}, moduleNames(a.model)
	for _, v := range a.variables {
		known[v.Name], parts[moduleName(v.Name)] = v.Variable, v.Name
	}
	for _, l := range a.layers {
		parts[moduleName(l.name)] = l.name
	}
	partName := func(module string) string { return cmp.Or(parts[module], module) }
	rng, adapted := nn.Lazy(rand.New(rand.NewPCG(0, 0))), false
	for _, entry := range file.Names() {
		name := strings.TrimPrefix(entry, prefix)
		if module, ok := strings.CutSuffix("."+name, ".lora_A.weight"); ok {
			module, adapted = strings.TrimPrefix(module, "."), true
			_, shape, err := file.Describe(entry)
			if err != nil {
				return err
			}
			if a.site(partName(module)) == nil {
				return fmt.Errorf("the adapter is for another model: this one has no Linear %.200q, but for example %q", partName(module), a.layers[0].name)
			}
			rank := s.Rank
			if len(s.Ranks) > 0 && len(shape) > 0 {
				rank = shape[0]
			}
			if err := a.adapt(rng, partName(module), rank, s.alphaOf(module), s.RSLoRA, s.Dropout); err != nil {
				return err
			}
			pair := a.entries[len(a.entries)-2:]
			pair[0].Name, pair[1].Name = name, strings.TrimSuffix(name, "A.weight")+"B.weight"
		} else if strings.Contains(name, ".lora_embedding_") {
			return fmt.Errorf("an adapter on an embedding is not supported: %s", entry)
		} else if v := known[partName(strings.Replace(name, ".base_layer.", ".", 1))]; v != nil {
			// Besides the kept parts, PEFT saves the biases that it trained, and an adapted lm_head.
			if i := slices.IndexFunc(a.entries, func(e nn.Parameter) bool { return e.Name == partName(name) }); i >= 0 {
				a.entries[i].Name = name
			} else if a.entries = append(a.entries, nn.Parameter{Name: name, Variable: v}); s.Bias != "none" && lastOf(name) == "bias" {
				a.trained = append(a.trained, v)
			}
		}
	}
	if !adapted {
		return fmt.Errorf("%s has no entry that ends in lora_A.weight", weightsFile)
	}
	return nil
}
