package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Option configures [File] and [Open]. It goes before the environment.
type Option func(*settings)

// Revision names a branch, a tag or a commit. The default is "main".
func Revision(name string) Option { return func(s *settings) { s.revision = name } }

// Token sets the access token for private and gated models, in place of HF_TOKEN, unless it is empty.
func Token(token string) Option { return func(s *settings) { s.token = token } }

// CacheDir sets the folder of the cache, in place of HF_HUB_CACHE.
func CacheDir(path string) Option { return func(s *settings) { s.cacheDir = path } }

// Offline uses the cache alone, as HF_HUB_OFFLINE=1 does.
func Offline() Option { return func(s *settings) { s.offline = true } }

// Progress reports large downloads to w in place of standard error. A nil w gets nothing.
func Progress(w io.Writer) Option { return func(s *settings) { s.progress = w } }

type settings struct {
	revision, token, cacheDir string
	endpoint                  *url.URL
	offline, noSymlinks       bool
	progress                  io.Writer

	answerTimeout time.Duration // for a question about a file
	idleTimeout   time.Duration // between the bytes of a download
}

func newSettings(opts []Option) (s settings, err error) {
	home := folder("HF_HOME")
	if base := cmp.Or(folder("XDG_CACHE_HOME"), expand("~/.cache")); home == "" && base != "" {
		home = filepath.Join(base, "huggingface")
	}
	inHome := func(name string) string {
		if home == "" {
			return ""
		}
		return filepath.Join(home, name)
	}
	s = settings{
		cacheDir:      cmp.Or(folder("HF_HUB_CACHE"), folder("HUGGINGFACE_HUB_CACHE"), inHome("hub")),
		offline:       isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))),
		noSymlinks:    isTrue(os.Getenv("HF_HUB_DISABLE_SYMLINKS")),
		answerTimeout: timeout("HF_HUB_ETAG_TIMEOUT"),
		idleTimeout:   timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
	}
	if !isTrue(os.Getenv("HF_HUB_DISABLE_PROGRESS_BARS")) {
		s.progress = os.Stderr
	}
	for _, opt := range opts {
		if opt != nil {
			opt(&s)
		}
	}
	if s.token == "" && !isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		if s.token = strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))); s.token == "" {
			stored, _ := os.ReadFile(cmp.Or(folder("HF_TOKEN_PATH"), inHome("token"))) // most people have none
			s.token = string(stored)
		}
	}
	s.token, s.revision = strings.TrimSpace(s.token), cmp.Or(s.revision, "main")
	s.endpoint, err = url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	switch {
	case err != nil || s.endpoint.Host == "" || s.endpoint.Scheme != "https" && s.endpoint.Scheme != "http":
		return s, errors.New("HF_ENDPOINT must be an address that begins with https:// or http://")
	case s.cacheDir == "":
		return s, errors.New("there is no home folder for the cache; set HF_HOME")
	case !isLocal(s.revision):
		return s, fmt.Errorf("%q is not the name of a branch, a tag or a commit", s.revision)
	}
	return s, nil
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func folder(variable string) string { return expand(os.Getenv(variable)) }

// expand replaces a leading ~ and the variables that are set. It returns "" if ~ stands for nothing.
func expand(path string) string {
	if path == "~" || len(path) > 1 && path[0] == '~' && os.IsPathSeparator(path[1]) {
		home, err := os.UserHomeDir()
		if err != nil {
			return ""
		}
		path = home + path[1:]
	}
	return os.Expand(path, func(name string) string { return cmp.Or(os.Getenv(name), "$"+name) })
}

// timeout reads a number of seconds. People set huge ones to mean never, which must not overflow.
func timeout(variable string) time.Duration {
	if seconds, _ := strconv.ParseFloat(strings.TrimSpace(os.Getenv(variable)), 64); seconds > 0 {
		return time.Duration(min(seconds, 1e9) * float64(time.Second))
	}
	return 10 * time.Second
}
