// Package families checks the pretrained families and tasks against transformers, on any device, with tiny embedded models.
package families

import (
	"embed"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
)

//go:embed all:fixtures
var fixtures embed.FS

// suites has the tests by name. The file of each adds its own.
var suites = map[string]func(d device){}

// Run tests dev, in parallel subtests.
func Run(t *testing.T, dev graph.Device) {
	for _, name := range slices.Sorted(maps.Keys(suites)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			suites[name](device{t, dev})
		})
	}
}

// device is a test in progress on one device.
type device struct {
	*testing.T
	dev graph.Device
}

func (d device) check(err error) {
	if d.Helper(); err != nil {
		d.Fatal(err)
	}
}

// Folder returns a temporary folder with the files of the named fixtures, which must not overlap.
func Folder(t testing.TB, names ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range names {
		if err := os.CopyFS(dir, tensortest.Must(fs.Sub(fixtures, path.Join("fixtures", name)))); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// Near requires each element to be within tolerance of the one that is wanted.
func Near[T float32 | float64](t testing.TB, what string, got, want []T, tolerance float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("%s has %d elements, want %d", what, len(got), len(want))
		return
	}
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) <= tolerance) {
			t.Errorf("%s: element %d is %v, want %v within %.2g", what, i, got[i], want[i], tolerance)
			return
		}
	}
}

func largest(values []float64) (m float64) {
	for _, v := range values {
		m = max(m, math.Abs(v))
	}
	return m
}
