package nn_test

import (
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

func TestParametersAreSavedByTheirNames(t *testing.T) {
	type tuned struct{ Body, Head *nn.Linear }
	build := func(seed uint64) tuned {
		rng := rand.New(rand.NewPCG(seed, 2))
		m := tuned{nn.NewLinear(rng, 2, 2), nn.NewLinear(rng, 2, 2)}
		nn.SetFrozen(m.Body, true)
		return m
	}
	from, path := build(1), filepath.Join(t.TempDir(), "adapter")
	weight, bias := tt.Must(from.Head.Weight.Value()), tt.Must(from.Head.Bias.Value())
	loads := func(part func(tuned) any, opts ...nn.FileOption) {
		t.Helper()
		to := build(2)
		tt.Must(0, nn.Load(path, part(to), opts...))
		tt.Equal(t, "the weight", tt.Must(to.Head.Weight.Value()), weight)
	}
	params := func(m tuned) any { return nn.Params(m) }
	for _, c := range []struct {
		prefix string
		part   func(tuned) any
	}{
		{"", params},
		{"", func(m tuned) any { return new([]nn.Parameter(nn.Params(m))) }},
		{"adapter.", func(m tuned) any { return struct{ Adapter nn.Parameters }{nn.Params(m)} }},
	} {
		tt.Must(0, nn.Save(path, c.part(from)))
		tensors, _, err := safetensors.Load(path)
		if got := slices.Sorted(maps.Keys(tensors)); err != nil || !slices.Equal(got, []string{c.prefix + "head.bias", c.prefix + "head.weight"}) {
			t.Errorf("the file has %q: %v", got, err)
		}
		loads(c.part)
		loads(func(m tuned) any { return m }, nn.Skip("body"), nn.Prefix(c.prefix))
	}

	tt.Must(0, safetensors.Save(path, map[string]*storage.Tensor{"0.variable": weight, "1.variable": bias}, nil)) // as the first release did
	loads(params)

	if err := nn.Save(path, append(nn.Params(from.Head), nn.Params(build(2).Head)...)); err == nil || !strings.Contains(err.Error(), `named "weight"`) {
		t.Errorf("two parameters of one name gave %v", err)
	}
}
