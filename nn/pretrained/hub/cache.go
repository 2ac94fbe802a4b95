package hub

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/reef-ml/reef/internal/atomicfile"
)

// cache is one model's part of huggingface_hub's cache:
//
//	.locks/MODEL/HASH.lock        held while that blob is written
//	MODEL/blobs/HASH              contents, by Git's SHA-1 or by the SHA-256 of a large file
//	MODEL/snapshots/COMMIT/NAME   a link to a blob, or the file itself where there are no links
//	MODEL/refs/REVISION           a commit
//	MODEL/.no_exist/COMMIT/NAME   empty: the commit has no such file
//	MODEL/.unserved/COMMIT/NAME   Reef's own: a mirror did not have the file, when this was written
//	MODEL/trees/COMMIT.json       all names in the commit, if Python has listed them
//
// Every hash and commit that reaches it is hexadecimal, and every name isLocal.
type cache struct{ root, model string }

func isHex(s string, digits int) bool {
	return len(s) == digits && strings.Trim(s, "0123456789abcdef") == ""
}

func isCommit(s string) bool { return isHex(s, 40) }

func (c cache) path(parts ...string) string {
	return filepath.Join(c.root, c.model, filepath.Join(parts...))
}

func (c cache) snapshot(commit, name string) string { return c.path("snapshots", commit, name) }

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// state is what the cache knows of a file.
type state int

const (
	noModel state = iota // nothing of that commit
	unknown              // other files of the commit
	listed               // that the file exists
	absent               // that it does not
	present              // its contents
)

func (c cache) lookup(commit, name string) state {
	switch {
	case commit == "":
		return noModel
	case isFile(c.snapshot(commit, name)):
		return present
	case isFile(c.path(".no_exist", commit, name)):
		return absent
	}
	var tree struct {
		Version int `json:"format_version"`
		Files   map[string]struct{}
	}
	if text, err := os.ReadFile(c.path("trees", commit+".json")); err == nil && json.Unmarshal(text, &tree) == nil && tree.Version == 1 {
		if _, ok := tree.Files[name]; ok {
			return listed
		}
		return absent
	}
	// A link whose blob was deleted still shows that the file exists.
	if info, err := os.Lstat(c.snapshot(commit, name)); err == nil && !info.IsDir() {
		return listed
	}
	if files, _ := os.ReadDir(c.snapshot(commit, "")); len(files) == 0 {
		return noModel
	}
	if info, err := os.Stat(c.path(".unserved", commit, name)); err == nil && time.Since(info.ModTime()) < unservedFor {
		return absent
	}
	return unknown
}

// ref returns the commit that a revision last had, or "".
func (c cache) ref(revision string) string {
	text, _ := os.ReadFile(c.path("refs", revision))
	if commit := strings.TrimSpace(string(text)); isCommit(commit) {
		return commit
	}
	return ""
}

func (c cache) setRef(revision, commit string) {
	if revision != commit && c.ref(revision) != commit {
		note(c.path("refs", revision), commit)
	}
}

func (c cache) setAbsent(commit, name string) { note(c.path(".no_exist", commit, name), "") }

// unservedFor is how long a mirror is not asked again for a file that it did not have.
const unservedFor = time.Hour

func (c cache) setUnserved(commit, name string) { note(c.path(".unserved", commit, name), "404") }

// note writes a small file if it can. A read-only cache does without.
func note(path, text string) {
	if !isFile(path) || text != "" {
		_ = os.MkdirAll(filepath.Dir(path), 0o777)
		_ = atomicfile.Write(path, func(w io.Writer) error { _, err := io.WriteString(w, text); return err })
	}
}

// lock waits for other writers of a blob, in Go or Python. It returns the file to download
// into, which on a file system without locks is the caller's own and goes with unlock.
func (c cache) lock(ctx context.Context, key string) (partial string, unlock func(), err error) {
	path, partial := filepath.Join(c.root, ".locks", c.model, key+".lock"), c.path("blobs", key)
	if err := os.MkdirAll(filepath.Dir(partial), 0o777); err != nil {
		return "", nil, err
	}
	_ = os.MkdirAll(filepath.Dir(path), 0o777) // or the lock fails
	// NFS grants an exclusive lock only on a file that is open for writing.
	lock := flock.New(path, flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o664))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err == nil {
		return partial + ".incomplete", func() { lock.Close() }, nil
	}
	partial += "." + rand.Text()[:8] + ".incomplete"
	return partial, func() { os.Remove(partial) }, ctx.Err()
}

// link puts a blob in a snapshot. Without symbolic links it moves a new blob there, and copies an old one.
func (c cache) link(blob, path string, isNew, noSymlinks bool) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if !isFile(path) {
		os.Remove(path) // a link to nothing
	}
	if !noSymlinks && os.Symlink(target, path) == nil || isFile(path) {
		return nil
	}
	if isNew {
		return os.Rename(blob, path)
	}
	f, err := os.Open(blob)
	if err != nil {
		return err
	}
	defer f.Close()
	return atomicfile.Write(path, func(w io.Writer) error { _, err := io.Copy(w, f); return err })
}
