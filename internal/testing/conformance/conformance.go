// Package conformance is the one test suite that every device must pass.
package conformance

import (
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

type node = *graph.Node

// suites has the tests by name. The file of each adds its own.
var suites = map[string]func(d device){}

// Run tests dev, in parallel subtests. With REEF_TEST_SHARD=i/n it runs only the
// i-th of n shares, counted from 0, since a GPU's compiler is slow within one process.
func Run(t *testing.T, dev graph.Device) { RunSome(t, dev, "") }

// RunSome is Run for the suites whose names contain a word, in any case.
func RunSome(t *testing.T, dev graph.Device, word string) {
	for _, name := range slices.Sorted(maps.Keys(suites)) {
		switch {
		case !strings.Contains(strings.ToLower(name), word) || !divided[name] && !isMine(name):
		case alone[name]:
			t.Run(name, func(t *testing.T) { suites[name](device{t, dev}) })
		default:
			device{t, dev}.run(name, suites[name])
		}
	}
}

// divided has the suites that share out their own cases.
var divided = map[string]bool{}

// alone has the suites that call Synchronize. It takes the faults of every Func on the device, so nothing runs beside them.
var alone = map[string]bool{}

func isMine(name string) bool {
	var shard, shards int
	_, err := fmt.Sscanf(os.Getenv("REEF_TEST_SHARD"), "%d/%d", &shard, &shards)
	return err != nil || seeded(name).IntN(shards) == shard
}

// device is a test in progress on one device.
type device struct {
	*testing.T
	dev graph.Device
}

func (d device) run(name string, test func(d device)) {
	d.Run(name, func(t *testing.T) {
		t.Parallel()
		test(device{t, d.dev})
	})
}

// spawn is wg.Go. With REEF_TEST_SERIAL=1 it also waits, for tools that cannot follow launches from several threads.
func spawn(wg *sync.WaitGroup, f func()) {
	if wg.Go(f); os.Getenv("REEF_TEST_SERIAL") == "1" {
		wg.Wait()
	}
}

func (d device) check(err error) {
	if d.Helper(); err != nil {
		d.Fatal(err)
	}
}

// array is a tensor's contents in a form that tests can compute with.
type array struct {
	shape []int
	data  []float64
}

func vector(data ...float64) array { return array{[]int{len(data)}, data} }

func (a array) shaped(shape ...int) array { return array{shape, a.data} }

// tensor casts a to a new tensor on the host.
func (d device) tensor(dt storage.DataType, a array) *storage.Tensor {
	d.Helper()
	flat, err := storage.FromSlice(a.data)
	d.check(err)
	from, err := flat.Reshape(a.shape...)
	d.check(err)
	t, err := storage.New(dt, a.shape...)
	d.check(err)
	d.check(storage.Copy(t, from))
	return t
}

func (d device) array(t *storage.Tensor) array {
	d.Helper()
	a := array{t.Shape(), make([]float64, t.Len())}
	flat, err := storage.FromSlice(a.data)
	d.check(err)
	to, err := flat.Reshape(a.shape...)
	d.check(err)
	d.check(storage.Copy(to, t))
	return a
}

// rounded returns what a becomes in the given type.
func (d device) rounded(dt storage.DataType, a array) array { return d.array(d.tensor(dt, a)) }

func (d device) call(f *graph.Func, in ...*storage.Tensor) []array {
	d.Helper()
	out, err := f.Call(in...)
	d.check(err)
	arrays := make([]array, len(out))
	for i, t := range out {
		arrays[i] = d.array(t)
	}
	return arrays
}

func (d device) eval(build func(g *graph.Graph, in []node) []node, in ...*storage.Tensor) []array {
	d.Helper()
	return d.call(graph.NewFunc(d.dev, build), in...)
}

// near requires |got-want| <= relative·|want| + absolute. NaN and infinities must match.
func (d device) near(what string, got, want array, relative, absolute float64) {
	d.Helper()
	if !slices.Equal(got.shape, want.shape) {
		d.Errorf("%s has shape %v, want %v", what, got.shape, want.shape)
		return
	}
	for i, w := range want.data {
		g := got.data[i]
		if g != w && (g == g || w == w) && (math.IsInf(w, 0) || !(math.Abs(g-w) <= relative*math.Abs(w)+absolute)) {
			d.Errorf("%s: element %d of %v is %.17g, want %.17g", what, i, want.shape, g, w)
			return
		}
	}
}

func (d device) equal(what string, got, want array) {
	d.Helper()
	d.near(what, got, want, 0, 0)
}

// largest returns the largest finite magnitude.
func (a array) largest() (m float64) {
	for _, v := range a.data {
		if v == v && !math.IsInf(v, 0) {
			m = max(m, math.Abs(v))
		}
	}
	return m
}

var floatTypes = []storage.DataType{storage.Float64, storage.Float32, storage.Float16, storage.BFloat16}

// epsilon is the distance from 1 to the next number.
var epsilon = map[storage.DataType]float64{
	storage.Float64: 0x1p-52, storage.Float32: 0x1p-23, storage.Float16: 0x1p-10, storage.BFloat16: 0x1p-7,
}
