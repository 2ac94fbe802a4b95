package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// remote is a file on the hub. A mirror may not tell its hash or its size.
type remote struct {
	name, commit string
	revision     string // by which to ask for it
	hash         string // or ""
	size         int64  // or -1
}

// describe asks the hub about a file. The result has a commit only if the hub has
// named one, which it may also do for a file that does not exist.
func (r *Repo) describe(ctx context.Context, name string) (remote, error) {
	file := remote{name: name, commit: r.commit, revision: cmp.Or(r.commit, r.revision), size: -1}
	visit := func(response *http.Response) bool {
		file.learn(response, r.isHub(response.Request.URL))
		// A warm cache needs only the commit.
		return file.commit == "" || file.hash == "" && r.cache.lookup(file.commit, name) != present
	}
	response, err := r.send(ctx, http.MethodHead, r.address(file.revision, name), 0, visit)
	if err == nil && (response.StatusCode == http.StatusMethodNotAllowed || response.StatusCode == http.StatusNotImplemented) {
		response.Body.Close()
		response, err = r.send(ctx, http.MethodGet, r.address(file.revision, name), 0, visit)
	}
	if err != nil {
		return remote{}, err
	}
	response.Body.Close()
	code := response.Header.Get("X-Error-Code")
	missing := code == "EntryNotFound" || code == "" && response.StatusCode == http.StatusNotFound && r.isHub(response.Request.URL)
	if response.StatusCode >= 400 && !missing {
		return remote{}, r.refusal(response)
	}
	if file.commit == "" {
		if file.commit, err = r.resolve(ctx); err != nil && missing {
			if code == "" && r.cache.ref(r.revision) == "" {
				return remote{}, fmt.Errorf("%w, or else %w", fs.ErrNotExist, r.refusal(response))
			}
			return remote{}, fs.ErrNotExist
		} else if err != nil {
			return remote{}, fmt.Errorf("%s does not say which commit it serves; check HF_ENDPOINT and any proxy: %w", r.endpoint.Host, err)
		}
	}
	if !missing {
		return file, nil
	}
	// A mirror's bare 404 may only mean that it has no copy, so that is not kept for long.
	if code != "" || response.Header.Get("X-Repo-Commit") != "" {
		r.cache.setAbsent(file.commit, name)
	} else {
		r.cache.setUnserved(file.commit, name)
	}
	return file, fs.ErrNotExist
}

// learn takes what one response in a chain of redirects tells. The earliest word counts.
func (f *remote) learn(response *http.Response, fromHub bool) {
	header := response.Header
	if commit := header.Get("X-Repo-Commit"); isCommit(commit) {
		f.commit, fromHub = cmp.Or(f.commit, commit), true
	}
	// The plain headers of a redirect are those of its own text, and a CDN has tags of its own.
	tag, size := header.Get("X-Linked-Etag"), header.Get("X-Linked-Size")
	if response.StatusCode == http.StatusOK && header.Get("Content-Encoding") == "" {
		if size = cmp.Or(size, header.Get("Content-Length")); fromHub {
			tag = cmp.Or(tag, header.Get("ETag"))
		}
	}
	if tag = strings.Trim(strings.TrimPrefix(tag, "W/"), `"`); (isHex(tag, 40) || isHex(tag, 64)) && tag != header.Get("X-Xet-Hash") {
		f.hash = cmp.Or(f.hash, tag)
	}
	if n, err := strconv.ParseUint(size, 10, 62); err == nil && f.size < 0 {
		f.size = int64(n)
	}
}

// resolve asks the hub's API for the commit of the revision.
func (r *Repo) resolve(ctx context.Context) (string, error) {
	address := fmt.Sprintf("%v/api/models/%s/revision/%s", r.endpoint, r.model, url.PathEscape(r.revision))
	response, err := r.send(ctx, http.MethodGet, address, 0, func(*http.Response) bool { return true })
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var model struct{ SHA string }
	if json.NewDecoder(io.LimitReader(response.Body, 16<<20)).Decode(&model) != nil || !isCommit(model.SHA) {
		return "", errors.New("its API names none either")
	}
	return model.SHA, nil
}
