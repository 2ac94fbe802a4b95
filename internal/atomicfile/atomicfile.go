// Package atomicfile replaces files so that a crash leaves the old contents or the new, never a mix.
package atomicfile

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Write gives write a temporary file beside path, which takes path's place once
// it is on disk. A file that is replaced keeps its permissions, and a symbolic
// link to one stays a link.
func Write(path string, write func(io.Writer) error) error {
	old, err := os.Stat(path)
	if err == nil {
		if !old.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", path)
		}
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	// os.CreateTemp would ignore the umask and hide the result from other users.
	f, err := os.OpenFile(path+"."+rand.Text()[:8]+".tmp", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if old != nil {
		_ = f.Chmod(old.Mode().Perm()) // not every file system has permissions
	}
	w := bufio.NewWriter(f)
	if err := write(w); err != nil {
		return err
	}
	if err := cmp.Or(w.Flush(), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	syncFolder(filepath.Dir(path))
	return nil
}

// syncFolder makes a rename durable, where folders can be synced.
func syncFolder(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = dir.Sync()
		dir.Close()
	}
}
