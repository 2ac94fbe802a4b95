package hub

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzNames wants no name from a user, a model's files or a server's headers to lead out of the cache.
func FuzzNames(f *testing.F) {
	f.Add(model, "refs/pr/1", "pool/a b#.json", first, `W/"`+second+`"`, "12")
	f.Add("a", "main", "../x", "../"+first[3:], strings.Repeat("c", 64), "-1")
	root := f.TempDir()
	f.Fuzz(func(t *testing.T, model, revision, name, commit, tag, size string) {
		r, err := Open(model, Revision(revision), CacheDir(root), Offline())
		if err != nil || r.folder || !isLocal(name) {
			return
		}
		file := remote{size: -1}
		file.learn(&http.Response{StatusCode: http.StatusOK, Header: http.Header{"X-Repo-Commit": {commit}, "Etag": {tag}, "Content-Length": {size}}}, true)
		for _, path := range []string{r.cache.snapshot(file.commit, name), r.cache.path("blobs", file.hash), r.cache.path("refs", r.revision)} {
			if inside, err := filepath.Rel(root, path); err != nil || !filepath.IsLocal(inside) || !strings.HasPrefix(inside, "models--") || file.size < -1 {
				t.Errorf("got the path %s and the size %d", path, file.size)
			}
		}
	})
}
