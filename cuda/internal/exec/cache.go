package exec

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// diskCache keeps compiled images between runs, and for each kernel the key of its image, one file each. A file appears whole,
// by a rename, and begins with a checksum. No failure matters: the image is then
// compiled again. A nil diskCache keeps nothing.
type diskCache struct {
	dir     string
	evicted sync.Once
}

type cacheKey = [sha256.Size]byte

// cacheLifetime is how long an unused image is kept.
const cacheLifetime = 30 * 24 * time.Hour

func userCache() *diskCache {
	dir, err := os.UserCacheDir()
	if err != nil {
		return nil
	}
	return &diskCache{dir: filepath.Join(dir, "reef", "cuda")}
}

func (c *diskCache) path(key cacheKey) string {
	return filepath.Join(c.dir, hex.EncodeToString(key[:]))
}

func checksum(key cacheKey, image []byte) []byte {
	sum := sha256.Sum256(slices.Concat(key[:], image))
	return sum[:]
}

// get returns nil if there is no sound image.
func (c *diskCache) get(key cacheKey) []byte {
	if c == nil {
		return nil
	}
	data, err := os.ReadFile(c.path(key))
	if err != nil || len(data) <= sha256.Size || !bytes.Equal(data[:sha256.Size], checksum(key, data[sha256.Size:])) {
		return nil
	}
	_ = os.Chtimes(c.path(key), time.Time{}, time.Now())
	return data[sha256.Size:]
}

func (c *diskCache) put(key cacheKey, image []byte) {
	if c == nil || os.MkdirAll(c.dir, 0o700) != nil {
		return
	}
	c.evicted.Do(c.evict)
	file, err := os.CreateTemp(c.dir, "partial")
	if err != nil {
		return
	}
	_, err = file.Write(slices.Concat(checksum(key, image), image))
	if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), c.path(key)) != nil {
		_ = os.Remove(file.Name())
	}
}

func (c *diskCache) evict() {
	entries, _ := os.ReadDir(c.dir)
	for _, e := range entries {
		if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > cacheLifetime {
			_ = os.Remove(filepath.Join(c.dir, e.Name()))
		}
	}
}
