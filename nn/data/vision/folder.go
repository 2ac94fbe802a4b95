package vision

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reef-ml/reef/nn/data"
)

var extensions = []string{".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"}

// Folder lists the images of a folder that has a folder for each class. The classes are sorted by name, and the
// images of each may lie at any depth, also behind links. It passes over files with other extensions, files beside
// the classes, and all that is hidden. A class without images is an error. No image is read until its batch.
func Folder(dir string, transforms ...Transform) (_ *Images, err error) {
	defer explain(&err, "vision.Folder")
	if _, err := levelsOf(transforms); err != nil {
		return nil, err
	}
	entries, err := visible(dir)
	if err != nil {
		return nil, err
	}
	root, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	s := &Images{Transforms: slices.Clone(transforms)}
	for _, e := range entries {
		if !e.isDir {
			continue
		}
		before := len(s.Paths)
		if s.Paths, err = appendImages(s.Paths, e.path, []fs.FileInfo{root}); err != nil {
			return nil, err
		}
		if len(s.Paths) == before {
			return nil, fmt.Errorf("the class %s has no file that ends in one of %s", e.path, strings.Join(extensions, " "))
		}
		s.Labels = append(s.Labels, slices.Repeat([]int{len(s.Classes)}, len(s.Paths)-before)...)
		s.Classes = append(s.Classes, filepath.Base(e.path))
	}
	if len(s.Classes) == 0 {
		return nil, fmt.Errorf("%s has no folders; it needs one for each class, with that class's images", dir)
	}
	return s, nil
}

// Validation returns the images of another such [Folder], with the labels of s and the plain forms of its transforms.
// The folder may lack some of the classes, but must have no other.
func (s *Images) Validation(dir string) (data.Source, error) {
	if s == nil {
		return nil, errors.New("vision: the Images are nil")
	}
	other, err := Folder(dir, s.Transforms...)
	if err != nil {
		return nil, err
	}
	labels := make([]int, len(other.Classes))
	for i, class := range other.Classes {
		if labels[i] = slices.Index(s.Classes, class); labels[i] < 0 {
			return nil, fmt.Errorf("vision: %s has the class %q, which the training images lack", dir, class)
		}
	}
	for i, label := range other.Labels {
		other.Labels[i] = labels[label]
	}
	return other.Plain(), nil
}

type entry struct {
	path  string
	isDir bool
}

// visible lists a folder by name, without what systems and tools hide in one.
func visible(dir string) (entries []entry, err error) {
	all, err := os.ReadDir(dir)
	for _, e := range all {
		if name := e.Name(); !strings.HasPrefix(name, ".") && name != "__MACOSX" && name != "@eaDir" {
			path, isDir := filepath.Join(dir, name), e.IsDir()
			if e.Type()&fs.ModeSymlink != 0 {
				target, err := os.Stat(path)
				isDir = err == nil && target.IsDir()
			}
			entries = append(entries, entry{path, isDir})
		}
	}
	return entries, err
}

// appendImages adds those below dir, unless a link has led back to one of the folders above.
func appendImages(paths []string, dir string, above []fs.FileInfo) ([]string, error) {
	self, err := os.Stat(dir)
	if err != nil || slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, self) }) {
		return paths, err
	}
	entries, err := visible(dir)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if e.isDir {
			if paths, err = appendImages(paths, e.path, append(above, self)); err != nil {
				return nil, err
			}
		} else if slices.Contains(extensions, strings.ToLower(filepath.Ext(e.path))) {
			paths = append(paths, e.path)
		}
	}
	return paths, nil
}
