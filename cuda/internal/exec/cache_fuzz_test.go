package exec

import (
	"bytes"
	"os"
	"slices"
	"testing"
)

// FuzzDiskCache overwrites the end of an entry, from any place on.
func FuzzDiskCache(f *testing.F) {
	f.Add([]byte("an image"), uint8(34), []byte("other"))
	f.Add([]byte{0}, uint8(32), []byte{})
	f.Add([]byte{}, uint8(0), []byte{})
	cache, key := &diskCache{dir: f.TempDir()}, cacheKey{1}
	f.Fuzz(func(t *testing.T, image []byte, at uint8, end []byte) {
		if cache.put(key, image); !bytes.Equal(cache.get(key), image) {
			t.Fatalf("the image came back as %q", cache.get(key))
		}
		sound := must(os.ReadFile(cache.path(key)))
		damaged := slices.Concat(sound[:min(int(at), len(sound))], end)
		check(os.WriteFile(cache.path(key), damaged, 0o600))
		if got := cache.get(key); got != nil && (len(got) == 0 || !bytes.Equal(damaged, sound)) {
			t.Errorf("the damaged file %q gave %q", damaged, got)
		}
		check(os.WriteFile(cache.path(cacheKey{2}), sound, 0o600))
		if cache.get(cacheKey{2}) != nil {
			t.Error("an entry was accepted under another key")
		}
	})
}
