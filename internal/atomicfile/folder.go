package atomicfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Folder is the files of a model that must agree with each other.
type Folder struct {
	Config  string   // without which nothing loads
	Weights string   // which differ from one save to the next
	Stale   []string // which must go, unless they are written again
}

// Write has write fill a temporary folder. That becomes dir, or if dir exists its files move there, and other files stay.
//
// If only the weights differ, a crash leaves the old model or the new. Otherwise the config goes first and comes back
// last, so that a mix of the two never loads, and what has not moved yet is then in a folder named .saving-*.
func (f Folder) Write(dir string, write func(staged string) error) error {
	if dir == "" {
		return &fs.PathError{Op: "mkdir", Err: fs.ErrInvalid}
	}
	dir = filepath.Clean(dir)
	_, absent := os.Stat(dir)
	parent := dir
	if absent != nil {
		parent = filepath.Dir(dir)
	}
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return err
	}
	private, err := os.MkdirTemp(parent, ".saving-")
	if err != nil {
		return err
	}
	staged := filepath.Join(private, "model") // which has the usual permissions
	if err = os.Mkdir(staged, 0o777); err == nil {
		err = write(staged)
	}
	if err == nil && absent != nil {
		err = os.Rename(staged, dir)
	} else if err == nil {
		if err := f.move(staged, dir); err != nil {
			return fmt.Errorf("%w; the rest of the files are in %s", err, staged)
		}
	}
	_ = os.RemoveAll(private) // it only takes room
	syncFolder(parent)
	return err
}

func (f Folder) move(staged, dir string) error {
	var changed, stale []string
	err := fs.WalkDir(os.DirFS(staged), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			return os.MkdirAll(filepath.Join(dir, name), 0o777)
		}
		if err == nil && name != f.Weights && !sameContents(filepath.Join(staged, name), filepath.Join(dir, name)) {
			changed = append(changed, name)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, name := range f.Stale {
		if exists(filepath.Join(dir, name)) && !exists(filepath.Join(staged, name)) {
			stale = append(stale, name)
		}
	}
	moving := []string{f.Weights}
	if len(changed)+len(stale) > 0 {
		stale = slices.Insert(stale, 0, f.Config)
		moving = slices.Concat(moving, slices.DeleteFunc(changed, func(name string) bool { return name == f.Config }), []string{f.Config})
	}
	for _, name := range stale {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, name := range moving {
		if err := os.Rename(filepath.Join(staged, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// sameContents is false for a link, which may lead to something that does not last.
func sameContents(fresh, old string) bool {
	a, err := os.ReadFile(fresh)
	if info, absent := os.Lstat(old); err != nil || absent != nil || !info.Mode().IsRegular() || info.Size() != int64(len(a)) {
		return false
	}
	b, err := os.ReadFile(old)
	return err == nil && bytes.Equal(a, b)
}
