package hub

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const model = "org/model"

var (
	first, second = strings.Repeat("a", 40), strings.Repeat("b", 40)
	weights       = func() string {
		data := make([]byte, 2<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		return string(data)
	}()
	commits = map[string]map[string]string{
		first:  {"config.json": "one", "pool/a b#.json": "mean", "empty": "", "model.bin": weights},
		second: {"config.json": "two", "pool/a b#.json": "max", "model.bin": weights},
	}
)

func TestMain(m *testing.M) {
	firstPause = time.Millisecond
	os.Exit(m.Run())
}

// fake is a hub with its CDN.
type fake struct {
	hub, cdn *httptest.Server
	cache    string

	mu       sync.Mutex
	main     string
	requests []*http.Request
	omit     []string                                      // headers of the hub
	meddle   func(http.ResponseWriter, *http.Request) bool // reports whether it has answered
}

func newFake(t *testing.T) *fake {
	f := &fake{main: first, cache: t.TempDir()}
	f.mu.Lock() // orders these fields before the requests of another process
	defer f.mu.Unlock()
	serve := func(handle http.HandlerFunc) *httptest.Server {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f.mu.Lock()
			f.requests = append(f.requests, r)
			meddle := f.meddle
			f.mu.Unlock()
			if meddle == nil || !meddle(w, r) {
				handle(w, r)
			}
		}))
		t.Cleanup(s.Close)
		return s
	}
	f.hub, f.cdn = serve(f.serveHub), serve(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"`+strings.Repeat("c", 64)+`"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(weights))
	})
	f.cdn.URL = strings.Replace(f.cdn.URL, "127.0.0.1", "localhost", 1) // Python tells hosts apart by name alone
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	t.Setenv("HF_ENDPOINT", f.hub.URL+"/")
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_HUB_CACHE", f.cache)
	t.Setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
	return f
}

func (f *fake) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fake) intercept(meddle func(http.ResponseWriter, *http.Request) bool) {
	f.set(func() { f.meddle = meddle })
}

// seen returns the requests since it was last called.
func (f *fake) seen() (requests []*http.Request) {
	f.set(func() { requests, f.requests = f.requests, nil })
	return requests
}

func (f *fake) atCDN(r *http.Request) bool { return "http://"+r.Host == f.cdn.URL }

func hashOf(name, text string) string {
	if name == "model.bin" {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(text), text)))
}

func (f *fake) serveHub(w http.ResponseWriter, r *http.Request) {
	var main string
	var omit []string
	f.set(func() { main, omit = f.main, f.omit })
	header := func(key, value string) {
		if !slices.Contains(omit, key) {
			w.Header().Set(key, value)
		}
	}
	fail := func(status int, code string) { header("X-Error-Code", code); w.WriteHeader(status) }
	path, direct := strings.CutPrefix(strings.Replace(r.URL.Path, "refs/pr/1", second, 1), "/api/resolve-cache")
	repo, rest, _ := strings.Cut(path[1:], "/resolve/")
	commit, name, _ := strings.Cut(rest, "/")
	if commit == "main" {
		commit = main
	}
	text, exists := commits[commit][name]
	switch {
	case path == "/api/models/"+model+"/revision/main" && !slices.Contains(omit, "api"):
		fmt.Fprintf(w, `{"sha": %q}`, main)
	case repo == "old-name":
		http.Redirect(w, r, "/"+model+"/resolve/"+rest, http.StatusTemporaryRedirect)
	case repo == "org/gated" && r.Header.Get("Authorization") != "Bearer secret":
		fail(http.StatusUnauthorized, "GatedRepo")
	case repo != model && repo != "org/gated":
		fail(http.StatusUnauthorized, "RepoNotFound")
	case commits[commit] == nil:
		fail(http.StatusNotFound, "RevisionNotFound")
	default:
		header("X-Repo-Commit", commit)
		switch {
		case !exists:
			fail(http.StatusNotFound, "EntryNotFound")
		case direct:
			header("ETag", `W/"`+hashOf(name, text)+`"`)
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader([]byte(text)))
		case name == "model.bin":
			header("X-Linked-Etag", `"`+hashOf(name, text)+`"`)
			header("X-Linked-Size", fmt.Sprint(len(text)))
			http.Redirect(w, r, f.cdn.URL+"/blob?signature=hush", http.StatusFound)
		default:
			header("X-Linked-Etag", `"`+hashOf(name, text)+`"`)
			http.Redirect(w, r, "/api/resolve-cache"+r.URL.EscapedPath(), http.StatusTemporaryRedirect)
		}
	}
}
