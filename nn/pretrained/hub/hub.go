// Package hub finds the files of a model on the Hugging Face hub, or in a folder. It
// shares the cache and the environment variables of Python's huggingface_hub.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
)

// How long a hub that has not answered yet may take, where the cache can stand in for it.
var (
	patienceIfCached  = time.Second     // the cache has the file, or knows that there is none
	patienceIfUnknown = 4 * time.Second // it has only other files of the model
)

// File returns the path of one file of a model, which is a name on the hub or a
// folder. To take several files from the same commit, use [Open].
func File(ctx context.Context, model, file string, opts ...Option) (path string, err error) {
	r, err := Open(model, opts...)
	if err != nil {
		return "", err
	}
	return r.File(ctx, file)
}

// Repo is a model at one commit, which the first file settles. Many goroutines may use it.
type Repo struct {
	model  string
	folder bool
	settings
	cache cache

	turn     *semaphore.Weighted // guards the rest
	commit   string
	answered bool  // the hub has, at least once
	down     error // why it is asked no more
}

var modelName = regexp.MustCompile(`^(\w([\w.-]*\w)?/)?\w([\w.-]{0,94}\w)?$`)

// Open prepares to read a model, and asks the hub nothing yet. As in
// transformers, a folder goes before a hub name, and has no revisions.
func Open(model string, opts ...Option) (*Repo, error) {
	r := &Repo{model: model, turn: semaphore.NewWeighted(1)}
	if info, err := os.Stat(model); err == nil && info.IsDir() {
		r.folder = true
		return r, nil
	} else if err == nil && filepath.Ext(model) != "" {
		return nil, fmt.Errorf("hub: %s is a file; give the folder of the model", model)
	}
	if !modelName.MatchString(model) || strings.Contains(model, "--") || strings.Contains(model, "..") {
		return nil, fmt.Errorf("hub: %q is neither a folder nor a name such as \"FacebookAI/roberta-base\"", model)
	}
	var err error
	if r.settings, err = newSettings(opts); err != nil {
		return nil, fmt.Errorf("hub: %w", err)
	}
	r.cache = cache{r.cacheDir, "models--" + strings.ReplaceAll(model, "/", "--")}
	if isCommit(r.revision) {
		r.commit = r.revision
	}
	if r.offline {
		r.down = errors.New("offline mode is on; to download, turn off HF_HUB_OFFLINE")
	}
	return r, nil
}

// String returns the name or the folder that was opened.
func (r *Repo) String() string {
	if r == nil {
		return "<nil>"
	}
	return r.model
}

// Revision returns the branch, tag or commit that it was opened at, or "" for a folder.
func (r *Repo) Revision() string {
	if r == nil || r.folder {
		return ""
	}
	return r.revision
}

// File returns the path of a file, such as "1_Pooling/config.json", and downloads it if
// the cache lacks it. With a warm cache a Repo makes one request in all, or none if its
// revision is a commit. If the hub fails or stalls, the cache stands in.
//
// The error is [fs.ErrNotExist] if the model has no such file, or if the hub is out of
// reach and the cache has the model but no sign of the file. A missing model is not.
func (r *Repo) File(ctx context.Context, name string) (path string, err error) {
	switch {
	case r == nil || r.turn == nil || ctx == nil:
		return "", errors.New("hub: File needs a context, and a Repo from Open")
	case !isLocal(name):
		err = errors.New("the name must be a relative path with forward slashes, inside the model")
	case r.folder:
		path, err = r.inFolder(name)
	default:
		path, err = r.fetch(ctx, name)
	}
	if err != nil {
		return "", fmt.Errorf("hub: %q of %s: %w", name, r.model, err)
	}
	return path, nil
}

// First is [Repo.File] for the first of some alternatives that can be had.
func (r *Repo) First(ctx context.Context, names ...string) (path string, err error) {
	var uncached error
	for _, name := range names {
		switch path, err = r.File(ctx, name); {
		case errors.Is(err, errUncached) && uncached == nil:
			uncached = err
		case !errors.Is(err, errUncached) && !errors.Is(err, fs.ErrNotExist):
			return path, err
		}
	}
	switch {
	case uncached != nil:
		return "", uncached
	case err == nil:
		return "", errors.New("hub: First needs a name")
	}
	return "", fmt.Errorf("none of %s was found: %w", strings.Join(names, ", "), err)
}

// isLocal reports whether a name stays inside its folder, on every system.
func isLocal(name string) bool {
	_, err := filepath.Localize(name)
	return err == nil && name != "." && !strings.ContainsAny(name, `\:`)
}

func (r *Repo) inFolder(name string) (string, error) {
	path := filepath.Join(r.model, name)
	if info, err := os.Stat(path); errors.Is(err, fs.ErrPermission) {
		return "", err
	} else if err != nil || !info.Mode().IsRegular() {
		return "", fs.ErrNotExist
	}
	return path, nil
}

var errUncached = errors.New("it is not in the cache")

func (r *Repo) fetch(ctx context.Context, name string) (string, error) {
	file, err := r.locate(ctx, name)
	if err != nil {
		return "", err
	}
	if r.cache.lookup(file.commit, name) != present {
		if err := r.download(ctx, file); err != nil {
			// A folder of the cache that is gone must not pass for a file that the model lacks.
			if errors.Is(err, fs.ErrNotExist) {
				err = errors.New(err.Error())
			}
			return "", err
		}
	}
	r.cache.setRef(r.revision, file.commit)
	return r.cache.snapshot(file.commit, name), nil
}

// locate settles the commit, and asks the hub about a file unless the cache can answer.
func (r *Repo) locate(ctx context.Context, name string) (remote, error) {
	if err := r.turn.Acquire(ctx, 1); err != nil {
		return remote{}, err
	}
	defer r.turn.Release(1)
	commit := r.commit
	if commit == "" {
		commit = r.cache.ref(r.revision)
	}
	state := r.cache.lookup(commit, name)
	if r.down == nil && (r.commit == "" || state != present && state != absent) {
		file, err := r.ask(ctx, name, state)
		if file.commit != "" {
			r.commit, r.answered = file.commit, true
			return file, err
		}
		// Once the hub has answered, its failure says nothing about whether a file exists.
		if ctx.Err() != nil || state == noModel || r.answered || errors.Is(err, errNoRevision) ||
			errors.Is(err, fs.ErrNotExist) && state != present {
			return remote{}, err
		}
		// A hub that is only slow gets another chance, for a file that the cache lacks.
		if !errors.Is(err, errStalled) || state == unknown {
			r.down = err
		}
	}
	if state != noModel {
		r.commit = commit
	}
	switch state {
	case present:
		return remote{commit: commit}, nil
	case absent:
		return remote{}, fs.ErrNotExist
	case unknown:
		return remote{}, fmt.Errorf("%w in the cache, and %w", fs.ErrNotExist, r.down)
	}
	return remote{}, fmt.Errorf("%w at %s, and %w", errUncached, r.cacheDir, r.down)
}

// ask is describe with as much patience as the cache calls for.
func (r *Repo) ask(ctx context.Context, name string, state state) (file remote, err error) {
	describe := func(ctx context.Context) (err error) {
		file, err = r.describe(ctx, name)
		return err
	}
	switch {
	case state == present || state == absent:
		err = within(ctx, min(patienceIfCached, r.answerTimeout), describe)
	case state == unknown && !r.answered:
		err = within(ctx, min(patienceIfUnknown, r.answerTimeout), func(ctx context.Context) error { return retry(ctx, describe) })
	default:
		err = retry(ctx, func(ctx context.Context) error { return within(ctx, r.answerTimeout, describe) })
	}
	return file, err
}
