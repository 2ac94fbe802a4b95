package exec

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/reef-ml/reef/cuda/internal/driver"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func TestCacheKeys(t *testing.T) {
	nvrtc, err := driver.LoadNVRTC(driver.NewestMajor)
	if err != nil && os.Getenv("REEF_REQUIRE_NVRTC") != "1" {
		t.Skip(err)
	}
	check(err)
	cache := &diskCache{dir: t.TempDir()}
	for _, arch := range []int{75, 80, 75} {
		for _, source := range []string{"__global__ void a() {}", "__global__ void b() {}"} {
			compiler := must(NewCompiler(nvrtc, arch, os.DirFS("../..")))
			compiler.cache = cache
			must(compiler.Compile(source))
		}
	}
	if n := len(must(os.ReadDir(cache.dir))); n != 4 {
		t.Errorf("two sources for two architectures made %d files", n)
	}
}

func TestDiskCache(t *testing.T) {
	dir, image := filepath.Join(t.TempDir(), "new"), []byte("an image")
	cache, key, old := &diskCache{dir: dir}, cacheKey{1}, cacheKey{2}
	cache.put(old, image)
	check(os.Chtimes(cache.path(old), time.Time{}, time.Now().Add(-2*cacheLifetime)))
	(&diskCache{dir: dir}).put(key, image)
	if !bytes.Equal(cache.get(key), image) || cache.get(old) != nil {
		t.Errorf("the new image is %q and the expired one %q", cache.get(key), cache.get(old))
	}
	sound := must(os.ReadFile(cache.path(key)))
	for _, damaged := range [][]byte{nil, sound[:len(sound)-1], bytes.Replace(sound, image, []byte("AN IMAGE"), 1)} {
		if check(os.WriteFile(cache.path(key), damaged, 0o600)); cache.get(key) != nil {
			t.Errorf("the damaged file %q was accepted", damaged)
		}
	}
	unwritable := &diskCache{dir: cache.path(key)} // a file
	if unwritable.put(key, image); unwritable.get(key) != nil {
		t.Error("a cache without a directory has an image")
	}
}
