package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

// download puts a file in its snapshot. What an earlier process left of it is used.
func (r *Repo) download(ctx context.Context, file remote) error {
	key := cmp.Or(file.hash, fmt.Sprintf("%x", sha256.Sum256([]byte(file.commit+"/"+file.name))))
	partial, unlock, err := r.cache.lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	path := r.cache.snapshot(file.commit, file.name)
	if isFile(path) {
		return nil
	}
	blob := r.cache.path("blobs", key)
	if info, err := os.Stat(blob); err == nil && (file.size < 0 || file.size == info.Size()) {
		return r.cache.link(blob, path, false, r.noSymlinks)
	}
	f, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	t := &transfer{repo: r, remote: file, f: f, progress: progress{out: r.progress, name: r.model + "/" + file.name}}
	t.have, err = f.Seek(0, io.SeekEnd)
	if t.furthest = t.have; err == nil {
		err = retry(ctx, t.attempt)
	}
	t.progress.close()
	if err = cmp.Or(err, f.Sync(), f.Close()); err != nil {
		if t.have == 0 {
			os.Remove(partial)
		}
		return err
	}
	blob = r.cache.path("blobs", t.hash)
	if err := os.Rename(partial, blob); err != nil {
		return err
	}
	return r.cache.link(blob, path, true, r.noSymlinks)
}

// transfer is one download, over all its attempts.
type transfer struct {
	repo *Repo
	remote
	f              *os.File
	have, furthest int64
	spoiled        bool // an attempt ended with the wrong contents
	progress       progress
}

func (t *transfer) attempt(ctx context.Context) error {
	if t.have == 0 || t.size < 0 || t.have < t.size {
		err := t.receive(ctx)
		if failure, ok := errors.AsType[transient](err); ok {
			failure.advanced, t.furthest = t.have > t.furthest, max(t.have, t.furthest)
			return failure
		} else if err != nil {
			return err
		}
	}
	sum, err := t.sum()
	switch {
	case err != nil:
		return err
	case t.size >= 0 && t.have != t.size:
		err = fmt.Errorf("the download is corrupt: its size is not the %d bytes that the hub stated", t.size)
	case t.hash != "" && sum != t.hash:
		err = fmt.Errorf("the download is corrupt: its hash is %s, but the hub stated %s", sum, t.hash)
	default:
		t.hash = sum
		return nil
	}
	// What was left from earlier may be to blame, so there is one fresh start.
	if !t.spoiled {
		t.spoiled, err = true, transient{error: err}
	}
	return cmp.Or(t.restart(), err)
}

func (t *transfer) restart() error {
	t.have = 0
	return t.f.Truncate(0)
}

// receive appends what one response brings.
func (t *transfer) receive(parent context.Context) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	idle := time.AfterFunc(t.repo.idleTimeout, cancel)
	defer idle.Stop()
	err := t.stream(ctx, func() { idle.Reset(t.repo.idleTimeout) })
	if err != nil && ctx.Err() != nil {
		return cmp.Or(parent.Err(), error(transient{error: fmt.Errorf("nothing came for %v; see HF_HUB_DOWNLOAD_TIMEOUT", t.repo.idleTimeout)}))
	}
	return err
}

func (t *transfer) stream(ctx context.Context, alive func()) error {
	moved := false
	response, err := t.repo.send(ctx, http.MethodGet, t.repo.address(t.revision, t.name), t.have, func(response *http.Response) bool {
		commit := response.Header.Get("X-Repo-Commit")
		moved = isCommit(commit) && commit != t.commit && t.revision != t.commit
		return !moved
	})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case moved:
		t.revision = t.commit
		return transient{error: errors.New("the revision has moved")}
	case status == http.StatusOK: // also from a mirror that ignores Range
		if err := t.restart(); err != nil {
			return err
		}
	case status != http.StatusPartialContent && status != http.StatusRequestedRangeNotSatisfiable:
		return t.repo.refusal(response)
	case !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.have)):
		return cmp.Or(t.restart(), error(transient{error: errors.New("the server cannot resume the download")}))
	}
	if t.size < 0 && response.StatusCode == http.StatusOK {
		t.size = response.ContentLength
	} else if _, total, _ := strings.Cut(response.Header.Get("Content-Range"), "/"); t.size < 0 {
		_, _ = fmt.Sscan(total, &t.size) // it may be a star
	}
	buffer := make([]byte, 256<<10)
	for t.size < 0 || t.have <= t.size {
		n, failure := response.Body.Read(buffer)
		if _, err := t.f.WriteAt(buffer[:n], t.have); err != nil {
			return err
		}
		t.have += int64(n)
		t.progress.show(t.have, t.size)
		switch alive(); {
		case failure == io.EOF && t.have >= t.size:
			return nil
		case failure != nil:
			return transient{error: fmt.Errorf("the download broke off after %d bytes: %w", t.have, failure)}
		}
	}
	return nil
}

// sum hashes what has come as the hub does: with SHA-256 if it is a large file, or else as a blob of Git.
func (t *transfer) sum() (string, error) {
	h := sha256.New()
	if len(t.hash) != 2*sha256.Size {
		h = sha1.New()
		fmt.Fprintf(h, "blob %d\x00", t.have)
	}
	_, err := io.Copy(h, io.NewSectionReader(t.f, 0, t.have))
	return hex.EncodeToString(h.Sum(nil)), err
}
