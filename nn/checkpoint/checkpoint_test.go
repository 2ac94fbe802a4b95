package checkpoint_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

type Optimizer struct{ moment *graph.Variable }

func (o *Optimizer) State() nn.Parameters { return nn.Parameters{{Name: "moment", Variable: o.moment}} }

// picky takes what it is given before it complains, as a careless part might.
type picky struct{ text string }

func (p *picky) MarshalBinary() ([]byte, error) { return []byte(p.text), nil }

func (p *picky) UnmarshalBinary(data []byte) error {
	if p.text = string(data); p.text == "bad" {
		return errors.New("refused")
	}
	return nil
}

type plain struct {
	Step   int
	Seed   uint64
	Small  int8
	Best   float64
	Done   bool
	Name   string
	Losses []float32
}

type run struct {
	Model struct {
		Weight, Tied *graph.Variable
		Noise        *rand.PCG
		Heads        int // a setting, not state
	}
	Opt      *Optimizer
	Shuffle  rand.PCG
	Last     picky
	Progress plain
	Absent   *Optimizer
	Hook     func()
	Log      *os.File `nn:"-"`
}

func newRun(n int) *run {
	r := &run{Opt: &Optimizer{graph.NewVariable(storage.Scalar(float64(-n)))}, Shuffle: *rand.NewPCG(uint64(n), 1), Log: os.Stderr}
	r.Model.Weight, r.Model.Noise = graph.NewVariable(storage.Scalar(float32(n))), rand.NewPCG(uint64(n), 2)
	r.Model.Tied, r.Last.text = r.Model.Weight, strings.Repeat("x", n)
	r.Progress = plain{n, math.MaxUint64 - uint64(n), int8(-n), math.Inf(-n), n > 1, r.Last.text, slices.Repeat([]float32{0.1}, n)}
	return r
}

func (r *run) contents() []any {
	return []any{
		tt.Values(tt.Must(r.Model.Weight.Value())), tt.Values(tt.Must(r.Opt.moment.Value())),
		*r.Model.Noise, r.Shuffle, r.Last, r.Progress,
	}
}

func expect(t *testing.T, got *run, n int) {
	t.Helper()
	if got, want := got.contents(), newRun(n).contents(); !reflect.DeepEqual(got, want) {
		t.Errorf("the state is %v, want %v", got, want)
	}
}

func saved(t *testing.T, state any) string {
	path := filepath.Join(t.TempDir(), "checkpoint")
	return tt.Must(path, checkpoint.Save(path, state))
}

// edited returns a checkpoint of newRun(3) after a change to its file.
func edited(t *testing.T, edit func(tensors map[string]*storage.Tensor, metadata map[string]string)) string {
	path := saved(t, newRun(3))
	tensors, metadata, _ := safetensors.Load(path)
	delete(metadata, "reef.crc32c")
	edit(tensors, metadata)
	return tt.Must(path, safetensors.Save(path, tensors, metadata))
}

// withoutChecksums returns a file as the first release wrote it.
func withoutChecksums(path string) []byte {
	tensors, metadata, err := safetensors.Load(path)
	delete(metadata, "reef.crc32c")
	var file bytes.Buffer
	return tt.Must(&file, errors.Join(err, safetensors.Write(&file, tensors, metadata))).Bytes()
}

func TestRoundTrip(t *testing.T) {
	for _, n := range []int{0, 3} {
		r := newRun(1)
		r.Model.Heads = 8
		if err := checkpoint.Load(saved(t, *newRun(n)), r); err != nil || r.Model.Heads != 8 {
			t.Fatalf("%d heads, %v", r.Model.Heads, err)
		}
		expect(t, r, n)
	}
}

// The file stands for those that users hold, so it must never be made again.
func TestVersion1(t *testing.T) {
	const path = "testdata/v1.safetensors"
	r := newRun(1)
	if err := checkpoint.Load(path, r); err != nil {
		t.Fatal(err)
	}
	expect(t, r, 3)
	if !bytes.Equal(withoutChecksums(saved(t, r)), tt.Must(os.ReadFile(path))) {
		t.Error("Save no longer writes version 1 as it did")
	}
	model := newRun(1).Model
	if err := nn.Load(path, model, nn.Prefix("model")); err != nil {
		t.Fatal(err)
	}
	tt.Equal(t, "the model alone", tt.Must(model.Weight.Value()), storage.Scalar[float32](3))
}

func TestNoFlippedBitLoadsAnotherState(t *testing.T) {
	path := saved(t, newRun(3))
	sound := tt.Must(os.ReadFile(path))
	data, weightsRefused := 8+int(binary.LittleEndian.Uint64(sound)), 0
	for at := range sound {
		damaged := bytes.Clone(sound)
		damaged[at] ^= 1 << (at % 8)
		tt.Must(0, os.WriteFile(path, damaged, 0o600))
		r := newRun(1)
		switch err := checkpoint.Load(path, r); {
		case at >= data && !strings.Contains(fmt.Sprint(err), "does not match its checksum"):
			t.Fatalf("a bit of byte %d gave %v", at, err)
		case err != nil:
			expect(t, r, 1)
		default: // it was in the key of the checksums
			expect(t, r, 3)
		}
		if model := newRun(1).Model; nn.Load(path, model, nn.Prefix("model")) == nil {
			tt.Equal(t, "the model alone", tt.Must(model.Weight.Value()), storage.Scalar[float32](3))
		} else if at >= data {
			weightsRefused++
		}
	}
	if weightsRefused < 4 {
		t.Errorf("nn.Load noticed only %d bytes", weightsRefused)
	}
}

func TestChecksumsAreCRC32CInTheOrderOfTheNames(t *testing.T) {
	_, metadata, err := safetensors.Load(saved(t, struct{ B, A string }{"", "123456789"}))
	if got := metadata["reef.crc32c"]; err != nil || got != "e3069283 00000000" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestFailedLoadChangesNothing(t *testing.T) {
	type tensors = map[string]*storage.Tensor
	type metadata = map[string]string
	for want, edit := range map[string]func(tensors, metadata){
		"version 2, and this program reads up to version 1": func(_ tensors, m metadata) { m["reef.checkpoint"] = "2" },
		"not a format version":                              func(_ tensors, m metadata) { m["reef.checkpoint"] = "one" },
		"not a checkpoint":                                  func(_ tensors, m metadata) { clear(m) },
		"file: opt.moment, shuffle":                         func(t tensors, _ metadata) { delete(t, "shuffle"); delete(t, "opt.moment") },
		"unexpected in the file: loader":                    func(t tensors, _ metadata) { t["loader"] = t["shuffle"] },
		"model.weight: the file has float64":                func(t tensors, _ metadata) { t["model.weight"] = t["opt.moment"] },
		"shuffle: the file has int64":                       func(t tensors, _ metadata) { t["shuffle"] = storage.Int(1) },
		"the part last: refused":                            func(t tensors, _ metadata) { t["last"] = tt.Must(storage.FromSlice([]byte("bad"))) },
		"300 does not fit in int8":                          func(t tensors, _ metadata) { t["progress.small"] = storage.Int(300) },
	} {
		r := newRun(1)
		if err := checkpoint.Load(edited(t, edit), r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		expect(t, r, 1)
	}
	if err := checkpoint.Load(filepath.Join(t.TempDir(), "none"), newRun(1)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if err := checkpoint.Load(saved(t, newRun(3)), *newRun(1)); err == nil || !strings.Contains(err.Error(), "cannot set shuffle") {
		t.Errorf("got %v", err)
	}
}

func TestEmbeddedPartsHideNoOthers(t *testing.T) {
	type state struct {
		*rand.PCG
		*Optimizer
		Weight *graph.Variable
		Step   *int
	}
	from, to := newRun(3), newRun(1)
	three, one := 3, 1
	path := saved(t, state{from.Model.Noise, from.Opt, from.Model.Weight, &three})
	if err := checkpoint.Load(path, state{to.Model.Noise, to.Opt, to.Model.Weight, &one}); err != nil {
		t.Fatal(err)
	}
	if one != 3 || !reflect.DeepEqual(to.contents()[:3], from.contents()[:3]) {
		t.Errorf("got %v and %v", one, to.contents()[:3])
	}
}

func TestPlainDataBesideParts(t *testing.T) {
	type Base struct {
		Weight *graph.Variable
		Step   int
	}
	type progress struct {
		time.Time
		Epoch int
	}
	type state struct {
		Base
		Progress progress
		Drop     *nn.Dropout
	}
	drop := nn.NewDropout(rand.New(rand.NewPCG(1, 2)), 0.5)
	from := state{Base{newRun(3).Model.Weight, 30}, progress{time.Unix(1e9, 0).UTC(), 3}, drop}
	to := state{Base: Base{Weight: newRun(1).Model.Weight}, Drop: drop}
	if err := checkpoint.Load(saved(t, from), &to); err != nil || to.Step != 30 || to.Progress != from.Progress {
		t.Errorf("got step %d and %v: %v", to.Step, to.Progress, err)
	}
}

func TestLaterFiles(t *testing.T) {
	r := newRun(1)
	noted := edited(t, func(_ map[string]*storage.Tensor, m map[string]string) { m["reef.note"] = "optional" })
	if err := checkpoint.Load(noted, r); err != nil {
		t.Errorf("unknown metadata was refused: %v", err)
	}
	expect(t, r, 3)
	// The version is the reason given, whatever else has changed.
	later := edited(t, func(t map[string]*storage.Tensor, m map[string]string) { clear(t); m["reef.checkpoint"] = "10" })
	if err := checkpoint.Load(later, r); err == nil || !strings.Contains(err.Error(), "version 10") || !strings.Contains(err.Error(), "newer Reef") {
		t.Errorf("got %v", err)
	}
}

func TestStateThatWouldBeLostIsRefused(t *testing.T) {
	type chain struct{ Next *chain }
	loop := new(chain)
	loop.Next = loop
	path := filepath.Join(t.TempDir(), "checkpoint")
	for want, state := range map[string]any{
		"must be a struct":            nil,
		"but is a map":                map[string]any{"run": newRun(1), "step": new(3)},
		"has nothing to save":         struct{ hidden *run }{newRun(1)},
		"in hidden would be neither":  struct{ Run, hidden *run }{newRun(1), newRun(1)},
		"rng, a rand.Rand, cannot":    struct{ RNG *rand.Rand }{rand.New(rand.NewPCG(1, 2))},
		"t, a storage.Tensor, cannot": struct{ T *storage.Tensor }{storage.Int(1)},
		"names, a []string, cannot":   struct{ Names []string }{},
		"cannot be saved":             loop,
		`two parts are named "a.last"`: struct {
			M map[string]any `nn:",inline"`
		}{map[string]any{"a": newRun(1), "a.last": new(picky)}},
	} {
		if err := checkpoint.Save(path, state); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
