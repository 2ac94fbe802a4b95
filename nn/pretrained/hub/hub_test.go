package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func open(t *testing.T, name string, opts ...Option) *Repo {
	t.Helper()
	r, err := Open(name, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func expect(t *testing.T, r *Repo, name, want string) string {
	t.Helper()
	path, err := r.File(t.Context(), name)
	if text, _ := os.ReadFile(path); err != nil || string(text) != want {
		t.Errorf("%s has %.20q, not %.20q: %v", name, text, want, err)
	}
	return path
}

func expectAbsent(t *testing.T, r *Repo, name string) {
	t.Helper()
	if _, err := r.File(t.Context(), name); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s: got %v, want fs.ErrNotExist", name, err)
	}
}

func expectFailure(t *testing.T, r *Repo, name, want string) {
	t.Helper()
	if _, err := r.File(t.Context(), name); err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want an error with %q", name, err, want)
	}
}

func expectAll(t *testing.T, r *Repo) {
	t.Helper()
	expectAbsent(t, r, "optional.json")
	for name, text := range commits[first] {
		expect(t, r, name, text)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(text), 0o666)); err != nil {
		t.Fatal(err)
	}
}

func (f *fake) path(parts ...string) string {
	return cache{f.cache, "models--org--model"}.path(parts...)
}

func TestCacheHasPythonsLayout(t *testing.T) {
	f := newFake(t)
	expectAll(t, open(t, model))
	hash := hashOf("", "mean")
	if target, _ := os.Readlink(f.path("snapshots", first, "pool/a b#.json")); filepath.ToSlash(target) != "../../../blobs/"+hash {
		t.Errorf("the link is %q", target)
	}
	if ref, _ := os.ReadFile(f.path("refs/main")); string(ref) != first {
		t.Errorf("the ref is %q", ref)
	}
	for _, name := range []string{".no_exist/" + first + "/optional.json", "../.locks/models--org--model/" + hash + ".lock", "blobs/" + hashOf("model.bin", weights)} {
		if !isFile(f.path(name)) {
			t.Errorf("there is no %s", name)
		}
	}
}

func TestWarmCacheCostsOneRequest(t *testing.T) {
	f := newFake(t)
	expectAll(t, open(t, model))
	for i, c := range []struct {
		option Option
		want   int
	}{{nil, 1}, {Revision(first), 0}, {Offline(), 0}} {
		f.seen()
		if expectAll(t, open(t, model, c.option)); len(f.seen()) != c.want {
			t.Errorf("case %d does not make %d requests", i, c.want)
		}
	}
}

func TestFilesComeFromOneCommit(t *testing.T) {
	f := newFake(t)
	r := open(t, model)
	f.intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet {
			f.set(func() { f.main = second })
		}
		return false
	})
	expect(t, r, "config.json", "one")
	expectAll(t, r)
	f.seen()
	r = open(t, model)
	expect(t, r, "model.bin", weights)
	if len(f.seen()) != 1 {
		t.Error("an unchanged file was downloaded again")
	}
	expect(t, r, "config.json", "two")
	expect(t, open(t, model, Offline()), "config.json", "two")
	expect(t, open(t, model, Revision("refs/pr/1")), "pool/a b#.json", "max")
	expect(t, open(t, model, Revision("refs/pr/1"), Offline()), "config.json", "two")
}

func TestCacheStandsInForTheHub(t *testing.T) {
	defer func(a, b time.Duration) { patienceIfCached, patienceIfUnknown = a, b }(patienceIfCached, patienceIfUnknown)
	patienceIfCached, patienceIfUnknown = 30*time.Millisecond, 100*time.Millisecond
	for name, spoil := range map[string]func(*testing.T, *fake){
		"offline": func(t *testing.T, _ *fake) { t.Setenv("HF_HUB_OFFLINE", "yes") },
		"closed":  func(_ *testing.T, f *fake) { f.hub.Close() },
		"failing": func(_ *testing.T, f *fake) {
			f.intercept(func(w http.ResponseWriter, _ *http.Request) bool { w.WriteHeader(503); return true })
		},
		"portal": func(_ *testing.T, f *fake) {
			f.intercept(func(w http.ResponseWriter, _ *http.Request) bool { fmt.Fprint(w, "<html>"); return true })
		},
		"stalling": func(_ *testing.T, f *fake) {
			f.intercept(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			t.Setenv("HF_HUB_ETAG_TIMEOUT", "99999999999999999999")
			t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1500000000000")
			expectAll(t, open(t, model))
			spoil(t, f)
			f.seen()
			r := open(t, model)
			expectAll(t, r)
			expectAbsent(t, r, "never asked.json")
			expectAbsent(t, r, "nor this.json")
			if n := len(f.seen()); n > 2 {
				t.Errorf("%d requests", n)
			}
		})
	}
}

func TestSlowHubStillServesWhatIsNotCached(t *testing.T) {
	defer func(d time.Duration) { patienceIfCached = d }(patienceIfCached)
	f := newFake(t)
	expect(t, open(t, model), "config.json", "one")
	patienceIfCached = time.Nanosecond
	f.set(func() { f.main = second })
	r := open(t, model)
	expect(t, r, "config.json", "one")
	expectAll(t, r)
}

func TestCacheThatPythonFilledInPart(t *testing.T) {
	f := newFake(t)
	t.Setenv("HF_HUB_OFFLINE", "1")
	expectFailure(t, open(t, model), "config.json", "HF_HUB_OFFLINE")
	write(t, f.path("refs/main"), first)
	write(t, f.path("snapshots", first, "config.json"), "one")
	r := open(t, model)
	expectAbsent(t, r, "model.bin")
	write(t, f.path("trees", first+".json"), `{"format_version": 1, "files": {"config.json": {"size": 3}, "model.bin": {}}}`)
	expectFailure(t, r, "model.bin", "not in the cache")
	expectAbsent(t, r, "optional.json")
	if path, err := r.First(t.Context(), "optional.json", "model.bin", "config.json"); filepath.Base(path) != "config.json" {
		t.Error(path, err)
	}
	if _, err := r.First(t.Context(), "model.bin", "optional.json"); !errors.Is(err, errUncached) {
		t.Error(err)
	}
	if _, err := r.First(t.Context(), "a", "b"); !errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
}

func TestMessagesSayWhatToDo(t *testing.T) {
	f := newFake(t)
	expectFailure(t, open(t, "org/typo"), "config.json", "check its name")
	expectFailure(t, open(t, "org/gated"), "config.json", "ask for access at "+f.hub.URL+"/org/gated, and set HF_TOKEN")
	expectFailure(t, open(t, "org/gated", Token("wrong")), "config.json", "token is valid")
	expectFailure(t, open(t, model, Revision("v9")), "config.json", `no such revision as "v9"`)
	f.cdn.Close()
	if _, err := File(t.Context(), model, "model.bin"); err == nil || strings.Contains(err.Error(), "hush") {
		t.Error(err)
	}
	r := open(t, model)
	expect(t, r, "config.json", "one")
	f.hub.Close()
	expectFailure(t, r, "empty", "cannot be reached")
}

func TestTokenStaysWithTheHub(t *testing.T) {
	f := newFake(t)
	f.cdn.URL = "http://" + f.cdn.Listener.Addr().String() // only the port differs
	write(t, filepath.Join(os.Getenv("HF_HOME"), "token"), "secret\n")
	expectAll(t, open(t, "org/gated"))
	for _, r := range f.seen() {
		if (r.Header.Get("Authorization") == "") != f.atCDN(r) {
			t.Errorf("%s%s got %q", r.Host, r.URL, r.Header.Get("Authorization"))
		}
	}
	f.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if f.atCDN(r) {
			http.Redirect(w, r, f.hub.URL+"/api/resolve-cache/org/gated/resolve/main/model.bin", http.StatusFound)
		}
		return f.atCDN(r)
	})
	expectFailure(t, open(t, model), "model.bin", "gated")
}

func TestMirrorsAndRenamedModels(t *testing.T) {
	for _, omit := range [][]string{
		{"X-Repo-Commit"}, {"X-Linked-Etag"}, {"X-Linked-Size"}, {"X-Error-Code"},
		{"X-Repo-Commit", "X-Linked-Etag", "X-Linked-Size", "ETag", "X-Error-Code"},
	} {
		f := newFake(t)
		f.omit = omit
		expectAll(t, open(t, model))
		expectAll(t, open(t, model, Offline()))
	}
	f := newFake(t)
	f.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodHead {
			w.WriteHeader(http.StatusMethodNotAllowed)
		}
		return r.Method == http.MethodHead
	})
	expect(t, open(t, "old-name"), "model.bin", weights)
	f.set(func() { f.omit = []string{"X-Repo-Commit", "api"} })
	expectFailure(t, open(t, model), "config.json", "which commit")
}

func TestDownloadsResumeAndRetry(t *testing.T) {
	const piece = 200_000
	for name, c := range map[string]struct {
		left   string
		meddle func(call int, w http.ResponseWriter, r *http.Request) bool
		calls  int
	}{
		"left by a process": {weights[:piece], func(_ int, _ http.ResponseWriter, r *http.Request) bool {
			return r.Header.Get("Range") != "bytes=200000-"
		}, 1},
		"left whole":    {weights, nil, 0},
		"left spoiled":  {"junk", nil, 2},
		"left too long": {weights + "x", nil, 1},
		"range ignored": {weights[:piece], func(_ int, _ http.ResponseWriter, r *http.Request) bool { r.Header.Del("Range"); return false }, 1},
		"busy": {"", func(call int, w http.ResponseWriter, _ *http.Request) bool {
			if call < 3 {
				w.WriteHeader([]int{429, 502}[call-1])
			}
			return call < 3
		}, 3},
		"stalls": {"", func(call int, w http.ResponseWriter, r *http.Request) bool {
			if call == 1 {
				_, _ = io.WriteString(w, weights[:piece])
				<-r.Context().Done()
			}
			return call == 1
		}, 2},
		"keeps breaking off": {"", func(call int, w http.ResponseWriter, _ *http.Request) bool {
			start := (call - 1) * piece
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", start, len(weights)-1, len(weights)))
			w.Header().Set("Content-Length", fmt.Sprint(len(weights)-start))
			w.WriteHeader(http.StatusPartialContent)
			_, _ = io.WriteString(w, weights[start:min(start+piece, len(weights))])
			return true
		}, 11},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			if name == "stalls" {
				t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")
			}
			write(t, f.path("blobs", hashOf("model.bin", weights)+".incomplete"), c.left)
			var calls atomic.Int32
			f.intercept(func(w http.ResponseWriter, r *http.Request) bool {
				return f.atCDN(r) && calls.Add(1) > 0 && c.meddle != nil && c.meddle(int(calls.Load()), w, r)
			})
			if expect(t, open(t, model), "model.bin", weights); int(calls.Load()) != c.calls {
				t.Errorf("%d calls, want %d", calls.Load(), c.calls)
			}
		})
	}
}

func TestCorruptDownloadsAreNotKept(t *testing.T) {
	for want, body := range map[string]string{"its hash": "x" + weights[1:], "its size": weights + weights, "broke off": "short"} {
		f := newFake(t)
		f.intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if f.atCDN(r) {
				_, _ = io.WriteString(w, body)
			}
			return f.atCDN(r)
		})
		expectFailure(t, open(t, model), "model.bin", want)
		if isFile(f.path("blobs", hashOf("model.bin", weights))) || isFile(f.path("snapshots", first, "model.bin")) {
			t.Errorf("%s: the file was kept", want)
		}
		f.intercept(nil)
		expect(t, open(t, model), "model.bin", weights)
	}
}

func TestWritersTakeTurns(t *testing.T) {
	f := newFake(t)
	r := open(t, model)
	_, unlock, err := r.cache.lock(t.Context(), hashOf("model.bin", weights))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := r.File(ctx, "model.bin"); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
	unlock()
	var group sync.WaitGroup
	for _, r := range []*Repo{r, r, open(t, model), open(t, model)} {
		group.Go(func() { expectAll(t, r) })
	}
	group.Wait()
	if n := len(slices.DeleteFunc(f.seen(), func(r *http.Request) bool { return !f.atCDN(r) })); n != 1 {
		t.Errorf("%d downloads", n)
	}
}

func TestNamesStayInTheCache(t *testing.T) {
	f := newFake(t)
	for _, name := range []string{"", ".", "../x", "a/../../x", "/x", `..\x`, "c:x", "a\x00"} {
		expectFailure(t, open(t, model), name, "relative path")
		expectFailure(t, open(t, t.TempDir()), name, "relative path")
		if _, err := Open(model, Revision(name)); err == nil && name != "" {
			t.Errorf("the revision %q is accepted", name)
		}
	}
	for _, name := range []string{"", "../no/such", "a/b/c", "a--b", "a?b", "hub.go"} {
		if _, err := Open(name); err == nil {
			t.Errorf("the model %q is accepted", name)
		}
	}
	for _, commit := range []string{"../../../out", first} {
		f.intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("X-Repo-Commit", commit)
			w.Header().Set("ETag", `"../../../out"`)
			fmt.Fprintf(w, `{"sha": "../../../out"}`)
			return true
		})
		if _, err := File(t.Context(), model, "x"); (err == nil) != (commit == first) {
			t.Errorf("%s: %v", commit, err)
		}
	}
	if found, _ := filepath.Glob(filepath.Join(f.cache, "../out*")); found != nil {
		t.Error(found)
	}
}

func TestFolder(t *testing.T) {
	f, dir := newFake(t), t.TempDir()
	write(t, filepath.Join(dir, "pool/config.json"), "here")
	r := open(t, dir, Revision("any"))
	expect(t, r, "pool/config.json", "here")
	expectAbsent(t, r, "pool")
	if expectAbsent(t, r, "config.json"); len(f.seen()) > 0 {
		t.Error("the hub was asked")
	}
}

func TestWithoutSymbolicLinks(t *testing.T) {
	f := newFake(t)
	expect(t, open(t, model), "model.bin", weights)
	t.Setenv("HF_HUB_DISABLE_SYMLINKS", "true")
	for name, text := range commits[second] {
		if info, err := os.Lstat(expect(t, open(t, model, Revision(second)), name, text)); err != nil || !info.Mode().IsRegular() {
			t.Error(name, err)
		}
	}
	expect(t, open(t, model, Offline()), "model.bin", weights)
	os.RemoveAll(f.path("blobs"))
	expect(t, open(t, model), "model.bin", weights)
}

func TestProgress(t *testing.T) {
	newFake(t)
	var out strings.Builder
	expectAll(t, open(t, model, Progress(&out)))
	if text := out.String(); !strings.HasPrefix(text, "downloading org/model/model.bin: ") || !strings.HasSuffix(text, " of 2.1 MB\n") {
		t.Error(text)
	}
}

func TestPrecedenceOfVariables(t *testing.T) {
	newFake(t)
	home := t.TempDir()
	for _, name := range []string{"HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"} {
		t.Setenv(name, "")
	}
	t.Setenv("USERPROFILE", home)
	write(t, filepath.Join(home, "h/token"), "stored")
	for _, c := range [][4]string{
		{"HOME", home, ".cache/huggingface/hub", ""},
		{"XDG_CACHE_HOME", "~/x", "x/huggingface/hub", ""},
		{"HF_HOME", "$HOME/h", "h/hub", "stored"},
		{"HUGGINGFACE_HUB_CACHE", "~/old", "old", "stored"},
		{"HF_HUB_CACHE", "~/new", "new", "stored"},
		{"HUGGING_FACE_HUB_TOKEN", "old", "new", "old"},
		{"HF_TOKEN", " new\r\n", "new", "new"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "On", "new", ""},
	} {
		t.Setenv(c[0], c[1])
		if r := open(t, model); filepath.Clean(r.cacheDir) != filepath.Join(home, c[2]) || r.token != c[3] {
			t.Errorf("after %s: %s, %q", c[0], r.cacheDir, r.token)
		}
	}
}

func TestWeightsBringTheirShards(t *testing.T) {
	f := newFake(t)
	r := open(t, model, Revision(first))
	if _, err := r.Weights(t.Context()); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "model.safetensors") {
		t.Error(err)
	}
	index := f.path("snapshots", first, "model.safetensors.index.json")
	write(t, index, `{"weight_map": {"a": "model.bin", "b": "empty"}}`)
	if path, err := r.Weights(t.Context()); path != index || !isFile(f.path("snapshots", first, "model.bin")) || !isFile(f.path("snapshots", first, "empty")) {
		t.Error(path, err)
	}
	write(t, index, `{"weight_map": {"a": "../model.bin"}}`)
	if _, err := r.Weights(t.Context()); err == nil || !strings.Contains(err.Error(), "outside") {
		t.Error(err)
	}
}

func TestABare404IsKeptForAWhile(t *testing.T) {
	f := newFake(t)
	f.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/none.json") {
			w.WriteHeader(http.StatusNotFound)
			return true
		}
		return false
	})
	expectAll(t, open(t, model))
	for round, want := range []int{1, 0, 1} {
		f.seen()
		if expectAbsent(t, open(t, model, Revision(first)), "none.json"); len(f.seen()) != want {
			t.Errorf("round %d did not make %d requests", round, want)
		}
		if old := time.Now().Add(-unservedFor); round == 1 && os.Chtimes(f.path(".unserved", first, "none.json"), old, old) != nil {
			t.Fatal("the cache has no record")
		}
	}
}
